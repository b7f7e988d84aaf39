#pragma once

// Both ends of a kernel's report: the code that writes it, and the host's reading.

#include <span>

#include "backends/gpu/codegen/tiles.hpp"
#include "backends/gpu/program.hpp"
#include "runtime/backend.hpp"

namespace tegula::gpu {

// Defines `fault(report, step, site, task)`, which says whether it was the first.
void define_fault(Source& out);
// A condition that holds in all of the task's threads if the check fails.
Text check_fails(Tiles& tiles, const ir::Op& check);
void emit_print(Tiles& tiles, const ir::Op& print);

// `steps` has the launch of each step, from 1 on. Prints, and then throws any fault.
void read_report(std::span<const Word> report, std::span<const runtime::Launch* const> steps);

}  // namespace tegula::gpu
