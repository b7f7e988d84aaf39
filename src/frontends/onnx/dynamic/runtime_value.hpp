#pragma once

// The values that the host holds between segments.

#include <map>
#include <memory>
#include <optional>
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

// A tensor in a buffer, a tensor whose elements the host knows, or a sequence.
struct RuntimeValue {
  DType dtype = f32;
  Sizes shape = {};
  std::optional<Buffer> buffer = {};    // in the memory that the device's kernels use
  Sizes elements = {};                  // if there is no buffer; a float is held as its Word
  std::optional<ValuePtrs> items = {};  // of a sequence
  bool is_own = false;                  // the run made the buffer, and it is no part of another
};

inline ValuePtr hold(RuntimeValue contents) { return std::make_shared<const RuntimeValue>(std::move(contents)); }

// What is live at some point of a graph, by name.
using Frame = std::map<std::string, ValuePtr, std::less<>>;

}  // namespace tegula::onnx
