// If, Loop and Scan as instructions for the host. These are the ones that cannot be regions of one graph: see
// operators/regions.cpp.

#include <algorithm>

#include "frontends/onnx/program/host_operators.hpp"

namespace tegula::onnx::on_host {
namespace {

const GraphSource& subgraph(const HostNode& node, std::string_view name) {
  const auto graph = node.attribute<std::shared_ptr<const GraphSource>>(name, nullptr);
  expect(graph != nullptr, "the attribute '{}' is missing", name);
  return *graph;
}

// One loop. The body is imported for the types of the first carried values. If an iteration gives back wider ones, as
// when a cache grows, it is imported again for those, until the types repeat.
class LoopImporter {
 public:
  // Gets the body's arguments, as host::Loop lists them.
  using Body = std::function<ImportedBlock(BlockImporter, const Helds&)>;

  // `loop` says whether it counts, when it ends, and how it stacks. `declared` are the stacked parts' types in the
  // file.
  LoopImporter(BlockImporter& block, host::Loop loop, std::vector<Declared> declared)
      : block_(block), loop_(std::move(loop)), declared_(std::move(declared)) {
    declared_.resize(loop_.stacked.size());
  }

  void carry(const Held& first) {
    loop_.initial.push_back(block_.stored(first));
    carried_.push_back(first.type);
  }

  void slice(const Held& whole, int64_t axis, bool is_reversed) {
    const size_t along = host::axis_in(axis, whole.type.ranked().rank());
    loop_.sliced.push_back({block_.stored(whole), along, is_reversed});
    if (!length_) length_ = whole.type.ranked().extents[along];
    TensorType::Extents& extents = slices_.emplace_back(whole.type).ranked().extents;
    extents.erase(extents.begin() + along);
  }

  Helds finish(const GraphSource& graph, const Body& body, const std::string& origin) && {
    const Types initial = carried_;
    const size_t first_symbol = block_.symbol_count();
    open_if_hurried();
    ImportedBlock imported = import_body(graph, body);
    while (widen(imported, first_symbol)) imported = import_body(graph, body);

    Types types = carried_;
    for (size_t index = 0; index < loop_.stacked.size(); ++index) {
      const Type part = imported.types ? (*imported.types)[first_part() + index] : Type();
      types.push_back(stack_of(index, part, first_symbol, initial));
    }
    loop_.body = block_.adopt(imported);
    Helds results = block_.in_new_registers(types, loop_.results);
    block_.add(std::move(loop_), origin);
    return results;
  }

 private:
  size_t first_carried() const { return loop_.counts ? 1 : 0; }
  size_t first_part() const { return first_carried() + carried_.size(); }

  ImportedBlock import_body(const GraphSource& graph, const Body& body) {
    Types types;
    if (loop_.counts) types.push_back(Type::tensor(i64, graph::to_dims(*loop_.counts)));
    types.insert(types.end(), carried_.begin(), carried_.end());
    types.insert(types.end(), slices_.begin(), slices_.end());
    return block_.nested(graph).attempt([&](BlockImporter inner) {
      host::Registers registers;
      const Helds arguments = inner.in_new_registers(types, registers);
      return body(std::move(inner), arguments);
    });
  }

  // Whether any carried type has changed. The body's own symbols take new values in each iteration.
  bool widen(const ImportedBlock& imported, size_t first_symbol) {
    const Types before = carried_;
    for (size_t index = 0; imported.types && index < carried_.size(); ++index)
      carried_[index] = join(carried_[index], (*imported.types)[first_carried() + index].opened_from(first_symbol));
    if (carried_ == before) return false;
    block_.spend_a_round();
    open_if_hurried();
    return true;
  }

  // With every extent open, only a new rank calls for another round.
  void open_if_hurried() {
    if (!block_.is_hurried()) return;
    for (Type& type : carried_)
      for (TensorType& each : type.cases) each.extents.assign(each.rank(), std::nullopt);
  }

