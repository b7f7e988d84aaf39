#include "frontends/onnx/program/segment.hpp"

#include <algorithm>
#include <set>

#include "frontends/onnx/importer.hpp"
#include "frontends/onnx/program/host_operators.hpp"
#include "graph/ir/fold.hpp"

namespace tegula::onnx {
namespace {

using Reason = ImportedSegment::Reason;

class SegmentImporter {
 public:
  SegmentImporter(const Outline& outline, const Frame& frame)
      : outline_(outline),
        frame_(frame),
        importer_(outline.model(), {}, [this](const std::string& name) { return recall(name); }) {}

  // It leaves the node at `for_host` to the host, without trying it.
  ImportedSegment run(const Subgraph& graph, size_t start, std::optional<size_t> until,
                      std::optional<size_t> for_host) && {
    size_t& end = made_.end = start;
    for (; end < until.value_or(graph.nodes.size()); ++end) {
      made_.reason = end == for_host ? Reason::host : define(*graph.nodes[end], end == start);
      if (made_.reason != Reason::finished) break;
    }
    // What the host needs next must be in the frame, though it is constant.
    if (made_.reason == Reason::host) add_constants(graph.nodes[end]->inputs);
    if (made_.reason == Reason::finished && !until) add_constants(graph.source->outputs);
    for (const auto& [name, value] : scope_.values)
      if (graph.is_live(name, end)) add_result(std::string(name), value);
    made_.segment.graph = std::move(builder_).finish();
    return std::move(made_);
  }

 private:
  Reason define(const NodeSource& node, bool is_first) {
    try {
      for (const std::string& name : node.inputs)
        if (outline_.constant(name)) importer_.value(name, scope_);
      for (const std::string_view name : node.names_read()) {
        const auto held = frame_.find(name);
        if (held == frame_.end() || !held->second.type.has_several_ranks()) continue;
        made_.unranked = name;
        return takes_any_rank(node) ? Reason::host : Reason::rank;
      }
      if (!node.subgraphs().empty()) recall_namesakes(node);
      importer_.define(node, scope_);
    } catch (const GraphBreak& graph_break) {
      made_.question = graph_break.question;
      for (const auto& [name, value] : graph_break.tensors) add_result(name, value);
      if (!made_.question) return Reason::host;
      note_known_elements(graph_break.tensors.at(made_.question->key));
      return Reason::question;
    }
    if (is_first) importer_.unsupported.throw_if_any();
    if (importer_.unsupported.features().empty()) return Reason::finished;
    for (const std::string& name : node.outputs) scope_.values.erase(name);
    return Reason::formulas;
  }

  // A subgraph that may be skipped is no region if it reads an input that shares a named extent with another. The
  // builder can tell that only once it has both.
  void recall_namesakes(const NodeSource& node) {
    const auto names_in = [&](const Held& held) {
      std::set<std::string> names;
      for (const Dim& extent : held.type.is_ranked() ? held.type.ranked().shape() : Dims())
        if (is_input_extent(extent)) names.insert(extent.text());
      return names;
    };
    std::set<std::string> read;
    for (const std::string_view name : node.names_read())
      if (const auto found = frame_.find(name); found != frame_.end()) read.merge(names_in(found->second));
    for (const auto& [name, held] : frame_)
      if (std::ranges::any_of(names_in(held), [&](const std::string& own) { return read.contains(own); })) recall(name);
  }

  void add_constants(const std::vector<std::string>& names) {
    for (const std::string& name : names)
      if (outline_.constant(name)) add_result(name, importer_.value(name, scope_));
  }

  graph::Value recall(const std::string& name) {
    if (const auto found = recalled_.find(name); found != recalled_.end()) return found->second;
    const auto held = frame_.find(name);
    const ConstantSource* constant = outline_.constant(name);
    if (held == frame_.end() && constant == nullptr) return nullptr;
    return recalled_[name] = held != frame_.end() ? import_held(name, held->second) : import_constant(name, *constant);
  }

  graph::Value import_constant(const std::string& name, const ConstantSource& constant) {
    Scope own;
    if (constant.elements != nullptr) own.values[name] = importer_.constant(name, *constant.elements);
    else importer_.define(*constant.node, own);
    importer_.unsupported.throw_if_any();
    return own.values.at(name);
  }

  graph::Value import_held(const std::string& name, const Held& held) {
    if (held.type.is_sequence) Node::hand_over("a sequence");
    const TensorType& type = held.type.ranked();
    Dims dims;
    if (held.place) {
      for (const Dim& extent : type.shape()) dims.push_back(own_symbol(extent, name, dims.size()));
      made_.segment.inputs.push_back(*held.place);
      inputs_.push_back(&held);
      return builder_.input(name, type.dtype, std::move(dims));
    }
    for (const Dim& element : held.elements) {
      const auto translate = [&](const Dim& formula) { return own_symbol(formula, name, dims.size()); };
      const Dim own = is_an_extent(element) ? translate(element) : element.substituted(translate);
      dims.push_back(type.dtype == boolean ? minimum(own, 1) : own);
    }
    return builder_.known(std::move(dims), graph::evaluate(type.shape(), {}), type.dtype);
  }

