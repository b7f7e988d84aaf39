#include "planner/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/shape.hpp"
#include "kernels/conv/winograd.hpp"
#include "planner/placement.hpp"
#include "planner/row_space.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/threads/team.hpp"

namespace tegula::graph {
namespace {

// What is assumed of an image whose size varies, since the weights serve every size.
constexpr int64_t typical_side = 32;
// Weights vary in training.
constexpr int64_t typical_batch = 8;
constexpr int64_t taps = kernels::winograd_taps;

// It goes by the bits, since a conversion to f16 is slow where the compiler has no instruction for it.
bool fits_exactly(float value, DType type) {
  constexpr float greatest_f16 = 65504, steps_of_f16_in_one = 1 << 24;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == bf16) return (bits & 0xffffU) == 0;
  const float steps = value * steps_of_f16_in_one;
  return (bits & 0x1fffU) == 0 && std::abs(value) <= greatest_f16 && steps == float(static_cast<int64_t>(steps));
}

Tensor dense_tensor(const Buffer& data) { return constant_tensor(data, Layout::dense(to_dims(data.shape()))); }

Tensor as_packed(const Buffer& weights) {
  Tensor tensor = dense_tensor(weights);
  tensor.storage->is_packed = runtime::state_of(tensor.storage->data.value()).panel != 0;
  return tensor;
}

// Takes `b`, [panels, taps, elements], to `c`, [panels, planes, elements].
Step transform_step(int64_t side, const Tensor& b, const Tensor& c) {
  const Buffer a(kernels::winograd_weight_matrix(side), {kernels::winograd_planes(side), taps});
  Step step{.fused = {.family = kernels::Matmul{}}, .space = c.layout.shape};
  step.fused.instructions = {
      {.kind = Instruction::Kind::anchor},
      {.kind = Instruction::Kind::store, .operands = {0}, .argument = 3, .repeats = {false, false, false}}};
  const Dims& shape = step.space;
  const Layout repeated{{shape[0], shape[1], a.shape()[1]}, {0, a.shape()[1], 1}};
  step.arguments = {constant_tensor(a, repeated), b, c};
  step.axes = {{}, {}, {.fixed = false}};
  return step;
}

}  // namespace

Tensor constant_tensor(Buffer data, Layout layout) {
  const DType type = data.dtype();
  return {std::make_shared<Storage>(Storage{.kind = Storage::Kind::constant, .dtype = type, .data = std::move(data)}),
          std::move(layout)};
}

Step cast_step(const Tensor& from, const Tensor& to) {
  Step step{.fused = {}, .space = from.layout.shape, .arguments = {from, to}};
  step.fused.instructions = {{.kind = Instruction::Kind::load, .argument = 1},
                             {.kind = Instruction::Kind::store, .operands = {0}, .argument = 2}};
  arrange_row_space(step, {});
  for (Instruction& access : step.fused.instructions) access.repeats.assign(step.space.size(), false);
  return step;
}

Tensor packed_weights(const Tensor& weights, const Device& device) { return as_packed(pack(locate(weights), device)); }

Tensor without_spare_bits(const Tensor& weights, std::initializer_list<DType> types, int threads) {
  const runtime::BufferState& given = runtime::state_of(weights.storage->data.value());
  if (given.dtype != f32 || !runtime::is_dense(given)) return weights;
  const std::span all(reinterpret_cast<const float*>(given.data), static_cast<size_t>(element_count(given.shape)));
  for (const DType type : types) {
    if (!std::ranges::all_of(all, [&](float value) { return fits_exactly(value, type); })) continue;
    return constant_tensor(narrowed(all, type, threads), weights.layout);
  }
  return weights;
}

