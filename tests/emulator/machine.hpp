#pragma once

// Runs a launch on the host, one cluster of blocks after another. Each thread is a fiber, which runs until it must wait
// for another. So whatever the hardware may do late is done as late as it may be: a kernel that does not wait for a
// copy or a wgmma finds NaNs.

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <span>

#include "base/fibers.hpp"
#include "emulator/interface.hpp"
#include "emulator/races.hpp"

namespace emulator {

using std::uint32_t;
using std::uint64_t;

inline constexpr uint32_t warp_size = 32;

// What the threads that have come to a barrier know, and what they all knew when it last opened.
struct Barrier {
  uint32_t arrived = 0, round = 0;
  Clock gathered, opened;

  void open();
};

struct Mbarrier : Barrier {
  uint32_t expected = 0;
  std::int64_t bytes = 0;  // still to come
  Stamp loads;             // the latest of those that signal it
};

// The operands of a PTX instruction, in the order of its text.
using Operands = std::span<const Operand>;

struct Warp {
  Barrier sync;
  uint32_t arrived = 0, round = 0;
  std::array<Operands, warp_size> lanes;
};

struct Thread;

struct Block {
  explicit Block(size_t shared_bytes) : shared(shared_bytes, 0xff), shadow(shared_bytes) {}

  std::vector<unsigned char> shared;
  Shadow shadow;
  std::array<Barrier, 16> barriers;
  std::map<uint32_t, Mbarrier> mbarriers;  // by offset
  std::vector<Warp> warps;
  uint32_t threads_left = 0;
};

// Work that a thread has started, in the groups that it has committed. The last group is still open.
class Groups {
 public:
  void add(std::function<void()> finish) { groups_.back().push_back(std::move(finish)); }
  void commit() { groups_.emplace_back(); }
  void finish_all_but(size_t count);

 private:
  std::deque<std::vector<std::function<void()>>> groups_{1};
};

struct Thread {
  Place place;
  Block* block;
  uint32_t agent;
  Clock clock;
  uint32_t fenced = 0;  // the async proxy sees its writes up to this time
  Groups copies, mmas;
  // The true values of the sums that wgmmas are adding to, and how many those are.
  std::map<void*, std::pair<std::vector<uint32_t>, int>> sums;

  Stamp now() const { return {agent, clock[agent]}; }
  uint32_t lane() const { return place.thread % warp_size; }
  Warp& warp() const { return block->warps[place.thread / warp_size]; }
};

// Some bytes of a block's shared memory.
struct Shared {
  Block& block;
  uint32_t offset;

  unsigned char* data() const { return block.shared.data() + offset; }
};

// The cluster that is running.
struct Cluster {
  std::vector<Block> blocks;
  std::vector<Thread> threads;
  Barrier barrier;
  uint32_t agents = 0;  // so far

  // An address has the block's rank above its offset.
  static constexpr int rank_shift = 24;
  Shared locate(uint64_t address, size_t bytes, size_t alignment);
};

Cluster& cluster();
Thread& self();

// Lets other threads run until the word has changed.
void wait_while(const uint32_t& word, uint32_t value);
// The thread's earlier accesses then come before the barrier's opening.
void signal(Barrier& barrier);
// The last lane of the warp to come does the work for all. It orders no access.
void with_warp(Operands operands, const std::function<void(std::span<const Operands>)>& work);

struct Launch {
  const Entry* entry;
  uint32_t blocks, threads, shared_bytes;
  std::vector<std::vector<uint64_t>> arguments;
};

// Throws a Fault. One at a time.
void run(const Launch& launch);

}  // namespace emulator
