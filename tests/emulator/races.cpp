#include "emulator/races.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace emulator {
namespace {

void require_order(Stamp earlier, const char* did, Stamp own, const char* does, const Clock& known, size_t byte) {
  if (earlier.precedes(known) || earlier.agent == own.agent) return;
  throw Fault{fmt::format("a race on byte {} of shared memory: agent {} {} what agent {} {}", byte, own.agent, does,
                          earlier.agent, did)};
}

}  // namespace

void Clock::join(const Clock& other) {
  times_.resize(std::max(times_.size(), other.times_.size()));
  for (size_t agent = 0; agent < other.times_.size(); ++agent)
    times_[agent] = std::max(times_[agent], other.times_[agent]);
}

void Shadow::read(size_t first, size_t bytes, Stamp own, const Clock& known) {
  for (size_t byte = first; byte < first + bytes; ++byte) {
    Cell& cell = cells_[byte];
    require_order(cell.write, "wrote", own, "reads", known, byte);
    (cell.first_read.precedes(known) ? cell.first_read : cell.latest_read) = own;
  }
}

void Shadow::write(size_t first, size_t bytes, Stamp own, const Clock& known) {
  for (size_t byte = first; byte < first + bytes; ++byte) {
    Cell& cell = cells_[byte];
    require_order(cell.write, "wrote", own, "overwrites", known, byte);
    for (const Stamp read : {cell.first_read, cell.latest_read})
      require_order(read, "read", own, "overwrites", known, byte);
    cell = {own, {}, {}};
  }
}

}  // namespace emulator
