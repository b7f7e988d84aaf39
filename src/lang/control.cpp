// tegula/control.hpp: loops, branches and reports.

#include "tegula/control.hpp"

#include <algorithm>

#include "lang/items.hpp"
#include "lang/operands.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

ir::Value* mask_of(const Operand& condition, std::string_view name) {
  ir::Value* value = value_of(condition);
  if (value->dtype() != boolean)
    fail(ErrorKind::trace, location_of(condition), "{} needs a boolean condition, got {}", name, value->type);
  return value;
}

void trace_branch(ir::Value* condition, const std::function<void()>& body, Location location) {
  Tracer& tracer = Tracer::current(location);
  if (condition->type.is_scalar()) tracer.open(RegionKind::branch, {Opcode::branch, {condition}}, 0, location);
  else tracer.open_masked(condition, location);
  tracer.trace_region(body);
  tracer.close();
}

void report(Opcode code, ir::Values operands, std::string_view text, Location location) {
  emit({code, std::move(operands), {Tracer::current(location).unit().sites++}, {}, std::string(text)}, location);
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
  Tracer& tracer = Tracer::current(where_);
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

void print(std::string_view format, const Operands& values, Where where) {
  size_t slots = 0;
  for (size_t at = format.find("{}"); at != std::string_view::npos; at = format.find("{}", at + 2)) ++slots;
  if (slots > values.size())
    fail(ErrorKind::trace, where, "print needs a value for each of its {} {{}}, got {}", slots, values.size());
  ir::Values operands;
  for (const Operand& value : values) operands.push_back(value_of(value));
  report(Opcode::print, operands, format, where);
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

void require(Operand condition, std::string_view why) {
  const Location location = location_of(condition);
  const Tracer& tracer = Tracer::current(location);
  if (tracer.inside(RegionKind::branch) || !tracer.traces_kernel())
    fail(ErrorKind::trace, location,
         "require is checked at submit, so it cannot stand in a branch or a function: use tg::check");
  report(Opcode::require, {mask_of(condition, "require")}, why, location);
}

void check(Operand condition, std::string_view why) {
  report(Opcode::check, {mask_of(condition, "check")}, why, location_of(condition));
}

}  // namespace tegula
