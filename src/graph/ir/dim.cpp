#include "graph/ir/dim.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "graph/ir/dim_terms.hpp"

namespace tegula::graph {
namespace {

using Atom = Dim::Atom;
using Kind = Atom::Kind;
using Factor = std::shared_ptr<const Atom>;
using Factors = std::vector<Factor>;

constexpr double typical_symbol = 256;
constexpr double int64_limit = 0x1p63;
constexpr int depth_limit = 1000;
// Of a product, multiplied out. Squaring a sum a few times would otherwise take all memory.
constexpr size_t factor_limit = 4096;
// Deeper atoms are abbreviated in text.
constexpr int shallow = 4;

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorKind::argument, "an extent overflows: {} + {}", a, b);
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail(ErrorKind::argument, "an extent overflows: {} * {}", a, b);
  return result;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_product(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::strong_ordering order_atoms(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  const auto head = [](const Atom& atom) { return std::tie(atom.kind, atom.depth, atom.index, atom.name); };
  if (const auto first = head(a) <=> head(b); first != 0) return first;
  return std::lexicographical_compare_three_way(a.operands.begin(), a.operands.end(), b.operands.begin(),
                                                b.operands.end(), [](auto& x, auto& y) { return order(x, y); });
}

// The one live atom that equals this.
Factor intern(Atom atom) {
  const auto precedes = [](const Atom* a, const Atom* b) { return order_atoms(*a, *b) < 0; };
  struct Table {
    std::mutex mutex;
    std::map<const Atom*, std::weak_ptr<const Atom>, decltype(precedes)> atoms;
  };
  static auto* const table = new Table;  // never destroyed, as static models hold atoms
  const auto release = [](const Atom* dead) {
    const std::unique_ptr<const Atom> owner(dead);  // its operands go after the lock
    const std::lock_guard lock(table->mutex);
    const auto entry = table->atoms.find(dead);
    if (entry != table->atoms.end() && entry->first == dead) table->atoms.erase(entry);
  };
  Factor fresh(new Atom(std::move(atom)), release);
  const std::lock_guard lock(table->mutex);
  if (const auto entry = table->atoms.find(fresh.get()); entry != table->atoms.end()) {
    if (Factor live = entry->second.lock()) return live;
    table->atoms.erase(entry);
  }
  table->atoms.emplace(fresh.get(), fresh);
  return fresh;
}

bool atom_precedes(const Factor& a, const Factor& b) { return order_atoms(*a, *b) < 0; }

// Higher degrees first. Multiplying both sides by one monomial keeps their order, as long division needs.
std::strong_ordering order_monomials(const Factors& a, const Factors& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                [](auto& x, auto& y) { return order_atoms(*x, *y); });
}

Dim::Bounds multiply(Dim::Bounds a, Dim::Bounds b) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {std::max(low, -int64_limit), std::min(high, int64_limit)};
}

bool at_most(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  // The bounds come first, because the difference from an "endless" slice end could overflow.
  if (a.bounds().high <= b.bounds().low) return true;
  return a.bounds().low <= b.bounds().high && (b - a).bounds().low >= 0;
}

std::string atom_text(const Atom& atom) {
  if (atom.kind == Kind::symbol) return atom.name;
  constexpr const char* names[] = {"", "floor_div", "min", "max", "broadcast"};
  const std::string list = atom.depth > shallow ? "[...]" : dims_text(atom.operands);
  return fmt::format("{}({})", names[static_cast<size_t>(atom.kind)], list.substr(1, list.size() - 2));
}

}  // namespace

// What needs to see a Dim's terms. Here the constant is one more term, with no factors.
struct Algebra {
  using Terms = std::vector<Dim::Term>;

  static Terms terms(const Dim& dim) {
    Terms all = dim.terms_;
    if (dim.constant_ != 0) all.push_back({dim.constant_, {}});
    return all;
  }

  static Dim sum(Terms all) {
    std::ranges::sort(all, [](auto& a, auto& b) { return order_monomials(a.factors, b.factors) < 0; });
    Dim result;
    for (Dim::Term& term : all) {
      if (term.factors.empty()) result.constant_ = checked_sum(result.constant_, term.coefficient);
      else if (!result.terms_.empty() && order_monomials(result.terms_.back().factors, term.factors) == 0)
        result.terms_.back().coefficient = checked_sum(result.terms_.back().coefficient, term.coefficient);
      else result.terms_.push_back(std::move(term));
    }
    std::erase_if(result.terms_, [](const Dim::Term& term) { return term.coefficient == 0; });
    return result;
  }

