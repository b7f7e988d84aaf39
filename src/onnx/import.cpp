#include "onnx/import.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "onnx/custom.hpp"
#include "onnx/logical.hpp"
#include "onnx/operators.hpp"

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
#include "onnx/operators.def"
};

const Operator* operator_named(std::string_view name) {
  const auto* entry = std::ranges::find(operator_table, name, &Operator::name);
  return entry == std::end(operator_table) ? nullptr : entry;
}

// The values in reach, by name. A null stands for one that could not be built because of a gap.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, graph::Value> values = {};

  graph::Value at(const std::string& name) const {
    if (const auto entry = values.find(name); entry != values.end()) return entry->second;
    expect(outer != nullptr, "'{}' is not defined by any input, initializer or node", name);
    return outer->at(name);
  }
};

// Abandons a node whose subgraph has run into a gap.
struct Blocked {};

class Importer {
 public:
  Importer(const ModelSource& model, Gaps gaps, bool rewrite)
      : model_(model), gaps_(std::move(gaps)), customs_(model.custom_ops), builder_(rewrite) {}

  graph::Graph run() && {
    const GraphSource& source = model_.graph;
    expect(!source.outputs.empty(), "the graph has no outputs");
    survey(source);
    Scope scope = import_inputs();
    const graph::Values outputs = import_graph(source, scope);
    gaps_.throw_if_any();
    for (size_t index = 0; index < outputs.size(); ++index) import_output(source.outputs[index], outputs[index]);
    return std::move(builder_).finish();
  }

  Examination examine(const std::map<std::string, TensorInfo>& declared) && {
    Scope scope = import_inputs();
    import_constants(model_.graph, scope);
    std::vector<Verdict> verdicts;
    for (const NodeSource* node : ordered_nodes(model_.graph)) {
      gaps_ = {};
      survey(*node);
      define(*node, scope);
      Verdict& verdict = verdicts.emplace_back(Verdict{node, gaps_.features()});
      for (const std::string& name : node->inputs)
        if (!name.empty() && !scope.at(name)) verdict.unknown_input = name;
      if (verdict.is_supported()) continue;
      for (const std::string& name : node->outputs)
        if (!name.empty()) scope.values[name] = declared.contains(name) ? import_input(declared.at(name)) : nullptr;
    }
    return {std::move(verdicts), std::move(scope.values), std::move(builder_).finish()};
  }

 private:
  // Finds the gaps that show without any shapes, so that one does not hide those that come after it.
  void survey(const GraphSource& source) {
    for (const NodeSource& node : source.nodes) survey(node);
  }

  void survey(const NodeSource& node) {
    const std::string place = node.label();
    const auto add_gap = [&](const std::string& feature) {
      gaps_.add(feature, place);
      refused_.insert(&node);
    };
    for (const GraphSource* subgraph : node.subgraphs()) survey(*subgraph);
    if (node.has_gap) refused_.insert(&node);
    const CustomOp* custom = customs_.find(node.op);
    const Operator* known = operator_named(node.op);
    if (custom) {
      for (const auto& [name, attribute] : node.attributes)
        if (!custom->attributes.contains(name)) add_gap(fmt::format("attribute '{}' of {}", name, node.op));
      return;
    }
    if (!known) return add_gap("operator " + node.op);
    expect(model_.opset > 0, "{}: the model does not say which opset it uses", place);
    if (model_.opset < oldest_opset || model_.opset > newest_opset)
      add_gap(fmt::format("opset {}, which is not one of {} to {}", model_.opset, oldest_opset, newest_opset));
    for (const auto& [name, attribute] : node.attributes) {
      const int64_t* type = name == "to" ? std::get_if<int64_t>(&attribute) : nullptr;
      if (!known->handles(name)) add_gap(fmt::format("attribute '{}' of {}", name, node.op));
      else if (type && !gaps_.attempt(place, [&] { element_type(*type); })) refused_.insert(&node);
    }
  }

  // Gives an empty result after a gap.
  template <class Work>
  std::invoke_result_t<Work> build(const std::string& place, Work&& work) {
    std::invoke_result_t<Work> result{};
    builder_.set_origin(place);
    gaps_.attempt(place, [&] { result = work(); });
    return result;
  }

  Scope import_inputs() {
    Scope scope;
    for (const TensorInfo& input : model_.graph.inputs) scope.values[input.name] = import_input(input);
    for (const KnownSource& known : model_.known) {
      Dims elements;
      for (const Dim& element : known.elements)
        elements.push_back(element.substituted([&](const Dim& symbol) { return builder_.symbol(symbol.text()); }));
      scope.values[known.name] = builder_.known(std::move(elements), known.shape, known.dtype);
    }
    return scope;
  }

