#pragma once

// What a back end implements.

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/remarks.hpp"
#include "tegula/counters.hpp"
#include "tegula/target.hpp"

namespace tegula::runtime {

// A back end's runnable form of a module. Kernels whose canonical IR is equal may share one.
class Code {
 public:
  Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  virtual ~Code() = default;
};

// One specialisation of one kernel, ready to run.
struct Executable {
  ir::Module module;  // as traced, with this kernel's own names and locations
  std::shared_ptr<const Code> code;
};

struct Launch {
  std::shared_ptr<const Executable> executable;
  // For each parameter in turn: a scalar's Word; or a view's address, its extents, then its strides in elements.
  std::vector<Word> words;
  std::vector<int64_t> tasks;  // how many each phase has; task indices unravel in row-major order
  std::string label;           // names the launch in a fault, in place of the kernel's name and line
  // Where each parameter's memory is, global or chip; empty if all are global. No code is specialised on it.
  std::vector<Space> spaces = {};
  bool is_custom = false;               // a user's kernel in a model, whose faults have the label and the line
  std::vector<std::string> nodes = {};  // of the graph, while a profile is being recorded
  // It shares nothing that is written with the launches before it, back to the last that is not independent, and with
  // that one. So a device may run it beside them.
  bool is_independent = false;

  Space space_of(size_t parameter) const { return spaces.empty() ? Space::global : spaces[parameter]; }
};

// A copy, fill, upload or download, as far as its cost goes.
struct Transfer {
  // An upload has no `from`, nor has a fill. A download has no `to`.
  std::optional<Space> to;
  std::optional<Space> from;
  int64_t bytes = 0;
  int64_t rows = 0;                 // how many runs they make that are contiguous on both sides
  const std::byte* host = nullptr;  // the first of the host's bytes, if it is an upload or a download
};

// Modelled time. The host and all simulated devices share one scale, which starts with the process.
using Picoseconds = int64_t;

// What a job is told when its turn comes. None of it depends on how the host's threads were scheduled.
struct Turn {
  int threads = 1;
  Picoseconds submitted = 0;  // the host's clock, which moves only when the host waits; no later job has an earlier one
  Picoseconds ready = 0;      // that, or the end of the queue's earlier work or of conflicting work, if later
};

// Only bytes_read and bytes_written have a count for each space; the others ignore it.
class Counts {
 public:
  int64_t& operator()(Counter which, Space space = Space::global) { return counts_[index(which, space)]; }
  int64_t operator()(Counter which, Space space = Space::global) const { return counts_[index(which, space)]; }
  Counts& operator+=(const Counts& other) {
    for (size_t slot = 0; slot < counts_.size(); ++slot) counts_[slot] += other.counts_[slot];
    return *this;
  }

 private:
  static constexpr size_t spaces = static_cast<size_t>(Space::spill) + 1;
  static size_t index(Counter which, Space space) {
    const bool by_space = which == Counter::bytes_read || which == Counter::bytes_written;
    return static_cast<size_t>(which) * spaces + (by_space ? static_cast<size_t>(space) : 0);
  }

  std::array<int64_t, (static_cast<size_t>(Counter::cache_misses) + 1) * spaces> counts_{};
};

// What a simulated device says of a job. A real one leaves it empty, and the queue times it.
struct Outcome {
  Picoseconds start = 0;  // not before Turn::ready
  Picoseconds end = 0;
  Counts counts = {};
  std::string memory_table = {};
};

class DeviceMemory;
class KernelCache;

class Backend {
 public:
  Backend(std::string name, Target target);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend();

  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }
  KernelCache& cache() const { return *cache_; }
  bool is_simulated() const { return target_.kind == DeviceKind::sim; }
  // The bytes of chip memory that Buffers hold.
  std::atomic<int64_t>& chip_bytes() const { return chip_bytes_; }

  // Null if kernels use the host's memory.
  virtual DeviceMemory* memory() const { return nullptr; }

  // All that decides the generated code, beyond the IR and Tegula's build. Empty if nothing is worth keeping on disk.
  virtual std::string cache_key() const = 0;
  // Asked once for each Executable. By default the caches answer, and on a miss they use the next two.
  virtual std::shared_ptr<const Code> code_for(const ir::Module& module) const;
  // `compile` makes the bytes that the disk cache keeps, and `load` makes them runnable. Safe from many threads.
  virtual std::string compile(const ir::Module& /*module*/) const { return {}; }
  virtual std::shared_ptr<const Code> load(std::string_view /*binary*/) const { return std::make_shared<Code>(); }
  virtual ir::Remarks remarks(const Executable& /*executable*/) const { return {}; }
  // Whether Parameter::fixed is worth a kernel for each shape.
  virtual bool gains_from_fixed_numbers() const { return false; }

  // The panel width that tg::pack gives an operand of this type; 0 for plain row-major.
  virtual int64_t panel_width(DType type) const = 0;
  // Runs the launches in order and returns when they are done; the calling thread is one of `threads`. Throws the first
  // fault, and runs nothing after the phase that had it.
  virtual void run(std::span<const Launch> launches, int threads) const = 0;

  // A queue's jobs come through these two, and `run` is for work outside any queue, which takes no modelled time. A
  // simulated device gets its jobs one at a time, in the order of their submits, from all its queues.
  virtual Outcome run_job(std::span<const Launch> launches, const Turn& turn) const;
  // Only the cost: the bytes have been moved.
  virtual Outcome time_transfer(const Transfer& transfer, const Turn& turn) const;

 private:
  std::string name_;
  Target target_;
  std::unique_ptr<KernelCache> cache_;
  mutable std::atomic<int64_t> chip_bytes_ = 0;
};

}  // namespace tegula::runtime
