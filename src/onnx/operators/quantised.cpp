#include "onnx/operators.hpp"

namespace tegula::onnx::operators {

Results MatMulInteger(Node& node) {
  const auto centred = [&](size_t index) {
    const Tensor x = node.input(index);
    expect(x.dtype() == u8 || x.dtype() == i8, "input {} must be u8 or i8, not {}", index, x.dtype());
    std::optional<Tensor> zero = node.optional_input(index + 2);
    if (!zero) return x.cast(i32);
    // A list has one zero point for each row of the left operand, or for each column of the right.
    if (index == 0 && x.rank() > 1) zero = zero->with_rank(2);
    return x.cast(i32) - zero->cast(i32).broadcast(x.shape());
  };
  return node.graph.matmul(centred(0).value(), centred(1).value());
}

}  // namespace tegula::onnx::operators
