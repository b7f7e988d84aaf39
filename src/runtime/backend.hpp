#pragma once

// What a back end implements.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/ir.hpp"
#include "tegula/target.hpp"

namespace tegula::runtime {

// A back end's runnable form of a module. Kernels whose canonical IR is equal share one.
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
};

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

  // All that decides the generated code, beyond the IR and Tegula's build. Empty if nothing is worth keeping on disk.
  virtual std::string cache_key() const = 0;
  // `compile` makes the bytes that the disk cache keeps, and `load` makes them runnable. Safe from many threads.
  virtual std::string compile(const ir::Module& module) const = 0;
  virtual std::shared_ptr<const Code> load(std::string_view binary) const = 0;
  // The panel width that tg::pack gives an operand of this type; 0 for plain row-major.
  virtual int64_t panel_width(DType type) const = 0;
  // Runs the launches in order and returns when they are done; the calling thread is one of `threads`. Throws the first
  // fault, and runs nothing after the phase that had it.
  virtual void run(std::span<const Launch> launches, int threads) const = 0;

 private:
  std::string name_;
  Target target_;
  std::unique_ptr<KernelCache> cache_;
};

}  // namespace tegula::runtime
