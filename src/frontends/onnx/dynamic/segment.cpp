#include "frontends/onnx/dynamic/segment.hpp"

#include <algorithm>

#include "frontends/onnx/importer.hpp"
#include "graph/ir/fold.hpp"

namespace tegula::onnx {
namespace {

// A shape is often a few constants joined to a count. Those that lead the list up to a part of unknown length are
// found.
std::vector<bool> constant_elements(graph::Value list) {
  const bool is_joined = list->op == graph::Op::concatenate && list->rank() == 1;
  std::vector<bool> flags;
  for (const graph::Value part : is_joined ? list->operands : graph::Values{list}) {
    const std::optional<int64_t> count = graph::product(part->shape).constant();
    if (!count || *count > graph::fold_limit) break;
    for (int64_t index = 0; index < *count; ++index)
      flags.push_back(part->is_constant || (part->op == graph::Op::known && part->elements()[index].is_constant()));
  }
  return flags;
}

class SegmentImporter {
 public:
  SegmentImporter(const ModelSource& model, const Outline& outline, const Frame& frame)
      : outline_(outline),
        frame_(frame),
        signature_(frame),
        importer_(model, {}, [this](const std::string& name) { return recall(name); }) {}

  std::pair<Segment, graph::Graph> run(const Subgraph& block, size_t start) && {
    size_t& end = segment_.end = start;
    // What the host needs next must be in the frame, though it is constant.
    const std::vector<std::string>* operands = nullptr;
    try {
      for (; end < block.nodes.size(); ++end) {
        import_constants(*(operands = &block.nodes[end]->inputs));
        if (!define(*block.nodes[end])) break;
      }
      if (!segment_.pins) import_constants(*(operands = &block.source->outputs));
    } catch (const GraphBreak& graph_break) {
      segment_.asked = graph_break.key;
      segment_.reading = graph_break.reading;
      for (const auto& [name, value] : graph_break.tensors) add_result(name, value);
      if (!graph_break.key.empty()) segment_.is_constant = constant_elements(graph_break.tensors.at(graph_break.key));
    }
    if (segment_.asked.empty() && !segment_.pins)
      for (const std::string& name : *operands)
        if (outline_.constant(name)) add_result(name, importer_.value(name, scope_));
    for (const auto& [name, value] : scope_.values)
      if (block.is_live(name, end)) add_result(std::string(name), value);
    return {std::move(segment_), std::move(builder_).finish()};
  }

 private:
  // A node that is unsupported while its operands vary gets another try, with their extents as they turn out.
  bool define(const NodeSource& node) {
    importer_.define(node, scope_);
    const auto varies = [&](const std::string& name) {
      if (name.empty() || outline_.constant(name)) return false;
      const graph::Value operand = importer_.value(name, scope_);
      return !graph::constants(operand->shape) || (operand->op == graph::Op::known && !operand->is_constant);
    };
    segment_.pins = !importer_.unsupported.features().empty() && std::ranges::any_of(node.inputs, varies);
    if (!segment_.pins) importer_.unsupported.throw_if_any();
    else
      for (const std::string& name : node.outputs) scope_.values.erase(name);
    return !segment_.pins;
  }

  void import_constants(const std::vector<std::string>& names) {
    for (const std::string& name : names)
      if (outline_.constant(name)) importer_.value(name, scope_);
  }

  graph::Value recall(const std::string& name) {
    if (const auto found = recalled_.find(name); found != recalled_.end()) return found->second;
    const auto held = frame_.find(name);
    const ConstantSource* constant = outline_.constant(name);
    if (held == frame_.end() && constant == nullptr) return nullptr;
    return recalled_[name] = held != frame_.end() ? import_held(name, *held->second) : import_constant(name, *constant);
  }

  graph::Value import_constant(const std::string& name, const ConstantSource& constant) {
    Scope own;
    if (constant.elements != nullptr) own.values[name] = importer_.constant(name, *constant.elements);
    else importer_.define(*constant.node, own);
    importer_.unsupported.throw_if_any();
    return own.values.at(name);
  }

  graph::Value import_held(const std::string& name, const RuntimeValue& held) {
    if (held.sequence) Node::hand_over("a sequence");
    if (held.buffer) return builder_.input(name, held.dtype, dims_of(name, held.shape));
    Dims elements = dims_of(name, held.elements);
    if (held.dtype == boolean)
      for (Dim& element : elements) element = minimum(element, 1);
    return builder_.known(std::move(elements), values_of(held.shape), held.dtype);
  }

  Dims dims_of(const std::string& name, const Sizes& sizes) {
    Dims dims;
    for (const Size& size : sizes) {
      if (size.is_fixed()) {
        dims.emplace_back(size.value);
        continue;
      }
      const auto [entry, is_new] = symbols_.try_emplace(size.symbol);
      if (is_new) {
        entry->second = builder_.symbol(fmt::format("{}[{}]", name, dims.size()));
        segment_.symbols.push_back(signature_.place_of(size));
      }
      dims.push_back(size.value < 0 ? -entry->second : entry->second);
    }
    return dims;
  }

  void add_result(const std::string& name, graph::Value value) {
    Segment::Result& result = segment_.results.emplace_back(Segment::Result{name, value->dtype, value->shape});
    if (value->op == graph::Op::known) {
      result.elements = value->elements();
    } else if (value->op == graph::Op::input) {
      result.input = value->as<graph::attr::Input>().place;
    } else {
      const auto [entry, is_new] = outputs_.try_emplace(value, outputs_.size());
      if (is_new) builder_.output(name, value);
      result.output = entry->second;
    }
  }

  const Outline& outline_;
  const Frame& frame_;
  Signature signature_;
  Importer importer_;
  graph::Builder& builder_ = importer_.builder;
  Scope scope_;  // what the segment's own nodes have made
  std::map<std::string, graph::Value> recalled_;
  std::map<int64_t, Dim> symbols_;
  std::map<graph::Value, size_t> outputs_;
  Segment segment_;
};

}  // namespace

Signature::Signature(const Frame& frame) {
  const auto add = [&](int64_t number) { key.append(reinterpret_cast<const char*>(&number), sizeof(number)); };
  const auto add_sizes = [&](const Sizes& sizes) {
    add(std::ssize(sizes));
    for (const Size& size : sizes) {
      key += size.is_fixed() ? '=' : size.value < 0 ? '-' : '+';
      add(size.is_fixed() ? size.value : static_cast<int64_t>(place_of(size)));
      if (!size.is_fixed() && place_of(size) == symbols.size()) symbols.push_back({std::abs(size.value), size.symbol});
    }
  };
  for (const auto& [name, held] : frame) {
    add(std::ssize(name));
    key += name;
    key += {held->sequence ? 's' : held->buffer ? 'b' : 'k', static_cast<char>(held->dtype)};
    add_sizes(held->shape);
    add_sizes(held->elements);
  }
}

size_t Signature::place_of(const Size& size) const {
  return static_cast<size_t>(std::ranges::find(symbols, size.symbol, &Size::symbol) - symbols.begin());
}

std::pair<Segment, graph::Graph> import_segment(const ModelSource& model, const Outline& outline, const Subgraph& block,
                                                size_t start, const Frame& frame) {
  return SegmentImporter(model, outline, frame).run(block, start);
}

}  // namespace tegula::onnx