  static Dim of(Atom atom) {
    for (const Dim& operand : atom.operands)
      for (const Dim::Term& term : operand.terms_)
        for (const Factor& factor : term.factors) atom.depth = std::max(atom.depth, factor->depth + 1);
    if (atom.depth > depth_limit)
      fail(ErrorKind::unsupported, "an extent's formula is nested more than {} deep; give the inputs fixed shapes",
           depth_limit);
    return sum({{1, {intern(std::move(atom))}}});
  }

  using Memo = std::map<const Atom*, int64_t>;

  static int64_t evaluate(const Dim& dim, std::span<const int64_t> symbols, Memo& memo) {
    int64_t total = dim.constant_;
    for (const Dim::Term& term : dim.terms_) {
      int64_t value = term.coefficient;
      for (const Factor& factor : term.factors) value = checked_product(value, evaluate(*factor, symbols, memo));
      total = checked_sum(total, value);
    }
    return total;
  }

  static int64_t evaluate(const Atom& atom, std::span<const int64_t> symbols, Memo& memo) {
    if (atom.kind == Kind::symbol) return symbols[atom.index];
    if (const auto found = memo.find(&atom); found != memo.end()) return found->second;
    int64_t result = evaluate(atom.operands[0], symbols, memo);
    for (const Dim& operand : std::span(atom.operands).subspan(1)) {
      const int64_t value = evaluate(operand, symbols, memo);
      if (atom.kind == Kind::quotient) result = floor_quotient(result, value);
      else if (atom.kind == Kind::min) result = std::min(result, value);
      else if (atom.kind == Kind::max) result = std::max(result, value);
      else if (result == 1) result = value;
    }
    memo.emplace(&atom, result);
    return result;
  }

  using Replace = std::function<Dim(const Dim&)>;

  static Dim substitute(const Dim& dim, const Replace& replace, std::map<const Atom*, Dim>& memo) {
    Dim total = dim.constant_;
    for (const Dim::Term& term : dim.terms_) {
      Dim value = term.coefficient;
      for (const Factor& factor : term.factors) value = value * substitute(factor, replace, memo);
      total = total + value;
    }
    return total;
  }

  static Dim substitute(const Factor& atom, const Replace& replace, std::map<const Atom*, Dim>& memo) {
    if (atom->kind == Kind::symbol) return replace(sum({{1, {atom}}}));
    if (const auto found = memo.find(atom.get()); found != memo.end()) return found->second;
    Dim result = substitute(atom->operands[0], replace, memo);
    for (const Dim& operand : std::span(atom->operands).subspan(1)) {
      const Dim value = substitute(operand, replace, memo);
      if (atom->kind == Kind::quotient) result = floor_div(result, value);
      else if (atom->kind == Kind::min) result = minimum(result, value);
      else if (atom->kind == Kind::max) result = maximum(result, value);
      else result = broadcast_extent(result, value);
    }
    return memo.emplace(atom.get(), result).first->second;
  }

  // The atom, if the Dim is just one of this kind.
  static const Atom* as(const Dim& dim, Kind kind) {
    if (dim.constant_ != 0 || dim.terms_.size() != 1) return nullptr;
    const auto& [coefficient, factors] = dim.terms_[0];
    return coefficient == 1 && factors.size() == 1 && factors[0]->kind == kind ? factors[0].get() : nullptr;
  }

  // Minima, maxima and broadcasts work on sets. `yields(x, y)` says that x is of no account beside y.
  template <class Yields>
  static Dim of_set(Kind kind, const Dim& a, const Dim& b, const Yields& yields) {
    Dims set;
    for (const Dim* side : {&a, &b}) {
      const Atom* nested = as(*side, kind);
      for (const Dim& member : nested != nullptr ? std::span(nested->operands) : std::span(side, 1)) {
        if (std::ranges::any_of(set, [&](const Dim& kept) { return member == kept || yields(member, kept); })) continue;
        std::erase_if(set, [&](const Dim& kept) { return yields(kept, member); });
        set.push_back(member);
      }
    }
    if (set.size() == 1) return set[0];
    std::ranges::sort(set, [](const Dim& x, const Dim& y) { return order(x, y) < 0; });
    Atom atom{kind, set, set[0].bounds(), set[0].estimate()};
    const auto pick = [](bool greater, double x, double y) { return greater ? std::max(x, y) : std::min(x, y); };
    for (const Dim& member : set) {
      atom.bounds.low = pick(kind == Kind::max, atom.bounds.low, member.bounds().low);
      atom.bounds.high = pick(kind != Kind::min, atom.bounds.high, member.bounds().high);
      atom.estimate = pick(kind != Kind::min, atom.estimate, member.estimate());
    }
    return of(std::move(atom));
  }
};

