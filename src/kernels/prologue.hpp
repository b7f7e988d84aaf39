#pragma once

// The ops before an anchor can join its kernel in two ways.
//
// A family that reads an element once, or nearly so, reads through an Input, which applies element-wise ops to each
// tile as it is loaded. A family that multiplies reads each element many times. It joins a loop nest instead, where an
// earlier stage leaves a band of the operand in the task's scratch: see nest.hpp.

#include <functional>
#include <vector>

#include "kernels/loops.hpp"

namespace tegula::kernels {

// An operand that may be computed. It is used like a View that cannot be written.
class Input {
 public:
  // Gets the same tile of each source.
  using Prologue = std::function<Tile(const std::vector<Tile>&)>;

  explicit Input(const View& view) : sources_{view}, dtype_(view.dtype()) {}
  // The sources have the operand's shape.
  Input(std::vector<View> sources, DType dtype, Prologue prologue)
      : sources_(std::move(sources)), dtype_(dtype), prologue_(std::move(prologue)) {}

  DType dtype() const { return dtype_; }
  int rank() const { return extents().rank(); }
  Tile extent(int axis) const { return extents().extent(axis); }
  // For what needs only the shape, such as `tiles` and `valid`.
  const View& extents() const { return sources_[0]; }
  Input operator[](const Tile& index) const;
  Input permute(const std::vector<int>& order) const;

  // As the language's functions of these names: what lies outside is 0.
  Tile load(const At& at, const Shape& shape) const;
  Tile gather(const At& indices) const;

 private:
  Input viewed(const std::function<View(const View&)>& view_of) const;
  Tile computed(const std::function<Tile(const View&)>& read, const Tile& is_inside) const;

  std::vector<View> sources_;
  DType dtype_;
  Prologue prologue_;  // empty if the one source is the operand
};

// Runs the earlier stages of a nest whose matmuls stream their weights. Such a schedule calls it once in each task:
// after it has asked for its weights, and before it reads its first operand. Anywhere else it does nothing.
using EarlierStages = std::function<void()>;

}  // namespace tegula::kernels
