// A matmul, a convolution or a max pool of dequantised tensors is computed on their bytes. With zero points p and q,
//
//   sum (a - p)(b - q) = sum a b - p sum (b - q) - q sum a,
//
// so the kernel multiplies bytes into i32, and the corrections and the scales join its epilogue.

#include <algorithm>
#include <utility>

#include "graph/ops/quantised.hpp"
#include "graph/passes/affine.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ops::Integers;
using ops::Tensor;

// So many products of two differences of bytes fit in an i32: 2^31 / 255^2.
constexpr int64_t depth_limit = 33025;

bool is_zero(Tensor x) { return uniform_value(x.value()) == 0; }
Tensor without_zero_point(const Affine& x) { return less_zero_point(x.bytes.cast(i32), x.zero); }

Tensor scaled(Tensor integers, Tensor scale) {
  return uniform_number(scale.value()) == 1 ? integers.cast(f32) : integers.cast(f32) * scale;
}

// Only where that costs nothing, or makes the zero point 0.
Affine with_signs(const Affine& x) {
  if (x.bytes.dtype() == i8 || (!x.bytes.value()->is_constant && uniform_value(x.zero.value()) != 128)) return x;
  return {flipped(x.bytes), x.zero - 128, x.scale};
}

// Integer sums wrap either way, but floats would not.
bool cannot_overflow(const Affine& x, const Dim& depth) {
  if (!x.scale) return true;
  if (less(depth_limit, depth) == 1) return false;
  x.bytes.builder().require(1 - less(depth_limit, depth),
                            fmt::format("at most {} quantised products in a sum", depth_limit));
  return true;
}

Value dot_of_bytes(Tensor left, Tensor right) {
  const std::optional<Affine> a = as_affine(left), given = a ? as_affine(right) : std::nullopt;
  if (!a || !given || a->varies_along(-1) || given->varies_along(-2) || !cannot_overflow(*a, left.extent(-1)))
    return nullptr;
  const Affine b = with_signs(*given);
  Tensor sums = left.with(left.builder().matmul(a->bytes.value(), b.bytes.value(), i32));
  if (!is_zero(a->zero)) sums = less_zero_point(sums, a->zero * without_zero_point(b).reduce(Reduction::sum, {-2}));
  if (!is_zero(b.zero)) sums = less_zero_point(sums, a->bytes.cast(i32).reduce(Reduction::sum, {-1}) * b.zero);
  return (a->scale ? scaled(sums, *a->scale * b.scale.value()) : sums).value();
}

// A window pads with the byte 0, which does not stand for 0. So the zero point is written out, channels last.
Tensor padded(const Affine& x, std::vector<WindowAxis>& window) {
  const Tensor last = x.bytes.moved(1, -1);
  Dims before(last.rank()), after(last.rank());
  for (size_t axis = 1; axis + 1 < last.rank(); ++axis) {
    WindowAxis& moves = window[axis - 1];
    const Dim reach = (moves.extent - 1) * moves.stride + moves.span();
    after[axis] = maximum(reach - moves.pad - last.shape()[axis], 0);
    before[axis] = std::exchange(moves.pad, 0);
  }
  return last.with(last.builder().pad(last.value(), before, after, x.zero.cast(last.dtype()).value())).moved(-1, 1);
}

// Each channel several times in a row, so that there are this many.
Tensor repeated(Tensor x, const Dim& channels) {
  if (x.extent(1) == 1) return x;
  const Tensor apart = x.regrouped(2, 0, {1});
  Dims shape = apart.shape();
  shape[2] = floor_div(channels, shape[1]);
  return apart.broadcast(shape).regrouped(1, 2, {channels});
}

Value convolution_of_bytes(Value node, Tensor image, Tensor filters) {
  const std::optional<Affine> x = as_affine(image), given = x ? as_affine(filters) : std::nullopt;
  const Integers inner = filters.axes_from(1);
  if (!x || !given || !x->is_uniform() ||
      std::ranges::any_of(inner, [&](int64_t axis) { return given->varies_along(axis); }) ||
      !cannot_overflow(*x, product(std::span(filters.shape()).subspan(1))))
    return nullptr;
  const Affine w = with_signs(*given);
  const auto& own = node->as<attr::ConvNchw>();
  std::vector<WindowAxis> window = axes_of(own.window, std::span(node->shape).subspan(2));
  const Tensor bytes = is_zero(x->zero) ? x->bytes : padded(*x, window);
  const auto convolved = [&](Tensor weights) {
    return image.with(image.builder().convolution(bytes.value(), weights.value(), own.groups, window, i32));
  };
  const auto by_channel = [](Tensor each) { return each.reshape({1, each.extent(0)}).with_rank(each.rank()); };
  Tensor sums = convolved(w.bytes);
  if (!is_zero(x->zero))
    sums = less_zero_point(sums, x->zero * by_channel(without_zero_point(w).reduce(Reduction::sum, inner)));
  if (!is_zero(w.zero)) {
    Dims shape = filters.shape();
    shape[0] = own.groups;
    const Tensor ones = image.with(image.builder().scalar(1, i8)).broadcast(shape);
    sums = less_zero_point(sums, repeated(convolved(ones), sums.extent(1)) * by_channel(w.zero));
  }
  return (x->scale ? scaled(sums, *x->scale * by_channel(w.scale.value())) : sums).value();
}

// A positive scale keeps the order of the bytes.
Value max_pool_of_bytes(Value node, Tensor image) {
  const auto& [stated, reduction] = node->as<attr::PoolNchw>();
  const std::optional<Affine> x = reduction == Reduction::max ? as_affine(image) : std::nullopt;
  if (!x || !x->scale || !x->is_uniform() || !positive_scale(*x->scale)) return nullptr;
  const std::vector<WindowAxis> window = axes_of(stated, std::span(node->shape).subspan(2));
  // A window that lies wholly in the padding gives -inf, which no byte stands for.
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& moves = window[axis];
    const Dim last = (moves.extent - 1) * moves.stride - moves.pad;
    if (moves.dilation != 1 || less(moves.pad, moves.size) != 1 || less(last, image.shape()[2 + axis]) != 1)
      return nullptr;
  }
  const Tensor largest = image.with(image.builder().pool(Reduction::max, x->bytes.value(), window));
  return scaled(less_zero_point(largest.cast(i32), x->zero), *x->scale).value();
}

}  // namespace

Value compute_on_bytes(Builder& builder, Value node) {
  const auto operand = [&](size_t index) { return Tensor(builder, node->operands[index]); };
  switch (node->op) {
    case Op::dot: return dot_of_bytes(operand(0), operand(1));
    case Op::conv_nchw: return convolution_of_bytes(node, operand(0), operand(1));
    case Op::pool_nchw: return max_pool_of_bytes(node, operand(0));
    default: return nullptr;
  }
}

}  // namespace tegula::graph
