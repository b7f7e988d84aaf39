#include "lang/bodies.hpp"

#include <algorithm>

namespace tegula::lang {
namespace {

void refuse_access(const ir::Value* plane, const ir::Block& body, const ir::Module& module) {
  ir::walk(body, [&](const ir::Op& op) {
    for (size_t index = 0; index < op.operands.size(); ++index) {
      if (!op.operands[index]->type.is_view() || ir::memory_of(op.operands[index]) != plane) continue;
      const ir::Function* callee = op.code == ir::Opcode::call ? module.function_named(op.text) : nullptr;
      if (callee != nullptr && callee->depth == 0) {
        refuse_access(callee->body->argument(index), *callee->body, module);
      } else if (op.code == ir::Opcode::call ||
                 (op.info().family == ir::Family::access && op.code != ir::Opcode::valid)) {
        fail(ErrorKind::trace, op.location,
             "only a copy may touch a tg::Plane, not this {}: copy it to or from a Scratch", op.info().name);
      }
    }
  });
}

}  // namespace

ir::Type with_unknown_extents(ir::Type type) {
  if (type.is_view()) std::ranges::fill(type.shape, ir::dynamic);
  return type;
}

void receive(ir::Value* parameter, detail::Traced& traced, Location location) {
  if (parameter->type.is_view()) traced.views.push_back(view_of(parameter, location));
  else traced.tile = tile_of(parameter, location);
}

std::unordered_set<const ir::Value*> written_by(const ir::Block& body, const ir::Module& module) {
  std::unordered_set<const ir::Value*> written;
  ir::walk(body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::call) {
      // One that is still being traced may write all that it can.
      const ir::Function* callee = module.function_named(op.text);
      for (size_t index = 0; index < op.operands.size(); ++index)
        if ((callee != nullptr ? callee->body->argument(index) : op.operands[index])->type.writable)
          written.insert(ir::memory_of(op.operands[index]));
    } else if (op.info().effect == ir::Effect::writes) {
      written.insert(ir::memory_of(op.operands[0]));
    }
  });
  return written;
}

void check_planes(const Tracer& tracer) {
  for (const ir::Value* plane : tracer.planes) refuse_access(plane, tracer.block(), tracer.unit().module);
}

}  // namespace tegula::lang

void tegula::detail::declare_plane(const View& view) {
  lang::Tracer::current({}).planes.push_back(lang::value_of(view, {}));
}
