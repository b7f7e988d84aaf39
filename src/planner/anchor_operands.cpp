#include "planner/anchor_operands.hpp"

#include <algorithm>
#include <limits>

#include "kernels/conv/winograd.hpp"
#include "planner/weights.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

// In place of a number for Winograd's method, for weights that are transposed and not packed.
constexpr int64_t by_columns = 1;

}  // namespace

void AnchorOperands::drop(Value value) {
  copies_.erase(value);
  packed_.erase(packed_.lower_bound({value, 0}), packed_.upper_bound({value, std::numeric_limits<int64_t>::max()}));
}

Tensor AnchorOperands::transformed(Value anchor, const kernels::Convolution& window) {
  const Value filters = anchor->operands[1];
  Tensor given = draft_.tensor_of(filters->op == Op::reshape ? filters->operands[0] : filters);
  Dims apart = given.layout.shape;
  if (apart.back() != window.outputs) apart = (given = draft_.tensor_of(filters)).layout.shape;
  const int64_t columns = kernels::winograd_columns(window), panels = window.outputs / columns;
  apart.back() = panels;
  apart.emplace_back(columns);
  Order order = row_major(apart.size());
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  const Tensor dense = draft_.dense_copy({given.storage, given.layout.reshaped(apart).value()}, order, anchor);
  auto [step, result] = winograd_step({dense.storage, Layout::dense({panels, filters->shape[1], columns})}, window);
  step.condition = draft_.usage.needed(anchor);
  note_origins(step, anchor);
  draft_.steps.push_back(std::move(step));
  return result;
}

Tensor AnchorOperands::pooled(Tensor weights) const {
  if (std::optional<Buffer>& data = weights.storage->data; data && pool_ != nullptr) data = pool_->shared(*data);
  return weights;
}

Tensor AnchorOperands::compact(Value anchor, const Tensor& weights) const {
  constexpr double fewest_weights = 1 << 16;
  const Device& device = draft_.kernels.device();
  if (device.target().kind != DeviceKind::cpu || !options_.rewrite || options_.dtype != f32) return weights;
  if (anchor->op == Op::block_scaled_matmul) return without_spare_bits(weights, {f16}, device.threads());
  const bool may_wait = anchor->op == Op::matmul && anchor->dtype == f32 && less(1, anchor->shape.end()[-2]) != 1 &&
                        product(weights.layout.shape).estimate() >= fewest_weights;
  return may_wait ? without_spare_bits(weights, {bf16, f16}, device.threads()) : weights;
}

Tensor AnchorOperands::weights_of(Value anchor, Value value, kernels::Convolution& window) {
  const bool may_transform = anchor->op == Op::convolution && options_.winograd && options_.rewrite;
  if (may_transform && !value->is_constant) {
    window.winograd = winograd_for(anchor, window, draft_.kernels.device().target());
    if (window.winograd != 0) return transformed(anchor, window);
  }
  const Tensor tensor = draft_.tensor_of(value);
  const Layout& layout = tensor.layout;
  // A GPU multiplies one or two rows by whole columns, so each column of constant weights should be one run.
  if (draft_.is_on_gpu() && anchor->op == Op::matmul && value->is_constant && !anchor->is_constant &&
      layout.rank() == 2 && less(2, anchor->shape.end()[-2]) != 1 && is_fixed_constant(tensor)) {
    if (!packed_.contains({value, by_columns}))
      packed_.emplace(std::pair(value, by_columns), pooled(draft_.dense_copy(tensor, {1, 0}, anchor)));
    return packed_.at({value, by_columns});
  }
  const bool repeats = std::ranges::count(layout.strides, 0) > std::ranges::count(layout.shape, 1);
  const bool is_depthwise = anchor->op == Op::convolution && window.depthwise();
  if (value->is_constant && !anchor->is_constant && !repeats && !is_depthwise) {
    if (may_transform) window.winograd = winograd_for(anchor, window, draft_.kernels.device().target());
    const std::pair key(value, window.winograd);
    if (!packed_.contains(key))
      packed_.emplace(key,
                      pooled(window.winograd != 0 ? winograd_weights(tensor, window, draft_.kernels)
                                                  : packed_weights(compact(anchor, tensor), draft_.kernels.device())));
    return packed_.at(key);
  }
  // A GPU multiplies K-major filters, as channels-last ones are, just as fast.
  const bool suits_gpu = draft_.is_on_gpu() && !is_depthwise && layout.strides.end()[-2] == 1;
  return anchor->op != Op::convolution || layout.is_dense() || suits_gpu
             ? tensor
             : draft_.dense_copy(tensor, row_major(layout.rank()), anchor);
}

