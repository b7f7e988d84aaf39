// The chain rule. The forward operator is built on stand-ins for its inputs, since the builder would otherwise merge
// those with their neighbours. Its nodes are then copied onto the real inputs, where only the needed ones will run.

#include <algorithm>
#include <map>

#include "frontends/onnx/gradients/gradients.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "graph/ir/layout.hpp"

namespace tegula::onnx {
namespace {

using graph::Op;
using graph::Value;

struct Earlier {
  bool operator()(Value a, Value b) const { return a->id < b->id; }
};

Tensor through_slice(const Link& link) {
  Tensor spread = link.gradient;
  for (const int64_t axis : spread.axes_from(0)) {
    const Dim count = spread.extent(axis);
    const int64_t step = link.node.numbers[axis], gap = std::abs(step);
    const Dim start = link.node.dims[axis] - (step < 0 ? maximum(count - 1, 0) * gap : 0);
    if (step < 0) spread = spread.reversed(axis);
    if (gap > 1)
      spread = spread.regrouped(axis, 1, {count, 1}).pad(axis + 1, 0, gap - 1).regrouped(axis, 2, {count * gap});
    spread = spread.pad(axis, start, link.operands[0].extent(axis) - start - count * gap);
  }
  return spread.broadcast(link.operands[0].shape());
}

Tensor through_broadcast(const Link& link) {
  const Dims& shape = link.operands[0].shape();
  Integers repeated;
  for (const int64_t axis : link.gradient.axes_from(0))
    if (shape[axis] == 1) repeated.push_back(axis);
  // An extent that only turns out to be 1 fails this reshape's guard.
  return link.gradient.reduce(Reduction::sum, repeated).reshape(shape);
}

Tensor through_concatenation(const Link& link, size_t operand) {
  const int64_t axis = link.node.numbers[0];
  Dim start = 0;
  for (const Tensor& earlier : std::span(link.operands).first(operand)) start = start + earlier.extent(axis);
  return link.gradient.slice(axis, start, link.operands[operand].extent(axis));
}

Tensor through_product(const Link& link, size_t operand) {
  const Tensor &a = link.operands[0], &b = link.operands[1], &gradient = link.gradient;
  if (operand == 0) return matmul(gradient, b.moved(-1, -2));
  if (b.rank() > 2) return matmul(a.moved(-1, -2), gradient);
  const Dim rows = graph::product(std::span(a.shape()).first(a.rank() - 1));
  return matmul(a.reshape({rows, b.extent(0)}).moved(0, 1), gradient.reshape({rows, b.extent(1)}));
}

Tensor through_gather(const Link& link) {
  const Tensor updates = link.gradient.widened();
  return updates.number(0)
      .broadcast(link.operands[0].shape())
      .scatter(link.operands[1], updates, 1, Reduction::sum)
      .cast(link.gradient.dtype());
}

std::optional<Tensor> through(const Link& link, size_t operand) {
  const Tensor& gradient = link.gradient;
  switch (link.node.op) {
    case Op::elementwise: return through_arithmetic(link, operand);
    case Op::reduce: return through_reduction(link);
    case Op::reshape: return gradient.reshape(link.operands[0].shape());
    case Op::transpose: return gradient.transpose(graph::inverse(link.node.numbers));
    case Op::slice: return through_slice(link);
    case Op::broadcast: return through_broadcast(link);
    case Op::concatenate: return through_concatenation(link, operand);
    case Op::matmul: return through_product(link, operand);
    case Op::convolution: return through_convolution(link, operand);
    case Op::pool: return through_pool(link);
    case Op::gather: return through_gather(link);
    case Op::scan: return gradient.with(gradient.builder().scan(gradient.reversed(1).value(), 1)).reversed(1);
    default: fail(ErrorKind::unsupported, "the gradient of a branch, or of a product with packed weights");
  }
}

class Chain {
 public:
  explicit Chain(graph::Builder& builder) : builder_(builder) {}

  Value stand_in_for(Value input) {
    const Value stand_in = builder_.stand_in(input);
    real_.emplace(stand_in, input);
    return stand_in;
  }

