#pragma once

// Finds accesses to shared memory that nothing orders, by vector clocks. It knows nothing of how Tegula places its
// barriers: it sees only what a kernel does.

#include <cstdint>
#include <string>
#include <vector>

namespace emulator {

// Stops the launch, whose error then has the text.
struct Fault {
  std::string text;
};

// For each agent, the latest of its times that is known to have passed. An agent is a thread, or the TMA loads that
// signal one mbarrier.
class Clock {
 public:
  Clock() = default;
  explicit Clock(size_t agents) : times_(agents) {}

  std::uint32_t& operator[](size_t agent) { return times_[agent]; }
  std::uint32_t operator[](size_t agent) const { return times_[agent]; }
  void join(const Clock& other);

 private:
  std::vector<std::uint32_t> times_;
};

struct Stamp {
  std::uint32_t agent = 0, time = 0;  // a time of 0 comes before all else

  bool precedes(const Clock& clock) const { return time <= clock[agent]; }
  bool operator==(const Stamp&) const = default;
};

// The last accesses to each byte of one block's shared memory.
class Shadow {
 public:
  explicit Shadow(size_t bytes) : cells_(bytes) {}

  // `known` is what the access comes after.
  void read(size_t first, size_t bytes, Stamp own, const Clock& known);
  void write(size_t first, size_t bytes, Stamp own, const Clock& known);
  Stamp last_write(size_t byte) const { return cells_[byte].write; }

 private:
  // Threads run in turn, so the first reader and the latest stand well for all.
  struct Cell {
    Stamp write, first_read, latest_read;
  };

  std::vector<Cell> cells_;
};

}  // namespace emulator
