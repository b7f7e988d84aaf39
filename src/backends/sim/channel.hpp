#pragma once

#include <map>

#include "backends/sim/chip.hpp"

namespace tegula::sim {

// Bandwidth that transfers book ahead. Each takes what earlier bookings have left, so they may come in any order of
// modelled time.
class Channel {
 public:
  explicit Channel(double bytes_per_cycle) : bandwidth_(bytes_per_cycle) {}

  // Moves the bytes from `start` on, at no more than `rate` a cycle. Returns the end.
  Cycles book(Cycles start, double bytes, double rate);
  // Nothing will be booked before this time any more.
  void forget_before(Cycles time);

 private:
  using Steps = std::map<Cycles, double>;

  Steps::iterator split(Cycles time);
  void coarsen();

  double bandwidth_;
  Steps booked_{{0, 0}};  // bytes a cycle, from each time until the next
};

}  // namespace tegula::sim
