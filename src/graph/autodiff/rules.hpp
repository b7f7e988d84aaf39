#pragma once

// The derivative of each op, as a vector-Jacobian product.

#include <optional>

#include "graph/ops/tensor.hpp"

namespace tegula::graph::autodiff {

using ir::Opcode;
using ops::Integers;
using ops::Tensor;

// One op, with its real operands and result, and the gradient of that result.
struct Link {
  const Node& node;
  std::vector<Tensor> operands;
  std::vector<bool> vary;  // whether each operand depends on what is differentiated
  Tensor result;
  Tensor gradient;

  Values operand_values() const {
    Values values;
    for (const Tensor& operand : operands) values.push_back(operand.value());
    return values;
  }
};

// What the link adds to an operand's gradient, if anything. Each is defined by the file of its name.
std::optional<Tensor> through_arithmetic(const Link& link, size_t operand);
Tensor through_reduction(const Link& link);
Tensor through_convolution(const Link& link, size_t operand);
Tensor through_pool(const Link& link);

}  // namespace tegula::graph::autodiff