Buffer narrowed(std::span<const float> values, DType type, int threads) {
  const int64_t count = std::ssize(values);
  Buffer narrow = runtime::allocate({count}, type);
  auto* to = reinterpret_cast<std::uint16_t*>(runtime::state_of(narrow).data);
  constexpr int64_t part = 1 << 15;
  runtime::in_parallel(tegula::ceil_div(count, part), threads, [&](int64_t number) {
    for (int64_t index = number * part; index < std::min(count, (number + 1) * part); ++index)
      to[index] = type == f16 ? float16(values[index]).bits : bfloat16(values[index]).bits;
  });
  return narrow;
}

int64_t winograd_for(Value anchor, const kernels::Convolution& convolution, const Target& target) {
  const bool multiplies_f32 =
      anchor->dtype == f32 || (is_half(anchor->dtype) && !target.has_matrix_unit(anchor->dtype));
  const bool weights_vary = !anchor->operands[1]->is_constant;
  if (!multiplies_f32 || (weights_vary && anchor->dtype != f32) || target.kind != DeviceKind::cpu) return 0;
  const Dims& shape = anchor->shape;
  const Shape result = {shape[0].constant().value_or(weights_vary ? typical_batch : 1),
                        shape[1].constant().value_or(typical_side), shape[2].constant().value_or(typical_side),
                        convolution.outputs};
  return kernels::choose_winograd(convolution, result, target, weights_vary);
}

// Packed filters hold one tap after another for each panel, so a product turns them into packed planes.
Tensor winograd_weights(const Tensor& weights, const kernels::Convolution& convolution, KernelLibrary& kernels) {
  const int64_t columns = kernels::winograd_columns(convolution), outputs = convolution.outputs;
  const int64_t blocks = tegula::ceil_div(outputs, columns), depth = taps * convolution.inputs;
  const int64_t planes = kernels::winograd_planes(convolution.winograd);
  Tensor wide = weights;
  if (weights.storage->dtype != f32) {
    wide = fresh_tensor(f32, weights.layout.shape, weights.layout.order(), true);
    kernels.run_now(cast_step(weights, wide));
  }
  Buffer given = locate(wide);
  given = Buffer::wrap(runtime::state_of(given).data, f32, {depth, outputs},
                       {runtime::state_of(given).strides.end() - 2, runtime::state_of(given).strides.end()});
  if (outputs % columns != 0) {
    const Buffer padded({depth, blocks * columns}, f32);
    runtime::copy_elements(runtime::state_of(padded.slice({0, 0}, {depth, outputs})), runtime::state_of(given));
    given = padded;
  }
  const runtime::BufferState& rows = runtime::state_of(given);
  const Buffer filters = pack(Buffer::wrap(rows.data, f32, {blocks, depth, columns},
                                           {columns * rows.strides[1], rows.strides[0], rows.strides[1]}),
                              kernels.device());

  const int64_t panel = runtime::state_of(filters).panel, panels = blocks * tegula::ceil_div(columns, panel);
  const Buffer transformed = runtime::allocate({panels, planes, convolution.inputs * panel}, f32);
  kernels.run_now(transform_step(
      convolution.winograd,
      dense_tensor(Buffer::wrap(runtime::state_of(filters).data, f32, {panels, taps, convolution.inputs * panel})),
      dense_tensor(transformed)));
  runtime::BufferState result = runtime::state_of(transformed);
  result.shape = {blocks, planes * convolution.inputs, columns};
  result.strides = row_major_strides(Shape{blocks, planes * convolution.inputs, round_up(columns, panel)});
  result.panel = panel;
  result.writable = false;
  return as_packed(runtime::make_buffer(std::move(result)));
}

std::pair<Step, Tensor> winograd_step(const Tensor& panels, const kernels::Convolution& convolution) {
  const Dims& shape = panels.layout.shape;
  const Dim planes = kernels::winograd_planes(convolution.winograd), size = shape[2] * convolution.inputs;
  const Tensor made = fresh_tensor(f32, {shape[0], planes, size}, row_major(3), false);
  return {transform_step(convolution.winograd, {panels.storage, Layout::dense({shape[0], taps, size})}, made),
          {made.storage, Layout::dense({shape[0], planes * convolution.inputs, shape[2]})}};
}

}  // namespace tegula::graph
