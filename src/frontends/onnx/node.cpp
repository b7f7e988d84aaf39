#include "frontends/onnx/node.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/shape.hpp"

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
  if (tensor->rank() == 0) return tensor;
  // No list has more than two numbers for each axis, or one for each output.
  const auto longest = std::max<int64_t>(2 * max_rank, std::ssize(source_.outputs));
  const int64_t length = choose_up_to(tensor->extent(0), longest, fmt::format("length of '{}'", name));
  expect(length <= longest || graph::Builder::words_of(tensor->value()), "'{}' cannot have {} numbers", name, length);
  return length == 0 ? wrap(graph.known({}, {0}, tensor->dtype())) : tensor->reshape({length});
}

std::string Node::own_key(std::string_view name) const {
  return fmt::format("<{} of {}>", name, fmt::join(source_.outputs, ", "));
}

void Node::ask(Tensor tensor, Question question) {
  const std::string_view cause = tensor.value()->op == graph::Op::known ? "an extent that varies" : "data";
  kept_[question.key] = tensor.value();
  throw GraphBreak{fmt::format("{} with '{}' computed from {}", source_.op, question.name, cause), question, kept_};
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

std::optional<Integers> Node::optional_axes(size_t index, std::string_view name, size_t rank) {
  const std::optional<Dims> listed = optional_dims(index, name, Reading::offsets);
  if (!listed) return std::nullopt;
  if (std::optional<Integers> axes = graph::constants(*listed)) return axes;
  check_rank(rank);
  Dims are_listed(rank);
  for (size_t axis = 0; axis < rank; ++axis)
    for (const Dim& number : *listed)
      are_listed[axis] =
          maximum(are_listed[axis], names_axis(number, static_cast<int64_t>(axis), static_cast<int64_t>(rank)));
  expect(listed->size() <= rank, "it has {} axes for a tensor of rank {}", listed->size(), rank);
  graph.require(equal(std::accumulate(are_listed.begin(), are_listed.end(), Dim()), std::ssize(*listed)),
                fmt::format("'{}' to be different axes of a tensor of rank {}", name, rank));
  return choose_those(are_listed, name, listed->size());
}

Integers Node::axes(size_t index, std::string_view name, size_t rank) {
  return required(optional_axes(index, name, rank), name);
}

std::vector<Real> Node::reals(size_t index, std::string_view name) {
  std::vector<Real> values;
  const std::optional<Tensor> tensor = list_input(index, name, true);
  if (!tensor) {
    expect(has(name), "'{}' is missing", name);
    for (const double value : attribute<std::vector<float>>(name))
      values.push_back({wrap(graph.scalar(value, f32)), value});
    return values;
  }
  // Exporters join the constant scales of the batch and the channels to those that they compute.
  const graph::Value list = tensor->with_rank(1).value();
  const bool is_joined =
      list->op == graph::Op::concatenate &&
      std::ranges::all_of(list->operands, [](graph::Value part) { return part->shape[0].is_constant(); });
  for (const graph::Value part : is_joined ? list->operands : graph::Values{list}) {
    const std::optional<std::vector<Word>> words = graph::Builder::words_of(part);
    for (int64_t place = 0; place < part->shape[0].evaluate({}); ++place)
      values.push_back({wrap(part).slice(0, place, 1).reshape({}),
                        words ? std::optional(to_double((*words)[place])) : std::nullopt});
  }
  return values;
}

Dims Node::counts(const Tensors& tensors, std::string_view name) {
  if (const graph::Value answer = recall_(own_key(name))) return answer->elements();
  Tensors parts;
  for (const Tensor& tensor : tensors) parts.push_back(tensor.reshape({1}).cast(i64));
  const Tensor list = concatenate(parts, 0);
  std::optional<Dims> elements = graph::Builder::dims_of(list.value());
  if (!elements) ask(list, {own_key(name), Reading::counts, std::string(name)});
  return std::move(*elements);
}

int64_t Node::choose(const Dim& number, Integers cases, std::string_view name) {
  const std::string key = own_key(fmt::format("case for {}", name));
  const graph::Value answer = recall_(key);
  if (const std::optional<int64_t> value = (answer ? answer->elements().at(0) : number).constant()) return *value;
  if (cases.size() == 1) return cases[0];
  ask(index(number), {.key = key, .name = std::string(name), .cases = std::move(cases)});
}

int64_t Node::choose_up_to(const Dim& number, int64_t most, std::string_view name) {
  if (const std::optional<int64_t> value = number.constant()) return *value;
  graph.require(less(number, most + 1), fmt::format("the {} to be {} at most", name, most));
  Integers cases(most + 1);
  std::iota(cases.begin(), cases.end(), 0);
  return choose(number, std::move(cases), name);
}

// The conditions are the bits of one number.
Integers Node::choose_those(const Dims& conditions, std::string_view name, std::optional<size_t> count) {
  Dim number = 0;
  Integers cases = {0};
  for (int64_t bit = 1; const Dim& holds : conditions) {
    number = number + holds * bit;
    Integers with_bit = cases;
    for (int64_t& each : with_bit) each += bit;
    if (holds == 1) cases.clear();
    if (holds != 0) cases.insert(cases.end(), with_bit.begin(), with_bit.end());
    bit *= 2;
  }
  std::erase_if(cases, [&](uint64_t bits) { return count && std::cmp_not_equal(std::popcount(bits), *count); });
  expect(!cases.empty(), "'{}' cannot be {} different axes", name, count.value_or(0));
  const int64_t chosen = choose(number, std::move(cases), name);
  Integers places;
  for (int64_t place = 0; place < std::ssize(conditions); ++place)
    if ((chosen >> place) % 2 == 1) places.push_back(place);
  return places;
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