namespace {

Dim quotient_atom(const Dim& a, const Dim& b) {
  const auto [low, high] = a.bounds();
  const double reach = std::max(-low, high);
  Dim::Bounds bounds = {low >= 0 && b.bounds().low >= 0 ? 0 : -reach, reach};
  if (b.is_constant()) bounds = {std::floor(low / b.estimate()), std::floor(high / b.estimate())};
  if (bounds.low == 0 && bounds.high == 0) return 0;
  return Algebra::of({Kind::quotient, {a, b}, bounds, std::floor(a.estimate() / std::max(b.estimate(), 1.0))});
}

// Takes the whole multiples out, and reduces what is left, so that equal quotients look alike.
Dim divide_by_positive(const Dim& a, int64_t divisor) {
  Algebra::Terms whole = Algebra::terms(a);
  int64_t common = divisor;
  for (Dim::Term& term : whole) {
    if (!term.factors.empty()) common = std::gcd(common, term.coefficient % divisor);
    term.coefficient = floor_quotient(term.coefficient, divisor);
  }
  const Dim outside = Algebra::sum(whole);
  Algebra::Terms rest = Algebra::terms(a - outside * divisor);
  for (Dim::Term& term : rest) term.coefficient /= common;
  divisor /= common;
  const Dim inside = Algebra::sum(rest);
  const int64_t offset = !rest.empty() && rest.back().factors.empty() ? rest.back().coefficient : 0;
  const Dim variable = inside - offset;
  const Atom* nested = Algebra::as(variable, Kind::quotient);
  if (nested == nullptr || !nested->operands[1].is_constant()) return outside + quotient_atom(inside, divisor);
  return outside + floor_div(nested->operands[0] + nested->operands[1] * offset, nested->operands[1] * divisor);
}

bool may_be_one(const Dim& dim) { return dim.bounds().low <= 1 && dim.bounds().high >= 1; }

// Whether `dim` is `whole` cut off at a constant above 1, like a slice of a table of positions.
bool is_capped(const Dim& dim, const Dim& whole) {
  const Atom* atom = Algebra::as(dim, Kind::min);
  return atom != nullptr && std::ranges::all_of(atom->operands, [&](const Dim& operand) {
           return operand == whole || operand.bounds().low > 1;
         });
}

}  // namespace

std::vector<Dim::Term> terms_of(const Dim& dim) { return Algebra::terms(dim); }

Dim Dim::symbol(size_t index, std::string name) {
  return Algebra::of(
      {Kind::symbol, {}, {0, static_cast<double>(symbol_limit)}, typical_symbol, index, std::move(name)});
}

std::optional<size_t> Dim::symbol_index() const {
  const Atom* atom = Algebra::as(*this, Kind::symbol);
  return atom != nullptr ? std::optional(atom->index) : std::nullopt;
}

int64_t Dim::evaluate(std::span<const int64_t> symbols) const {
  Algebra::Memo memo;
  return Algebra::evaluate(*this, symbols, memo);
}

Dim Dim::substituted(const std::function<Dim(const Dim& symbol)>& replace) const {
  std::map<const Atom*, Dim> memo;
  return Algebra::substitute(*this, replace, memo);
}

Dims Dim::symbols() const {
  Dims found;
  substituted([&](const Dim& symbol) {
    if (std::ranges::count(found, symbol) == 0) found.push_back(symbol);
    return symbol;
  });
  return found;
}

double Dim::estimate() const {
  auto sum = static_cast<double>(constant_);
  for (const Term& term : terms_) {
    auto value = static_cast<double>(term.coefficient);
    for (const Factor& factor : term.factors) value *= factor->estimate;
    sum += value;
  }
  return sum;
}

Dim::Bounds Dim::bounds() const {
  const auto exactly = [](int64_t value) { return Bounds{static_cast<double>(value), static_cast<double>(value)}; };
  Bounds sum = exactly(constant_);
  for (const Term& term : terms_) {
    Bounds value = exactly(term.coefficient);
    for (const Factor& factor : term.factors) value = multiply(value, factor->bounds);
    sum = {sum.low + value.low, sum.high + value.high};
  }
  return multiply(sum, {1, 1});
}