Tensor AnchorOperands::with_aligned_rows(Value matmul, Value operand, const Tensor& from) {
  constexpr double shortest_side = 128;
  const auto& [shape, strides, offset] = from.layout;
  const int64_t run = runtime::buffer_alignment / bytes_of(from.storage->dtype);
  const size_t last = shape.size() - 1, inner = strides[last] != 1 && strides[last - 1] == 1 ? last - 1 : last;
  const std::optional<int64_t> pitch = strides[2 * last - 1 - inner].constant(), length = shape[inner].constant();
  const bool pays = std::ranges::all_of(std::array{matmul->shape.back(), matmul->shape.end()[-2], shape[inner]},
                                        [](const Dim& side) { return side.estimate() >= shortest_side; });
  const bool has_runs = strides[inner] == 1 && pitch.value_or(0) % run == 0;
  if (!pays || matmul->is_constant || !length || has_runs || std::ranges::count(strides, 0) > 0) return from;
  Order order = row_major(shape.size());
  std::swap(order[inner], order[last]);
  return shared_copy(matmul, operand, from, order, [&] {
    return with_padded_rows(from.storage->dtype, from.layout.shape, order, is_fixed_constant(from));
  });
}

Tensor AnchorOperands::shared_copy(Value anchor, Value operand, const Tensor& from, const Order& order,
                                   const std::function<Tensor()>& make_room) {
  const RowsCopy::Key key = {{from.storage, from.layout.transposed(order)}, draft_.usage.needed(anchor), draft_.region};
  std::vector<RowsCopy>& made = copies_[root_of(operand)];
  // The order keeps the axes, or swaps two, so it undoes itself.
  if (const auto same = std::ranges::find(made, key, &RowsCopy::key); same != made.end())
    return {same->rows.storage, same->rows.layout.transposed(order)};
  Tensor to = make_room();
  draft_.copy(from, to, anchor, key.condition);
  made.push_back({key, {to.storage, to.layout.transposed(order)}});
  return to;
}

Tensor AnchorOperands::anchor_operand(Value anchor, size_t index, kernels::Convolution& window) {
  const Value operand = anchor->operands[index];
  const kernels::Traits traits = anchor->traits();
  // A GPU fetches any image whose channels are contiguous.
  if (anchor->op == Op::weight_gradient_sums && draft_.is_on_gpu() &&
      draft_.tensor_of(operand).layout.strides.back() == 1)
    return draft_.tensor_of(operand);
  if (traits.wants_dense_operands) return draft_.dense_operand(operand, anchor);
  if (index > 0 && traits.packs_weights) return weights_of(anchor, operand, window);
  const Tensor tensor = draft_.tensor_of(operand);
  // If all its rows are looked up, a table whose rows are not runs is best transposed first, in whole squares.
  if (anchor->op == Op::gather && index == 0 && operand->rank() == 3 && tensor.layout.strides.back() != 1 &&
      tensor.layout.strides.back() != 0 && product(anchor->shape).estimate() >= product(operand->shape).estimate())
    return shared_copy(anchor, operand, tensor, row_major(3), [&] {
      return fresh_tensor(operand->dtype, operand->shape, row_major(3), is_fixed_constant(tensor));
    });
  // A window reads every pixel many times, so one copy is cheaper than strided loads.
  const bool is_image = index == 0 && anchor->op != Op::zero_pad && !anchor->as<attr::Anchor>().pads.empty();
  return is_image && tensor.layout.shape[3] != 1 && tensor.layout.strides[3] != 1
             ? draft_.dense_copy(tensor, row_major(4), anchor)
             : tensor;
}

}  // namespace tegula::graph
