#include "frontends/onnx/program/block.hpp"

#include <algorithm>

#include "frontends/onnx/program/host_operators.hpp"

namespace tegula::onnx {
namespace {

constexpr int rounds_before_hurry = 1024, round_limit = 8192;

[[noreturn]] void refuse_as_too_large() {
  fail(ErrorKind::unsupported, "data decides so many ranks and axes that they make more than {} cases", round_limit);
}

// The importer blames the file for a node whose operands do not fit, but in a run these follow from the inputs.
host::Refuse as_a_run_reports(const Error& error, const std::string& file) {
  if (error.kind() == ErrorKind::file)
    return {ErrorKind::argument, fmt::format("the inputs do not suit the model: {}", error.what())};
  return {error.kind(), error.kind() == ErrorKind::unsupported ? file + ": " + error.what() : error.what()};
}

std::vector<TensorInfo> declared_outputs(const GraphSource& graph) {
  std::vector<TensorInfo> infos;
  for (const auto& [type, shape] : graph.declared_outputs) {
    infos.push_back({graph.outputs[infos.size()], type.value_or(f32), shape.value_or(std::vector{Extent("...")})});
    for (Extent& extent : infos.back().shape)
      if (extent.value < 0 && extent.name.empty()) extent.name += '?';
  }
  return infos;
}

// Calls `visit` with each of a tensor's extents and known elements that is not a constant.
void for_each_formula(Held& value, const std::function<void(Dim&)>& visit) {
  for (TensorType& each : value.type.cases)
    for (std::optional<Dim>& extent : each.extents)
      if (extent && !extent->is_constant()) visit(*extent);
  for (Dim& element : value.elements)
    if (!element.is_constant()) visit(element);
}

}  // namespace

// Each extent of an input has a symbol of its own, though its name may be another's too. They need agree only where
// one segment reads both.
host::Program import_program(const ModelSource& model, const std::string& file, const graph::Graph& inputs) {
  host::Program program{{}, declared_outputs(model.graph), {}};
  ProgramSource source{Outline(model), file};
  BlockImporter importer(source);
  Helds arguments;
  for (const graph::NamedValue& input : inputs.inputs) {
    host::Measure measure{importer.new_register()};
    Dims shape = input.value->shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) continue;
      program.input_symbols.push_back(shape[axis].symbol_index().value());
      measure.axes.push_back({axis, importer.symbol_count()});
      shape[axis] = importer.new_symbol(shape[axis].text());
    }
    arguments.push_back({Type::tensor(input.value->dtype, shape), measure.from});
    if (!measure.axes.empty()) importer.add(std::move(measure));
  }
  program.body = std::move(importer).import(arguments).block;
  if (source.rounds > round_limit) refuse_as_too_large();  // though it was in a block that may never run
  return program;
}

BlockImporter::BlockImporter(ProgramSource& program)
    : BlockImporter(State{&program, &program.outline.of(program.outline.model().graph)}) {}

void BlockImporter::spend_a_round() {
  if (++state_.program->rounds > round_limit) refuse_as_too_large();
}

void BlockImporter::expect_rounds(double count) {
  if (state_.program->rounds + count <= round_limit) return;
  state_.program->rounds = round_limit;
  spend_a_round();
}

bool BlockImporter::is_hurried() const { return state_.program->rounds > rounds_before_hurry; }

// ---- Values

void BlockImporter::add(host::Instruction::Op op, std::string origin) {
  block_.instructions.push_back({std::move(op), std::move(origin)});
}

host::Register BlockImporter::new_register() {
  state_.in_use.insert(state_.next_register);
  return state_.next_register++;
}

Helds BlockImporter::in_new_registers(const Types& types, host::Registers& registers) {
  Helds values;
  for (const Type& type : types) values.push_back({type, registers.emplace_back(new_register())});
  return values;
}

Dim BlockImporter::new_symbol(std::string name) { return Dim::symbol(state_.symbols++, std::move(name)); }

host::Register BlockImporter::stored(const Held& value) {
  if (value.place) return *value.place;
  const host::Register place = new_register();
  add(host::Fill{place, value.type.ranked().dtype, graph::evaluate(value.type.ranked().shape(), {}), value.elements});
  return place;
}