  // Also notes the shape of a part where there are no iterations. An extent that only a run could tell is then 0.
  Type stack_of(size_t index, const Type& part, size_t first_symbol, const Types& initial) {
    host::Loop::Stacked& stacked = loop_.stacked[index];
    if (!part.is_ranked()) {
      Type parts = part.is_sequence ? Type() : part.opened_from(first_symbol);
      stacked.dtype = declared_[index].dtype;
      for (const Extent& extent : declared_[index].shape.value_or(std::vector<Extent>()))
        stacked.shape.emplace_back(std::max<int64_t>(extent.value, 0));
      if (stacked.dtype) parts = join(parts, Type::tensor(*stacked.dtype, stacked.shape));
      return parts.with_axis(stacked.axis, length_);
    }
    // The body's first symbols are the open extents of the carried tensors, in order.
    Dims first_values;
    for (size_t value = 0; value < carried_.size(); ++value)
      for (size_t axis = 0; carried_[value].is_ranked() && axis < carried_[value].ranked().rank(); ++axis)
        if (!carried_[value].ranked().extents[axis]) first_values.push_back(initial[value].ranked().shape()[axis]);
    const auto at_first = [&](const Dim& symbol) {
      const size_t own = symbol.symbol_index().value();
      return own < first_symbol                         ? symbol
             : own - first_symbol < first_values.size() ? first_values[own - first_symbol]
                                                        : 0;
    };
    stacked.dtype = part.ranked().dtype;
    for (const std::optional<Dim>& extent : part.ranked().extents)
      stacked.shape.push_back(maximum(extent.value_or(0).substituted(at_first), 0));
    return part.opened_from(first_symbol).with_axis(stacked.axis, length_);
  }

