#pragma once

// Turns Dims into a list of formulas of two operands each, none of which is there twice.

#include <map>

#include "aot/box.hpp"
#include "backends/cpu/standalone/standalone.hpp"

namespace tegula::aot {

using Number = cpu::Standalone::Number;
using Formula = cpu::Standalone::Formula;

class Formulas {
 public:
  // The symbols' values are numbered from `first_symbol`, and the formulas' follow.
  Formulas(size_t first_symbol, size_t symbols) : first_symbol_(first_symbol), first_formula_(first_symbol + symbols) {}

  Number of(const Dim& dim);
  Number combined(Formula::Kind kind, Number a, Number b);
  const std::vector<Formula>& list() const { return list_; }

 private:
  Number of(const std::shared_ptr<const Dim::Atom>& atom);

  size_t first_symbol_, first_formula_;
  std::vector<Formula> list_;
  std::map<Formula, size_t> values_;
  std::map<std::shared_ptr<const Dim::Atom>, Number> atoms_;
};

}  // namespace tegula::aot
