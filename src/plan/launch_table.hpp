#pragma once

// A plan's last form: launches whose words are formulas of the symbols and of a few addresses. It holds for a box of
// extents. The executor evaluates it, and `tegula compile` prints it.

#include <functional>
#include <span>
#include <vector>

#include "plan/call.hpp"
#include "plan/formulas.hpp"

namespace tegula::graph {

struct LaunchTable {
  // An element of a tensor that holds extents. It is written before any launch.
  struct Fill {
    int64_t offset;
    DType dtype;
    Number word;
  };

  // A region that has launches.
  struct Loop {
    size_t first, end;  // its launches
    Number iterations;
    std::optional<Number> goes_on;  // the address of that boolean
  };

  std::vector<std::vector<Number>> words = {};  // for each launch, as runtime::Launch has them
  std::vector<Loop> loops = {};                 // in the order in which they start, each before those inside it
  std::vector<Fill> fills = {};
  int64_t filled_bytes = 0;
  Number arena_bytes = {};
};

// A call, on the storages of one chain.
struct Instance {
  const Call* call;
  const Storages* storages;
  std::optional<size_t> region = {};
  std::optional<size_t> wave = {};
};

// Where a run's memory is.
struct MemoryMap {
  Number arena;
  std::optional<Number> fills;                          // with none, they start the arena
  std::function<Number(const Storage&)> start_of;       // an input, an output or a constant
  std::function<Dim(const Storage&)> activation_bytes;  // the room that it gets
};

// `sample` has typical values of the symbols, for which the arena is made small.
LaunchTable make_table(std::span<const Instance> instances, std::span<const Region> regions, const MemoryMap& memory,
                       Symbols sample, Formulas& formulas);

// One launch's words. `start_of` gives each storage's address.
std::vector<Number> words_of(const Instance& instance, const std::function<Number(const Storage&)>& start_of,
                             Formulas& formulas);

}  // namespace tegula::graph
