// Operators that make a tensor from attributes or shapes.

#include <algorithm>
#include <cmath>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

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

Dim whole_part(double extent) {
  expect(std::abs(extent) < Dim::symbol_limit, "{} cannot be an extent", extent);
  return static_cast<int64_t>(extent);
}

// A floating bound of a range as an integer, if it is a whole constant or a cast extent.
std::optional<Dim> whole_bound(const Node& node, Tensor bound) {
  constexpr int64_t exact_in_f32 = 1 << 24;
  if (const auto value = float_constant(bound);
      value && std::abs(*value) <= exact_in_f32 && *value == std::floor(*value))
    return static_cast<int64_t>(*value);
  if (bound.dtype() < f32 || !bound.value()->is(Opcode::cast)) return std::nullopt;
  const std::optional<Dims> dims = graph::Builder::dims_of(bound.value()->operands.front());
  if (!dims) return std::nullopt;
  const Dim& value = dims->front();
  node.graph.require(less(maximum(value, -value), exact_in_f32), "bounds that floats hold exactly");
  return value;
}

// The bounds may be too large for symbols though they are close together, so a kernel works out the length.
Dim length_from_data(Node& node) {
  node.graph.require(1 - equal(node.dims(2, "delta", Reading::bounds).front(), 0), "a step that is not 0");
  const auto bound = [&](size_t index) { return node.scalar_input(index).cast(i64); };
  const Tensor step = bound(2), distance = select(step < 0, bound(0) - bound(1), bound(1) - bound(0));
  return node.count(select(distance > 0, (distance - 1) / maximum(abs(step), 1) + 1, 0), "length");
}

// The distance is rounded to the bounds' own precision, as in ONNX Runtime.
Dim length_of_floats(Node& node) {
  const DType type = node.input(0).dtype() == f64 ? f64 : f32;
  const Tensor start = node.scalar_input(0), limit = node.scalar_input(1), step = node.scalar_input(2);
  const std::optional<double> from = float_constant(start), to = float_constant(limit), by = float_constant(step);
  if (from && to && by) {
    const double distance = to_double(float_word(*to - *from, type));
    expect(*by != 0, "a step of 0 cannot cover {}", distance);
    return whole_part(std::max(std::ceil(distance / *by), 0.0));
  }
  const Tensor steps = ceil((limit.cast(type) - start.cast(type)).cast(f64) / step.cast(f64));
  const Dims numbers = node.counts({maximum(steps, 0), differs(step, 0) & equal(steps, steps)}, "length");
  node.graph.require(less(0, numbers[1]), "a step that is not 0, and bounds that are numbers");
  return numbers[0];
}

Dim range_length(Node& node) {
  constexpr std::array names = {"start", "limit", "delta"};
  const bool are_integers = !is_float(node.input(0).dtype());
  Dims whole;
  for (size_t index = 0; index < names.size(); ++index) {
    if (are_integers && !graph::Builder::dims_of(node.input(index).value())) return length_from_data(node);
    if (are_integers) whole.push_back(single_dim(node, index, names.at(index)));
    else if (const std::optional<Dim> bound = whole_bound(node, node.scalar_input(index))) whole.push_back(*bound);
  }
  if (whole.size() == names.size()) {
    node.graph.require(1 - equal(whole[2], 0), "a step that is not 0");
    return maximum(ceil_div(whole[1] - whole[0], whole[2]), 0);
  }
  return length_of_floats(node);
}

}  // namespace

Dim single_dim(Node& node, size_t index, std::string_view name) {
  const Dims dims = node.dims(index, name);
  expect(dims.size() == 1, "'{}' must be one integer, not {}", name, dims.size());
  return dims[0];
}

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
  return (node.iota(range_length(node)).cast(step.dtype()) * step + start).cast(node.input(0).dtype());
}

Results EyeLike(Node& node) {
  const Tensor x = node.input(0);
  expect(x.rank() == 2, "the input must have rank 2, not {}", x.rank());
  const Tensor distance = node.iota(x.extent(1)) - node.iota(x.extent(0)).with_rank(2);
  const DType type = node.has("dtype") ? element_type(node.attribute<int64_t>("dtype")) : x.dtype();
  return equal(distance, node.index(node.integer("k", 0))).cast(type);
}

// An index out of range has no element that is on.
Results OneHot(Node& node) {
  const Tensor given = node.input(0).cast(i64), values = shaped(node.input(2), {2}, "the values");
  const std::optional<double> stated = float_constant(node.scalar_input(1));
  const Dim depth = stated                            ? whole_part(*stated)
                    : is_float(node.input(1).dtype()) ? node.count(node.scalar_input(1), "depth")
                                                      : single_dim(node, 1, "depth");
  const size_t axis = node.graph.axis_of(node.integer("axis", -1), given.rank() + 1);
  const Tensor indices =
      select(given < 0, given + node.index(depth), given).regrouped(static_cast<int64_t>(axis), 0, {1});
  const Tensor is_on = equal(indices, node.iota(depth).with_rank(indices.rank() - axis));
  return select(is_on, values.slice(0, 1, 1), values.slice(0, 0, 1));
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
