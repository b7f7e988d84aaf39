#pragma once

// The tensor library: what front ends, gradients and passes build graphs with. A Tensor is a graph value that knows its
// builder, so that an operator's decomposition reads like its formula.

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/ir/builder.hpp"

namespace tegula::graph::ops {

using ir::Opcode;
using Integers = std::vector<int64_t>;

class Tensor {
 public:
  Tensor(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  Builder& builder() const { return *builder_; }
  Value value() const { return value_; }
  DType dtype() const { return value_->dtype; }
  const Dims& shape() const { return value_->shape; }
  size_t rank() const { return value_->rank(); }
  // Both check the axis, which may count from the last.
  size_t axis(int64_t axis) const { return builder_->axis_of(axis, rank()); }
  const Dim& extent(int64_t along) const { return shape()[axis(along)]; }
  // The axes from this one to the last.
  Integers axes_from(size_t first) const;

  // As the builder's functions of these names.
  Tensor cast(DType type) const { return with(builder_->cast(value_, type)); }
  Tensor reshape(Dims extents) const { return with(builder_->reshape(value_, std::move(extents))); }
  Tensor transpose(const Integers& order) const { return with(builder_->transpose(value_, order)); }
  Tensor broadcast(const Dims& extents) const { return with(builder_->broadcast(value_, extents)); }
  Tensor slice(int64_t along, const Dim& start, const Dim& count, int64_t step = 1) const {
    return with(builder_->slice(value_, along, start, count, step));
  }
  Tensor gather(Tensor indices, int64_t along) const { return with(builder_->gather(value_, indices.value_, along)); }
  Tensor reduce(Reduction reduction, const Integers& axes, bool keep_axes = true) const {
    return with(builder_->reduce(reduction, value_, axes, keep_axes));
  }
  Tensor mean(const Integers& axes, bool keep_axes = true) const {
    return with(builder_->mean(value_, axes, keep_axes));
  }
  Tensor pad(int64_t along, const Dim& before, const Dim& after, double fill = 0) const;

  // The reverse of `gather`: a copy in which `updates`, shaped as `gather` would give them, replace the elements that
  // the indices name, or are combined with them. Updates of one element take effect in the order of the indices.
  Tensor scatter(Tensor indices, Tensor updates, int64_t along, std::optional<Reduction> reduction = {}) const;
  // The same with indices of its own, [batch, m], for each item of the first axis. `updates` has m along the axis.
  Tensor scatter_each(Tensor indices, Tensor updates, int64_t along, std::optional<Reduction> reduction = {}) const;
  // The first `count` elements along the axis once it is sorted, and their i64 positions before. Equal elements keep
  // their order, and a NaN is greater than any number.
  std::pair<Tensor, Tensor> sorted(int64_t along, const Dim& count, bool descending = false) const;

  // As f32 if it is a 16-bit float, so that an operator rounds its result but none of its steps.
  Tensor widened() const { return is_half(dtype()) ? cast(f32) : *this; }
  Tensor reversed(int64_t along) const { return slice(along, extent(along) - 1, extent(along), -1); }
  // With axes of extent 1 appended, up to this rank.
  Tensor with_rank(size_t wanted) const;
  // With `count` axes from this one on replaced by these extents.
  Tensor regrouped(int64_t first, size_t count, const Dims& extents) const;
  // With the axis taken out, and put in so that it becomes axis `to`.
  Tensor moved(int64_t from, int64_t to) const;
  // A scalar of this tensor's type.
  Tensor number(double literal) const { return with(builder_->scalar(literal, dtype())); }
  // Memory for an anchor's side result, and then what that anchor has written to the one of this index.
  Tensor blank(DType type, Dims extents) const { return with(builder_->blank(type, std::move(extents))); }
  Tensor side_result(size_t index) const { return with(builder_->written(value_, index)); }
  // Another value of the same graph.
  Tensor with(Value other) const { return {*builder_, other}; }

 private:
  Builder* builder_;
  Value value_;
};

// A tensor, or a literal that takes the type of the last tensor beside it.
struct Operand {
  Operand(Tensor value) : tensor(value) {}
  Operand(double value) : literal(value) {}

