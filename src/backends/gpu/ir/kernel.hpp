#pragma once

// The GPU-level IR. What a thread computes by itself is plain C, which both languages share. All that concerns several
// threads is a statement of its own: accesses to memory that they share, asynchronous copies and MMAs, barriers, and
// the roles of warps. The lowering leaves out the statements that only keep order, and the passes add them.

#include <functional>
#include <vector>

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/ir/layout.hpp"
#include "ir/ir.hpp"

namespace tegula::gpu {

// The threads of a block, and the tasks that they run.
struct Team {
  int64_t threads = 1;  // of one task
  int64_t clusters = 1;
  int64_t cores = 1;
  bool jumps = false;  // it has barriers or calls, so that its tasks may be anywhere in the code
  bool calls = false;
  bool has_producer = false;  // beside these threads
  // With 2, the block has two tasks at once, which take turns at the tensor cores (ping-pong). One's epilogue then
  // overlaps the other's MMAs.
  int64_t turns = 1;
  // How many blocks are to share a multiprocessor, whose registers they divide. Their tasks hide each other's waits.
  // With 0 the compiler chooses.
  int64_t blocks = 1;
  bool is_paired = false;  // two blocks form a thread block cluster, and share some TMA loads

  int64_t tasks() const { return clusters * cores; }  // of a gang
  int64_t consumers() const { return threads * tasks() * turns; }
  // Only a whole warpgroup can hand its registers to the consumers. Those of many blocks need few, and so get a warp.
  int64_t producers() const { return !has_producer ? 0 : blocks > 2 ? warp_size : warpgroup_size; }
};

// Bytes of shared memory or of the block's workspace; or else one of the kernel's arguments.
struct Area {
  Text pointer;
  bool is_shared = false;
  int64_t begin = 0, end = 0;
  const ir::Value* parameter = nullptr;

  std::string_view space() const { return is_shared ? "SHARED" : "GLOBAL"; }
  bool operator==(const Area&) const = default;
};

struct Access {
  Area area;
  bool writes = false;

  bool operator==(const Access&) const = default;
};
using Accesses = std::vector<Access>;

// Whether the two may touch the same bytes, and one of them writes.
bool conflict(const ir::Module& module, const Access& a, const Access& b);

// A tile that is spread over a task's threads.
struct Registers {
  Text array;
  Layout layout;

  Text at(const Point& point) const { return fmt::format("{}[{}]", array, point.slot()); }
};

// The slots that one TMA load fills in turn. Each has two mbarriers, which say that it is full and that it is empty.
struct Ring {
  Area area;
  int64_t slots = 0;
  int64_t bytes = 0;          // that one load brings
  bool is_multicast = false;  // one load fills the slot in both blocks of a pair
  Text map;                   // the tensor map
  Text full;                  // the address of its mbarriers: first those that say full, then those that say empty
  Text turn;                  // the latest slot
  size_t leader = 0;          // the ring whose mbarriers it uses, which may be itself
};

struct Statement;
using Statements = std::vector<Statement>;

struct Statement {
  enum class Kind : std::uint8_t {
    // ---- Each thread by itself. Nothing inside one of these may need another thread.
    code,    // `text`
    scope,   // `text` is the head of a block around `body`
    access,  // `body` makes the `accesses`

    // ---- All of a task's threads go the same way.
    loop,    // `text` is its head
    tasks,   // the loop over a block's tasks, which share nothing but the block's own memory
    branch,  // `body` if `text` holds, and else `otherwise`
    exit,    // `text` leaves the loop or the task

    // ---- Order
    barrier,        // of the task's threads
    await_kernels,  // `body` waits for those that were launched earlier
    meeting,        // `body` waits for the whole block

    // ---- Asynchronous work
    copy,          // `body` starts copies into the slot that the iteration before has read. That is the first access
    await_copies,  // until no more than `text` groups of them are left. The `accesses` are then complete
    mma,           // `body` starts one group of wgmma, which adds to `sums` and makes the `accesses`
    await_mmas,    // until no more than `number` groups are left. The `accesses` and the `sums` are then complete

    // ---- Warp specialisation
    open_rings,  // sets up their mbarriers, from the byte `number` of shared memory on
    roles,       // the producer runs `body`, and the consumers `otherwise`
    tma_load,    // once the `ring`'s next slot is empty, `body` starts to fill it
    acquire,     // waits until the `ring`'s next slot is full
    release,     // gives its oldest slot back, if the consumers hold more than `number`
    take_turn,   // of two warpgroups: waits for the other to pass
    pass_turn,
  };

  Kind kind{};
  Text text = {};
  Statements body = {};
  Statements otherwise = {};
  Accesses accesses = {};
  std::vector<Registers> sums = {};
  size_t ring = 0;
  int64_t number = 0;
  // Of an `mma`: its operands are all in slots, which stay as they are through the next iteration. Of the `await_mmas`
  // in that iteration: it is for such a group.
  bool outlasts_iteration = false;

  // Whether this one, or any inside it, is as wanted.
  bool holds(const std::function<bool(const Statement&)>& wanted) const;
  bool holds(Kind wanted) const;
  // Its own, and those of all inside it.
  Accesses all_accesses() const;
};

// One phase.
struct Kernel {
  const ir::Module* module = nullptr;
  Text name;
  Texts parameters = {};
  Team team;
  bool has_workspace = false;  // which it shares with other kernels
  std::vector<Ring> rings = {};
  Statements body = {};
};

// For TEGULA_DUMP_IR. It leaves out what each thread does by itself.
Text outline(const Kernel& kernel);

}  // namespace tegula::gpu
