#pragma once

// Work-items: a parallel loop whose body is written for one element, and runs in the lanes of vectors.

#include <array>
#include <cstddef>
#include <cstdint>

#include "tegula/control.hpp"

namespace tegula {

// One item for each point of the range. The loop's variables are the global ids. It stands at the kernel's top level,
// or in a task. Each run of subgroup_size() items along the last axis is a sub-group.
template <std::size_t N>
  requires(N <= 3)
detail::LoopRange<std::array<Tile, N>> items(const Operand (&range)[N],
                                             detail::Where where = detail::Where::current()) {
  Operands counts;
  counts.assign(range, range + N);
  return detail::LoopRange<std::array<Tile, N>>(detail::Loop(counts, true, {}, where).of_items({}));
}

// The same in work-groups of up to 1024 items, which must fill the range. A group's items make sub-groups in row-major
// order. In the body, a Scratch in Space::cluster is the group's, and one in Space::core the sub-group's.
template <std::size_t N>
  requires(N <= 3)
detail::LoopRange<std::array<Tile, N>> items(const Operand (&range)[N], const std::int64_t (&group)[N],
                                             detail::Where where = detail::Where::current()) {
  Operands counts;
  counts.assign(range, range + N);
  return detail::LoopRange<std::array<Tile, N>>(
      detail::Loop(counts, true, {}, where).of_items(Shape(group, group + N)));
}

TEGULA_API Tile global_id(int axis, detail::Where where = detail::Where::current());
TEGULA_API Tile global_range(int axis, detail::Where where = detail::Where::current());
// The item's place in its sub-group. The device fixes the size; the last sub-group of a group or a row may be short.
TEGULA_API Tile lane_id(detail::Where where = detail::Where::current());
TEGULA_API int subgroup_size();

// These need a work-group size.
TEGULA_API Tile local_id(int axis, detail::Where where = detail::Where::current());
TEGULA_API std::int64_t local_range(int axis, detail::Where where = detail::Where::current());
TEGULA_API Tile group_id(int axis, detail::Where where = detail::Where::current());
TEGULA_API Tile group_range(int axis, detail::Where where = detail::Where::current());
TEGULA_API Tile subgroup_id(detail::Where where = detail::Where::current());
TEGULA_API int subgroup_count(detail::Where where = detail::Where::current());

// Every item of the sub-group must reach these, with a scalar, and all get the same result.
TEGULA_API Tile subgroup_sum(Operand value);
TEGULA_API Tile subgroup_max(Operand value);
TEGULA_API Tile subgroup_min(Operand value);
// The value of the item with this lane_id, which all must agree on; 0 if there is none.
TEGULA_API Tile subgroup_broadcast(Operand value, Operand lane);

}  // namespace tegula
