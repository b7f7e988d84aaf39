// The builder's matmuls, windows and scans.

#include <algorithm>

#include "base/shape.hpp"
#include "graph/ir/builder.hpp"

namespace tegula::graph {
namespace {

// Bounds the tiles that a window needs.
constexpr int64_t window_limit = int64_t{1} << 16;

Dims window_result(Value x, const Dim& channels, const std::vector<WindowAxis>& window) {
  Dims shape = {x->shape[0], channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.extent);
  return shape;
}

}  // namespace

Value Builder::matmul(Value a, Value b, std::optional<DType> wider) {
  if (wider != i32) require_type(b, a->dtype);
  if (a->rank() == 0 || b->rank() == 0 || a->dtype == boolean)
    refuse(ErrorKind::file, "cannot multiply {}{} by {}{}", a->dtype, dims_text(a->shape), b->dtype,
           dims_text(b->shape));
  const bool has_rows = a->rank() > 1;
  const bool has_columns = b->rank() > 1;
  if (!has_rows) a = reshape(a, {1, a->shape[0]});
  if (!has_columns) b = reshape(b, {b->shape[0], 1});
  const std::string what = "inner extents";
  const Dim depth = unify(a->shape.back(), b->shape[b->rank() - 2], what);
  a = with_extent(a, a->rank() - 1, depth, what);
  b = with_extent(b, b->rank() - 2, depth, what);

  const Dims batch = broadcast_shapes({a->shape.begin(), a->shape.end() - 2}, {b->shape.begin(), b->shape.end() - 2});
  const Dim &rows = a->shape.end()[-2], &columns = b->shape.back();
  Dims matrices = batch, shape = batch;
  matrices.insert(matrices.end(), {rows, columns});
  if (has_rows) shape.push_back(rows);
  if (has_columns) shape.push_back(columns);
  return reshape(composite(Op::dot, attr::None{}, {a, b}, wider.value_or(a->dtype), matrices), shape);
}

Value Builder::block_scaled_matmul(const kernels::BlockScaledMatmul& family, Value a, const Values& weights) {
  Dims shape = a->shape;
  const Dim rows = product(std::span(shape).first(a->rank() - 1));
  Values operands = {reshape(a, {rows, shape.back()})};
  operands.insert(operands.end(), weights.begin(), weights.end());
  shape.back() = weights[0]->shape[1];
  return reshape(anchor(family, operands, a->dtype, {rows, shape.back()}), shape);
}

attr::Window Builder::checked_window(Value x, const std::vector<WindowAxis>& window) {
  if (window.empty() || x->rank() != window.size() + 2)
    refuse(ErrorKind::file, "a window of {} axes cannot move over {}", window.size(), dims_text(x->shape));
  attr::Window checked;
  for (const WindowAxis& axis : window) {
    const int64_t size = axis.fixed_size();
    if (std::min({size, axis.stride, axis.dilation}) < 1)
      refuse(ErrorKind::file, "a window's size, stride and dilation must be positive, got {}, {} and {}", size,
             axis.stride, axis.dilation);
    if (std::max({size, axis.stride, axis.dilation}) > window_limit)
      refuse(ErrorKind::unsupported, "a window's size, stride or dilation above {}", window_limit);
    require(1 - less(axis.extent, 0), "a window that fits in " + dims_text(x->shape));
    checked.sizes.push_back(size);
    checked.strides.push_back(axis.stride);
    checked.dilations.push_back(axis.dilation);
    checked.pads.push_back(axis.pad);
  }
  return checked;
}

Value Builder::convolution(Value x, Value weights, int64_t groups, const std::vector<WindowAxis>& window,
                           std::optional<DType> wider) {
  if (wider != i32) require_type(weights, x->dtype);
  if (window.size() > 2) refuse(ErrorKind::unsupported, "a convolution over {} axes", window.size());
  const std::optional<Shape> fixed = constants(weights->shape);
  if (!fixed) refuse(ErrorKind::unsupported, "weights whose shape {} is not fixed", dims_text(weights->shape));
  const Shape& given = *fixed;
  const bool fits = given.size() == window.size() + 2 && groups > 0 && given[0] % groups == 0 &&
                    std::ranges::equal(std::span(given).subspan(2), window, {}, {}, &WindowAxis::fixed_size);
  if (!fits || x->dtype == boolean)
    refuse(ErrorKind::file, "weights {}{} do not fit the window and {} groups", x->dtype, shape_text(given), groups);
  const attr::ConvNchw attributes{checked_window(x, window), groups};
  x = with_extent(x, 1, element_count(Shape{given[1], groups}), "numbers of input channels");
  return composite(Op::conv_nchw, attributes, {x, weights}, wider.value_or(x->dtype),
                   window_result(x, given[0], window));
}

// With argmax it gives the number of the tap that has a window's first maximum, or its last NaN.
Value Builder::pool(Reduction reduction, Value x, std::vector<WindowAxis> window) {
  const size_t rank = x->rank();
  if (window.size() > 2 && rank == window.size() + 2 && reduction != Reduction::argmax) {
    // A pool is separable: the last two axes, then the others.
    const std::vector<WindowAxis> last(window.end() - 2, window.end());
    Dims shape(x->shape.begin(), x->shape.end() - 2);
    const Dims planes = {shape[0], product(std::span(shape).subspan(1)), x->shape[rank - 2], x->shape[rank - 1]};
    shape.push_back(last[0].extent * last[1].extent);
    window.pop_back();
    window.back() = {.extent = shape.back()};
    const Value y = pool(reduction, reshape(pool(reduction, reshape(x, planes), last), shape), window);
    shape = y->shape;
    shape.back() = last[0].extent;
    shape.push_back(last[1].extent);
    return reshape(y, shape);
  }
  const attr::PoolNchw attributes{checked_window(x, window), reduction};
  int64_t taps = 1;
  for (const WindowAxis& axis : window) taps *= axis.fixed_size();
  const DType of_taps = taps <= highest(i8) ? i8 : i32;
  return composite(Op::pool_nchw, attributes, {x}, reduction == Reduction::argmax ? of_taps : x->dtype,
                   window_result(x, x->shape[1], window));
}

Value Builder::scan(Value x, int64_t axis) {
  if (x->dtype == boolean) refuse(ErrorKind::file, "cannot add {} elements", x->dtype);
  const size_t along = axis_of(axis, x->rank());
  const std::span<const Dim> shape = x->shape;
  const Value rows = reshape(x, {product(shape.first(along)), shape[along], product(shape.subspan(along + 1))});
  return reshape(anchor(kernels::Scan{}, {rows}, x->dtype, rows->shape), x->shape);
}

}  // namespace tegula::graph
