#pragma once

#include "backends/sim/pipeline.hpp"
#include "backends/sim/timeline.hpp"

namespace tegula::sim {

// Runs all of a launch's tasks, on the calling thread and in the order of modelled time. Throws the first fault.
Timing run_launch(const Chip& chip, const runtime::Launch& launch, const Lowered& lowered, bool checks,
                  Timeline& timeline, Cycles ready);

}  // namespace tegula::sim