  graph::Value import_input(const TensorInfo& input) {
    Dims shape;
    for (const Extent& extent : input.shape) {
      const bool is_named = !extent.name.empty() && extent.name != "?";
      if (extent.value >= 0) shape.emplace_back(extent.value);
      else shape.push_back(builder_.symbol(is_named ? extent.name : fmt::format("{}[{}]", input.name, shape.size())));
    }
    return build("input '" + input.name + "'", [&] {
      if (!is_opaque(input.layout)) return builder_.input(input.name, input.dtype, shape);
      const Integers order = order_of(input.layout);
      return builder_.transpose(builder_.input(input.name, input.dtype, permuted(shape, order)), inverse(order));
    });
  }

  void import_output(const std::string& name, graph::Value value) {
    const auto stated = model_.output_layouts.find(name);
    const TensorLayout layout = stated != model_.output_layouts.end() ? stated->second : TensorLayout::row_major;
    if (is_opaque(layout)) value = builder_.transpose(value, order_of(layout));
    builder_.output(name, value, layout == TensorLayout::any);
  }

  void import_constants(const GraphSource& source, Scope& scope) {
    for (const auto& constant : source.constants)
      scope.values[constant.first] =
          build("initializer '" + constant.first + "'", [&] { return builder_.constant(constant.second); });
    for (const std::string& name : source.unusable) scope.values[name] = nullptr;
  }

  void define(const NodeSource& node, Scope& scope) {
    graph::Values results = build(node.label(), [&] { return import_node(node, scope); });
    results.resize(node.outputs.size());
    for (size_t index = 0; index < results.size(); ++index)
      if (!node.outputs[index].empty()) scope.values[node.outputs[index]] = results[index];
  }

  graph::Values import_graph(const GraphSource& source, Scope& scope) {
    import_constants(source, scope);
    for (const NodeSource* node : ordered_nodes(source)) define(*node, scope);
    graph::Values outputs;
    for (const std::string& name : source.outputs)
      outputs.push_back(build("output '" + name + "'", [&] { return scope.at(name); }));
    return outputs;
  }

  graph::Values import_node(const NodeSource& source, const Scope& scope) {
    bool is_blocked = refused_.contains(&source);
    graph::Values inputs;
    for (const std::string& name : source.inputs) {
      inputs.push_back(name.empty() ? nullptr : scope.at(name));
      is_blocked |= !name.empty() && !inputs.back();
    }
    if (is_blocked) return {};

    Node node(source, std::move(inputs), model_.opset, builder_, [&](const GraphSource& subgraph) {
      Scope inner{.outer = &scope};
      graph::Values outputs = import_graph(subgraph, inner);
      builder_.set_origin(source.label());
      if (std::ranges::count(outputs, nullptr) > 0) throw Blocked();
      return outputs;
    });
    try {
      graph::Values results =
          customs_.find(source.op) ? customs_.build(source, node) : operator_named(source.op)->decompose(node).values;
      node.check_inputs_read();
      for (size_t index = results.size(); index < source.outputs.size(); ++index)
        if (!source.outputs[index].empty()) gaps_.add(fmt::format("output {} of {}", index, source.op), source.label());
      return results;
    } catch (const Blocked&) {
      return {};
    }
  }

  const ModelSource& model_;
  Gaps gaps_;
  CustomOps customs_;
  std::set<const NodeSource*> refused_;
  graph::Builder builder_;
};

template <class Location>
graph::Graph read_and_import(const std::string& name, const Location& location, const FileOptions& options) {
  check_custom_ops(options.custom_ops);
  return naming_file(name, [&] {
    Gaps gaps;
    ModelSource model = read_model(location, gaps);
    model.custom_ops = options.custom_ops;
    if (!options.outputs.empty()) model.graph.outputs = options.outputs;
    return Importer(model, std::move(gaps), options.rewrite).run();
  });
}

}  // namespace

graph::Graph import_file(const std::string& path, const FileOptions& options) {
  return read_and_import(path, path, options);
}

graph::Graph import_bytes(std::span<const std::byte> bytes, const FileOptions& options) {
  return read_and_import("the model in memory", bytes, options);
}

graph::Graph import_source(const ModelSource& model) { return Importer(model, {}, true).run(); }

Examination examine(const ModelSource& model, const std::map<std::string, TensorInfo>& declared) {
  return Importer(model, {}, true).examine(declared);
}

}  // namespace tegula::onnx
