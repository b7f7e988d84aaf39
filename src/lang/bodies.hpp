#pragma once

// What tracing a kernel and tracing a function share.

#include <unordered_set>

#include "lang/operands.hpp"

namespace tegula::lang {

ir::Type with_unknown_extents(ir::Type type);
void receive(ir::Value* parameter, detail::Traced& traced, Location location);
// The parameters and scratches that a body writes, itself or through calls.
std::unordered_set<const ir::Value*> written_by(const ir::Block& body, const ir::Module& module);
// Throws if anything but a copy has touched a plane of the body that was just traced.
void check_planes(const Tracer& tracer);

}  // namespace tegula::lang
