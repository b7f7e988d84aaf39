#pragma once

// The jobs that have failed and that no wait has reported yet. Every call needs the schedule's lock.

#include <functional>

#include "runtime/queue/job.hpp"

namespace tegula::runtime {

// Marks a new job to be skipped if it depends on one of them.
void inherit_failure(Job& job);
// Adds one, and marks the queued jobs that depend on it.
void spread_failure(const JobPointer& job);

// Throws the job's error, if it has one. That also reports it for the earlier work of its queue that failed alike.
void report_failure(const Job& job);
// Reports the earliest error among those that match, for all of them that have it.
void report_first_failure(const std::function<bool(const Job&)>& matches);

// For a lane that is gone. Reading a buffer will still report its failures. Borrowed memory now goes back to an owner
// who cannot be told that way, so its failures go to standard error.
void disown_failures(uint64_t lane);

}  // namespace tegula::runtime
