#include "graph/ops/decompose.hpp"

#include "graph/ops/attention.hpp"
#include "graph/ops/matmul.hpp"
#include "graph/ops/normalisations.hpp"
#include "graph/ops/quantised.hpp"
#include "graph/ops/rope.hpp"
#include "graph/ops/windows.hpp"

namespace tegula::graph::ops {

Value decompose(Builder& builder, const Node& composite, const Values& operands) {
  const auto operand = [&](size_t index) { return Tensor(builder, operands[index]); };
  switch (composite.op) {
    case Op::dot: return decompose_dot(composite, operand(0), operand(1)).value();
    case Op::conv_nchw: return decompose_conv_nchw(composite, operand(0), operand(1)).value();
    case Op::pool_nchw: return decompose_pool_nchw(composite, operand(0)).value();
    case Op::weight_gradient: return decompose_weight_gradient(composite, operand(0), operand(1)).value();
    case Op::quantise: return rounded_steps(operand(0) / operand(1), operand(2)).value();
    case Op::softmax:
    case Op::layer_norm:
    case Op::rms_norm: return decompose_normalisation(composite, operand(0)).value();
    case Op::rope: return decompose_rope(composite.as<attr::Rope>(), operand(0), operand(1), operand(2)).value();
    case Op::attention: return Attention::of(builder, composite, operands).spelled_out().value();
    case Op::softmax_statistics: return Attention::of(builder, composite, operands).spelled_out_statistics().value();
    case Op::attention_gradient: {
      const auto place = static_cast<Attention::Place>(composite.as<attr::AttentionGradient>().operand);
      return Attention::of(builder, composite, operands)
          .spelled_out_gradient(operand(operands.size() - 1), place)
          .value();
    }
    default: fail(ErrorKind::internal, "{} is not a composite op", info(composite.op).name);
  }
}

}  // namespace tegula::graph::ops
