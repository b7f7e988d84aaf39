#pragma once

#include <functional>
#include <vector>

#include "base/dtype.hpp"
#include "kernels/loops.hpp"

namespace tegula::kernels {

struct Epilogue {
  // Finishes one tile of an anchor's result: applies the fused neighbours, and stores. `at` has an offset for each axis
  // of the result, and `value` has the result's rank and the accumulator's type. The tile may hang over the result's
  // far edges, where its elements are unspecified.
  std::function<void(const At& at, const Tile& value)> finish;
  // Prefetches what finishing such a tile will touch.
  std::function<void(const At& at, const Shape& shape)> expect;

  void operator()(const At& at, const Tile& value) const { finish(at, value); }
};

}  // namespace tegula::kernels
