#pragma once

#include "runtime/queue/job.hpp"

namespace tegula::runtime {

// Adds a new job to every TaskGraph that lives. It needs the schedule's lock.
void record(const Job& job, const Origin& origin);

}  // namespace tegula::runtime