  BlockImporter& block_;
  host::Loop loop_;
  std::vector<Declared> declared_;
  Types carried_, slices_;
  std::optional<Dim> length_;
};

// How many of the body's outputs are stacked, and what the file says of them.
std::vector<Declared> stacked_outputs(const GraphSource& body, size_t first) {
  expect(body.outputs.size() >= first, "its graph has {} outputs, but needs {} at least", body.outputs.size(), first);
  std::vector<Declared> declared = body.declared_outputs;
  declared.resize(body.outputs.size());
  return {declared.begin() + first, declared.end()};
}

// An input of a loop's body may have been declared as a list of one.
Shape scalar_shape(const GraphSource& body, size_t input) {
  const bool is_list = input < body.declared_inputs.size() && body.declared_inputs[input].shape &&
                       body.declared_inputs[input].shape->size() == 1;
  return is_list ? Shape{1} : Shape();
}

Integers one_for_each(const HostNode& node, std::string_view name, size_t count) {
  Integers values = node.attribute(name, Integers(count));
  expect(values.size() == count, "'{}' has {} values, not {}", name, values.size(), count);
  return values;
}

// The operands are the states, and then the inputs. With a length, only that many elements of each input count.
Helds scan(const HostNode& node, const Helds& operands, size_t states, std::string_view directions_name,
           std::optional<host::Register> length) {
  const GraphSource& body = subgraph(node, "body");
  const std::vector<Declared> declared = stacked_outputs(body, states);
  const Integers output_axes = one_for_each(node, "scan_output_axes", declared.size());
  const Integers output_directions = one_for_each(node, "scan_output_directions", declared.size());
  host::Loop outline{.limit = length};
  for (size_t index = 0; index < declared.size(); ++index)
    outline.stacked.push_back({output_axes[index], output_directions[index] != 0});

  LoopImporter loop(node.block, std::move(outline), declared);
  const Integers axes = one_for_each(node, "scan_input_axes", operands.size() - states);
  const Integers directions = one_for_each(node, directions_name, axes.size());
  for (size_t index = 0; index < states; ++index) loop.carry(operands[index]);
  for (size_t index = 0; index < axes.size(); ++index)
    loop.slice(operands[states + index], axes[index], directions[index] != 0);
  const auto import = [](BlockImporter inner, const Helds& arguments) { return std::move(inner).import(arguments); };
  return std::move(loop).finish(body, import, node.source.label());
}

// Opset 8 scans each item of a batch by itself.
Helds scan_batch(const HostNode& node, const Helds& operands, size_t states) {
  const GraphSource& body = subgraph(node, "body");
  LoopImporter batch(node.block, {.stacked = std::vector<host::Loop::Stacked>(body.outputs.size())}, {});
  for (const Held& operand : operands) {
    expect(operand.type.ranked().rank() > 0, "its inputs must share a batch axis");
    batch.slice(operand, 0, false);
  }
  const bool has_lengths = node.has_input(0);
  if (has_lengths) {
    expect(node.tensor(0).type.ranked().dtype == i64 && node.tensor(0).type.ranked().rank() == 1,
           "'sequence_lens' must be a list of integers");
    batch.slice(node.tensor(0), 0, false);
  }
  const auto import_item = [&](BlockImporter inner, Helds own) {
    const std::optional<host::Register> length = has_lengths ? own.back().place : std::nullopt;
    if (has_lengths) own.pop_back();
    const Helds results = scan({inner, node.source}, own, states, "directions", length);
    return std::move(inner).finish(results);
  };
  return std::move(batch).finish(body, import_item, node.source.label());
}

}  // namespace

HostResults If(const HostNode& node) {
  const Held& condition = node.tensor(0);
  const std::optional<int64_t> chosen =
      condition.elements.size() == 1 ? condition.elements[0].constant() : std::nullopt;
  host::Switch choice{node.block.stored(condition), {{0}}};
  std::optional<Types> types;
  for (const bool holds : {false, true}) {
    const std::string_view name = holds ? "then_branch" : "else_branch";
    const GraphSource& graph = subgraph(node, name);
    expect(graph.outputs.size() == node.source.outputs.size(), "'{}' has {} outputs, not {}", name,
           graph.outputs.size(), node.source.outputs.size());
    BlockImporter inner = node.block.nested(graph);
    ImportedBlock arm = chosen && (*chosen != 0) != holds
                            ? std::move(inner).finish_in_error()
                            : std::move(inner).attempt([](BlockImporter own) { return std::move(own).import({}); });
    if (arm.types && types) std::ranges::transform(*types, *arm.types, types->begin(), join);
    else if (arm.types) types = arm.types;
    choice.arms.push_back(node.block.adopt(arm));
  }

  HostResults made;
  if (types) made = node.block.in_new_registers(*types, choice.results);
  node.block.add(std::move(choice), node.source.label());
  return made;
}

HostResults Loop(const HostNode& node) {
  const GraphSource& body = subgraph(node, "body");
  const size_t carried = std::max<size_t>(node.source.inputs.size(), 2) - 2;
  const std::vector<Declared> declared = stacked_outputs(body, 1 + carried);
  // The iteration's number is data like any other, so that an iteration binds no new extents.
  LoopImporter loop(node.block,
                    {.counts = scalar_shape(body, 0),
                     .limit = node.stored(0),
                     .starts = node.stored(1),
                     .stacked = std::vector<host::Loop::Stacked>(declared.size())},
                    declared);
  for (size_t index = 0; index < carried; ++index) loop.carry(node.input(2 + index));
  const Held truth{Type::tensor(boolean, graph::to_dims(scalar_shape(body, 1))), std::nullopt, {1}};
  const auto import = [truth](BlockImporter inner, Helds arguments) {
    arguments.insert(arguments.begin() + 1, truth);
    return std::move(inner).import(arguments);
  };
  return std::move(loop).finish(body, import, node.source.label());
}

HostResults Scan(const HostNode& node) {
  const bool is_batched = node.block.model().opset_of(node.source) < 9;
  Helds operands;
  for (size_t index = is_batched ? 1 : 0; index < node.source.inputs.size(); ++index)
    operands.push_back(node.tensor(index));
  const auto scanned = node.attribute<int64_t>("num_scan_inputs", 0);
  expect(scanned > 0 && scanned <= std::ssize(operands), "it cannot scan {} of {} inputs", scanned, operands.size());
  const size_t states = operands.size() - scanned;
  return is_batched ? scan_batch(node, operands, states)
                    : scan(node, operands, states, "scan_input_directions", std::nullopt);
}

}  // namespace tegula::onnx::on_host
