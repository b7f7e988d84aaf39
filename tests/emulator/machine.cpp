#include "emulator/machine.hpp"

#include <fmt/format.h>
#include <tuple>
#include <utility>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "emulator/instructions.hpp"

namespace emulator {
namespace {

constexpr uint32_t most_mbarriers = 256;  // in a cluster

struct Runner {
  std::unique_ptr<tegula::Fiber> fiber;
  bool is_done = true;
  const uint32_t* word = nullptr;  // it waits while this has the value
  uint32_t value = 0;
};

Cluster running;
std::vector<Runner> runners;
size_t current = 0;
std::optional<Fault> fault;

// A kernel has no unwinding tables, so a thread that has met a fault just never runs again.
void stop(Fault why) {
  fault = std::move(why);
  static_cast<void>(runners[current].fiber->suspend());
}

void start_cluster(const Launch& launch, uint32_t first_block) {
  const uint32_t size = launch.entry->cluster, threads = size * launch.threads;
  running = {.blocks = {}, .threads = {}, .barrier = {}, .agents = threads};
  running.blocks.assign(size, Block(launch.shared_bytes));
  for (uint32_t agent = 0; agent < threads; ++agent) {
    Block& block = running.blocks[agent / launch.threads];
    ++block.threads_left;
    block.warps.resize((launch.threads + warp_size - 1) / warp_size);
    const Place place{agent % launch.threads, launch.threads, first_block + agent / launch.threads, launch.blocks,
                      block.shared.data()};
    running.threads.push_back(
        {place, &block, agent, Clock(threads + (launch.shared_bytes > 0 ? most_mbarriers : 0)), 0, {}, {}, {}});
    running.threads.back().clock[agent] = 1;
    runners[agent].is_done = false;
    runners[agent].word = nullptr;
  }
}

// Every other cluster runs its threads backwards, since a missing barrier may show in only one order.
void run_cluster(bool is_backwards) {
  const size_t count = running.threads.size();
  for (size_t left = count; left > 0;) {
    bool has_moved = false;
    for (size_t index = 0; index < count; ++index) {
      Runner& runner = runners[current = is_backwards ? count - 1 - index : index];
      if (runner.is_done || (runner.word != nullptr && *runner.word == runner.value)) continue;
      runner.fiber->resume();
      if (fault) throw *std::exchange(fault, std::nullopt);
      has_moved = true;
      left -= runner.is_done ? 1 : 0;
    }
    if (!has_moved) throw Fault{fmt::format("a deadlock of {} threads", left)};
  }
}

void watch(const void* address, size_t bytes, bool writes, size_t alignment) {
  const Thread& thread = self();
  const size_t offset = static_cast<const unsigned char*>(address) - thread.place.shared;
  try {
    if (reinterpret_cast<uintptr_t>(address) % alignment != 0)
      throw Fault{fmt::format("a misaligned access of {} bytes", bytes)};
    if (offset >= thread.block->shared.size()) return;
    if (offset + bytes > thread.block->shared.size()) throw Fault{"an access past the end of shared memory"};
    if (writes) thread.block->shadow.write(offset, bytes, thread.now(), thread.clock);
    else thread.block->shadow.read(offset, bytes, thread.now(), thread.clock);
  } catch (Fault& why) {
    fault = std::move(why);
  }
  if (fault) stop(*fault);
}

}  // namespace

void Barrier::open() {
  opened = gathered;
  arrived = 0;
  ++round;
}

void Groups::finish_all_but(size_t count) {
  for (; groups_.size() > count + 1; groups_.pop_front())
    for (const std::function<void()>& finish : groups_.front()) finish();
}

Shared Cluster::locate(uint64_t address, size_t bytes, size_t alignment) {
  const uint32_t rank = static_cast<uint32_t>(address) >> rank_shift, offset = address % (1 << rank_shift);
  if (rank >= blocks.size() || offset + bytes > blocks[rank].shared.size() || offset % alignment != 0)
    throw Fault{fmt::format("{} bytes at {:#x} are no aligned part of shared memory", bytes, address)};
  return {blocks[rank], offset};
}

Cluster& cluster() { return running; }
Thread& self() { return running.threads[current]; }

void wait_while(const uint32_t& word, uint32_t value) {
  if (word != value) return;
  Runner& runner = runners[current];
  std::tie(runner.word, runner.value) = std::pair(&word, value);
  static_cast<void>(runner.fiber->suspend());
  runner.word = nullptr;
}

void signal(Barrier& barrier) {
  Thread& thread = self();
  barrier.gathered.join(thread.clock);
  ++thread.clock[thread.agent];
  ++barrier.arrived;
}

void with_warp(Operands operands, const std::function<void(std::span<const Operands>)>& work) {
  const Thread& thread = self();
  Warp& warp = thread.warp();
  warp.lanes[thread.lane()] = operands;
  if (++warp.arrived < warp_size) return wait_while(warp.round, warp.round);
  work(warp.lanes);
  warp.arrived = 0;
  ++warp.round;
}

void run(const Launch& launch) {
  static std::vector<void*> arguments;
  static const Entry* entry = nullptr;
  if (launch.blocks % launch.entry->cluster != 0) throw Fault{"the blocks do not fill their clusters"};
  entry = launch.entry;
  arguments.clear();
  for (const std::vector<uint64_t>& bits : launch.arguments) arguments.push_back(const_cast<uint64_t*>(bits.data()));
  forget_instructions();

  while (runners.size() < size_t{launch.threads} * entry->cluster)
    runners.push_back({std::make_unique<tegula::Fiber>([](tegula::Fiber& fiber) {
      do {
        entry->run(arguments.data());
        runners[current].is_done = true;
        --self().block->threads_left;
      } while (fiber.suspend());
    })});
  try {
    for (uint32_t block = 0; block < launch.blocks; block += entry->cluster) {
      start_cluster(launch, block);
      run_cluster(block / entry->cluster % 2 != 0);
    }
  } catch (const Fault& /*passed on*/) {
    // They are in the middle of the kernel, and can be neither ended nor used again.
    for (Runner& runner : runners) std::ignore = runner.fiber.release();
    runners.clear();
    throw;
  }
}

}  // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): these are the sanitizer's names
#pragma GCC visibility push(default)
extern "C" {

void emulate_ptx(const char* text, emulator::Operand* operands) {
  try {
    if (*text != 0) emulator::execute(text, operands);
  } catch (emulator::Fault& why) {
    emulator::fault = std::move(why);
  }
  if (emulator::fault) emulator::stop(*emulator::fault);
}

const emulator::Place* emulated_place() { return &emulator::self().place; }

void __tsan_init() {}
#define TEGULA_HOOKS(bytes)                                                                 \
  void __tsan_read##bytes(void* address) { emulator::watch(address, bytes, false, bytes); } \
  void __tsan_write##bytes(void* address) { emulator::watch(address, bytes, true, bytes); }
TEGULA_HOOKS(1)
TEGULA_HOOKS(2)
TEGULA_HOOKS(4)
TEGULA_HOOKS(8)
TEGULA_HOOKS(16)
void __tsan_read_range(void* address, size_t bytes) { emulator::watch(address, bytes, false, 1); }
void __tsan_write_range(void* address, size_t bytes) { emulator::watch(address, bytes, true, 1); }
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
