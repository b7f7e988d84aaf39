#include "frontends/onnx/importer.hpp"

#include <algorithm>

#include "frontends/onnx/backward.hpp"
#include "frontends/onnx/operators.hpp"

namespace tegula::onnx {
namespace {

// A later opset may change what an operator means without changing how it is written.
constexpr int64_t oldest_opset = 7, newest_opset = 27;

struct Operator {
  std::string_view name;
  Results (*decompose)(Node&);
  std::string_view spaced_attributes;

  bool handles(const std::string& attribute) const {
    return spaced_attributes.find(" " + attribute + " ") != std::string_view::npos;
  }
};

constexpr Operator operator_table[] = {
#define TEGULA_OPERATOR(name, attributes) {#name, operators::name, " " attributes " "},
#define TEGULA_MICROSOFT_OPERATOR(name, attributes) \
  {"com.microsoft." #name, operators::microsoft::name, " " attributes " "},
#define TEGULA_OWN_OPERATOR(name, attributes) {"tegula." #name, operators::own::name, " " attributes " "},
#include "frontends/onnx/operators.def"
};

const Operator* operator_named(std::string_view name) {
  const auto* entry = std::ranges::find(operator_table, name, &Operator::name);
  return entry == std::end(operator_table) ? nullptr : entry;
}

// For a backward operator, the forward one.
const Operator* operator_behind(std::string_view name) {
  const std::optional<std::string> forward = forward_kind(name);
  if (!forward) return operator_named(name);
  const Operator* standard = operator_named(*forward);
  return standard != nullptr ? standard : operator_named("tegula." + *forward);
}

// Abandons a node whose subgraph has run into a gap.
struct Blocked {};

}  // namespace

Importer::Importer(const ModelSource& model, UnsupportedFeatures found, Node::Recall recall)
    : unsupported(std::move(found)), model_(model), customs_(model.custom_ops), recall_(std::move(recall)) {}

void Importer::survey(const GraphSource& source) {
  for (const NodeSource& node : source.nodes) survey(node);
}

void Importer::survey(const NodeSource& node) {
  const std::string place = node.label();
  const auto add_gap = [&](const std::string& feature) {
    unsupported.add(feature, place);
    refused_.insert(&node);
  };
  for (const GraphSource* subgraph : node.subgraphs()) survey(*subgraph);
  if (node.has_gap) refused_.insert(&node);
  const CustomOp* custom = customs_.find(node.op);
  const Operator* known = operator_behind(node.op);
  if (custom) {
    for (const auto& [name, attribute] : node.attributes)
      if (!custom->attributes.contains(name)) add_gap(fmt::format("attribute '{}' of {}", name, node.op));
    return;
  }
  if (!known) return add_gap("operator " + node.op);
  // Another domain's operators do not depend on it.
  if (const int64_t opset = model_.opset_of(node); opset != 0 || known->name.find('.') == std::string::npos) {
    expect(opset > 0, "{}: the model does not say which opset it uses", place);
    if (opset < oldest_opset || opset > newest_opset)
      add_gap(fmt::format("opset {}, which is not one of {} to {}", opset, oldest_opset, newest_opset));
  }
  for (const auto& [name, attribute] : node.attributes) {
    const int64_t* type = name == "to" ? std::get_if<int64_t>(&attribute) : nullptr;
    if (!known->handles(name) && name != has_four_bit_data) add_gap(fmt::format("attribute '{}' of {}", name, node.op));
    else if (type && !unsupported.attempt(place, [&] { element_type(*type); })) refused_.insert(&node);
  }
}

graph::Value Importer::value(const std::string& name, const Scope& scope) const {
  for (const Scope* around = &scope; around != nullptr; around = around->outer)
    if (const auto entry = around->values.find(name); entry != around->values.end()) return entry->second;
  const graph::Value earlier = recall_(name);
  expect(earlier != nullptr, "'{}' is not defined by any input, initializer or node", name);
  return earlier;
}

graph::Value Importer::constant(const std::string& name, const Buffer& elements) {
  return build("initializer '" + name + "'", [&] { return builder.constant(elements); });
}

void Importer::define_constants(const GraphSource& source, Scope& scope) {
  for (const auto& [name, elements] : source.constants) scope.values[name] = constant(name, elements);
  for (const std::string& name : source.unusable) scope.values[name] = nullptr;
}

void Importer::define(const NodeSource& node, Scope& scope) {
  graph::Values results = build(node.label(), [&] { return results_of(node, scope); });
  results.resize(node.outputs.size());
  for (size_t index = 0; index < results.size(); ++index)
    if (!node.outputs[index].empty()) scope.values[node.outputs[index]] = results[index];
}

graph::Values Importer::outputs(const GraphSource& source, const Scope& scope) {
  graph::Values values;
  for (const std::string& name : source.outputs)
    values.push_back(build("output '" + name + "'", [&] { return value(name, scope); }));
  return values;
}

graph::Values Importer::subgraph(const GraphSource& source, const Scope& outer) {
  Scope scope{.outer = &outer};
  define_constants(source, scope);
  try {
    for (const NodeSource* node : ordered_nodes(source)) define(*node, scope);
    return outputs(source, scope);
  } catch (const GraphBreak& graph_break) {
    // No segment ends inside a node, so the subgraph needs segments of its own.
    Node::hand_over(graph_break.feature);
  }
}

// What is a gap while extents are symbols may be none for the host, which knows them.
graph::Values Importer::body(const NodeSource& node, const GraphSource& source, const Scope& outer,
                             const graph::Values& arguments, const Node::Capture& capture) {
  Scope scope{.outer = &outer};
  for (const std::string_view name : node.names_read())
    if (const graph::Value around = value(std::string(name), outer)) scope.values[name] = capture(around);
  for (size_t index = 0; index < arguments.size(); ++index) scope.values[source.inputs[index].name] = arguments[index];

  UnsupportedFeatures before = std::exchange(unsupported, {});
  const auto restore = [&] { return std::exchange(unsupported, std::move(before)).features(); };
  graph::Values results;
  try {
    results = subgraph(source, scope);
  } catch (...) {
    restore();
    throw;
  }
  if (const std::string gaps = restore(); !gaps.empty()) Node::hand_over(gaps);
  return results;
}

graph::Values Importer::results_of(const NodeSource& source, const Scope& scope) {
  bool is_blocked = refused_.contains(&source);
  graph::Values inputs;
  for (const std::string& name : source.inputs) {
    inputs.push_back(name.empty() ? nullptr : value(name, scope));
    is_blocked |= !name.empty() && !inputs.back();
  }
  if (is_blocked) return {};

  builder.set_origin(source.label());  // an input may just have been imported
  const auto import_subgraph = [&](const GraphSource& inner, const graph::Values& arguments,
                                   const Node::Capture& capture) {
    graph::Values results = capture ? body(source, inner, scope, arguments, capture) : subgraph(inner, scope);
    builder.set_origin(source.label());
    if (std::ranges::count(results, nullptr) > 0) throw Blocked();
    return results;
  };
  const bool is_custom = customs_.find(source.op) != nullptr;
  const auto decompose = [&](const NodeSource& stated, graph::Values given) {
    Node node(stated, std::move(given), model_.opset_of(source), builder, import_subgraph, recall_);
    graph::Values results =
        is_custom ? customs_.build(source, node) : operator_behind(source.op)->decompose(node).values;
    node.check_inputs_read();
    return results;
  };
  const auto forward = [&](graph::Values given) {
    NodeSource with_one_output = source;
    with_one_output.outputs.resize(1);
    return decompose(with_one_output, std::move(given)).at(0);
  };
  try {
    graph::Values results = !is_custom && forward_kind(source.op)
                                ? backward(builder, source, std::move(inputs), forward)
                                : decompose(source, std::move(inputs));
    for (size_t index = results.size(); index < source.outputs.size(); ++index)
      if (!source.outputs[index].empty())
        unsupported.add(fmt::format("output {} of {}", index, source.op), source.label());
    return results;
  } catch (const Blocked&) {
    return {};
  }
}

}  // namespace tegula::onnx
