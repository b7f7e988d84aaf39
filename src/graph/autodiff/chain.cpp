// The chain rule. The forward operator is built on stand-ins for its inputs, since the builder would otherwise merge
// those with their neighbours. Its nodes are then copied onto the real inputs, where only the needed ones will run.

#include <algorithm>
#include <map>

#include "graph/autodiff/autodiff.hpp"
#include "graph/autodiff/rules.hpp"
#include "graph/ir/layout.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/decompose.hpp"

namespace tegula::graph::autodiff {
namespace {

struct Earlier {
  bool operator()(Value a, Value b) const { return a->id < b->id; }
};

Tensor through_slice(const Link& link) {
  const auto& [starts, steps] = link.node.as<attr::Slice>();
  Tensor spread = link.gradient;
  for (const int64_t axis : spread.axes_from(0)) {
    const Dim count = spread.extent(axis);
    const int64_t step = steps[axis], gap = std::abs(step);
    const Dim start = starts[axis] - (step < 0 ? maximum(count - 1, 0) * gap : 0);
    if (step < 0) spread = spread.reversed(axis);
    if (gap > 1)
      spread = spread.regrouped(axis, 1, {count, 1}).pad(axis + 1, 0, gap - 1).regrouped(axis, 2, {count * gap});
    spread = spread.pad(axis, start, link.operands[0].extent(axis) - start - count * gap);
  }
  return spread.broadcast(link.operands[0].shape());
}

// The gradient of a tensor of this shape, from that of what it was broadcast to.
Tensor summed_to(Tensor gradient, const Dims& shape) {
  const int64_t added = std::ssize(gradient.shape()) - std::ssize(shape);
  Integers repeated;
  for (const int64_t axis : gradient.axes_from(0))
    if (axis < added || shape[axis - added] == 1) repeated.push_back(axis);
  // An extent that only turns out to be 1 fails this reshape's guard.
  return gradient.reduce(Reduction::sum, repeated).reshape(shape);
}

// Its gradient is a named op too, so that a pass can run that without storing the scores.
Tensor through_attention(const Link& link, size_t operand) {
  const auto attention = ops::Attention::of(link.gradient.builder(), link.node, link.operand_values());
  return summed_to(attention.named_gradient(link.gradient, static_cast<ops::Attention::Place>(operand)),
                   link.operands[operand].shape());
}

Tensor through_concatenation(const Link& link, size_t operand) {
  const int64_t axis = link.node.as<attr::Concatenate>().axis;
  Dim start = 0;
  for (const Tensor& earlier : std::span(link.operands).first(operand)) start = start + earlier.extent(axis);
  return link.gradient.slice(axis, start, link.operands[operand].extent(axis));
}

Tensor through_matmul(const Link& link, size_t operand) {
  const Tensor &a = link.operands[0], &b = link.operands[1], &gradient = link.gradient;
  if (operand == 0) return matmul(gradient, b.moved(-1, -2));
  if (b.rank() > 2) return matmul(a.moved(-1, -2), gradient);
  const Dim rows = product(std::span(a.shape()).first(a.rank() - 1));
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
    case Op::transpose: return gradient.transpose(inverse(link.node.as<attr::Transpose>().order));
    case Op::slice: return through_slice(link);
    case Op::broadcast: return summed_to(gradient, link.operands[0].shape());
    case Op::attention: return through_attention(link, operand);
    case Op::concatenate: return through_concatenation(link, operand);
    case Op::matmul: return through_matmul(link, operand);
    case Op::convolution: return through_convolution(link, operand);
    case Op::pool: return through_pool(link);
    case Op::gather: return through_gather(link);
    case Op::scan: return gradient.with(gradient.builder().scan(gradient.reversed(1).value(), 1)).reversed(1);
    default: fail(ErrorKind::unsupported, "the gradient of the op {}", info(link.node.op).name);
  }
}

// Both give what the link adds to each operand's gradient, or null.
Values through_each(const Link& link) {
  Values parts(link.operands.size());
  for (size_t index = 0; index < parts.size(); ++index)
    if (const auto part = link.vary[index] ? through(link, index) : std::nullopt) parts[index] = part->value();
  return parts;
}

Values through_decomposition(const Link& link) {
  Builder& builder = link.gradient.builder();
  return gradients(builder, link.operand_values(), link.vary, link.gradient.value(),
                   [&](const Values& given) { return ops::decompose(builder, link.node, given); });
}

bool has_own_rule(const Link& link) {
  constexpr size_t scale = 3;
  return link.node.op == Op::attention ? !link.vary[scale] : link.node.kind() != OpKind::composite;
}

class Chain {
 public:
  explicit Chain(Builder& builder) : builder_(builder) {}

  Value stand_in_for(Value input) {
    const Value stand_in = builder_.stand_in(input);
    real_.emplace(stand_in, input);
    return stand_in;
  }

  // Copies all that lies between the stand-ins and the result.
  void record(Value result) {
    for (const Value node : builder_.nodes_since(real_.begin()->first, result)) {
      Values operands = node->operands;
      std::ranges::transform(operands, operands.begin(), [&](Value operand) { return real(operand); });
      if (operands == node->operands) continue;
      if (node->op == Op::call)
        fail(ErrorKind::unsupported, "the gradient of the kernel {}", node->as<attr::Call>().custom->name);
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
      const Values parts = has_own_rule(link) ? through_each(link) : through_decomposition(link);
      for (size_t index = 0; index < parts.size(); ++index)
        if (parts[index] != nullptr) add(node->operands[index], gradient.with(parts[index]));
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

  Builder& builder_;
  std::map<Value, Value, Earlier> real_;  // of each value that depends on a stand-in
  std::map<Value, Tensor> gradients_;
};

}  // namespace

Values gradients(Builder& builder, Values inputs, const std::vector<bool>& wanted, Value gradient,
                 const std::function<Value(const Values&)>& forward) {
  Chain chain(builder);
  Values found(wanted.size());
  for (size_t index = 0; index < wanted.size(); ++index)
    if (wanted[index]) found[index] = inputs[index] = chain.stand_in_for(inputs[index]);
  if (std::ranges::count(wanted, true) == 0) return found;

  const Value result = forward(inputs);
  if (!is_float(result->dtype) || gradient->dtype != result->dtype)
    fail(ErrorKind::file, "the gradient is {}, but must have the result's type, {}, and that must be floating",
         gradient->dtype, result->dtype);
  chain.record(result);
  chain.run_backwards(result, shaped(Tensor(builder, gradient), result->shape, "the gradient"));
  for (Value& value : found)
    if (value != nullptr) value = chain.gradient_of(value);
  return found;
}

}  // namespace tegula::graph::autodiff
