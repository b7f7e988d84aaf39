#pragma once

// Which memories have the current value of each byte, once all queued work is done. The schedule's lock guards it.

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/memory/device_memory.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula::runtime {

// A device's own memory for a range of the host's.
struct Mirror {
  std::shared_ptr<const Backend> backend;
  Space space = Space::global;
  ByteRange range;
  std::shared_ptr<std::byte> memory;  // of the range's first byte. Jobs hold this, so the rest never depends on timing

  std::byte* address_of(std::uintptr_t host) const { return memory.get() + (host - range.begin); }
};

// Where a function takes one, null stands for the host's memory.
using MirrorPointer = std::shared_ptr<const Mirror>;

struct Holders {
  bool host = true;
  std::vector<MirrorPointer> mirrors = {};
  // Only for borrowed bytes in a mirror.
  std::shared_ptr<Job> writer = {};  // until the host has them
  std::shared_ptr<Job> user = {};    // the last

  bool include(const MirrorPointer& mirror) const { return mirror ? std::ranges::count(mirrors, mirror) > 0 : host; }
  bool operator==(const Holders&) const = default;
};

// Each allocation has one, and all borrowed memory shares one.
struct Residence {
  RangeMap<Holders> holders;
  // An allocation's, one for each device that has used it. A mirror of borrowed memory lasts while it holds a byte.
  std::vector<MirrorPointer> mirrors;
};

Residence& borrowed_residence();
Residence& residence_of(const BufferState& buffer);

// Gives each use the mirror that it will touch, making those that are missing. Uses that overlap get the same one.
struct Placement {
  Placement(const std::shared_ptr<const Backend>& backend, std::span<const Use> uses);

  std::vector<MirrorPointer> mirrors;
  // The first buffer that there was no room for, if any, and what its mirror needs.
  const BufferState* homeless = nullptr;
  int64_t homeless_bytes = 0;
};

// Notes that the job touches the buffer there, after any transfers have been noted. There may be no job.
void note_use(const Use& use, const MirrorPointer& mirror, const std::shared_ptr<Job>& job);

}  // namespace tegula::runtime
