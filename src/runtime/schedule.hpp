#pragma once

// Orders work by the memory that it touches, across all queues.

#include <functional>
#include <vector>

#include "runtime/backend.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

struct Use {
  Buffer buffer;  // its memory is kept alive until the work is done
  bool writes = false;
};

// Runs `work` on the queue's thread, after the queue's earlier work and all earlier work whose uses conflict.
Event enqueue(Queue& queue, const std::vector<Use>& uses, std::function<Outcome(const Turn&)> work);

// Waits for the submitted work that writes the buffer's memory. Throws if that work failed.
void wait_for_writers(const Buffer& buffer);

}  // namespace tegula::runtime
