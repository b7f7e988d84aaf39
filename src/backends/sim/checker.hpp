#pragma once

// Finds a launch's faults from what each op touches. It knows nothing of the passes, and so judges them too.
// docs/reference/checker.md lists the faults. Each is thrown as an Error of kind `fault`.

#include <exception>
#include <map>
#include <unordered_map>

#include "backends/interp/interpreter.hpp"
#include "backends/sim/order.hpp"
#include "base/range_map.hpp"

namespace tegula::sim {

using Place = interp::Processor::Place;

// A fault of the op that a task is running. `kind` follows the launch's name, and `text` the op's.
Error fault_of(const runtime::Launch& launch, const Seat& seat, const ir::Op& op, std::string_view kind,
               std::string_view text);
std::string memory_text(const ir::Value* memory);

struct Access {
  enum class Kind : std::uint8_t { read, write, atomic };

  std::shared_ptr<const Strand> strand;  // null if there has been none
  const ir::Op* op = nullptr;
  const ir::Value* memory = nullptr;
  Kind kind = Kind::read;
  int64_t scratches_made = 0;  // by its task until then

  bool operator==(const Access&) const = default;
};

// Of one byte.
struct History {
  Access write;
  std::vector<Access> since;  // enough of the later reads and atomics to show any race

  bool operator==(const History&) const = default;
};

// What all the tasks of a launch share.
class LaunchChecker {
 public:
  LaunchChecker(const runtime::Launch& launch, const ir::Module& module, int clusters);

  void clear_cluster(int cluster) { clusters_[cluster] = {}; }
  // A read of shared bytes that nothing has written is reported late, since a write that races with it says more.
  void throw_postponed() const;
  // Once the last phase has ended.
  void require_outputs_written(const interp::Interpreter& host) const;

 private:
  friend class TaskChecker;

  const runtime::Launch& launch_;
  const ir::Module& module_;
  std::unordered_map<const ir::Value*, ir::Access> watched_;  // the parameters whose bytes anything may write
  RangeMap<History> arguments_;
  std::vector<RangeMap<History>> clusters_;
  std::exception_ptr postponed_;
};

// Hears of one core's ops, task after task.
class TaskChecker {
 public:
  explicit TaskChecker(LaunchChecker& launch) : launch_(launch) {}

  TaskOrder& order() { return order_; }
  void start(const Seat& seat);
  void make_scratch(const ir::Value* scratch, const std::byte* data, bool is_shared);
  void access(const ir::Op& op, const Place& place, Access::Kind kind);
  void use(const ir::Op& op, Word token);
  void finish(const ir::Op& phase) const;

 private:
  struct Scratch {
    int64_t number = 0;  // among those that the task has made
    bool is_shared = false;
  };

  // An access to one run of bytes.
  struct Visit {
    const Access& access;
    const interp::Memory& memory;
    const Scratch* scratch;  // null for a parameter
    bool needs_a_write;

    bool is_own() const { return scratch != nullptr && !scratch->is_shared; }
  };

  void judge(const Visit& visit, ByteRange range, const History& history);
  void remember(const Visit& visit, History& history);
  Error fault(const ir::Op& op, std::string_view kind, std::string_view text) const;
  [[noreturn]] void report_race(const Visit& visit, ByteRange range, const Access& earlier) const;

  LaunchChecker& launch_;
  TaskOrder order_;
  RangeMap<History> own_;
  std::map<std::pair<const ir::Value*, const std::byte*>, Scratch> scratches_;  // each call in progress has its own
  int64_t scratches_made_ = 0;
};

}  // namespace tegula::sim
