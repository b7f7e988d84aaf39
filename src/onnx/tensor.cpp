#include "onnx/tensor.hpp"

namespace tegula::onnx {

Integers Tensor::axes_from(size_t first) const {
  Integers axes;
  for (size_t along = first; along < rank(); ++along) axes.push_back(static_cast<int64_t>(along));
  return axes;
}

Tensor Tensor::with_rank(size_t wanted) const {
  Dims extents = shape();
  if (wanted > rank()) extents.resize(wanted, 1);
  return reshape(std::move(extents));
}

Tensor elementwise(Opcode code, std::initializer_list<Operand> operands) {
  std::optional<Tensor> last;
  for (const Operand& operand : operands)
    if (operand.tensor) last = operand.tensor;
  graph::Values values;
  for (const Operand& operand : operands)
    values.push_back((operand.tensor ? *operand.tensor : last.value().number(operand.literal)).value());
  return last.value().with(last->builder().elementwise(code, std::move(values)));
}

}  // namespace tegula::onnx
