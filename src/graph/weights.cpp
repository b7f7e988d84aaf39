#include "graph/weights.hpp"

#include "base/shape.hpp"
#include "runtime/buffer.hpp"
#include "templates/winograd.hpp"

namespace tegula::graph {
namespace {

// What is assumed of an image whose size varies, since the weights serve every size.
constexpr int64_t typical_side = 32;

Tensor dense_tensor(const Buffer& data) { return constant_tensor(data, Layout::dense(to_dims(data.shape()))); }

Tensor packed(const Buffer& weights, const Device& device) {
  Tensor tensor = dense_tensor(pack(weights, device));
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

Tensor packed_weights(const Tensor& weights, const Device& device) { return packed(locate(weights), device); }

int64_t winograd_for(Value anchor, const templates::Convolution& convolution, const Target& target) {
  if (anchor->dtype != f32 || target.kind != DeviceKind::cpu) return 0;
  const Dims& shape = anchor->shape;
  const Shape result = {shape[0].constant().value_or(1), shape[1].constant().value_or(typical_side),
                        shape[2].constant().value_or(typical_side), convolution.outputs};
  return templates::choose_winograd(convolution, result, target);
}

Tensor winograd_weights(const Tensor& weights, const templates::Convolution& convolution, KernelLibrary& kernels) {
  constexpr int64_t taps = 9;
  const int64_t columns = templates::winograd_columns(convolution),
                panels = tegula::ceil_div(convolution.outputs, columns);
  const int64_t inputs = convolution.inputs, points = (convolution.winograd + 2) * (convolution.winograd + 2);
  const auto as = [](const Buffer& dense, const Shape& shape) {
    return Buffer::wrap(runtime::state_of(dense).data, f32, shape);
  };
  const Buffer given = locate(weights), in_panels({panels, taps * inputs, columns}, f32);
  for (int64_t panel = 0; panel < panels; ++panel) {
    const Shape shape = {1, taps * inputs, std::min(columns, convolution.outputs - panel * columns)};
    runtime::copy_elements(runtime::state_of(in_panels.slice({panel, 0, 0}, shape)),
                           runtime::state_of(given.slice({0, 0, panel * columns}, shape)));
  }
  const Buffer transformed = runtime::allocate({panels, points * inputs, columns}, f32);
  kernels.run_now(product_step(Buffer(templates::winograd_filter_matrix(convolution.winograd), {points, taps}),
                               as(in_panels, {panels, taps, inputs * columns}),
                               as(transformed, {panels, points, inputs * columns})));
  return packed(transformed, kernels.device());
}

}  // namespace tegula::graph
