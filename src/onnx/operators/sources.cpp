// Operators that make a tensor from attributes or shapes.

#include <algorithm>
#include <cmath>

#include "onnx/operators.hpp"

namespace tegula::onnx::operators {
namespace {

template <class T>
Buffer list_buffer(const std::vector<T>& values) {
  return Buffer(values, {std::ssize(values)});
}

std::optional<double> float_constant(Tensor scalar) {
  const auto words = is_float(scalar.dtype()) ? graph::Builder::words_of(scalar.value()) : std::nullopt;
  return words ? std::optional(to_double(words->front())) : std::nullopt;
}

// A bound of a range as an integer, which for a float means a whole constant or a cast extent.
Dim whole_bound(const Node& node, Tensor bound) {
  constexpr int64_t exact_in_f32 = 1 << 24;
  if (const auto value = float_constant(bound);
      value && std::abs(*value) <= exact_in_f32 && *value == std::floor(*value))
    return static_cast<int64_t>(*value);
  const bool is_cast = bound.dtype() >= f32 && bound.value()->is(Opcode::cast);
  const std::optional<Dims> dims = graph::Builder::dims_of(is_cast ? bound.value()->operands.front() : bound.value());
  if (!dims) fail(ErrorKind::unsupported, "Range with bounds computed from data");
  const Dim& value = dims->front();
  if (is_cast) node.graph.require(less(maximum(value, -value), exact_in_f32), "bounds that floats hold exactly");
  return value;
}

Dim range_length(const Node& node, Tensor start, Tensor limit, Tensor step) {
  if (const auto distance = float_constant(limit - start), stride = float_constant(step); distance && stride) {
    const double length = std::max(std::ceil(*distance / *stride), 0.0);
    expect(*stride != 0 && length < Dim::symbol_limit, "a step of {} cannot cover {}", *stride, *distance);
    return static_cast<int64_t>(length);
  }
  const Dim distance = whole_bound(node, limit) - whole_bound(node, start), stride = whole_bound(node, step);
  node.graph.require(1 - equal(stride, 0), "a step that is not 0");
  return maximum(ceil_div(distance, stride), 0);
}

}  // namespace

Results Constant(Node& node) {
  const auto value = [&]() -> Buffer {
    if (node.has("value_int")) return {std::vector{node.attribute<int64_t>("value_int")}, Integers()};
    if (node.has("value_float")) return {std::vector{node.attribute<float>("value_float")}, Integers()};
    if (node.has("value_ints")) return list_buffer(node.attribute<Integers>("value_ints"));
    if (node.has("value_floats")) return list_buffer(node.attribute<std::vector<float>>("value_floats"));
    return node.attribute<Buffer>("value");
  };
  return node.graph.constant(value());
}

Results ConstantOfShape(Node& node) {
  const graph::Value value =
      node.has("value") ? node.graph.constant(node.attribute<Buffer>("value")) : node.graph.scalar(0, f32);
  return node.wrap(value).reshape({}).broadcast(node.dims(0, "shape"));
}

// 16-bit floats are always counted in f32, which is what `stash_type` asks for by default.
Results Range(Node& node) {
  const Tensor start = node.scalar_input(0).widened(), step = node.scalar_input(2).widened();
  const Dim length = range_length(node, start, node.scalar_input(1).widened(), step);
  return (node.iota(length).cast(step.dtype()) * step + start).cast(node.input(0).dtype());
}

Results Shape(Node& node) {
  const Dims& shape = node.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = bound(node.integer("start", 0)), end = std::max(start, bound(node.integer("end", rank)));
  return node.graph.known(Dims(shape.begin() + start, shape.begin() + end), {end - start});
}

Results Size(Node& node) { return node.index(graph::product(node.input(0).shape())); }

}  // namespace tegula::onnx::operators