  bool is_input_extent(const Dim& formula) const {
    const std::optional<size_t> symbol = formula.symbol_index();
    return symbol && *symbol < outline_.input_extents();
  }

  // Then the whole formula is one symbol here, and stays provably equal to that extent.
  bool is_an_extent(const Dim& formula) const {
    return formula.is_constant() || formula.symbol_index() || std::ranges::any_of(frame_, [&](const auto& entry) {
             return entry.second.type.is_ranked() &&
                    std::ranges::count(entry.second.type.ranked().extents, formula) > 0;
           });
  }

  // The graph's symbol for a formula of the program's, which was met in this place of this value.
  Dim own_symbol(const Dim& formula, const std::string& value, size_t place) {
    if (formula.is_constant()) return formula;
    if (const auto found = symbols_.find(formula); found != symbols_.end()) return found->second;
    std::string name = formula.symbol_index() ? formula.text() : fmt::format("{}[{}]", value, place);
    if (is_input_extent(formula)) {
      const auto [first, is_new] = input_extents_.try_emplace(name, formula, value);
      if (const auto& [earlier, earlier_value] = first->second; !is_new) {
        made_.segment.agreements.push_back({earlier, formula, fmt::format("'{}' and '{}'", earlier_value, value)});
        return symbols_[formula] = symbols_.at(earlier);
      }
    }
    while (!names_.insert(name).second) name += "'";
    made_.segment.symbols.push_back(formula);
    return symbols_[formula] = builder_.symbol(name);
  }

  Dims in_program(const Dims& dims) const {
    Dims formulas;
    for (const Dim& dim : dims)
      formulas.push_back(
          dim.substituted([&](const Dim& own) { return made_.segment.symbols[own.symbol_index().value()]; }));
    return formulas;
  }

  void add_result(const std::string& name, graph::Value value) {
    if (value->op == graph::Op::input) {
      Held held = *inputs_[value->as<graph::attr::Input>().place];
      held.follows.clear();
      made_.results.push_back({name, std::move(held)});
      return;
    }
    ImportedSegment::Result result{name, {Type::tensor(value->dtype, in_program(value->shape))}};
    if (value->op == graph::Op::known) {
      result.held.elements = in_program(value->elements());
    } else {
      const auto [entry, is_new] = outputs_.try_emplace(value, outputs_.size());
      if (is_new) builder_.output(name, value);
      result.output = entry->second;
    }
    made_.results.push_back(std::move(result));
  }

  // A shape is often a few known extents joined to a count. Those up to a part of unknown length are found.
  void note_known_elements(graph::Value list) {
    const bool is_joined = list->op == graph::Op::concatenate && list->rank() == 1;
    for (const graph::Value part : is_joined ? list->operands : graph::Values{list}) {
      const std::optional<int64_t> count = graph::product(part->shape).constant();
      if (!count || *count > graph::fold_limit) return;
      if (const std::optional<Dims> elements = graph::Builder::dims_of(part))
        std::ranges::copy(in_program(*elements), std::back_inserter(made_.known));
      else made_.known.resize(made_.known.size() + *count);
    }
  }

  struct Precedes {
    bool operator()(const Dim& a, const Dim& b) const { return order(a, b) < 0; }
  };

  const Outline& outline_;
  const Frame& frame_;
  Importer importer_;
  graph::Builder& builder_ = importer_.builder;
  Scope scope_;  // what the segment's own nodes have made
  std::map<std::string, graph::Value> recalled_;
  std::vector<const Held*> inputs_;
  std::map<Dim, Dim, Precedes> symbols_;
  std::set<std::string> names_;                                       // of those symbols
  std::map<std::string, std::pair<Dim, std::string>> input_extents_;  // the first of each name, and whose it is
  std::map<graph::Value, size_t> outputs_;
  ImportedSegment made_;
};

}  // namespace

ImportedSegment import_segment(const Outline& outline, const Subgraph& graph, size_t start, std::optional<size_t> until,
                               const Frame& frame) {
  ImportedSegment made = SegmentImporter(outline, frame).run(graph, start, until, std::nullopt);
  if (made.reason != Reason::host || graph.nodes[made.end]->subgraphs().empty()) return made;
  // The attempt at that node has left inputs and guards behind, which need not hold if its subgraph is skipped.
  return SegmentImporter(outline, frame).run(graph, start, until, made.end);
}

}  // namespace tegula::onnx
