#include "runtime/queue/job.hpp"

namespace tegula::runtime {

Lock schedule_lock() {
  struct Guard {
    std::mutex mutex;
  };
  return Lock(everlasting<Guard>().mutex);
}

Access access_of(const BufferState& buffer, bool writes, const Backend* place) {
  return {addresses_of(buffer), writes, place, buffer.owner == nullptr, buffer.owner};
}

bool Job::writes_any(std::span<const Access> others) const {
  for (const Access& own : accesses)
    for (const Access& other : others)
      if (own.writes && own.meets(other)) return true;
  return false;
}

bool Job::conflicts_with(const Job& other) const {
  const bool in_any_memory = !is_transfer() && !other.is_transfer();
  for (const Access& own : accesses)
    for (const Access& theirs : other.accesses)
      if ((own.writes || theirs.writes) && (in_any_memory || own.place == theirs.place) && own.meets(theirs))
        return true;
  return false;
}

void Job::wait_until_done(Lock& lock) {
  finished.wait(lock, [&] { return done.load(); });
}

}  // namespace tegula::runtime
