#pragma once

// Turns a plan into launches, for given values of the symbols. Chains that differ only in their storages, as the layers
// of a model do, are scheduled and bound once. Safe from many threads.

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "plan/launch.hpp"
#include "schedule/tuner.hpp"

namespace tegula::graph {

struct Binding {
  // A word of a launch that must get the storage's address plus the offset.
  struct Relocation {
    size_t launch, word;
    const Storage* storage;
    int64_t offset;  // for an activation, from the start of the arena
  };

  std::vector<runtime::Launch> launches = {};
  std::vector<Relocation> relocations = {};
  int64_t arena_bytes = 0;
};

struct Explained {
  std::string name;
  std::vector<std::string> nodes;
  std::string schedule;
  std::vector<std::string> declined;
  double predicted_ms;
  std::vector<Trial> trials;
};

// Of the constants that a run goes through, as a Scheduler wants them.
double weight_bytes_of(const Plan& plan);

class Binder {
 public:
  Binder(const Plan& plan, KernelLibrary& kernels, const Options& options);

  Binding bind(Symbols symbols);
  std::vector<Explained> explain(Symbols symbols);

 private:
  struct Chain;
  struct Bound;
  using Key = std::vector<int64_t>;

  std::vector<Chain> active_chains(Symbols symbols) const;
  std::vector<ScheduledKernel> choose(const Chain& chain, Symbols symbols, std::vector<std::vector<Trial>>& trials);
  void bind_new(std::vector<Chain>& chains, Symbols symbols);

  const Plan& plan_;
  KernelLibrary& kernels_;
  Options options_;
  std::vector<std::span<const Step>> chains_;
  double weight_bytes_;
  std::vector<int64_t> fused_op_numbers_;  // by step; equal for equal fused ops
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Bound>> recent_, older_;
};

}  // namespace tegula::graph
