#pragma once

// Integers that may depend on the extents of a model's inputs.

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"

namespace tegula::graph {

// A polynomial over symbols, quotients, minima, maxima and broadcasts, kept in one canonical form. So `==` means
// "provably equal", and Dims that differ may still have equal values. Arithmetic that overflows throws.
class Dim {
 public:
  static constexpr int64_t symbol_limit = int64_t{1} << 48;

  struct Atom;
  struct Term {
    int64_t coefficient;
    std::vector<std::shared_ptr<const Atom>> factors;  // sorted
  };
  struct Bounds {
    double low, high;
  };

  Dim(int64_t value = 0) : constant_(value) {}
  // Stands for element `index` of what `evaluate` is given, which lies between 0 and `symbol_limit`.
  static Dim symbol(size_t index, std::string name);

  bool is_constant() const { return terms_.empty(); }
  std::optional<int64_t> constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }
  std::optional<size_t> symbol_index() const;
  int64_t evaluate(std::span<const int64_t> symbols) const;
  // Those that it mentions, each once.
  std::vector<Dim> symbols() const;
  // With each symbol replaced by what the function gives for it.
  Dim substituted(const std::function<Dim(const Dim& symbol)>& replace) const;
  // Its size when every symbol is fairly large: for choices that affect only speed.
  double estimate() const;
  Bounds bounds() const;
  std::string text() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
  friend bool operator==(const Dim& a, const Dim& b) { return order(a, b) == 0; }
  // An arbitrary order, for sorted containers. To compare values use `less`.
  friend std::strong_ordering order(const Dim& a, const Dim& b);

 private:
  friend struct Algebra;

  std::vector<Term> terms_;  // the highest first
  int64_t constant_ = 0;
};

using Dims = std::vector<Dim>;

// Both round as named. Where the divisor is 0 the value is unspecified.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
// The polynomial q with a = q b, if there is one.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim minimum(const Dim& a, const Dim& b);
Dim maximum(const Dim& a, const Dim& b);
// The extent that two extents broadcast to: whichever is not 1. Unspecified if they differ and neither is.
Dim broadcast_extent(const Dim& a, const Dim& b);
// Whether `extent` might be 1 while `target` is not.
bool may_stretch(const Dim& extent, const Dim& target);

// Conditions are Dims that are 0 or 1, and constant where the answer can be proved.
Dim less(const Dim& a, const Dim& b);
Dim equal(const Dim& a, const Dim& b);
Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false);

// A length that provably divides the extent into several parts: the largest in this range, or else a symbol.
std::optional<Dim> even_part(const Dim& extent, int64_t least, int64_t most);

Dim product(std::span<const Dim> dims);
inline Dims to_dims(std::span<const int64_t> values) { return {values.begin(), values.end()}; }
// The values, if all are constant.
std::optional<Shape> constants(std::span<const Dim> dims);
Shape evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols);
// "[batch, 2*length + 1, 64]"
std::string dims_text(std::span<const Dim> dims);

}  // namespace tegula::graph
