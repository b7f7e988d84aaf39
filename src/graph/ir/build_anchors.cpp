// The builder's anchors. Each is wrapped in the views that give its operands the form that its template takes. Views
// cost nothing, and a value's memory follows the order in which it is made, so a CNN stays channels-last throughout.

#include <algorithm>
#include <numeric>

#include "base/shape.hpp"
#include "graph/ir/builder.hpp"
#include "graph/ops/quantised.hpp"
#include "kernels/conv/convolution.hpp"
#include "planner/split_reductions.hpp"

namespace tegula::graph {
namespace {

// Bounds the tiles that a window needs.
constexpr int64_t window_limit = int64_t{1} << 16;
// A product that is scaled afterwards is larger meanwhile, by at most the inverse of this.
constexpr double gentlest_scale = 1.0 / 64;

// `x` is channels-last, and the window has two axes.
Node window_node(Op op, Value x, const std::vector<WindowAxis>& window, const Dim& channels) {
  const auto& [rows, columns] = std::tie(window[0], window[1]);
  return {.op = op,
          .dtype = x->dtype,
          .shape = {x->shape[0], rows.extent, columns.extent, channels},
          .operands = {x},
          .numbers = {rows.size, columns.size, rows.stride, columns.stride, rows.dilation, columns.dilation},
          .dims = {rows.pad, columns.pad}};
}

bool is_pointwise(const WindowAxis& axis, const Dim& extent) {
  return axis.size == 1 && axis.stride == 1 && axis.pad == 0 && axis.extent == extent;
}

bool keeps_matrices(Value reshape) {
  const Dims &from = reshape->operands[0]->shape, &to = reshape->shape;
  return from.size() > 2 && std::equal(to.end() - 2, to.end(), from.end() - 2);
}

std::vector<int64_t> last_two_swapped(size_t rank) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

// A deep product with a small result, as a weight's gradient is, has too few tiles to go round. Its depth is then cut
// into shares of this length.
std::optional<Dim> share_of_depth(Value a, Value b) {
  constexpr double small_result = 1 << 17, deep = 4096, fewest_images = 8;
  constexpr int64_t shortest = 512;
  const Dim size = a->shape[0] * b->shape[1];
  const bool is_needed = !a->is_constant && !b->is_constant && size.is_constant() && size.estimate() <= small_result &&
                         b->shape[0].estimate() >= deep;
  if (!is_needed) return std::nullopt;
  // An image at a time can be read in place, whether its channels come first or last.
  if (const Dims& whole = b->op == Op::reshape ? b->operands[0]->shape : b->shape; whole[0].estimate() >= fewest_images)
    if (const std::optional<Dim> each = exact_div(b->shape[0], whole[0]); each && each->estimate() >= shortest)
      return each;
  return even_part(b->shape[0], shortest, 4 * shortest);
}

}  // namespace

Value Builder::with_repeats_apart(Value matrices) {
  if (matrices->rank() < 3 || !matrices->is_view()) return nullptr;
  if (matrices->op == Op::broadcast) return matrices;
  if (matrices->op == Op::reshape && keeps_matrices(matrices)) return with_repeats_apart(matrices->operands[0]);
  if (matrices->op != Op::transpose || matrices->numbers != last_two_swapped(matrices->rank())) return nullptr;
  const Value apart = with_repeats_apart(matrices->operands[0]);
  return apart != nullptr ? transpose(apart, last_two_swapped(apart->rank())) : nullptr;
}

Value Builder::matmul(Value a, Value b, bool widens) {
  if (!widens) require_type(b, a->dtype);
  if (const Value of_bytes = quantised_matmul(*this, a, b)) return of_bytes;
  // Scaling the scores of attention is free, but scaling its keys would be a pass over all of them.
  if (rewrites_ && b->is(ir::Opcode::mul) && b->dtype == f32 && b->rank() > 2 && b->operands[0]->is_view()) {
    const std::optional<Word> scale = uniform_value(b->operands[1]);
    if (scale && to_double(*scale) >= gentlest_scale && to_double(*scale) <= 1)
      return elementwise(ir::Opcode::mul, {matmul(a, b->operands[0]), scalar(to_double(*scale), f32)});
  }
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

  const auto batch_of = [](Value x) { return Dims(x->shape.begin(), x->shape.end() - 2); };
  const Dims batch = broadcast_shapes(batch_of(a), batch_of(b));
  const auto batched = [&](const Dims& matrix) {
    Dims extents = batch;
    extents.insert(extents.end(), matrix.begin(), matrix.end());
    return extents;
  };
  const Dim rows = a->shape[a->rank() - 2];
  const Dim columns = b->shape.back();
  Dims shape = batch;
  if (has_rows) shape.push_back(rows);
  if (has_columns) shape.push_back(columns);
  Node node{.op = Op::matmul, .dtype = widens ? i32 : a->dtype, .shape = batched({rows, columns})};
  if (b->is_constant && product(batch_of(b)) == 1) {
    node.shape = {product(batch) * rows, columns};
    node.operands = {reshape(a, {node.shape[0], depth}), reshape(b, {depth, columns})};
  } else if (const std::optional<Dim> share =
                 rewrites_ && !widens && batch.empty() ? share_of_depth(a, b) : std::nullopt) {
    const Dim parts = exact_div(depth, *share).value();
    node.shape = {parts, rows, columns};
    node.dtype = is_half(a->dtype) ? f32 : a->dtype;
    node.operands = {transpose(reshape(transpose(a, {1, 0}), {parts, *share, rows}), {0, 2, 1}),
                     reshape(b, {parts, *share, columns})};
    const Value sum = cast(reduce(Reduction::sum, add(std::move(node)), {0}, false), a->dtype);
    return reshape(sum, shape);
  } else if (const Value apart = batch == batch_of(b) ? with_repeats_apart(b) : nullptr;
             apart != nullptr && apart->rank() > b->rank()) {
    // Grouped heads read their shared keys and values in place.
    node.shape = batch_of(apart);
    node.shape.insert(node.shape.end(), {rows, depth});
    node.operands = {reshape(broadcast(a, batched({rows, depth})), node.shape), apart};
    node.shape.back() = columns;
  } else {
    node.operands = {broadcast(a, batched({rows, depth})),
                     b->rank() == 2 ? b : broadcast(b, batched({depth, columns}))};
  }
  return reshape(add(std::move(node)), shape);
}

Value Builder::block_scaled_matmul(Value a, Value words, Value scales, Value zeros, int64_t bits, int64_t block) {
  Dims shape = a->shape;
  const Dim rows = product(std::span(shape).first(a->rank() - 1));
  const Value flat = reshape(a, {rows, shape.back()});
  shape.back() = words->shape[1];
  return reshape(add({.op = Op::block_scaled,
                      .dtype = a->dtype,
                      .shape = {rows, shape.back()},
                      .operands = {flat, words, scales, broadcast(zeros, scales->shape)},
                      .numbers = {bits, block}}),
                 shape);
}

// Lifts one spatial axis to two, in `window` as well.
Value Builder::to_channels_last(Value x, std::vector<WindowAxis>& window) {
  if (window.empty() || x->rank() != window.size() + 2)
    refuse(ErrorKind::file, "a window of {} axes cannot move over {}", window.size(), dims_text(x->shape));
  for (const WindowAxis& axis : window) {
    if (std::min({axis.size, axis.stride, axis.dilation}) < 1)
      refuse(ErrorKind::file, "a window's size, stride and dilation must be positive, got {}, {} and {}", axis.size,
             axis.stride, axis.dilation);
    if (std::max({axis.size, axis.stride, axis.dilation}) > window_limit)
      refuse(ErrorKind::unsupported, "a window's size, stride or dilation above {}", window_limit);
    require(1 - less(axis.extent, 0), "a window that fits in " + dims_text(x->shape));
  }
  if (window.size() == 1) {
    window.insert(window.begin(), WindowAxis{.extent = 1});
    x = reshape(x, {x->shape[0], x->shape[1], 1, x->shape[2]});
  }
  return transpose(x, {0, 2, 3, 1});
}

Value Builder::from_channels_last(Value y, size_t rank) {
  y = transpose(y, {0, 3, 1, 2});
  return rank == 4 ? y : reshape(y, {y->shape[0], y->shape[1], y->shape[3]});
}

Value Builder::convolution(Value x, Value weights, int64_t groups, std::vector<WindowAxis> window, bool widens) {
  if (!widens) require_type(weights, x->dtype);
  if (window.size() > 2) refuse(ErrorKind::unsupported, "a convolution over {} axes", window.size());
  const std::optional<Shape> fixed = constants(weights->shape);
  if (!fixed) refuse(ErrorKind::unsupported, "weights whose shape {} is not fixed", dims_text(weights->shape));
  const Shape& given = *fixed;
  const size_t rank = x->rank();
  const bool fits = given.size() == window.size() + 2 && groups > 0 && given[0] % groups == 0 &&
                    std::ranges::equal(std::span(given).subspan(2), window, {}, {}, &WindowAxis::size);
  if (!fits || x->dtype == boolean)
    refuse(ErrorKind::file, "weights {}{} do not fit the window and {} groups", x->dtype, shape_text(given), groups);
  const int64_t outputs = given[0];
  int64_t depth = given[1];
  const int64_t inputs = element_count(Shape{depth, groups});
  const std::vector<WindowAxis> stated = window;
  const Value image = x;
  x = with_extent(to_channels_last(x, window), 3, inputs, "numbers of input channels");
  if (const Value of_bytes = quantised_convolution(*this, image, weights, groups, stated)) return of_bytes;

  if (groups == 1 && is_pointwise(window[0], x->shape[1]) && is_pointwise(window[1], x->shape[2]))
    return from_channels_last(matmul(x, transpose(reshape(weights, {outputs, inputs}), {1, 0}), widens), rank);
  const int64_t taps = window[0].size * window[1].size;
  const bool depthwise = kernels::Convolution{groups, inputs, outputs}.depthwise();
  weights = reshape(weights, {groups, outputs / groups, depth, taps});
  if (const int64_t missing = round_up(depth, rows_in_word(x->dtype)) - depth; missing > 0 && !depthwise) {
    // Each tap's weights then start on a word of their packed form.
    const Dims pixels(x->shape.begin(), x->shape.end() - 1);
    const Value apart = reshape(x, {pixels[0], pixels[1], pixels[2], groups, depth});
    depth += missing;
    x = reshape(pad(apart, Dims(5), {0, 0, 0, 0, missing}, scalar(0, x->dtype)),
                {pixels[0], pixels[1], pixels[2], groups * depth});
    weights = pad(weights, Dims(4), {0, 0, missing, 0}, scalar(0, weights->dtype));
  }
  weights = depthwise ? reshape(transpose(weights, {3, 0, 1, 2}), {window[0].size, window[1].size, outputs})
                      : reshape(transpose(weights, {0, 3, 2, 1}), {groups, taps * depth, outputs / groups});
  Node node = window_node(Op::convolution, x, window, outputs);
  if (widens) node.dtype = i32;
  node.operands.push_back(weights);
  node.numbers.push_back(groups);
  return from_channels_last(add(std::move(node)), rank);
}

Value Builder::pool(Reduction reduction, Value x, std::vector<WindowAxis> window) {
  const size_t rank = x->rank();
  if (const Value of_bytes = reduction == Reduction::max ? quantised_pool(*this, x, window) : nullptr) return of_bytes;
  if (window.size() > 2 && rank == window.size() + 2) {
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
  x = to_channels_last(x, window);
  Node node = window_node(Op::pool, x, window, x->shape[3]);
  node.reduction = reduction;
  return from_channels_last(add(std::move(node)), rank);
}

Value Builder::scan(Value x, int64_t axis) {
  if (x->dtype == boolean) refuse(ErrorKind::file, "cannot add {} elements", x->dtype);
  const size_t along = axis_of(axis, x->rank());
  const std::span<const Dim> shape = x->shape;
  const Value rows = reshape(x, {product(shape.first(along)), shape[along], product(shape.subspan(along + 1))});
  return reshape(add({.op = Op::scan, .dtype = x->dtype, .shape = rows->shape, .operands = {rows}}), x->shape);
}

}  // namespace tegula::graph
