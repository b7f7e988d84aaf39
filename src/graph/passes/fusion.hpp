#pragma once

// Divides a graph's computing nodes into groups, each of which becomes one kernel. It looks only at structure.

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/layout.hpp"
#include "graph/ir/usage.hpp"

namespace tegula::graph {

// One of:
//   - an anchor, then element-wise ops on its result, with any reshapes and transposes in between;
//   - element-wise ops, and reductions over one set of axes, whose results may be broadcast back;
//   - a standalone op, or an anchor that updates its operand.
struct Group {
  Values members;                     // in the graph's order; never views
  Value leader = nullptr;             // the anchor or the lone node, if there is one
  Dims space;                         // the shape that the kernel covers
  std::vector<int64_t> reduced = {};  // axes of `space`
  std::vector<std::string> declined = {};
  Value loop = nullptr;  // the head of the innermost that it is in
};

struct Fusion {
  std::vector<Group> groups;  // each after those that it reads; constant ones first
  // By node, for the members of an anchor's group: where each element lies if the anchor's result is row-major.
  std::vector<Layout> positions;
  // As find_recomputed gives it. Those nodes are in no group.
  std::vector<size_t> recomputed;
  // As find_left_to_readers and find_prologues give it. Those nodes are in groups, but are never stored.
  std::vector<bool> left_to_readers = {};
};

// Unless `joins`, each node is a group of its own.
Fusion fuse(const Graph& graph, const Usage& usage, bool joins, bool recomputes);

// For messages: its first origin.
std::string name_of(Value value);

}  // namespace tegula::graph
