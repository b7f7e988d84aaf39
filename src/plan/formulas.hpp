#pragma once

// Turns Dims into a list of formulas of two operands each, none of which is there twice.

#include <map>
#include <memory>
#include <vector>

#include "plan/box.hpp"
#include "runtime/launch/formula.hpp"

namespace tegula::graph {

using runtime::Formula;
using runtime::Number;

class Formulas {
 public:
  // The symbols' values are numbered from `first_symbol`, and the formulas' follow.
  Formulas(size_t first_symbol, size_t symbols);

  // Adds a symbol whose value is worked out, and not given.
  void add_symbol(Number value) { symbols_.push_back(value); }

  Number of(const Dim& dim);
  Number combined(Formula::Kind kind, Number a, Number b);
  Number sum(Number a, Number b) { return combined(Formula::Kind::sum, a, b); }
  Number product(Number a, Number b) { return combined(Formula::Kind::product, a, b); }
  Number difference(Number a, Number b) { return sum(a, product(b, Number::constant(-1))); }
  // 1 or 0.
  Number equal(Number a, Number b);

  const std::vector<Formula>& list() const { return list_; }
  size_t value_count() const { return first_formula_ + list_.size(); }

 private:
  Number of(const std::shared_ptr<const Dim::Atom>& atom);

  std::vector<Number> symbols_;
  size_t first_formula_;
  std::vector<Formula> list_;
  std::map<Formula, size_t> values_;
  std::map<std::shared_ptr<const Dim::Atom>, Number> atoms_;
};

}  // namespace tegula::graph
