#include "frontends/onnx/flatten.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"

namespace tegula::onnx {
namespace {

// In all graphs, with functions inlined.
constexpr int64_t node_limit = 1'000'000;
// Of names and attributes. A few nested functions could otherwise copy a long one without end.
constexpr int64_t text_limit = int64_t{1} << 28;
// Identity has always meant the same.
constexpr int64_t any_opset = 13;

int64_t size_of_list(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) -> int64_t {
        int64_t bytes = 0;
        if constexpr (std::same_as<T, std::vector<std::string>>)
          for (const std::string& text : value) bytes += std::ssize(text);
        if constexpr (std::ranges::range<T>) bytes += std::ssize(value) * int64_t{sizeof(value[0])};
        return bytes;
      },
      attribute);
}

void check_depth(const NodeSource& node, int depth) {
  if (depth > nesting_limit)
    fail(ErrorKind::unsupported, "{}: subgraphs and functions are nested more than {} deep", node.label(),
         nesting_limit);
}

// Counts the nodes without making them, so that a file which would grow exponentially is refused at once.
class Census {
 public:
  explicit Census(const FindFunction& find_function) : find_function_(find_function) {}

  int64_t count(const GraphSource& graph, int depth) {
    int64_t total = 0;
    for (const NodeSource& node : graph.nodes) {
      check_depth(node, depth);
      ++total;
      for (const GraphSource* subgraph : node.subgraphs()) total += count(*subgraph, depth + 1);
      if (const Function* function = find_function_(node)) {
        const auto [entry, is_new] = counts_.try_emplace(function);
        if (is_new) entry->second = count(function->body, depth + 1);
        if (!entry->second) fail(ErrorKind::file, "{}: the function {} calls itself", node.label(), node.op);
        total += *entry->second;
      }
      check_node_count(total);
    }
    return total;
  }

 private:
  const FindFunction& find_function_;
  std::map<const Function*, std::optional<int64_t>> counts_;  // nothing while it is being counted
};

struct Context;

// An attribute, and the context in which its names mean something if it is a graph.
struct Argument {
  const Attribute* value;
  const Context* context;
};
using Arguments = std::map<std::string_view, Argument>;

// One use of a graph or a function's body.
struct Context {
  const Context* outer = nullptr;
  const Arguments* arguments = nullptr;  // of the function that it is in
  std::optional<int64_t> opset = {};
  std::string prefix = {};                                       // of its nodes' names
  std::unordered_map<std::string_view, std::string> names = {};  // the new ones

  // `place` gives the text that leads the error.
  const std::string& renamed(const std::string& name, const auto& place) const {
    if (name.empty()) return name;
    for (const Context* around = this; around != nullptr; around = around->outer)
      if (const auto found = around->names.find(name); found != around->names.end()) return found->second;
    fail(ErrorKind::file, "{}: '{}' is not defined by any input, initializer or node", place(), name);
  }
};

class Flattener {
 public:
  explicit Flattener(const FindFunction& find_function) : find_function_(find_function) {}

  GraphSource copy(const GraphSource& graph, Context context, int depth) {
    GraphSource flat{graph.inputs, graph.constants,       graph.unusable,        {},
                     {},           graph.declared_inputs, graph.declared_outputs};
    for (size_t index = 0; index < flat.inputs.size(); ++index)
      flat.inputs[index].name = define(graph.inputs[index].name, context);
    for (size_t index = 0; index < flat.constants.size(); ++index)
      flat.constants[index].first = define(graph.constants[index].first, context);
    for (size_t index = 0; index < flat.unusable.size(); ++index)
      flat.unusable[index] = define(graph.unusable[index], context);
    add_nodes(graph, context, depth, flat.nodes);
    for (const std::string& name : graph.outputs) {
      if (name.empty()) fail(ErrorKind::file, "an output of a graph has no name");
      flat.outputs.push_back(spent(context.renamed(name, [&] { return "output '" + name + "'"; })));
    }
    return flat;
  }

 private:
  void spend(int64_t bytes) {
    if ((text_ += bytes) > text_limit)
      fail(ErrorKind::unsupported, "the model's names and attributes take more than {} MB, with its functions inlined",
           text_limit >> 20);
  }

  std::string spent(std::string text) {
    spend(std::ssize(text) + int64_t{sizeof(std::string)});
    return text;
  }

