#pragma once

// What a program's registers hold, and the few things that the host does to tensors itself.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/backend.hpp"
#include "tegula/buffer.hpp"

namespace tegula::graph::host {

struct RuntimeValue;
using ValuePtr = std::shared_ptr<const RuntimeValue>;
using ValuePtrs = std::vector<ValuePtr>;

// A list of tensors that never changes. One that was made by appending shares its items with the shorter one, so a loop
// that builds a sequence takes linear time. Only one run ever has it.
class Sequence {
 public:
  std::span<const ValuePtr> items() const { return std::span(*shared_).first(length_); }
  Sequence with_last(ValuePtr item) const;
  Sequence first(size_t count) const;

 private:
  std::shared_ptr<ValuePtrs> shared_ = std::make_shared<ValuePtrs>();
  size_t length_ = 0;
};

// A tensor in a buffer, a tensor whose elements the host knows, or a sequence.
struct RuntimeValue {
  DType dtype = f32;
  Shape shape = {};
  std::optional<Buffer> buffer = {};  // in the memory that the device's kernels use
  std::vector<Word> elements = {};    // if there is no buffer
  std::optional<Sequence> sequence = {};
  bool is_own = false;  // the run made the buffer, and it is no part of another
};

inline ValuePtr hold(RuntimeValue contents) { return std::make_shared<const RuntimeValue>(std::move(contents)); }
inline ValuePtr hold(const Buffer& buffer, bool is_own) {
  return hold({.dtype = buffer.dtype(), .shape = buffer.shape(), .buffer = buffer, .is_own = is_own});
}

class TensorMover {
 public:
  explicit TensorMover(const runtime::Backend& backend) : backend_(backend) {}

  std::vector<Word> read(const ValuePtr& tensor) const;
  // The one element of an integer or boolean tensor. `name` is for the message if it is not that.
  int64_t number(const ValuePtr& tensor, std::string_view name) const;
  Buffer buffer(const ValuePtr& tensor) const;
  Buffer dense_copy(const Buffer& buffer) const;

  // Elements `start` to `start + count` along the axis, in place. With no count, one element, and the axis is dropped.
  ValuePtr part(const ValuePtr& tensor, size_t axis, int64_t start, std::optional<int64_t> count = {}) const;
  // The parts one after another along a new axis, and zeros after them up to this extent. There is one at least.
  ValuePtr stack(std::span<const ValuePtr> parts, int64_t axis, int64_t extent) const;
  // New, and not initialised.
  ValuePtr allocate(DType type, const Shape& shape) const;
  ValuePtr zeros(DType type, const Shape& shape) const;
  // Throws unless the two have one type and shape.
  void copy(const ValuePtr& to, const ValuePtr& from) const;

 private:
  const runtime::Backend& backend_;
};

}  // namespace tegula::graph::host
