#pragma once

// The generators of the ops that have no regions. Each family has a file of its own.

#include "backends/gpu/codegen/tiles.hpp"

namespace tegula::gpu {

// ---- access.cpp

// A `window` op's operands.
struct Box {
  Box(Tiles& tiles, const ir::Value* window);

  Text holds(const Point& point) const;
  Text at(const Point& point) const;
  Text offset_of(const Point& point) const;
  // Whether runs of this many elements along the axis are aligned in memory, and exist whole or not at all.
  std::optional<Text> has_runs(size_t axis, int64_t run) const { return runs_with(axis, run, ends[axis]); }
  // The same, but the last may be cut short.
  std::optional<Text> has_aligned_runs(size_t axis, int64_t run) const { return runs_with(axis, run, "0"); }
  bool ends_between_runs(size_t axis, int64_t run) const { return divisor_of(ends[axis]) % run == 0; }

  Area area;
  DType type;
  Shape shape;
  Text inside, offset;
  Texts strides, begins, ends;

 private:
  std::optional<Text> runs_with(size_t axis, int64_t run, const Text& end) const;
  // A number that is known to divide the expression, which is one of those above.
  int64_t divisor_of(const Text& number) const;

  std::map<Text, int64_t> divisors_;
  bool starts_aligned_;
};

Text read_element(Tiles& tiles, const ir::Op& read, const Point& point);
Registers read_tile(Tiles& tiles, const ir::Op& read, const Layout& layout);
void emit_write(Tiles& tiles, const ir::Op& write);
void emit_touch(Tiles& tiles, const ir::Op& touch);

// ---- scattered.cpp: read_at, write_at and atomic_at

void emit_scattered(Tiles& tiles, const ir::Op& op);

// ---- reductions.cpp

Layout reduction_layout(Tiles& tiles, const ir::Op& op);
void emit_reduction(Tiles& tiles, const ir::Op& op);
// Whether the flag, an array of one boolean, is set in any of the task's threads.
Text in_any_thread(Tiles& tiles, const Text& flag);

}  // namespace tegula::gpu
