#include "frontends/onnx/program/block.hpp"

#include <algorithm>

#include "frontends/onnx/program/host_operators.hpp"
#include "graph/ir/fold.hpp"

namespace tegula::onnx {
namespace {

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
  for (std::optional<Dim>& extent : value.type.extents)
    if (extent && !extent->is_constant()) visit(*extent);
  for (Dim& element : value.elements)
    if (!element.is_constant()) visit(element);
}

}  // namespace

// Each extent of an input has a symbol of its own, though its name may be another's too. They need agree only where
// one segment reads both.
host::Program import_program(std::shared_ptr<const ModelSource> model, std::string file, const graph::Graph& inputs) {
  host::Program program{{}, declared_outputs(model->graph), {}};
  BlockImporter importer(std::make_shared<const Outline>(std::move(model)), std::move(file));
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
  return program;
}

BlockImporter::BlockImporter(const std::shared_ptr<const Outline>& outline, std::string file)
    : BlockImporter(
          State{outline, std::make_shared<const std::string>(std::move(file)), &outline->of(outline->model().graph)}) {}

// ---- Values

void BlockImporter::add(host::Instruction::Op op, std::string origin) {
  block_.instructions.push_back({std::move(op), std::move(origin)});
}

host::Register BlockImporter::new_register() {
  state_.in_use.insert(state_.next_register);
  return state_.next_register++;
}

Dim BlockImporter::new_symbol(std::string name) { return Dim::symbol(state_.symbols++, std::move(name)); }

host::Register BlockImporter::stored(const Held& value) {
  if (value.place) return *value.place;
  const host::Register place = new_register();
  add(host::Fill{place, value.type.dtype, graph::evaluate(value.type.shape(), {}), value.elements});
  return place;
}

Held BlockImporter::measured(Held value, const std::string& name) {
  if (!value.type.is_tensor() || !value.place) return value;
  host::Measure measure{*value.place};
  for (size_t axis = 0; axis < value.type.extents.size(); ++axis) {
    if (value.type.extents[axis]) continue;
    measure.axes.push_back({axis, symbol_count()});
    value.type.extents[axis] = new_symbol(fmt::format("{}[{}]", name, axis));
  }
  if (!measure.axes.empty()) add(std::move(measure));
  return value;
}

// ---- Blocks

