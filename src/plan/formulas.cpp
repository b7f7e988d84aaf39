#include "plan/formulas.hpp"

#include "graph/ir/dim_terms.hpp"

namespace tegula::graph {

Formulas::Formulas(size_t first_symbol, size_t symbols) : first_formula_(first_symbol + symbols) {
  for (size_t value = first_symbol; value < first_formula_; ++value) symbols_.push_back({value});
}

Number Formulas::equal(Number a, Number b) {
  const Number distance = combined(Formula::Kind::max, difference(a, b), difference(b, a));
  return difference(Number::constant(1), combined(Formula::Kind::min, distance, Number::constant(1)));
}

Number Formulas::combined(Formula::Kind kind, Number a, Number b) {
  if (a.is_constant() && b.is_constant()) return Number::constant(runtime::compute(kind, a.plus, b.plus));
  constexpr Number one = {.plus = 1};
  if (kind == Formula::Kind::product && (a == one || b == one)) return a == one ? b : a;
  int64_t plus = 0;
  if (kind == Formula::Kind::sum) {
    plus = std::exchange(a.plus, 0) + std::exchange(b.plus, 0);
    if (a == Number() || b == Number()) return {std::max(a.value, b.value), plus};
  }
  const auto [entry, is_new] = values_.try_emplace({kind, a, b}, first_formula_ + list_.size());
  if (is_new) list_.push_back(entry->first);
  return {entry->second, plus};
}

Number Formulas::of(const Dim& dim) {
  if (dim.is_constant()) return Number::constant(dim.evaluate({}));
  Number total;
  for (const Dim::Term& term : terms_of(dim)) {
    Number value = {.plus = 1};
    for (const auto& factor : term.factors) value = combined(Formula::Kind::product, value, of(factor));
    total = combined(Formula::Kind::sum, total, combined(Formula::Kind::product, value, {.plus = term.coefficient}));
  }
  return total;
}

Number Formulas::of(const std::shared_ptr<const Dim::Atom>& atom) {
  using Kind = Dim::Atom::Kind;
  if (atom->kind == Kind::symbol) return symbols_[atom->index];
  if (const auto found = atoms_.find(atom); found != atoms_.end()) return found->second;
  const Formula::Kind kind = atom->kind == Kind::quotient ? Formula::Kind::quotient
                             : atom->kind == Kind::min    ? Formula::Kind::min
                             : atom->kind == Kind::max    ? Formula::Kind::max
                                                          : Formula::Kind::broadcast;
  Number result = of(atom->operands[0]);
  for (const Dim& operand : std::span(atom->operands).subspan(1)) result = combined(kind, result, of(operand));
  return atoms_[atom] = result;
}

}  // namespace tegula::graph