  std::string define(const std::string& name, Context& context, const NodeSource* node = nullptr) {
    if (name.empty()) return name;
    std::string unique = spent(name);
    while (!taken_.insert(unique).second) unique = fmt::format("{}#{}", name, ++renamed_);
    if (!context.names.emplace(name, unique).second)
      fail(ErrorKind::file, "{}'{}' is defined twice", node ? node->label() + ": " : "", name);
    return unique;
  }

  void add_nodes(const GraphSource& graph, Context& context, int depth, std::vector<NodeSource>& nodes) {
    for (const NodeSource& node : graph.nodes)
      for (const std::string& name : node.outputs) define(name, context, &node);
    for (const NodeSource& node : graph.nodes) {
      check_depth(node, depth);
      check_node_count(++nodes_);
      NodeSource flat{spent(context.prefix + node.name), spent(node.op), {}, {}, {}, node.has_gap, context.opset};
      const auto label = [&] { return flat.label(); };
      for (const std::string& name : node.inputs) flat.inputs.push_back(spent(context.renamed(name, label)));
      for (const std::string& name : node.outputs) flat.outputs.push_back(spent(context.renamed(name, label)));
      Arguments arguments = arguments_of(node, context);
      if (const Function* function = find_function_(node)) {
        add_call(flat, *function, std::move(arguments), depth + 1, nodes);
        continue;
      }
      for (const auto& [name, argument] : arguments) flat.attributes.emplace(name, copy(argument, depth + 1));
      nodes.push_back(std::move(flat));
    }
  }

  // A reference to an attribute that the caller has left out, and that has no default, leaves this one out too.
  Arguments arguments_of(const NodeSource& node, const Context& context) {
    Arguments arguments;
    for (const auto& [name, attribute] : node.attributes) arguments.emplace(name, Argument{&attribute, &context});
    for (const auto& [name, reference] : node.references) {
      if (context.arguments == nullptr)
        fail(ErrorKind::file, "{}: the attribute '{}' refers to '{}', but is in no function", node.label(), name,
             reference);
      if (context.arguments->contains(reference)) arguments.emplace(name, context.arguments->at(reference));
    }
    for (const auto& [name, argument] : arguments) spend(std::ssize(name) + int64_t{sizeof(Attribute)});
    return arguments;
  }

  Attribute copy(const Argument& argument, int depth) {
    const auto& [value, around] = argument;
    spend(size_of_list(*value));
    const auto* graph = std::get_if<std::shared_ptr<const GraphSource>>(value);
    if (graph == nullptr) return *value;
    return std::make_shared<const GraphSource>(
        copy(**graph, {around, around->arguments, around->opset, around->prefix}, depth));
  }

  void add_call(const NodeSource& call, const Function& function, Arguments arguments, int depth,
                std::vector<NodeSource>& nodes) {
    const std::vector<std::string>& results = function.body.outputs;
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > results.size())
      fail(ErrorKind::file, "{}: it has {} inputs and {} outputs, but the function has {} and {}", call.label(),
           call.inputs.size(), call.outputs.size(), function.inputs.size(), results.size());
    if (call.has_gap) {
      for (const std::string& name : call.outputs)
        nodes.push_back({call.name, "Identity", {}, {name}, {}, true, any_opset});
      return;
    }
    Context context{nullptr, &arguments, function.opset, call.name + "/"};
    for (const auto& [name, attribute] : function.defaults) arguments.emplace(name, Argument{&attribute, &context});
    for (size_t index = 0; index < function.inputs.size(); ++index)
      context.names[function.inputs[index]] = spent(index < call.inputs.size() ? call.inputs[index] : "");
    add_nodes(function.body, context, depth, nodes);
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      const std::string result = spent(context.renamed(results[index], [&] { return call.label(); }));
      if (!call.outputs[index].empty())
        nodes.push_back({spent(call.name), "Identity", {result}, {call.outputs[index]}, {}, false, any_opset});
    }
  }

  const FindFunction& find_function_;
  std::unordered_set<std::string> taken_;
  int64_t renamed_ = 0, nodes_ = 0, text_ = 0;
};

}  // namespace

void check_node_count(int64_t nodes) {
  if (nodes > node_limit)
    fail(ErrorKind::unsupported, "the model has more than {} nodes, with its functions inlined", node_limit);
}

GraphSource flatten(const GraphSource& graph, const FindFunction& find_function) {
  Census(find_function).count(graph, 0);
  return Flattener(find_function).copy(graph, {}, 0);
}

}  // namespace tegula::onnx