  // Copies all that lies between the stand-ins and the result.
  void record(Value result) {
    for (const Value node : builder_.nodes_since(real_.begin()->first, result)) {
      graph::Values operands = node->operands;
      std::ranges::transform(operands, operands.begin(), [&](Value operand) { return real(operand); });
      if (operands == node->operands) continue;
      if (node->op == Op::custom) fail(ErrorKind::unsupported, "the gradient of the kernel {}", node->custom->name);
      real_.emplace(node, builder_.with_operands(node, std::move(operands)));
    }
  }

  void run_backwards(Value result, Tensor gradient) {
    gradients_.emplace(result, gradient);
    for (auto entry = real_.rbegin(); entry != real_.rend(); ++entry) {
      const Value node = entry->first;
      if (!gradients_.contains(node)) continue;
      Link link{*node, {}, {}, gradient.with(entry->second), gradients_.at(node)};
      for (const Value operand : node->operands) {
        link.operands.push_back(gradient.with(real(operand)));
        link.vary.push_back(real_.contains(operand) && is_float(operand->dtype));
      }
      for (size_t index = 0; index < link.vary.size(); ++index)
        if (const auto part = link.vary[index] ? through(link, index) : std::nullopt) add(node->operands[index], *part);
    }
  }

  Value gradient_of(Value stand_in) const {
    if (gradients_.contains(stand_in)) return gradients_.at(stand_in).value();
    return builder_.broadcast(builder_.scalar(0, stand_in->dtype), stand_in->shape);
  }

 private:
  Value real(Value value) const { return real_.contains(value) ? real_.at(value) : value; }

  void add(Value value, Tensor part) {
    const auto [entry, is_first] = gradients_.emplace(value, part);
    if (!is_first) entry->second = entry->second + part;
  }

  graph::Builder& builder_;
  std::map<Value, Value, Earlier> real_;  // of each value that depends on a stand-in
  std::map<Value, Tensor> gradients_;
};

}  // namespace

std::optional<std::string> forward_kind(std::string_view kind) {
  constexpr std::string_view prefix = "tegula.", suffix = "Backward";
  if (!kind.starts_with(prefix) || !kind.ends_with(suffix)) return std::nullopt;
  return std::string(kind.substr(prefix.size(), kind.size() - prefix.size() - suffix.size()));
}

graph::Values backward(graph::Builder& builder, const NodeSource& node, graph::Values inputs,
                       const std::function<graph::Value(graph::Values)>& forward) {
  expect(!inputs.empty() && inputs[0] != nullptr, "input 0, the gradient of the result, is missing");
  const Tensor gradient(builder, inputs[0]);
  inputs.erase(inputs.begin());
  Chain chain(builder);
  graph::Values wanted(node.outputs.size());
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (node.outputs[index].empty()) continue;
    expect(index < inputs.size() && inputs[index] != nullptr && is_float(inputs[index]->dtype),
           "output {} is the gradient of input {}, which must be given, and be of a floating type", index, index + 1);
    wanted[index] = inputs[index] = chain.stand_in_for(inputs[index]);
  }
  if (std::ranges::count(wanted, nullptr) == std::ssize(wanted)) return wanted;

  if (!node.subgraphs().empty()) fail(ErrorKind::unsupported, "the gradient of control flow");
  Value result = nullptr;
  try {
    result = forward(inputs);
  } catch (const GraphBreak& graph_break) {
    fail(ErrorKind::unsupported, "the gradient of {}", graph_break.feature);
  }
  expect(is_float(result->dtype) && gradient.dtype() == result->dtype,
         "the gradient is {}, but must have the result's type, {}, and that must be floating", gradient.dtype(),
         result->dtype);
  chain.record(result);
  chain.run_backwards(result, operators::shaped(gradient, result->shape, "the gradient"));
  for (Value& value : wanted)
    if (value != nullptr) value = chain.gradient_of(value);
  return wanted;
}

}  // namespace tegula::onnx
