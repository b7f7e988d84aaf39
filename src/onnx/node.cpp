#include "onnx/node.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace tegula::onnx {
namespace {

template <class List>
List required(std::optional<List> list, std::string_view name) {
  expect(list.has_value(), "'{}' is missing", name);
  return std::move(*list);
}

}  // namespace

Node::Node(const NodeSource& source, graph::Values inputs, int64_t version, graph::Builder& builder,
           ImportSubgraph import_subgraph)
    : graph(builder),
      opset(version),
      source_(source),
      inputs_(std::move(inputs)),
      import_subgraph_(std::move(import_subgraph)) {}

std::optional<Tensor> Node::optional_input(size_t index) {
  inputs_read_ = std::max(inputs_read_, index + 1);
  return index < inputs_.size() && inputs_[index] ? std::optional(wrap(inputs_[index])) : std::nullopt;
}

Tensor Node::input(size_t index) {
  const std::optional<Tensor> tensor = optional_input(index);
  expect(tensor.has_value(), "input {} is missing", index);
  return *tensor;
}

std::vector<Tensor> Node::inputs() {
  std::vector<Tensor> tensors = {input(0)};
  while (tensors.size() < inputs_.size()) tensors.push_back(input(tensors.size()));
  return tensors;
}

Tensor Node::scalar_input(size_t index) {
  const Tensor tensor = input(index);
  graph.require(graph::equal(graph::product(tensor.shape()), 1), fmt::format("input {} to have one element", index));
  return tensor.reshape({});
}

void Node::check_inputs_read() const {
  for (size_t index = inputs_read_; index < inputs_.size(); ++index)
    expect(inputs_[index] == nullptr, "it has {} inputs, but takes at most {}", inputs_.size(), inputs_read_);
}

std::optional<Dims> Node::optional_dims(size_t index, std::string_view name) {
  const std::optional<Tensor> tensor = optional_input(index);
  if (has(name)) {
    expect(!tensor, "'{}' is given both as an attribute and as an input", name);
    return graph::to_dims(attribute<Integers>(name));
  }
  if (!tensor) return std::nullopt;
  expect(is_integer(tensor->dtype()) && tensor->rank() <= 1, "'{}' must be a list of integers, not {} {}", name,
         tensor->dtype(), graph::dims_text(tensor->shape()));
  std::optional<Dims> elements = graph::Builder::dims_of(tensor->value());
  if (!elements) fail(ErrorKind::unsupported, "{} with '{}' computed from data", source_.op, name);
  return elements;
}

Dims Node::dims(size_t index, std::string_view name) { return required(optional_dims(index, name), name); }

std::optional<Integers> Node::optional_integers(size_t index, std::string_view name) {
  const std::optional<Dims> elements = optional_dims(index, name);
  if (!elements) return std::nullopt;
  std::optional<Integers> values = graph::constants(*elements);
  if (!values) fail(ErrorKind::unsupported, "{} with '{}' computed from an extent that varies", source_.op, name);
  return values;
}

Integers Node::integers(size_t index, std::string_view name) { return required(optional_integers(index, name), name); }

std::set<size_t> Node::distinct_axes(const Integers& axes, size_t rank) const {
  std::set<size_t> distinct;
  for (const int64_t axis : axes)
    expect(distinct.insert(graph.axis_of(axis, rank)).second, "axis {} is repeated", axis);
  return distinct;
}

bool Node::flag(std::string_view name, bool otherwise) const {
  const int64_t value = integer(name, otherwise ? 1 : 0);
  expect(value == 0 || value == 1, "the attribute '{}' must be 0 or 1, not {}", name, value);
  return value == 1;
}

std::string_view Node::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return *choices.begin();
  const std::string& text = attribute<std::string>(name);
  const auto* chosen = std::ranges::find(choices, text);
  expect(chosen != choices.end(), "the attribute '{}' is '{}', not one of {}", name, text, fmt::join(choices, ", "));
  return *chosen;
}

graph::Values Node::subgraph(std::string_view name) const {
  const GraphSource& source = *attribute<std::shared_ptr<const GraphSource>>(name);
  expect(source.inputs.empty(), "the graph '{}' must have no inputs", name);
  return import_subgraph_(source);
}

const Attribute& Node::find(std::string_view name) const {
  const auto entry = source_.attributes.find(name);
  expect(entry != source_.attributes.end(), "the attribute '{}' is missing", name);
  return entry->second;
}

}  // namespace tegula::onnx
