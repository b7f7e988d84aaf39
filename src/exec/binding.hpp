#pragma once

// A launch table, and the launches that it gives for the latest run. New extents only evaluate its formulas again, and
// count the tasks of the kernels that they change. Only one thread may use it.

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "exec/launcher.hpp"
#include "exec/variants.hpp"
#include "plan/launch_table.hpp"

namespace tegula::graph {

// The addresses that a run is given, apart from its arena: each input's, each output's, then each sent constant's.
struct Places {
  size_t count = 0;
  std::function<std::optional<size_t>(const Storage&)> of;  // nothing for a constant that kernels read where it is
};

class Binding {
 public:
  // It has the calls that are active for these symbols.
  Binding(const Plan& plan, const std::vector<Chain>& chains, Selection selection, const Shape& symbols,
          const Places& places, const runtime::Backend& backend);
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  ~Binding() = default;

  const Selection& selection() const { return selection_; }
  // Those of the latest `set_extents`.
  const std::optional<Shape>& symbols() const { return symbols_; }
  // Whether it has the right calls for these.
  bool suits(const Shape& symbols) const;

  void set_extents(const Shape& symbols);
  int64_t arena_bytes() const { return table_.arena_bytes.in(values_); }
  // What the launches read of its own.
  const std::optional<Buffer>& filled() const { return filled_; }
  void run(Word arena, std::span<const Word> places, Launcher& launcher);

 private:
  // The launches of one call, which differ only in their addresses.
  struct Group {
    const Call* call;
    std::vector<runtime::Launch*> launches = {};
    std::vector<std::pair<size_t, Number>> extents = {};  // the words that depend on symbols
  };

  std::vector<Instance> add_active(const std::vector<Chain>& chains, const Shape& symbols);
  void add_words(std::span<const Instance> instances);
  void update(const Group& group, bool is_first);
  void fill();
  // The launches from `first` to `end`, among which are the first of these loops.
  void run_range(size_t first, size_t end, std::span<const LaunchTable::Loop> loops, Launcher& launcher) const;
  bool goes_on(const LaunchTable::Loop& loop) const;

  Selection selection_;
  const runtime::Backend& backend_;
  size_t first_symbol_;
  std::map<Dim, bool, DimOrder> conditions_;  // that decided which calls are active, and whether each held
  LaunchTable table_;
  std::vector<Formula> formulas_;
  std::vector<runtime::Launch> launches_;
  std::vector<Group> groups_;
  std::vector<std::pair<Word*, Number>> addresses_;

  std::optional<Shape> symbols_;
  std::vector<int64_t> values_;
  std::optional<Buffer> filled_;  // the tensors that hold extents
};

}  // namespace tegula::graph
