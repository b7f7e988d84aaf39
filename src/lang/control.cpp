// tegula/control.hpp: loops and branches.

#include "tegula/control.hpp"

#include <algorithm>

#include "lang/items.hpp"
#include "lang/operands.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

void trace_branch(ir::Value* condition, const std::function<void()>& body, Location location) {
  Tracer& tracer = Tracer::current(location);
  if (condition->type.is_scalar()) tracer.open(RegionKind::branch, {Opcode::branch, {condition}}, 0, location);
  else tracer.open_masked(condition, location);
  tracer.trace_region(body);
  tracer.close();
}

}  // namespace

namespace detail {

Loop::~Loop() {
  Tracer* tracer = Tracer::current_or_null();
  if (!is_open() || tracer == nullptr || !tracer->is_open(region_)) return;
  if (std::uncaught_exceptions() == 0)
    tracer->defer(where_, "this traced loop is left by break or return: use tg::break_if, or tg::when around the rest");
  tracer->abandon(region_);
}

void Loop::open() {
  ir::Values operands;
  for (const Operand& operand : operands_) operands.push_back(index_of(operand));
  if (stages_ < 0) fail(ErrorKind::trace, where_, "stages needs a depth of at least 1, got {}", stages_);
  Tracer& tracer = Tracer::current(where_);
  if (group_) {
    region_ = open_items(operands, *group_, where_);
    return;
  }
  const Shape gang =
      gang_ ? Shape{gang_->clusters, gang_->cores != 0 ? gang_->cores : target().cores_per_cluster} : Shape();
  if (parallel_) tracer.open(RegionKind::phase, {Opcode::phase, operands, gang}, operands.size(), where_);
  else tracer.open(RegionKind::loop, {Opcode::loop, operands, {stages_}}, 1, where_);
  region_ = tracer.region();
}

void Loop::close() {
  Tracer& tracer = Tracer::current({});
  while (tracer.is_open(region_)) tracer.close();  // items have several regions
  region_ = 0;
}

Tile Loop::index(size_t axis) const {
  if (group_) return tile_of(Tracer::current(where_).item_ids.global[axis], where_);
  const Tile position = tile_of(Tracer::current(where_).block().argument(axis), where_);
  return scale_.empty() ? position : Operand(position, where_) * scale_[axis];
}

Loop tile_loop(const View& view, const Shape& shape, Where where) {
  const ir::Type& type = value_of(view, where)->type;
  if (shape.size() != type.rank() || std::ranges::any_of(shape, [](int64_t extent) { return extent < 1; }))
    fail(ErrorKind::trace, where, "tiles needs an extent of at least 1 for each axis of {}, got {}", type,
         shape_text(shape));
  Operands counts;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Tile covered = Operand(view.extent(static_cast<int>(axis), where), where) + (shape[axis] - 1);
    counts.emplace_back(Operand(covered, where) / shape[axis], where);
  }
  return {counts, true, shape, where};
}

// The second arm is a branch of its own, on the opposite condition, since the first has closed by now.
void Branch::otherwise(const std::function<void()>& body) && {
  ir::Value* opposite = Tracer::current({}).recall(branch_, {});
  trace_branch(opposite, body, opposite->op->location);
}

}  // namespace detail

detail::Branch when(Operand condition, const std::function<void()>& body) {
  const Location location = location_of(condition);
  ir::Value* mask = mask_of(condition, "when");
  trace_branch(mask, body, location);
  return Internals::make<detail::Branch>(Tracer::current(location).remember(emit({Opcode::bit_not, {mask}}, location)));
}

void loop_while(const std::function<Tile()>& condition, const std::function<void()>& body, detail::Where where) {
  Tracer& tracer = Tracer::current(where);
  tracer.open(RegionKind::loop, {Opcode::loop_while}, 0, where);
  tracer.trace_region([&] {
    ir::Value* test = mask_of(Operand(condition(), where), "loop_while");
    if (!test->type.is_scalar())
      fail(ErrorKind::trace, where, "loop_while needs a scalar condition, got {}", test->type);
    tracer.open_while_body(test);
    body();
  });
  tracer.close();
}

void break_if(Operand condition) {
  const Location location = location_of(condition);
  ir::Value* leaves = mask_of(condition, "break_if");
  if (!leaves->type.is_scalar())
    fail(ErrorKind::trace, location, "break_if needs a scalar condition, got {}", leaves->type);
  Tracer::current(location).leave_if(leaves, location);
}

const Target& target() { return Tracer::current({}).unit().target; }

}  // namespace tegula
