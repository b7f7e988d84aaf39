#pragma once

// The uploads and downloads that the runtime adds. Every call needs the schedule's lock.

#include <functional>

#include "runtime/queue/lane.hpp"
#include "runtime/queue/residence.hpp"

namespace tegula::runtime {

// Queues the transfers that give the mirror those of the buffer's bytes that it lacks. They go by way of the host.
void bring(const BufferState& buffer, const MirrorPointer& mirror, Lane& lane);

// Ends the borrowing of the jobs that are over, all of which are done. It returns once the host has what they wrote,
// and devices forget what they used last. Gives a download that failed, if any did.
JobPointer give_back(const std::function<bool(const Job&)>& is_over, Lock& lock);

}  // namespace tegula::runtime
