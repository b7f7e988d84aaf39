#pragma once

#include "runtime/threads/team_run.hpp"

namespace tegula::runtime {

// As `run_on_team`, with workers that belong to the calling thread and end with it.
void run_on_pool(std::span<const TeamPhase> phases, TeamWork& work, int threads);

}  // namespace tegula::runtime
