// The operators on sequences, and the types of their results.

#include <algorithm>

#include "frontends/onnx/program/host_operators.hpp"

namespace tegula::onnx::on_host {
namespace {

using Kind = host::SequenceOp::Kind;

const Type& sequence_type(const HostNode& node) {
  expect(node.input(0).type.is_sequence, "input 0 must be a sequence");
  return node.input(0).type;
}

// Of all the node's inputs. All but the first are tensors.
HostResults add(const HostNode& node, Kind kind, Type type, int64_t axis = 0) {
  host::Registers operands;
  for (size_t index = 0; index < node.source.inputs.size(); ++index)
    if (node.has_input(index)) operands.push_back(node.block.stored(index == 0 ? node.input(0) : node.tensor(index)));
  const host::Register result = node.block.new_register();
  node.block.add(host::SequenceOp{kind, std::move(operands), result, axis}, node.source.label());
  return Helds{{std::move(type), result}};
}

// If all the parts have the same extent along the axis.
std::optional<Dim> even_size(const HostNode& node, const Dim& extent) {
  if (!node.has_input(1)) return 1;
  const Held& given = node.tensor(1);
  if (given.place || given.elements.empty()) return std::nullopt;
  const Dim& first = given.elements[0];
  if (given.type.ranked().rank() == 0)
    return first.is_constant() && graph::exact_div(extent, first) ? std::optional(first) : std::nullopt;
  return std::ranges::count(given.elements, first) == std::ssize(given.elements) ? std::optional(first) : std::nullopt;
}

}  // namespace

HostResults SequenceConstruct(const HostNode& node) {
  Type type{.is_sequence = true};
  for (size_t index = 0; index < node.source.inputs.size(); ++index)
    type = join(type, node.tensor(index).type.as_sequence());
  return add(node, Kind::construct, type);
}

HostResults SequenceInsert(const HostNode& node) {
  return add(node, Kind::insert, join(sequence_type(node), node.tensor(1).type.as_sequence()));
}

HostResults SequenceErase(const HostNode& node) { return add(node, Kind::erase, sequence_type(node)); }

HostResults SequenceAt(const HostNode& node) { return add(node, Kind::at, sequence_type(node).item()); }

HostResults SequenceLength(const HostNode& node) {
  sequence_type(node);
  node.block.add(host::Measure{node.input(0).place.value(), {{0, node.block.symbol_count()}}});
  const Dim length = node.block.new_symbol(fmt::format("the length of '{}'", node.source.inputs[0]));
  return Helds{{Type::tensor(i64, {}), std::nullopt, {length}}};
}

HostResults ConcatFromSequence(const HostNode& node) {
  expect(node.source.attributes.contains("axis"), "the attribute 'axis' is missing");
  const auto axis = node.attribute<int64_t>("axis", 0);
  Type type = sequence_type(node).item();
  if (node.attribute<int64_t>("new_axis", 0) != 0) return add(node, Kind::stack, type.with_axis(axis, {}), axis);
  std::erase_if(type.cases, [&](const TensorType& each) {
    return axis < -std::ssize(each.extents) || axis >= std::ssize(each.extents);
  });
  for (TensorType& each : type.cases) each.extents[host::axis_in(axis, each.rank())].reset();
  return add(node, Kind::join, type, axis);
}

HostResults SplitToSequence(const HostNode& node) {
  TensorType part = node.tensor(0).type.ranked();
  const auto axis = node.attribute<int64_t>("axis", 0);
  const size_t along = host::axis_in(axis, part.rank());
  expect(!node.has_input(1) ||
             (is_integer(node.tensor(1).type.ranked().dtype) && node.tensor(1).type.ranked().rank() <= 1),
         "'split' must be a list of integers");
  const bool drops_axis = !node.has_input(1) && node.attribute<int64_t>("keepdims", 1) == 0;
  if (drops_axis) part.extents.erase(part.extents.begin() + along);
  else part.extents[along] = even_size(node, part.shape()[along]);
  return add(node, drops_axis ? Kind::unstack : Kind::split, {{part}, true}, axis);
}

}  // namespace tegula::onnx::on_host
