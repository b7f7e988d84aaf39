#include "graph/weights.hpp"

#include "base/shape.hpp"
#include "graph/placement.hpp"
#include "graph/row_space.hpp"
#include "runtime/buffer.hpp"
#include "templates/winograd.hpp"

namespace tegula::graph {
namespace {

// What is assumed of an image whose size varies, since the weights serve every size.
constexpr int64_t typical_side = 32;

Tensor dense_tensor(const Buffer& data) { return constant_tensor(data, Layout::dense(to_dims(data.shape()))); }

Tensor as_packed(const Buffer& weights) {
  Tensor tensor = dense_tensor(weights);
  tensor.storage->is_packed = runtime::state_of(tensor.storage->data.value()).panel != 0;
  return tensor;
}

// c = a b, for each matrix of `b`.
Step product_step(const Buffer& a, const Buffer& b, const Buffer& c) {
  Step step{.recipe = {.anchor = Op::matmul}, .space = to_dims(c.shape())};
  step.recipe.instructions = {
      {.kind = Instruction::Kind::anchor},
      {.kind = Instruction::Kind::store, .operands = {0}, .argument = 3, .repeats = {false, false, false}}};
  const Dims& shape = step.space;
  const Layout repeated{{shape[0], shape[1], a.shape()[1]}, {0, a.shape()[1], 1}};
  step.arguments = {constant_tensor(a, repeated), dense_tensor(b), dense_tensor(c)};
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
  Step step{.recipe = {}, .space = from.layout.shape, .arguments = {from, to}};
  step.recipe.instructions = {{.kind = Instruction::Kind::load, .argument = 1},
                              {.kind = Instruction::Kind::store, .operands = {0}, .argument = 2}};
  arrange_row_space(step, {});
  for (Instruction& access : step.recipe.instructions) access.repeats.assign(step.space.size(), false);
  return step;
}

Tensor packed_weights(const Tensor& weights, const Device& device) { return as_packed(pack(locate(weights), device)); }

int64_t winograd_for(Value anchor, const templates::Convolution& convolution, const Target& target) {
  const bool multiplies_f32 =
      anchor->dtype == f32 || (is_half(anchor->dtype) && !target.has_matrix_unit(anchor->dtype));
  if (!multiplies_f32 || target.kind != DeviceKind::cpu) return 0;
  const Dims& shape = anchor->shape;
  const Shape result = {shape[0].constant().value_or(1), shape[1].constant().value_or(typical_side),
                        shape[2].constant().value_or(typical_side), convolution.outputs};
  return templates::choose_winograd(convolution, result, target);
}

// Packed filters hold one tap after another for each panel, so a product turns them into packed points.
Tensor winograd_weights(const Tensor& weights, const templates::Convolution& convolution, KernelLibrary& kernels) {
  constexpr int64_t taps = 9;
  const int64_t columns = templates::winograd_columns(convolution), outputs = convolution.outputs;
  const int64_t blocks = tegula::ceil_div(outputs, columns), depth = taps * convolution.inputs;
  const int64_t points = (convolution.winograd + 2) * (convolution.winograd + 2);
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
  const Buffer transformed = runtime::allocate({panels, points, convolution.inputs * panel}, f32);
  kernels.run_now(product_step(
      Buffer(templates::winograd_filter_matrix(convolution.winograd), {points, taps}),
      Buffer::wrap(runtime::state_of(filters).data, f32, {panels, taps, convolution.inputs * panel}), transformed));
  runtime::BufferState result = runtime::state_of(transformed);
  result.shape = {blocks, points * convolution.inputs, columns};
  result.strides = row_major_strides(Shape{blocks, points * convolution.inputs, round_up(columns, panel)});
  result.panel = panel;
  result.writable = false;
  return as_packed(runtime::make_buffer(std::move(result)));
}

}  // namespace tegula::graph
