#pragma once

// The values that the host holds between segments.

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "tegula/buffer.hpp"

namespace tegula::onnx {

// A number that a segment is compiled for, unless it has a symbol. Those of one symbol have the same magnitude, and not
// by chance.
struct Size {
  int64_t value = 0;
  int64_t symbol = 0;

  bool is_fixed() const { return symbol == 0; }
};
using Sizes = std::vector<Size>;

inline Sizes fixed_sizes(const Shape& values) {
  Sizes sizes;
  for (const int64_t value : values) sizes.push_back({value});
  return sizes;
}

inline Shape values_of(const Sizes& sizes) {
  Shape values;
  values.reserve(sizes.size());
  for (const Size& size : sizes) values.push_back(size.value);
  return values;
}

struct RuntimeValue;
using ValuePtr = std::shared_ptr<const RuntimeValue>;
using ValuePtrs = std::vector<ValuePtr>;

// A list of tensors that never changes. One that was made by appending shares its items with the shorter one, so a loop
// that builds a sequence takes linear time. Only one run ever has it.
class Sequence {
 public:
  std::span<const ValuePtr> items() const { return std::span(shared_->items).first(length_); }
  // Whether the items may have different extents along the axis.
  bool is_uneven_along(size_t axis) const { return axis < shared_->extents.size() && !shared_->extents[axis]; }

  Sequence with_last(ValuePtr item) const;
  Sequence first(size_t count) const;

 private:
  struct Shared {
    ValuePtrs items;
    std::vector<std::optional<int64_t>> extents;  // by axis, where all the items that have it agree

    void add(ValuePtr item);
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  size_t length_ = 0;
};

// A tensor in a buffer, a tensor whose elements the host knows, or a sequence.
struct RuntimeValue {
  DType dtype = f32;
  Sizes shape = {};
  std::optional<Buffer> buffer = {};  // in the memory that the device's kernels use
  Sizes elements = {};                // if there is no buffer; a float is held as its Word
  std::optional<Sequence> sequence = {};
  bool is_own = false;  // the run made the buffer, and it is no part of another
};

inline ValuePtr hold(RuntimeValue contents) { return std::make_shared<const RuntimeValue>(std::move(contents)); }

// What is live at some point of a graph, by name.
using Frame = std::map<std::string, ValuePtr, std::less<>>;

}  // namespace tegula::onnx
