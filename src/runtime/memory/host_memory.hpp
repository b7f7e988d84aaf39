#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace tegula::runtime {

// Uninitialised, and aligned to a cache line at least. Null if there is no room.
std::shared_ptr<void> allocate_host(size_t bytes);

// The bytes that the process can still use, swap included, within the limits of its control groups. `root` stands
// before /proc and each mount.
double available_memory(const std::string& root = {});

// Throws a device error unless the host has this much free: the system would grant more, and end the process once it
// was used. `what` is the subject of "needs".
void require_memory(double bytes, std::string_view what);

}  // namespace tegula::runtime