Held BlockImporter::measured(Held value, const std::string& name) {
  if (!value.type.is_ranked() || !value.place) return value;
  host::Measure measure{*value.place};
  TensorType::Extents& extents = value.type.ranked().extents;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis]) continue;
    measure.axes.push_back({axis, symbol_count()});
    extents[axis] = new_symbol(fmt::format("{}[{}]", name, axis));
  }
  if (!measure.axes.empty()) add(std::move(measure));
  return value;
}

// ---- Blocks

BlockImporter::State BlockImporter::inner_state(const Subgraph& graph) const {
  return {.program = state_.program,
          .graph = &graph,
          .first_register = state_.next_register,
          .next_register = state_.next_register,
          .symbols = state_.symbols};
}

BlockImporter BlockImporter::nested(const GraphSource& graph) const {
  State inner = inner_state(outline().of(graph));
  for (const std::string_view name : inner.graph->captured) {
    const auto found = state_.frame.find(name);
    expect(found != state_.frame.end(), "'{}' is not defined by any input, initializer or node", name);
    inner.frame.insert(*found);
  }
  return BlockImporter(std::move(inner));
}

host::Block BlockImporter::adopt(ImportedBlock& nested) {
  state_.symbols = std::max(state_.symbols, nested.symbols);
  return std::move(nested.block);
}

ImportedBlock BlockImporter::finish(const Helds& results) && {
  Types types;
  for (const Held& result : results) {
    block_.results.push_back(stored(result));
    types.push_back(result.type);
  }
  return {std::move(block_), std::move(types), state_.symbols};
}

ImportedBlock BlockImporter::finish_in_error() && { return {std::move(block_), std::nullopt, state_.symbols}; }

ImportedBlock BlockImporter::attempt(const std::function<ImportedBlock(BlockImporter)>& work) && {
  try {
    return work(BlockImporter(state_));
  } catch (const Error& error) {
    add(as_a_run_reports(error, state_.program->file));
    return std::move(*this).finish_in_error();
  }
}

// ---- The walk

ImportedBlock BlockImporter::import(const Helds& arguments) && {
  const std::vector<TensorInfo>& inputs = state_.graph->source->inputs;
  expect(inputs.size() == arguments.size(), "its graph has {} inputs, not {}", inputs.size(), arguments.size());
  for (size_t index = 0; index < inputs.size(); ++index)
    state_.frame[inputs[index].name] = measured(arguments[index], inputs[index].name);
  move_to(0);
  if (!walk(std::nullopt, false)) return std::move(*this).finish_in_error();
  Helds results;
  for (const std::string& name : state_.graph->source->outputs) {
    expect(state_.frame.contains(name), "'{}' is not defined by any input, initializer or node", name);
    if (state_.graph->source == &model().graph && held(name).type.is_sequence)
      fail(ErrorKind::unsupported, "the output '{}' is a sequence", name);
    results.push_back(held(name));
  }
  return std::move(*this).finish(results);
}

bool BlockImporter::walk(std::optional<size_t> until, bool stops_at_a_fork) {
  using enum ImportedSegment::Reason;
  const size_t first = state_.place;
  for (bool goes_on = true; goes_on;) {
    ImportedSegment segment = import_segment(outline(), *state_.graph, state_.place, until, state_.frame);
    add_segment(segment);
    switch (segment.reason) {
      case finished: return true;
      case formulas: break;
      case host: goes_on = run_on_host(); break;
      case question:
        if (segment.question.value().cases.empty()) read_answer(segment);
        else goes_on = fork_on_a_number(segment.question.value());
        break;
      case rank:
        if (stops_at_a_fork && state_.place != first) return true;
        goes_on = fork_on_a_rank(segment.unranked, until.value_or(state_.graph->nodes.size()));
    }
  }
  return false;
}

std::string BlockImporter::origin() const {
  return state_.place < state_.graph->nodes.size() ? node().label() : "the outputs";
}

