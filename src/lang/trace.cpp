// Runs the lambda of a kernel.

#include "lang/trace.hpp"

#include "ir/verifier.hpp"
#include "lang/bodies.hpp"
#include "lang/exits.hpp"
#include "lang/phases.hpp"

namespace tegula::lang {

using detail::Parameter;

ir::Module trace(const std::string& name, const std::vector<Parameter>& formals, const detail::Body& body,
                 const ir::Signature& signature, const Target& target, Location location, KernelOptions options) {
  Unit unit{{}, signature, target};
  ir::Module& module = unit.module;
  module.kernel.name = name;
  module.vectorises = options.vectorise;
  module.is_strict = options.strict;
  module.is_rough = options.rough;
  module.allows_tf32 = options.tf32;
  module.contracts = options.contract;
  ir::Block& top = *module.kernel.body;
  {
    Tracer tracer(unit, top, name, location);
    std::vector<detail::Traced> traced(formals.size());
    for (const ir::Actual& actual : signature) {
      ir::Type type = with_unknown_extents(actual.type);
      type.writable = type.is_view() && formals[actual.formal] != Parameter::in;
      receive(top.add_argument(type), traced[actual.formal], location);
    }
    tracer.run(body, traced);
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
  form_exits(module.kernel);
  form_phases(module);
  ir::verify(module);
  return std::move(module);
}

}  // namespace tegula::lang
