#pragma once

#include "lang/tracer.hpp"
#include "tegula/control.hpp"

namespace tegula::lang {

// Opens what goes over the groups, a phase or else a loop for each axis, and then one group's items. Gives the
// outermost region. With no size given, a group is a stretch of the last axis, which the body cannot tell.
uint32_t open_items(const ir::Values& range, const Shape& group_size, Location location);
// Waits for the other items. `what` names the user's op, should they not come.
void meet(Scope scope, std::string_view what, Location location);
// Throws unless it is in items that have a work-group size.
const ItemIds& require_groups(std::string_view what, Location location);

}  // namespace tegula::lang
