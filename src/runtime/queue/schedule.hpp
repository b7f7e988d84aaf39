#pragma once

// Orders work by the memory that it touches, across all queues, and brings each byte to where it is needed.

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/backend.hpp"
#include "tegula/queue.hpp"

namespace tegula::runtime {

struct Use {
  Buffer buffer;  // its memory is kept alive until the work is done
  ir::Access access = ir::Access::in;
  bool on_host = false;  // though the device has memory of its own

  bool reads() const { return access != ir::Access::out; }
  bool writes() const { return access != ir::Access::in; }
};

// Where the work finds the first element of each of its uses.
using Addresses = std::span<std::byte* const>;
using Action = std::function<Outcome(const Turn&, Addresses)>;

// For errors and for the task graph.
struct Origin {
  std::string_view name;
  Location where = {};
};

// Runs `action` on the queue's thread, after the queue's earlier work, all earlier work whose uses conflict, and the
// transfers that its uses need. Throws, having queued nothing, if the device has no room for them.
Event enqueue(Queue& queue, const Origin& origin, std::span<const Use> uses, Action action);

// Waits until the host's memory has what the submitted work writes to the buffer. Throws if that work failed.
void wait_to_read(const Buffer& buffer);
// Waits until the calling thread may read the first buffers and write the others, in the host's memory.
void wait_to_use(std::span<const Buffer> read, std::span<const Buffer> written);

// Makes a new buffer one of zeros in the device's own memory.
void start_on_device(const Buffer& buffer, const std::shared_ptr<const Backend>& backend, Location where);

}  // namespace tegula::runtime