BlockImporter BlockImporter::nested(const GraphSource& graph) const {
  State inner{state_.outline, state_.file, &state_.outline->of(graph)};
  for (const std::string_view name : inner.graph->captured) {
    const auto found = state_.frame.find(name);
    expect(found != state_.frame.end(), "'{}' is not defined by any input, initializer or node", name);
    inner.frame.insert(*found);
  }
  inner.first_register = inner.next_register = state_.next_register;
  inner.symbols = state_.symbols;
  inner.rounds = state_.rounds;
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

ImportedBlock BlockImporter::finish_later(host::Registers contents, host::Registers types, size_t results,
                                          Resume resume, std::string origin) && {
  auto rest = [saved = state_, resume = std::move(resume)](const host::Observations& seen) {
    State state = saved;
    state.rounds = std::make_shared<int>();
    try {
      return resume(BlockImporter(std::move(state)), seen).block;
    } catch (const Error& error) {
      const host::Refuse report = as_a_run_reports(error, *saved.file);
      fail(report.kind, "{}", report.message);
    }
  };
  add(host::Specialise{std::move(contents), std::move(types), std::move(rest)}, std::move(origin));
  return {std::move(block_), Types(results), state_.symbols};
}

ImportedBlock BlockImporter::attempt(const std::function<ImportedBlock(BlockImporter)>& work) && {
  try {
    return work(BlockImporter(state_));
  } catch (const Error& error) {
    add(as_a_run_reports(error, *state_.file));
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
  return std::move(*this).import_rest();
}

ImportedBlock BlockImporter::import_rest() && {
  const Subgraph& graph = *state_.graph;
  while (true) {
    ImportedSegment segment = import_segment(*state_.outline, graph, state_.place, state_.frame);
    add_segment(segment);
    if (segment.pins) return pin(node().inputs);
    if (!segment.question && segment.end == graph.nodes.size()) break;
    if (std::optional<ImportedBlock> ended = segment.question ? answer(segment) : run_on_host())
      return std::move(*ended);
  }
  Helds results;
  for (const std::string& name : graph.source->outputs) {
    expect(state_.frame.contains(name), "'{}' is not defined by any input, initializer or node", name);
    if (graph.source == &model().graph && !held(name).type.is_tensor())
      fail(ErrorKind::unsupported, "the output '{}' is a sequence", name);
    results.push_back(held(name));
  }
  return std::move(*this).finish(results);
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
    const Dims before = held.type.shape();
    const Type opened = held.type.opened_from(state_.outline->input_extents());
    for (size_t axis = 0; axis < before.size(); ++axis)
      if (!before[axis].symbol_index()) held.type.extents[axis] = opened.extents[axis];
    held = measured(std::move(held), name);
    const Dims after = held.type.shape();
    for (size_t axis = 0; axis < before.size(); ++axis) {
      if (before[axis] == after[axis]) continue;
      // Equal extents of one tensor stay provably equal.
      renamed.emplace_back(before[axis], after[axis]);
      rename(held.type.extents[axis].emplace(before[axis]));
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

ImportedBlock BlockImporter::import_rest_later(host::Registers contents, host::Registers types,
                                               std::function<void(BlockImporter&, const host::Observations&)> learn) {
  const auto resume = [learn = std::move(learn)](BlockImporter rest, const host::Observations& seen) {
    learn(rest, seen);
    return std::move(rest).import_rest();
  };
  const size_t results = state_.graph->source->outputs.size();
  std::string place = origin();
  return std::move(*this).finish_later(std::move(contents), std::move(types), results, resume, std::move(place));
}

// What follows is imported for the values that these tensors' formulas turn out to have.
ImportedBlock BlockImporter::pin(const std::vector<std::string>& names) {
  const auto visit_all = [names](Frame& frame, const std::function<void(Dim&)>& visit) {
    for (auto& [name, value] : frame)
      if (std::ranges::count(names, name) > 0) for_each_formula(value, visit);
  };
  Dims formulas;
  visit_all(state_.frame, [&](const Dim& formula) { formulas.push_back(formula); });
  const host::Register list = stored({Type::tensor(i64, {std::ssize(formulas)}), {}, formulas});
  return import_rest_later({list}, {}, [visit_all](BlockImporter& rest, const host::Observations& seen) {
    auto next = seen[0].elements.begin();
    visit_all(rest.state_.frame, [&](Dim& formula) { formula = *next++; });
  });
}

std::optional<ImportedBlock> BlockImporter::answer(const ImportedSegment& segment) {
  const Question& question = segment.question.value();
  Held& asked = state_.frame.at(question.key);
  const std::optional<int64_t> count = graph::product(asked.type.shape()).constant();
  if (question.reading && !count) return pin({question.key});
  if (!question.reading || *count > graph::fold_limit)
    return import_rest_later({stored(asked)}, {}, [question](BlockImporter& rest, const host::Observations& seen) {
      const host::Observation& list = seen[0];
      rest.state_.frame[question.key] = {Type::tensor(list.dtype, graph::to_dims(list.shape)), std::nullopt,
                                         graph::to_dims(list.elements), question.value};
    });

  host::Read read{stored(asked), *question.reading, fmt::format("'{}'", question.name)};
  const bool is_renamed = !asked.place;  // formulas that the operator wants plain symbols for
  Dims elements;
  for (size_t index = 0; index < static_cast<size_t>(*count); ++index) {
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
  asked = {Type::tensor(i64, asked.type.shape()), std::nullopt, std::move(elements), question.value};
  return std::nullopt;
}

void BlockImporter::define_outputs(const Helds& values) {
  const std::vector<std::string>& names = node().outputs;
  for (size_t index = 0; index < names.size(); ++index)
    if (!names[index].empty()) state_.frame[names[index]] = measured(values[index], names[index]);
  move_to(state_.place + 1);
}

std::optional<ImportedBlock> BlockImporter::run_on_host() {
  const HostResults made = import_on_host(*this, node());
  if (!made.values) return std::move(*this).finish_in_error();
  host::Registers unknown;
  for (const Held& value : *made.values)
    if (value.type.is_unknown()) unknown.push_back(value.place.value());
  if (unknown.empty()) {
    define_outputs(*made.values);
    return std::nullopt;
  }
  const auto learn = [made](BlockImporter& rest, const host::Observations& seen) {
    Helds values = made.values.value();
    for (size_t index = 0, next = 0; index < values.size(); ++index) {
      if (made.condition) values[index].type = made.types_by_arm[seen[0].elements[0] != 0 ? 1 : 0][index];
      else if (values[index].type.is_unknown()) values[index].type = Type::seen(seen[next++]);
    }
    rest.define_outputs(values);
  };
  return made.condition ? import_rest_later({*made.condition}, {}, learn) : import_rest_later({}, unknown, learn);
}

}  // namespace tegula::onnx
