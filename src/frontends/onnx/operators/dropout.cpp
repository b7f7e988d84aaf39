#include <bit>
#include <cmath>

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

constexpr int fraction_bits = 24;

// Element i is the SplitMix64 generator's output number i + 1 from this seed.
Tensor random_words(const Node& node, Tensor seed, const Dims& shape) {
  const auto word = [&](uint64_t value) {
    return node.wrap(node.graph.known({std::bit_cast<int64_t>(value)}, {}, u64));
  };
  const auto mixed = [&](Tensor x, int shift) {
    return elementwise(Opcode::bit_xor, {x, elementwise(Opcode::shr, {x, word(shift)})});
  };
  // Each axis adds its own share, so that no tensor of positions is ever whole.
  const Tensor increment = word(0x9e3779b97f4a7c15);
  Tensor state = seed.cast(u64) + increment;
  Dim stride = 1;
  const std::vector<Tensor> positions = own_positions(node.graph, shape, shape.size());
  for (size_t axis = shape.size(); axis-- > 0; stride = stride * shape[axis])
    state = state + (positions[axis] * node.index(stride)).cast(u64) * increment;
  return mixed(mixed(mixed(state, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb), 31);
}

}  // namespace

Results Dropout(Node& node) {
  const Tensor x = node.input(0);
  // Training with a ratio of 0 drops nothing either.
  if (node.optional_input(2)) {
    const Tensor ratio = node.optional_input(1) ? node.scalar_input(1) : node.index(1);
    const Tensor is_training = node.scalar_input(2).cast(boolean);
    if (graph::uniform_value(is_training.value()) != 0 &&
        node.choose(node.count(is_training & differs(ratio, 0), "training_mode"), {0, 1}, "dropping") != 0)
      fail(ErrorKind::unsupported, "Dropout in training mode");
  }
  const Tensor mask = node.wrap(node.graph.scalar(1, node.opset >= 10 ? boolean : x.dtype())).broadcast(x.shape());
  return graph::Values{x.value(), mask.value()};
}

Results own::SeededDropout(Node& node) {
  const Tensor input = node.input(0), x = input.widened(), seed = node.scalar_input(1);
  const double ratio = node.real("ratio", 0.5F);
  expect(ratio >= 0 && ratio <= 1, "'ratio' must be from 0 to 1, not {}", ratio);
  expect(is_float(x.dtype()) && seed.dtype() == i64, "the input must be floating and the seed i64, not {} and {}",
         input.dtype(), seed.dtype());
  const Tensor fraction = elementwise(Opcode::shr, {random_words(node, seed, x.shape()), 64 - fraction_bits}).cast(i32);
  const Tensor kept = fraction >= std::ceil(std::ldexp(ratio, fraction_bits));
  const Tensor y = select(kept, x * (ratio < 1 ? 1 / (1 - ratio) : 0), 0);
  return graph::Values{y.cast(input.dtype()).value(), kept.value()};
}

}  // namespace tegula::onnx::operators