void BlockImporter::add_segment(ImportedSegment& segment) {
  host::Registers& outputs = segment.segment.outputs;
  while (outputs.size() < segment.segment.graph.outputs.size()) outputs.push_back(new_register());
  // While a node asks, its earlier answers stay.
  if (std::exchange(state_.place, segment.end) != segment.end) forget_dead_values();
  for (ImportedSegment::Result& result : segment.results)
    if (result.output) result.held.place = outputs[*result.output];
  if (!outputs.empty() || !segment.segment.graph.guards.empty()) add(std::move(segment.segment));
  shorten_formulas(segment.results);
  for (ImportedSegment::Result& result : segment.results) state_.frame[result.name] = std::move(result.held);
  release_unused();
}

// An extent that is computed from data gets a symbol of its own, or else its formula would grow with each segment.
void BlockImporter::shorten_formulas(std::vector<ImportedSegment::Result>& results) {
  std::vector<std::pair<Dim, Dim>> renamed;
  const auto rename = [&](Dim& formula) {
    const auto found = std::ranges::find(renamed, formula, &std::pair<Dim, Dim>::first);
    if (found != renamed.end()) formula = found->second;
  };
  for (auto& [name, held, output] : results) {
    if (!output) continue;
    for_each_formula(held, rename);
    const Dims before = held.type.ranked().shape();
    const Type opened = held.type.opened_from(outline().input_extents());
    for (size_t axis = 0; axis < before.size(); ++axis)
      if (!before[axis].symbol_index()) held.type.ranked().extents[axis] = opened.ranked().extents[axis];
    held = measured(std::move(held), name);
    const Dims after = held.type.ranked().shape();
    for (size_t axis = 0; axis < before.size(); ++axis) {
      if (before[axis] == after[axis]) continue;
      // Equal extents of one tensor stay provably equal.
      renamed.emplace_back(before[axis], after[axis]);
      rename(held.type.ranked().extents[axis].emplace(before[axis]));
    }
  }
  for (ImportedSegment::Result& result : results) for_each_formula(result.held, rename);
}

void BlockImporter::move_to(size_t place) {
  state_.place = place;
  forget_dead_values();
  release_unused();
}

void BlockImporter::forget_dead_values() {
  std::erase_if(state_.frame, [&](const auto& entry) {
    const auto& [name, value] = entry;
    return !state_.graph->is_live(value.follows.empty() ? name : value.follows, state_.place);
  });
}

void BlockImporter::release_unused() {
  std::set<host::Register> unused = state_.in_use;
  for (const auto& [name, value] : state_.frame)
    if (value.place) unused.erase(*value.place);
  for (const host::Register place : unused) state_.in_use.erase(place);
  if (!unused.empty()) add(host::Release{{unused.begin(), unused.end()}});
}

void BlockImporter::read_answer(const ImportedSegment& segment) {
  const Question& question = segment.question.value();
  Held& asked = state_.frame.at(question.key);
  const Dims shape = asked.type.ranked().shape();
  host::Read read{stored(asked), question.reading, fmt::format("'{}'", question.name)};
  const bool is_renamed = !asked.place;  // formulas that the operator wants plain symbols for
  Dims elements;
  for (size_t index = 0; index < static_cast<size_t>(graph::product(shape).constant().value()); ++index) {
    const std::optional<Dim> known = index < segment.known.size() ? segment.known[index] : std::nullopt;
    if (known && (!is_renamed || known->is_constant() || known->symbol_index())) {
      elements.push_back(*known);
      continue;
    }
    read.elements.push_back({index, symbol_count()});
    const std::string name = fmt::format("{}[{}]", question.value.empty() ? question.name : question.value, index);
    if (read.reading == Reading::counts) {
      elements.push_back(new_symbol(name));
    } else {
      const Dim above = new_symbol("max(" + name + ", 0)");
      elements.push_back(above - new_symbol("max(-" + name + ", 0)"));
    }
  }
  add(std::move(read), origin());
  asked = {Type::tensor(i64, shape), std::nullopt, std::move(elements), question.value};
}

bool BlockImporter::run_on_host() {
  const HostResults values = import_on_host(*this, node());
  if (!values) return false;
  const std::vector<std::string>& names = node().outputs;
  for (size_t index = 0; index < names.size(); ++index)
    if (!names[index].empty()) state_.frame[names[index]] = measured((*values)[index], names[index]);
  move_to(state_.place + 1);
  return true;
}

}  // namespace tegula::onnx