  std::optional<Tensor> tensor;
  double literal = 0;
};

Tensor elementwise(Opcode code, std::initializer_list<Operand> operands);
// Requires exactly this shape, and gives the tensor with it. `name` is for the message.
Tensor shaped(Tensor x, const Dims& shape, std::string_view name);
Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis);
inline Tensor matmul(Tensor a, Tensor b) { return a.with(a.builder().matmul(a.value(), b.value())); }

using Tensors = std::vector<Tensor>;
// Applies `step` so many times to values that keep their types and shapes. It also gets the iteration's number, an i64
// scalar. A few iterations are written out, so that they fuse and have gradients; any others become a loop.
Tensors iterate(const Dim& count, Tensors values, const std::function<Tensors(Tensor, const Tensors&)>& step);

// An op of a family of kernels, whose header describes the operands.
Tensor anchor(kernels::Family family, const std::vector<Tensor>& operands, DType type, Dims shape, Dims pads = {});

inline Tensor operator+(Operand a, Operand b) { return elementwise(Opcode::add, {a, b}); }
inline Tensor operator-(Operand a, Operand b) { return elementwise(Opcode::sub, {a, b}); }
inline Tensor operator*(Operand a, Operand b) { return elementwise(Opcode::mul, {a, b}); }
inline Tensor operator/(Operand a, Operand b) { return elementwise(Opcode::div, {a, b}); }
inline Tensor operator%(Operand a, Operand b) { return elementwise(Opcode::rem, {a, b}); }
inline Tensor operator&(Operand a, Operand b) { return elementwise(Opcode::bit_and, {a, b}); }
inline Tensor operator|(Operand a, Operand b) { return elementwise(Opcode::bit_or, {a, b}); }
inline Tensor operator<(Operand a, Operand b) { return elementwise(Opcode::lt, {a, b}); }
inline Tensor operator<=(Operand a, Operand b) { return elementwise(Opcode::le, {a, b}); }
inline Tensor operator>(Operand a, Operand b) { return b < a; }
inline Tensor operator>=(Operand a, Operand b) { return b <= a; }
inline Tensor operator-(Tensor x) { return elementwise(Opcode::neg, {x}); }
inline Tensor operator~(Tensor x) { return elementwise(Opcode::bit_not, {x}); }
inline Tensor equal(Operand a, Operand b) { return elementwise(Opcode::eq, {a, b}); }
inline Tensor differs(Operand a, Operand b) { return elementwise(Opcode::ne, {a, b}); }
// A graph never forms one by itself: each of its values is rounded.
inline Tensor fma(Operand a, Operand b, Operand c) { return elementwise(Opcode::fma, {a, b, c}); }
inline Tensor minimum(Operand a, Operand b) { return elementwise(Opcode::min, {a, b}); }
inline Tensor maximum(Operand a, Operand b) { return elementwise(Opcode::max, {a, b}); }
inline Tensor clamp(Tensor x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Tensor select(Tensor mask, Operand a, Operand b) { return elementwise(Opcode::select, {mask, a, b}); }
inline Tensor abs(Tensor x) { return elementwise(Opcode::abs, {x}); }
inline Tensor floor(Tensor x) { return elementwise(Opcode::floor, {x}); }
inline Tensor ceil(Tensor x) { return elementwise(Opcode::ceil, {x}); }
inline Tensor round(Tensor x) { return elementwise(Opcode::round, {x}); }
inline Tensor sin(Tensor x) { return elementwise(Opcode::sin, {x}); }
inline Tensor cos(Tensor x) { return elementwise(Opcode::cos, {x}); }
inline Tensor sqrt(Tensor x) { return elementwise(Opcode::sqrt, {x}); }
inline Tensor exp(Tensor x) { return elementwise(Opcode::exp, {x}); }
inline Tensor log(Tensor x) { return elementwise(Opcode::log, {x}); }
inline Tensor tanh(Tensor x) { return elementwise(Opcode::tanh, {x}); }
inline Tensor sigmoid(Tensor x) { return elementwise(Opcode::sigmoid, {x}); }

}  // namespace tegula::graph::ops
