// Runs the lambda of a kernel, or of a function that it calls.

#include "lang/trace.hpp"

#include <algorithm>
#include <unordered_set>

#include "ir/rewriter.hpp"
#include "ir/verifier.hpp"
#include "lang/operands.hpp"
#include "lang/phases.hpp"

namespace tegula::lang {
namespace {

using detail::Parameter;

ir::Type with_unknown_extents(ir::Type type) {
  if (type.is_view()) std::ranges::fill(type.shape, ir::dynamic);
  return type;
}

void receive(ir::Value* parameter, detail::Traced& traced, Location location) {
  if (parameter->type.is_view()) traced.views.push_back(view_of(parameter, location));
  else traced.tile = tile_of(parameter, location);
}

// The parameters and scratch that a body writes, itself or through calls.
std::unordered_set<const ir::Value*> written_by(const ir::Block& body, const ir::Module& module) {
  std::unordered_set<const ir::Value*> written;
  ir::walk(body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::call) {
      const ir::Block& callee = *module.function_named(op.text)->body;
      for (size_t index = 0; index < op.operands.size(); ++index)
        if (callee.argument(index)->type.writable) written.insert(ir::memory_of(op.operands[index]));
    } else if (op.info().effect == ir::Effect::writes) {
      written.insert(ir::memory_of(op.operands[0]));
    }
  });
  return written;
}

void refuse_access(const ir::Value* plane, const ir::Block& body, const ir::Module& module) {
  ir::walk(body, [&](const ir::Op& op) {
    for (size_t index = 0; index < op.operands.size(); ++index) {
      if (!op.operands[index]->type.is_view() || ir::memory_of(op.operands[index]) != plane) continue;
      if (op.code == ir::Opcode::call) {
        const ir::Block& callee = *module.function_named(op.text)->body;
        refuse_access(callee.argument(index), callee, module);
      } else if (op.info().family == ir::Family::access && op.code != ir::Opcode::valid) {
        fail(ErrorKind::trace, op.location,
             "only a copy may touch a tg::Plane, not this {}: copy it to or from a Scratch", op.info().name);
      }
    }
  });
}

void check_planes(const Tracer& tracer) {
  for (const ir::Value* plane : tracer.planes) refuse_access(plane, tracer.block(), tracer.unit().module);
}

ir::Function trace_function(Unit& unit, const detail::Body& body, const std::vector<ir::Type>& parameters,
                            Location location) {
  ir::Function function;
  {
    Tracer tracer(unit, *function.body);
    std::vector<detail::Traced> traced(parameters.size());
    for (size_t index = 0; index < parameters.size(); ++index)
      receive(function.body->add_argument(parameters[index]), traced[index], location);
    const Tile result = body(traced);
    tracer.finish();
    ir::Values results;
    if (Internals::variable(result).trace != 0) results.push_back(tracer.read(Internals::variable(result), location));
    tracer.build({ir::Opcode::yield, results}, location);
    check_planes(tracer);
  }
  const auto written = written_by(*function.body, unit.module);
  for (const auto& parameter : function.body->arguments) parameter->type.writable = written.contains(parameter.get());
  ir::Rewriter().run(function);  // infers the types of derived views again
  return function;
}

const ir::Function& instantiate(Unit& unit, const std::string& name, const std::shared_ptr<detail::Body>& body,
                                const std::vector<ir::Type>& parameters, Location location) {
  for (const Unit::Instance& instance : unit.instances) {
    if (instance.body != body) continue;
    if (!instance.function) fail(ErrorKind::trace, location, "the function {} calls itself", name);
    if (instance.parameters == parameters) return unit.module.functions[*instance.function];
  }
  const size_t instance = unit.instances.size();
  unit.instances.push_back({body, parameters, std::nullopt});
  ir::Function function = trace_function(unit, *body, parameters, location);
  function.name = name;
  for (int copy = 2; unit.module.function_named(function.name) != nullptr; ++copy)
    function.name = fmt::format("{}_{}", name, copy);
  unit.instances[instance].function = unit.module.functions.size();
  return unit.module.functions.emplace_back(std::move(function));
}

}  // namespace

ir::Module trace(const std::string& name, const std::vector<Parameter>& formals, const detail::Body& body,
                 const ir::Signature& signature, const Target& target, Location location) {
  Unit unit{{}, signature, target};
  ir::Module& module = unit.module;
  module.kernel.name = name;
  ir::Block& top = *module.kernel.body;
  {
    Tracer tracer(unit, top);
    std::vector<detail::Traced> traced(formals.size());
    for (const ir::Actual& actual : signature) {
      ir::Type type = with_unknown_extents(actual.type);
      type.writable = type.is_view() && formals[actual.formal] != Parameter::in;
      receive(top.add_argument(type), traced[actual.formal], location);
    }
    body(traced);
    tracer.finish();
    tracer.build({ir::Opcode::yield}, location);
    check_planes(tracer);
  }

  const auto written = written_by(top, module);
  for (size_t index = 0; index < signature.size(); ++index) {
    const Parameter formal = formals[signature[index].formal];
    ir::Value* value = top.argument(index);
    if (formal == Parameter::list) value->type.writable = written.contains(value);
    ir::Parameter& parameter = module.parameters.emplace_back(signature[index].parameter);
    parameter.access = value->type.writable ? ir::Access::in_out : ir::Access::in;
    if (formal == Parameter::out) parameter.access = ir::Access::out;
  }
  form_phases(module);
  ir::verify(module);
  return std::move(module);
}

}  // namespace tegula::lang

namespace tegula {

void detail::declare_plane(const View& view) { lang::Tracer::current({}).planes.push_back(lang::value_of(view, {})); }

Tile Function::call(const std::vector<detail::Traced>& arguments) const {
  using namespace lang;
  Tracer& tracer = Tracer::current(where_);
  if (arguments.size() != views_.size())
    fail(ErrorKind::trace, where_, "the function {} takes {} arguments, got {}", name_, views_.size(),
         arguments.size());
  ir::Values operands;
  std::vector<ir::Type> types;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const detail::Traced& argument = arguments[index];
    if (argument.views.empty() == views_[index])
      fail(ErrorKind::trace, where_, "the function {} takes a {} as argument {}", name_,
           views_[index] ? "view" : "tile", index + 1);
    operands.push_back(views_[index] ? value_of(argument.views[0], where_)
                                     : tracer.read(Internals::variable(argument.tile), where_));
    types.push_back(with_unknown_extents(operands.back()->type));
  }
  const ir::Function& function = instantiate(tracer.unit(), name_, body_, types, where_);
  const ir::Values& results = function.body->terminator().operands;
  ir::Value* result =
      emit({ir::Opcode::call, operands, {}, results.empty() ? ir::Type{} : results[0]->type, function.name}, where_);
  return result != nullptr ? tile_of(result, where_) : Tile();
}

}  // namespace tegula
