// tegula/items.hpp: work-items, their ids, and what a sub-group does together.

#include "lang/items.hpp"

#include <algorithm>

#include "lang/operands.hpp"
#include "tegula/items.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

constexpr int widest_subgroup = 64;
// Enough to pay for a task, and few enough to share out a short range.
constexpr int64_t ungrouped_items = 256;

const ItemIds& ids_for(std::string_view what, Location location) {
  const Tracer& tracer = Tracer::current(location);
  if (!tracer.inside(RegionKind::items))
    fail(ErrorKind::trace, location, "{} must stand in a tg::items loop, and not in a tg::Function that it calls",
         what);
  return tracer.item_ids;
}

Tile along(const ir::Values& values, int axis, Location location) {
  return tile_of(values[axis_of(axis, values.size(), "an id or range of work-items", location)], location);
}

Tile across(const char* combiner, const Operand& value) {
  const Location location = location_of(value);
  meet(Scope::subgroup, "sub-group operation", location);
  return tile_of(emit({Opcode::across, {value_of(value)}, {}, {}, combiner}, location), location);
}

}  // namespace

const ItemIds& lang::require_groups(std::string_view what, Location location) {
  const ItemIds& ids = ids_for(what, location);
  if (ids.group_size.empty())
    fail(ErrorKind::trace, location, "{} needs a work-group size, as in tg::items({{n}}, {{64}})", what);
  return ids;
}

void lang::meet(Scope scope, std::string_view what, Location location) {
  if (scope == Scope::group) require_groups("a barrier over the group", location);
  else ids_for(fmt::format("this {}", what), location);
  const std::string why =
      fmt::format("only some items of a {} reach this {}", scope == Scope::group ? "work-group" : "sub-group", what);
  emit({Opcode::meet, {}, {Tracer::current(location).unit().sites++, static_cast<int64_t>(scope)}, {}, why}, location);
}

uint32_t lang::open_items(const ir::Values& range, const Shape& group_size, Location location) {
  Tracer& tracer = Tracer::current(location);
  const bool is_nested = tracer.inside(RegionKind::phase);
  if (tracer.inside(RegionKind::items)) fail(ErrorKind::trace, location, "tg::items cannot stand in tg::items");
  const auto number = [&](int64_t value) { return index_constant(value, location); };
  const auto apply = [&](Opcode code, ir::Value* a, ir::Value* b) { return emit({code, {a, b}}, location); };
  Shape size = group_size;
  if (size.empty()) {
    size.assign(range.size(), 1);
    size.back() = ungrouped_items;
  }

  ItemIds ids{.group_size = group_size};
  for (size_t axis = 0; axis < range.size(); ++axis) {
    ir::Value* extent = ids.range.emplace_back(apply(Opcode::max, range[axis], number(0)));
    ir::Value* rest = apply(Opcode::rem, extent, number(size[axis]));
    ids.groups.push_back(
        apply(Opcode::add, apply(Opcode::div, extent, number(size[axis])), apply(Opcode::min, rest, number(1))));
    if (group_size.empty()) continue;
    const std::string why =
        fmt::format("the range of work-items must be a multiple of the work-group size {}", shape_text(size));
    emit({is_nested ? Opcode::check : Opcode::require,
          {apply(Opcode::eq, rest, number(0))},
          {tracer.unit().sites++},
          {},
          why},
         location);
  }

  std::vector<uint32_t> regions;
  if (!is_nested) tracer.open(RegionKind::phase, {Opcode::phase, ids.groups}, range.size(), location);
  for (size_t axis = 0; axis < range.size(); ++axis) {
    if (is_nested)
      tracer.open(RegionKind::loop, {Opcode::loop, {number(0), ids.groups[axis], number(1)}, {0}}, 1, location);
    ids.group.push_back(tracer.block().argument(is_nested ? 0 : axis));
    regions.push_back(tracer.region());
  }
  ir::Values firsts;
  for (size_t axis = 0; axis < range.size(); ++axis)
    firsts.push_back(apply(Opcode::mul, ids.group[axis], number(size[axis])));
  Shape attributes = group_size.empty() ? Shape{ungrouped_items} : size;
  ir::Value* count = number(ir::max_group_items);
  if (group_size.empty()) count = apply(Opcode::sub, ids.range.back(), firsts.back());
  attributes.insert(attributes.begin(), subgroup_size());
  tracer.open(RegionKind::items, {Opcode::items, {count}, attributes}, attributes.size() + 1, location);

  for (const auto& argument : tracer.block().arguments) ids.local.push_back(argument.get());
  for (ir::Value** last : {&ids.lane, &ids.subgroup}) {
    *last = ids.local.back();
    ids.local.pop_back();
  }
  ids.global = firsts;
  for (auto back = std::ssize(ids.local); back > 0; --back)
    ids.global.end()[-back] = apply(Opcode::add, firsts.end()[-back], ids.local.end()[-back]);
  tracer.item_ids = std::move(ids);
  return regions[0];
}

Tile global_id(int axis, detail::Where where) { return along(ids_for("global_id", where).global, axis, where); }
Tile global_range(int axis, detail::Where where) { return along(ids_for("global_range", where).range, axis, where); }
Tile lane_id(detail::Where where) { return tile_of(ids_for("lane_id", where).lane, where); }
int subgroup_size() { return std::min(target().lanes, widest_subgroup); }

Tile local_id(int axis, detail::Where where) { return along(require_groups("local_id", where).local, axis, where); }
Tile group_id(int axis, detail::Where where) { return along(require_groups("group_id", where).group, axis, where); }
Tile group_range(int axis, detail::Where where) {
  return along(require_groups("group_range", where).groups, axis, where);
}
Tile subgroup_id(detail::Where where) { return tile_of(require_groups("subgroup_id", where).subgroup, where); }

int64_t local_range(int axis, detail::Where where) {
  const Shape& size = require_groups("local_range", where).group_size;
  return size[axis_of(axis, size.size(), "local_range", where)];
}

int subgroup_count(detail::Where where) {
  return static_cast<int>(ceil_div(element_count(require_groups("subgroup_count", where).group_size), subgroup_size()));
}

Tile subgroup_sum(Operand value) { return across("add", value); }
Tile subgroup_max(Operand value) { return across("max", value); }
Tile subgroup_min(Operand value) { return across("min", value); }

// The greatest of its bits and the others' zeros.
Tile subgroup_broadcast(Operand value, Operand lane) {
  const detail::Where where = Internals::where(value);
  ir::Value* own = value_of(value);
  const DType type = own->dtype(), bits = bits_type(type);
  const auto as = [&](ir::Value* tile, DType other) {
    return other == tile->dtype() ? tile : emit({Opcode::bitcast, {tile}, {}, ir::Type::tile(other)}, where);
  };
  const Tile is_chosen =
      tile_of(emit({Opcode::eq, {ids_for("subgroup_broadcast", where).lane, index_of(lane)}}, where), where);
  const Tile given =
      select({is_chosen, where}, {tile_of(as(own, bits), where), where}, {zeros({}, bits, where), where});
  return tile_of(as(value_of(Operand(across("max", {given, where}), where)), type), where);
}

}  // namespace tegula
