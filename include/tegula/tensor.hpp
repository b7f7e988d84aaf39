#pragma once

// Logical tensors: what is known of a tensor before it has a buffer.

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tegula/buffer.hpp"

namespace tegula {

// A fixed extent has a value. One that is chosen at each run has the value -1, and perhaps a name or a formula.
struct TEGULA_API Extent {
  std::int64_t value = -1;
  std::string name;

  Extent() = default;
  template <std::integral T>
  Extent(T fixed) : value(static_cast<std::int64_t>(fixed)) {}
  // Extents of one name are equal.
  Extent(std::string symbol) : name(std::move(symbol)) {}
  Extent(const char* symbol) : name(symbol) {}

  // For shape rules: these take fixed extents, and those that the rule was given. Division rounds down.
  friend TEGULA_API Extent operator+(const Extent& a, const Extent& b);
  friend TEGULA_API Extent operator-(const Extent& a, const Extent& b);
  friend TEGULA_API Extent operator*(const Extent& a, const Extent& b);
  friend TEGULA_API Extent operator/(const Extent& a, const Extent& b);
  static Extent min(const Extent& a, const Extent& b);
  static Extent max(const Extent& a, const Extent& b);

 private:
  friend struct detail::Internals;
  std::shared_ptr<const void> state_;  // the formula, inside a shape rule
};

// How a tensor's elements lie in its buffer. Every other value is an opaque layout, which a partition chose.
enum class TensorLayout : std::uint64_t {
  row_major,  // the buffer has the tensor's shape, and may have any strides
  any,        // the partition that makes the tensor chooses, when it is compiled
};

constexpr bool is_opaque(TensorLayout layout) { return layout > TensorLayout::any; }

struct TensorInfo {
  std::string name = {};
  DType dtype = f32;
  std::vector<Extent> shape = {};
  TensorLayout layout = TensorLayout::row_major;
};

using Tensors = std::map<std::string, Buffer>;

}  // namespace tegula
