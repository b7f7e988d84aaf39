#pragma once

// How a tile's elements lie over a task's threads. A thread's number, and the number of a slot among its registers, are
// each written in digits of mixed sizes, and each digit moves along one axis. Places past the tile's edge hold nothing.

#include <compare>
#include <optional>
#include <vector>

#include "backends/gpu/dialect.hpp"
#include "backends/gpu/ir/text.hpp"
#include "base/shape.hpp"

namespace tegula::gpu {

inline constexpr int64_t no_axis = -1;
// More elements of a tile than these would not stay in a thread's registers.
inline constexpr int64_t most_slots = 160;

struct Digit {
  int64_t size = 1;
  int64_t axis = no_axis;  // threads that differ only in a digit with none hold the same elements
  int64_t step = 0;

  auto operator<=>(const Digit&) const = default;
};

// The least significant digits come first. Those of the threads are powers of two.
struct Layout {
  std::vector<Digit> threads, slots;

  // Runs of up to `run` elements along `fast_axis`, side by side in up to `across` neighbouring threads.
  static Layout blocked(const Shape& shape, int64_t threads, int64_t run, size_t fast_axis, int64_t across = warp_size);

  int64_t slot_count() const;
  // How far the places reach along an axis.
  int64_t reach(size_t axis) const;
  // Whether no place lies past the edge.
  bool fits(const Shape& shape) const;
  // The first slots, if they are neighbours along an axis.
  Digit run() const { return !slots.empty() && slots[0].step == 1 ? slots[0] : Digit(); }
  // With axis a renamed to axes[a], or dropped.
  Layout moved(const Shape& axes) const;
  // Of the places from `start` on along the axis, if each thread has those in the same slots.
  std::optional<Layout> narrowed(size_t axis, int64_t start, int64_t count) const;
  // Axis 0 is spread over all but the last axis of the shape, and axis 1 becomes that. Every size is a power of two.
  Layout unflattened(const Shape& shape) const;
  // In a form that compares equal if the places are.
  Layout tidied() const;

  auto operator<=>(const Layout&) const = default;
};

// One element, in generated code.
struct Point {
  Texts index;
  std::optional<Layout> layout = {};  // if it is a thread's own element
  Texts digits = {};                  // of its slot

  Text slot() const;
  Point moved(const Shape& axes, size_t rank) const;
  // The same element, if its layout is `whole` narrowed from these places on.
  Point in_whole(const Layout& whole, std::span<const int64_t> starts) const;
  // In elements, with these strides.
  Text offset(const Shape& strides) const;
};

// The least that is at least the count.
int64_t power_of_two(int64_t count);

// The last axis that is longer than 1, or 0.
size_t last_long_axis(const Shape& shape);

}  // namespace tegula::gpu
