#pragma once

// A large prefetch would stall the core until most of it had come. So in a body that multiplies it only lists its
// addresses. A microkernel fetches them as it goes or, if it is busy fetching packed weights, a few before each block.

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::cpu {

class PrefetchQueue {
 public:
  static constexpr int64_t capacity = 4096;
  static constexpr int64_t words = 2 + capacity;  // the next entry, the end, then the entries
  static constexpr int64_t entry_bytes = 256;

  PrefetchQueue(const Emitter& out, Reg list) : out_(out), list_(list) {}

  void clear() const;
  // Calls `fill` with a function that adds an address. Entries that the microkernel has passed by are dropped first.
  void add(const std::function<void(const std::function<void(Reg)>&)>& fill) const;
  void fetch(int64_t most_entries) const;

  // For a loop that fetches half an entry in each trip.
  struct Share {
    Reg entries, last_half;
  };
  Share take(Reg most_halves) const;
  static void fetch_half(const Emitter& out, const Share& share, Reg half);

 private:
  Reg word(Reg index) const { return out_.at(list_, index, i64); }
  Reg next() const { return word(out_.number(0)); }
  Reg end() const { return word(out_.number(1)); }

  const Emitter& out_;
  Reg list_;
};

}  // namespace tegula::cpu
