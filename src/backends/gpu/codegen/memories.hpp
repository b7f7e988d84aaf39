#pragma once

// A task's own memory, placed by lifetime, and the barriers that keep its threads' accesses in program order.

#include <vector>

#include "backends/gpu/codegen/source.hpp"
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

  int64_t tasks() const { return clusters * cores; }
};

// Bytes of shared memory or of the block's workspace; or else one of the kernel's arguments.
struct Area {
  Text pointer;
  bool is_shared = false;
  int64_t begin = 0, end = 0;
  const ir::Value* parameter = nullptr;

  std::string_view space() const { return is_shared ? "SHARED" : "GLOBAL"; }
};

class Memories {
 public:
  enum class Wish : std::uint8_t {
    temporary,  // shared, if it fits; until the op ends
    operand,    // likewise, but it must be shared
    scratch,    // shared, if it leaves room for operands; until it is released
    slots,      // likewise, but it must be shared
    cluster,    // a scratch that a cluster's tasks share
    gang,       // likewise, for all the block's
    far,        // in the workspace, for good
  };
  struct Access {
    Area area;
    bool writes;
  };
  using Accesses = std::vector<Access>;

  Memories(Source& source, const ir::Module& module, const Team& team, int64_t operand_bytes)
      : source_(source), module_(module), team_(team), operand_bytes_(operand_bytes) {}

  // Within a function, each call has its own copy of every area.
  int64_t calls = 1;
  Text call = "0";

  Area allocate(std::string_view type, int64_t bytes, Wish wish, std::string_view hint);
  void release(const Area& area);
  void release_temporaries();
  int64_t bytes(bool shared) const { return peaks_[shared ? 1 : 0]; }

  // Comes before some accesses, and writes a barrier if another thread's earlier one could conflict. A barrier settles
  // all that has been noted, so accesses that are made together must be given together: ordered one by one, the
  // second's barrier would settle the first before it had happened.
  void order(const Accesses& accesses);
  void order(const Area& area, bool writes) { order({{area, writes}}); }
  void barrier();
  int64_t barriers() const { return barriers_; }
  // PoCL miscompiles a branch between threads if it lies between a block's last barrier and its end.
  void close_since(int64_t earlier_barriers) {
    if (barriers_ > earlier_barriers && source_.dialect.is_emulated) barrier();
  }
  // Those since the last barrier.
  const Accesses& pending() const { return pending_; }
  void restore(Accesses accesses) { pending_ = std::move(accesses); }
  void assume(const Accesses& accesses);
  // All that an earlier trip of this loop's body might have done.
  Accesses accesses_of(const ir::Op& loop) const;

 private:
  bool overlap(const Area& a, const Area& b) const;
  int64_t first_fit(bool shared, int64_t bytes, int64_t alignment) const;

  Source& source_;
  const ir::Module& module_;
  const Team& team_;
  int64_t operand_bytes_;
  std::vector<Area> live_, temporaries_;
  int64_t peaks_[2] = {};
  int64_t barriers_ = 0;
  Accesses pending_;
};

}  // namespace tegula::gpu