std::string Dim::text() const {
  std::string text;
  for (const auto& [coefficient, factors] : Algebra::terms(*this)) {
    const bool negative = coefficient < 0;
    if (!text.empty()) text += negative ? " - " : " + ";
    else if (negative) text += "-";
    std::string term = std::to_string(coefficient).substr(negative ? 1 : 0);
    for (const Factor& factor : factors) term += "*" + atom_text(*factor);
    text += term.starts_with("1*") ? term.substr(2) : term;
  }
  return text.empty() ? "0" : text;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_sum(a.constant_, b.constant_);
  Algebra::Terms all = Algebra::terms(a);
  for (Dim::Term& term : Algebra::terms(b)) all.push_back(std::move(term));
  return Algebra::sum(std::move(all));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_product(a.constant_, b.constant_);
  Algebra::Terms all;
  size_t factors = 0;
  for (const Dim::Term& x : Algebra::terms(a))
    for (const Dim::Term& y : Algebra::terms(b)) {
      if ((factors += x.factors.size() + y.factors.size()) > factor_limit)
        fail(ErrorKind::unsupported, "an extent's formula has more than {} factors; give the inputs fixed shapes",
             factor_limit);
      all.push_back({checked_product(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(all.back().factors), atom_precedes);
    }
  return Algebra::sum(std::move(all));
}

std::strong_ordering order(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(
      a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(), [](const Dim::Term& x, const Dim::Term& y) {
        return x.coefficient != y.coefficient ? x.coefficient <=> y.coefficient : order_monomials(x.factors, y.factors);
      });
}

std::optional<Dim> even_part(const Dim& extent, int64_t least, int64_t most) {
  for (int64_t length = most; length >= least; --length)
    if (extent != length && exact_div(extent, length)) return length;
  for (const Dim& symbol : extent.symbols())
    if (const std::optional<Dim> rest = exact_div(extent, symbol); rest && !rest->is_constant()) return rest;
  return std::nullopt;
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Dim::Term lead = Algebra::terms(b).front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Dim::Term top = Algebra::terms(rest).front();
    Dim::Term part{floor_quotient(top.coefficient, lead.coefficient), {}};
    if (checked_product(part.coefficient, lead.coefficient) != top.coefficient ||
        !std::ranges::includes(top.factors, lead.factors, atom_precedes))
      return std::nullopt;
    std::ranges::set_difference(top.factors, lead.factors, std::back_inserter(part.factors), atom_precedes);
    const Dim step = Algebra::sum({part});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  const std::optional<int64_t> dividend = a.constant();
  if (const std::optional<int64_t> divisor = b.constant()) {
    if (dividend || *divisor == 0) return floor_quotient(dividend.value_or(0), *divisor);
    return *divisor > 0 ? divide_by_positive(a, *divisor) : floor_div(-a, -b);
  }
  const std::optional<Dim> exact = exact_div(a, b);
  return exact ? *exact : quotient_atom(a, b);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  return b.is_constant() && b.estimate() > 0 && b.estimate() <= Dim::symbol_limit && !a.is_constant()
             ? floor_div(a + b - 1, b)
             : -floor_div(-a, b);
}

Dim minimum(const Dim& a, const Dim& b) {
  return Algebra::of_set(Kind::min, a, b, [](const Dim& x, const Dim& y) { return at_most(y, x); });
}

Dim maximum(const Dim& a, const Dim& b) { return Algebra::of_set(Kind::max, a, b, at_most); }

Dim broadcast_extent(const Dim& a, const Dim& b) {
  return Algebra::of_set(Kind::broadcast, a, b, [](const Dim& x, const Dim& y) {
    return x == 1 || is_capped(x, y) || (!may_be_one(y) && !x.is_constant());
  });
}

bool may_stretch(const Dim& extent, const Dim& target) {
  return extent != target && target != 1 && may_be_one(extent) && !is_capped(extent, target);
}

Dim less(const Dim& a, const Dim& b) {
  if (at_most(b, a)) return 0;
  if (a.bounds().high < b.bounds().low || (a.is_constant() && b.is_constant())) return 1;
  return minimum(maximum(b - a, 0), 1);
}

Dim equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (less(a, b) == 1 || less(b, a) == 1) return 0;
  return 1 - minimum(maximum(maximum(a - b, b - a), 0), 1);
}

Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  return condition * if_true + (1 - condition) * if_false;
}

Dim product(std::span<const Dim> dims) { return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies()); }

std::optional<Shape> constants(std::span<const Dim> dims) {
  return std::ranges::all_of(dims, &Dim::is_constant) ? std::optional(evaluate(dims, {})) : std::nullopt;
}

Shape evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols) {
  Shape values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) values.push_back(dim.evaluate(symbols));
  return values;
}

std::string dims_text(std::span<const Dim> dims) {
  std::string text;
  for (const Dim& dim : dims) text += (text.empty() ? "" : ", ") + dim.text();
  return "[" + text + "]";
}

}  // namespace tegula::graph
