// Where a task stands in its grid and its gang, and what it can ask of its core.

#include "lang/items.hpp"
#include "lang/operands.hpp"
#include "tegula/control.hpp"
#include "tegula/counters.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

const ir::Op& phase_around(Location location) {
  const ir::Op* phase = Tracer::current(location).phase();
  if (phase == nullptr)
    fail(ErrorKind::trace, location,
         "ids and counts exist only in a parallel loop: a function takes them as arguments");
  return *phase;
}

int gang_extent(size_t index, Location location) {
  const Shape& gang = phase_around(location).attributes;
  return gang.empty() ? 1 : static_cast<int>(gang[index]);
}

}  // namespace

Tile task_id(detail::Where where) {
  const ir::Op& phase = phase_around(where);
  ir::Value* id = index_constant(0, where);
  for (size_t axis = 0; axis < phase.operands.size(); ++axis)
    id = emit({Opcode::add, {emit({Opcode::mul, {id, phase.operands[axis]}}, where), phase.region().argument(axis)}},
              where);
  return tile_of(id, where);
}

Tile task_count(detail::Where where) {
  ir::Value* count = index_constant(1, where);
  for (ir::Value* extent : phase_around(where).operands)
    count = emit({Opcode::mul, {count, emit({Opcode::max, {extent, index_constant(0, where)}}, where)}}, where);
  return tile_of(count, where);
}

int cluster_count(detail::Where where) { return gang_extent(0, where); }
int core_count(detail::Where where) { return gang_extent(1, where); }
Tile core_id(detail::Where where) { return Operand(task_id(where), where) % core_count(where); }

Tile cluster_id(detail::Where where) {
  return Operand(Operand(task_id(where), where) / core_count(where), where) % cluster_count(where);
}

void barrier(Scope scope, detail::Where where) {
  if (scope == Scope::group || scope == Scope::subgroup) meet(scope, "barrier", where);
  else emit({Opcode::barrier, {}, {static_cast<int64_t>(scope)}}, where);
}

Tile counter(Counter which, Space space, detail::Where where) {
  return tile_of(emit({Opcode::counter, {}, {static_cast<int64_t>(which), static_cast<int64_t>(space)}}, where), where);
}

}  // namespace tegula
