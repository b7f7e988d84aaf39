#pragma once

#include <array>
#include <span>
#include <vector>

#include "ir/ir.hpp"

namespace tegula::interp {

// Wide enough that no sum or product of two i64 overflows into bounds.
__extension__ using Wide = __int128;
using Index = std::array<Wide, max_rank>;

// A parameter's or a scratch's elements.
struct Memory {
  Memory() = default;
  Memory(std::byte* first, DType type, const Shape& extents, Shape element_strides, int64_t panel_width);

  // Throws if the offset lies outside: lowered code that asks for it is wrong.
  std::byte* at(int64_t offset) const;

  std::byte* data = nullptr;
  DType dtype = f32;
  Shape strides;
  int64_t panel = 0;
  int64_t element_bytes = 0;
  int64_t least_offset = 0;
  int64_t greatest_offset = 0;
};

// A view or a window: memory itself, or what an op made of another view.
class View {
 public:
  View() = default;
  // `words` are a launch's, from the parameter's address on.
  View(const ir::Type& type, const ir::Parameter& parameter, std::span<const Word> words);
  explicit View(const ir::Type& scratch);
  // `scalars` are the op's other operands. The parent must outlive this view's use.
  View(const ir::Op& op, const View& parent, std::vector<Word> scalars);

  const Shape& extents() const { return extents_; }
  const Memory& memory() const { return parent_ != nullptr ? parent_->memory() : memory_; }
  // Where an element is, or null if it hangs over an edge of this view or of any that it was made from. Spoils `index`.
  std::byte* locate(Index& index) const;

 private:
  bool holds(const Index& index) const;
  void to_parent(Index& index) const;
  std::byte* locate_in_memory(const Index& index) const;
  std::byte* locate_in_window(const Index& index) const;

  Shape extents_;
  Memory memory_;
  std::vector<std::byte> scratch_;
  const ir::Op* op_ = nullptr;
  const View* parent_ = nullptr;
  std::vector<Word> scalars_;
};

}  // namespace tegula::interp
