#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/interp/pieces.hpp"
#include "ir/ir.hpp"

namespace tegula::interp {

// Wide enough that no sum or product of two i64 overflows into bounds.
__extension__ using Wide = __int128;
using Index = std::array<Wide, max_rank>;

// A parameter's or a scratch's elements.
struct Memory {
  Memory() = default;
  Memory(const ir::Value* origin, std::byte* first, const Shape& extents, Shape element_strides, int64_t panel_width);

  // Throws if the offset lies outside: lowered code that asks for it is wrong.
  std::byte* at(int64_t offset) const;
  std::byte* lowest_byte() const { return data + least_offset * element_bytes; }

  const ir::Value* value = nullptr;  // the parameter or scratch
  std::byte* data = nullptr;
  Shape strides;
  int64_t panel = 0;
  int64_t element_bytes = 0;
  int64_t least_offset = 0;
  int64_t greatest_offset = 0;
};

// A view or a window: memory itself, or what an op made of another view. An element hangs over if it is outside this
// view, or outside any that it was made from.
class View {
 public:
  View() = default;
  // A kernel's parameter. `words` are a launch's, from the parameter's address on.
  View(const ir::Value* value, const ir::Parameter& parameter, std::span<const Word> words);
  View(const ir::Value* scratch, Shape extents, std::byte* first);
  // Becomes what the op makes of `parent`, which must outlive this view's use. `scalars` are its other operands.
  void derive(const ir::Op& op, const View& parent, std::span<const Word> scalars);

  const Shape& extents() const { return extents_; }
  const Memory& memory() const { return parent_ != nullptr ? parent_->memory() : memory_; }

  // Null if it hangs over.
  std::byte* element(const Index& index) const { return locate({index}).first; }
  // All of them, with 0 for those that hang over.
  Elements contents() const;
  // Where element 0 would be if nothing hung over, in bytes from the first of a scratch.
  int64_t origin() const;
  // These two append. The first is for a tile whose first element is at `at`, and which lies along the last axes.
  void block(const Index& at, const Shape& shape, Pieces& pieces) const;
  // The elements of this view that do not hang over, and those of `other` at the same positions.
  void beside(const View& other, Pieces& own, Pieces& others) const;

 private:
  // `count` elements from `start` on, `step` apart along one axis.
  struct Line {
    Index start{};
    size_t axis = 0;
    int64_t step = 0;
    int64_t count = 1;
  };

  void for_each_row(const Index& at, const Shape& shape, const auto& visit) const;
  void for_each_piece(Line line, const auto& visit) const;
  // The longest piece that the line starts with.
  Piece locate(Line line) const;
  static bool clip(Line& line, size_t axis, int64_t begin, int64_t end);
  void to_parent(Line& line) const;
  Piece locate_in_memory(const Line& line) const;
  Piece locate_in_window(Line& line) const;

  Shape extents_;
  Memory memory_;
  const ir::Op* op_ = nullptr;
  const View* parent_ = nullptr;
  std::vector<Word> scalars_;
};

}  // namespace tegula::interp
