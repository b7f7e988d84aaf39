#include "frontends/onnx/node.hpp"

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
           ImportSubgraph import_subgraph, const Recall& recall)
    : graph(builder),
      opset(version),
      source_(source),
      inputs_(std::move(inputs)),
      import_subgraph_(std::move(import_subgraph)),
      recall_(recall) {}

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

std::optional<Tensor> Node::list_input(size_t index, std::string_view name, bool of_floats) {
  const std::optional<Tensor> tensor = optional_input(index);
  if (!tensor) return std::nullopt;
  expect(!has(name), "'{}' is given both as an attribute and as an input", name);
  expect((of_floats ? is_float(tensor->dtype()) : is_integer(tensor->dtype())) && tensor->rank() <= 1,
         "'{}' must be a list of {}, not {} {}", name, of_floats ? "floats" : "integers", tensor->dtype(),
         graph::dims_text(tensor->shape()));
  return tensor->shape() == Dims{0} ? wrap(graph.known({}, {0}, tensor->dtype())) : tensor;
}

std::string Node::own_key(std::string_view name) const {
  return fmt::format("<{} of {}>", name, fmt::join(source_.outputs, ", "));
}

void Node::ask(Tensor tensor, Question question) {
  const std::string_view cause = tensor.value()->op == graph::Op::known ? "an extent that varies" : "data";
  kept_[question.key] = tensor.value();
  throw GraphBreak{fmt::format("{} with '{}' computed from {}", source_.op, question.name, cause), question, kept_};
}

void Node::ask_for_constants(size_t index, std::string_view name) {
  ask(input(index), {source_.inputs[index], std::nullopt, std::string(name)});
}

std::optional<Dims> Node::optional_dims(size_t index, std::string_view name, Reading reading) {
  const std::optional<Tensor> tensor = list_input(index, name, false);
  if (!tensor) return has(name) ? std::optional(graph::to_dims(attribute<Integers>(name))) : std::nullopt;
  if (std::optional<Dims> elements = graph::Builder::dims_of(tensor->value())) return elements;
  // Other nodes that read the same tensor in the same way share the answer, and so their extents are provably equal.
  const std::string& value = source_.inputs[index];
  const std::string key = fmt::format("<reading {} of {}>", static_cast<int>(reading), value);
  const graph::Value answer = recall_(key);
  std::optional<Dims> elements = answer ? graph::Builder::dims_of(answer) : std::nullopt;
  if (!elements) ask(answer ? wrap(answer) : *tensor, {key, reading, std::string(name), value});
  return elements;
}

Dims Node::dims(size_t index, std::string_view name, Reading reading) {
  return required(optional_dims(index, name, reading), name);
}

std::optional<Integers> Node::optional_integers(size_t index, std::string_view name) {
  const std::optional<Tensor> tensor = list_input(index, name, false);
  if (!tensor) return has(name) ? std::optional(attribute<Integers>(name)) : std::nullopt;
  std::optional<Integers> values = graph::Builder::words_of(tensor->value());
  if (!values) ask_for_constants(index, name);
  return values;
}

Integers Node::integers(size_t index, std::string_view name) { return required(optional_integers(index, name), name); }

std::optional<std::vector<double>> Node::optional_reals(size_t index, std::string_view name) {
  const std::optional<Tensor> tensor = list_input(index, name, true);
  if (!tensor && !has(name)) return std::nullopt;
  std::vector<double> values;
  if (!tensor) std::ranges::copy(attribute<std::vector<float>>(name), std::back_inserter(values));
  else if (const auto words = graph::Builder::words_of(tensor->value()))
    std::ranges::transform(*words, std::back_inserter(values), to_double);
  else ask_for_constants(index, name);
  return values;
}

std::vector<double> Node::reals(size_t index, std::string_view name) {
  return required(optional_reals(index, name), name);
}

Dim Node::count(Tensor tensor, std::string_view name) {
  const graph::Value answer = recall_(own_key(name));
  const std::optional<Dims> elements = graph::Builder::dims_of(answer ? answer : tensor.reshape({}).value());
  if (!elements) ask(tensor.reshape({}), {own_key(name), Reading::counts, std::string(name)});
  return elements->front();
}

int64_t Node::fixed(const Dim& dim, std::string_view name) {
  const graph::Value answer = recall_(own_key(name));
  const std::optional<int64_t> value = (answer ? answer->elements().at(0) : dim).constant();
  if (!value) ask(index(dim), {own_key(name), std::nullopt, std::string(name)});
  return *value;
}

Dims Node::as_symbols(const std::function<Dims()>& formulas, std::string_view name) {
  if (const graph::Value answer = recall_(own_key(name))) return answer->elements();
  Dims dims = formulas();
  const Shape shape = {std::ssize(dims)};
  ask(wrap(graph.known(std::move(dims), shape)), {own_key(name), Reading::counts, std::string(name)});
}

Tensor Node::kept(Tensor tensor, std::string_view name) {
  if (const graph::Value earlier = recall_(own_key(name))) return wrap(earlier).reshape(tensor.shape());
  kept_[own_key(name)] = tensor.value();
  return tensor;
}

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
  const GraphSource& source = subgraph_source(name);
  expect(source.inputs.empty(), "the graph '{}' must have no inputs", name);
  return import_subgraph_(source, {}, nullptr);
}

graph::Values Node::body(std::string_view name, const graph::Values& arguments, const Capture& capture) const {
  const GraphSource& source = subgraph_source(name);
  expect(source.inputs.size() == arguments.size(), "its graph has {} inputs, not {}", source.inputs.size(),
         arguments.size());
  return import_subgraph_(source, arguments, capture);
}

const Attribute& Node::find(std::string_view name) const {
  const auto entry = source_.attributes.find(name);
  expect(entry != source_.attributes.end(), "the attribute '{}' is missing", name);
  return entry->second;
}

}  // namespace tegula::onnx
