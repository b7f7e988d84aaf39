// tg::Function: traces a function's lambda when it is first called with these types.

#include <algorithm>

#include "ir/rewriter.hpp"
#include "lang/bodies.hpp"
#include "lang/exits.hpp"

namespace tegula {

using namespace lang;
using detail::Routine;
using ir::Opcode;

namespace {

// A function whose every call of itself has new types would be traced for ever.
constexpr int most_open_instances = 32;

ir::Function trace_function(Unit& unit, const Routine& routine, const std::vector<ir::Type>& parameters) {
  ir::Function function;
  {
    Tracer tracer(unit, *function.body, routine.name, routine.where);
    std::vector<detail::Traced> traced(parameters.size());
    for (size_t index = 0; index < parameters.size(); ++index)
      receive(function.body->add_argument(parameters[index]), traced[index], routine.where);
    const Tile result = tracer.run(routine.body, traced);
    ir::Values results;
    if (Internals::variable(result).trace != 0)
      results.push_back(tracer.read(Internals::variable(result), routine.where));
    tracer.build({Opcode::yield, results}, routine.where);
    check_planes(tracer);
  }
  const auto written = written_by(*function.body, unit.module);
  for (const auto& parameter : function.body->arguments) parameter->type.writable = written.contains(parameter.get());
  form_exits(function);  // which also infers the types of derived views again
  return function;
}

void limit_depth(ir::Function& function, const Routine& routine, int64_t site) {
  function.depth = routine.options.depth;
  auto& ops = function.body->ops;
  const auto before = std::ssize(ops);
  ir::Builder builder(*function.body);
  builder.location = routine.where;
  ir::Value* is_within = builder.op(Opcode::le, {builder.op(Opcode::depth, {}), builder.index(function.depth)});
  const std::string why =
      fmt::format("the function {} recurses past its depth of {}; tg::FunctionOptions can raise that", routine.name,
                  function.depth);
  builder.build({Opcode::check, {is_within}, {site}, {}, why});
  std::rotate(ops.begin(), ops.begin() + before, ops.end());
}

ir::Type guess_result(const Routine& routine, const std::vector<ir::Type>& parameters) {
  if (!routine.returns) return {};
  if (routine.options.result) return ir::Type::tile(*routine.options.result);
  const auto first = std::ranges::find_if(parameters, &ir::Type::is_tile);
  return first != parameters.end() ? *first : ir::Type::tile(i64);
}

void trace_instance(Unit& unit, size_t number) {
  const Unit::Instance wanted = unit.instances[number];
  const Routine& routine = *wanted.routine;
  if (routine.options.depth < 1 || routine.options.depth > ir::max_call_depth)
    fail(ErrorKind::trace, routine.where, "the function {} needs a depth from 1 to {}, got {}", routine.name,
         ir::max_call_depth, routine.options.depth);
  ir::Function function = trace_function(unit, routine, wanted.parameters);
  function.name = wanted.name;
  const ir::Values& results = function.body->terminator().operands;
  Unit::Instance& instance = unit.instances[number];
  instance.result = results.empty() ? ir::Type() : results[0]->type;
  instance.is_traced = true;
  if (instance.recurses && instance.result != wanted.result)
    fail(ErrorKind::trace, routine.where,
         "the function {} calls itself, and so was taken to return {}, but it returns {}: give the type as .result in "
         "its tg::FunctionOptions",
         routine.name, wanted.result, instance.result);
  if (instance.recurses || !routine.options.inlined) limit_depth(function, routine, unit.sites++);
  unit.module.functions.push_back(std::move(function));
}

const Unit::Instance& instantiate(Unit& unit, const std::shared_ptr<const Routine>& routine,
                                  const std::vector<ir::Type>& parameters) {
  for (Unit::Instance& instance : unit.instances) {
    if (instance.routine != routine || instance.parameters != parameters) continue;
    instance.recurses = instance.recurses || !instance.is_traced;
    return instance;
  }
  if (std::ranges::count_if(unit.instances, [&](const auto& other) {
        return other.routine == routine && !other.is_traced;
      }) == most_open_instances)
    fail(ErrorKind::trace, routine->where, "the function {} keeps calling itself with arguments of new types",
         routine->name);
  std::string name = routine->name;
  for (int copy = 2; std::ranges::count(unit.instances, name, &Unit::Instance::name) > 0; ++copy)
    name = fmt::format("{}_{}", routine->name, copy);
  const size_t number = unit.instances.size();
  unit.instances.push_back({routine, parameters, name, guess_result(*routine, parameters)});
  trace_instance(unit, number);
  return unit.instances[number];
}

}  // namespace

Tile tegula::Function::call(const std::vector<detail::Traced>& arguments, detail::Where where) const {
  const std::string& name = routine_->name;
  const std::vector<bool>& views = routine_->views;
  Tracer& tracer = Tracer::current(where);
  if (arguments.size() != views.size())
    fail(ErrorKind::trace, where, "the function {} takes {} arguments, got {}", name, views.size(), arguments.size());
  ir::Values operands;
  std::vector<ir::Type> types;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const detail::Traced& argument = arguments[index];
    if (argument.views.empty() == views[index])
      fail(ErrorKind::trace, where, "the function {} takes a {} as argument {}", name, views[index] ? "view" : "tile",
           index + 1);
    operands.push_back(views[index] ? value_of(argument.views[0], where)
                                    : tracer.read(Internals::variable(argument.tile), where));
    types.push_back(with_unknown_extents(operands.back()->type));
  }
  const Unit::Instance& instance = instantiate(tracer.unit(), routine_, types);
  ir::Value* result = emit({Opcode::call, operands, {}, instance.result, instance.name}, where);
  return result != nullptr ? tile_of(result, where) : Tile();
}

}  // namespace tegula
