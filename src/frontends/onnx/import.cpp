#include "frontends/onnx/import.hpp"

#include <algorithm>

#include "frontends/onnx/importer.hpp"
#include "frontends/onnx/program/block.hpp"
#include "graph/ir/guessed_extents.hpp"
#include "graph/ops/opaque_layouts.hpp"

namespace tegula::onnx {
namespace {

// Imports a model from its inputs on, as far as it can be without running it.
class WholeModel {
 public:
  WholeModel(const ModelSource& model, UnsupportedFeatures unsupported, bool allows_segments)
      : model_(model),
        importer_(model, std::move(unsupported), [](const std::string& /*name*/) { return nullptr; }),
        allows_segments_(allows_segments) {}

  bool needs_segments() const { return needs_segments_; }

  graph::Graph run() {
    const GraphSource& source = model_.graph;
    expect(!source.outputs.empty(), "the graph has no outputs");
    importer_.survey(source);
    define_sources();
    for (const NodeSource* node : ordered_nodes(source)) define(*node);
    const graph::Values outputs = importer_.outputs(source, scope_);
    importer_.unsupported.throw_if_any();
    for (size_t index = 0; index < outputs.size() && !needs_segments_; ++index)
      import_output(source.outputs[index], outputs[index]);
    return std::move(builder_).finish();
  }

  Examination examine(const std::map<std::string, TensorInfo>& declared) && {
    define_sources();
    std::vector<Verdict> verdicts;
    for (const NodeSource* node : ordered_nodes(model_.graph)) {
      importer_.unsupported = {};
      importer_.survey(*node);
      define(*node);
      Verdict& verdict = verdicts.emplace_back(Verdict{node, importer_.unsupported.features()});
      for (const std::string& name : node->inputs)
        if (!name.empty() && !importer_.value(name, scope_)) verdict.unknown_input = name;
      if (verdict.is_supported()) continue;
      for (const std::string& name : node->outputs)
        if (!name.empty()) scope_.values[name] = declared.contains(name) ? import_input(declared.at(name)) : nullptr;
    }
    return {std::move(verdicts), std::move(scope_.values), std::move(builder_).finish()};
  }

 private:
  void define_sources() {
    for (const TensorInfo& input : model_.graph.inputs) scope_.values[input.name] = import_input(input);
    for (const KnownSource& known : model_.known) {
      Dims elements;
      for (const Dim& element : known.elements)
        elements.push_back(element.substituted([&](const Dim& symbol) { return builder_.symbol(symbol.text()); }));
      scope_.values[known.name] = builder_.known(std::move(elements), known.shape, known.dtype);
    }
    importer_.define_constants(model_.graph, scope_);
  }

  // It goes on past a graph break, to find the gaps in all that does not depend on the answer.
  void define(const NodeSource& node) {
    try {
      importer_.define(node, scope_);
    } catch (const GraphBreak& graph_break) {
      if (allows_segments_) needs_segments_ = true;
      else importer_.unsupported.add(graph_break.feature, node.label());
      for (const std::string& name : node.outputs)
        if (!name.empty()) scope_.values[name] = nullptr;
    }
  }

  graph::Value import_input(const TensorInfo& input) {
    Dims shape;
    for (const Extent& extent : input.shape) {
      const bool is_named = !extent.name.empty() && extent.name != "?";
      if (extent.value >= 0) shape.emplace_back(extent.value);
      else shape.push_back(builder_.symbol(is_named ? extent.name : fmt::format("{}[{}]", input.name, shape.size())));
    }
    return importer_.build("input '" + input.name + "'", [&] {
      if (!is_opaque(input.layout)) return builder_.input(input.name, input.dtype, shape);
      const Integers order = graph::order_of(input.layout);
      return builder_.transpose(builder_.input(input.name, input.dtype, graph::permuted(shape, order)),
                                graph::inverse(order));
    });
  }

  void import_output(const std::string& name, graph::Value value) {
    const auto stated = model_.output_layouts.find(name);
    const TensorLayout layout = stated != model_.output_layouts.end() ? stated->second : TensorLayout::row_major;
    if (is_opaque(layout)) value = builder_.transpose(value, graph::order_of(layout));
    builder_.output(name, value, layout == TensorLayout::any);
  }

  const ModelSource& model_;
  Importer importer_;
  graph::Builder& builder_ = importer_.builder;
  Scope scope_;
  bool allows_segments_;
  bool needs_segments_ = false;
};

// GenAI's builder gives a name to the size of a cache's heads, though the weights leave no choice in it. Flash
// attention needs the number, and so does whoever makes the first, empty cache. This says whether it found such a name.
bool fix_head_sizes(const graph::Graph& graph, std::vector<TensorInfo>& inputs) {
  std::map<std::string, Dim> named;
  for (const auto& node : graph.nodes)
    if (node->op == graph::Op::extend && node->shape.back().symbol_index())
      named.emplace(node->shape.back().text(), node->shape.back());
  bool has_fixed = false;
  for (const graph::Guard& guard : graph.guards) {
    const Dims symbols = guard.holds.symbols();
    if (symbols.size() != 1 || !named.contains(symbols[0].text())) continue;
    const size_t count = graph.symbols.size();
    const int64_t size =
        symbols[0].evaluate(graph::fit_guesses({&guard, 1}, Shape(count, 1), std::vector(count, true)));
    if (guard.holds != equal(symbols[0], size)) continue;
    for (TensorInfo& input : inputs)
      for (Extent& extent : input.shape)
        if (extent.value < 0 && extent.name == symbols[0].text()) {
          extent = size;
          has_fixed = true;
        }
  }
  return has_fixed;
}

template <class Location>
ImportedModel read_and_import(const std::string& name, const Location& location, const FileOptions& options) {
  graph::ops::check_custom_ops(options.custom_ops);
  return naming_file(name, [&]() -> ImportedModel {
    UnsupportedFeatures unsupported;
    ModelSource model = read_model(location, unsupported, options.custom_ops);
    if (!options.outputs.empty()) {
      model.graph.outputs = options.outputs;
      model.graph.declared_outputs.assign(options.outputs.size(), {});
    }
    for (const auto& [value, input] : options.replaced) model.graph.inputs.push_back(input);
    for (NodeSource& node : model.graph.nodes)
      for (std::string& read : node.inputs)
        if (options.replaced.contains(read)) read = options.replaced.at(read).name;
    std::optional<WholeModel> whole(std::in_place, model, std::move(unsupported), true);
    graph::Graph graph = whole->run();
    if (fix_head_sizes(graph, model.graph.inputs)) graph = whole.emplace(model, UnsupportedFeatures(), true).run();
    if (!whole->needs_segments()) return {std::move(graph)};
    graph::host::Program program = import_program(model, name, graph);
    return {std::move(graph), std::move(program)};
  });
}

}  // namespace

ImportedModel import_file(const std::string& path, const FileOptions& options) {
  return read_and_import(path, path, options);
}

ImportedModel import_bytes(std::span<const std::byte> bytes, const FileOptions& options) {
  return read_and_import("the model in memory", bytes, options);
}

bool quantises(const NodeSource& node) {
  return !node.outputs.empty() && (node.op.ends_with("QuantizeLinear") || node.op.starts_with("QLinear") ||
                                   node.op.starts_with("com.microsoft.QLinear") || node.op == "com.microsoft.QGemm");
}

graph::Graph import_source(const ModelSource& model) { return WholeModel(model, {}, false).run(); }

Examination examine(const ModelSource& model, const std::map<std::string, TensorInfo>& declared) {
  return WholeModel(model, {}, false).examine(declared);
}

}  // namespace tegula::onnx
