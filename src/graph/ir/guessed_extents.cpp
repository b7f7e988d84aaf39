#include "graph/ir/guessed_extents.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace tegula::graph {
namespace {

// Every value up to this is tried. It is more than the width of any common layer.
constexpr int64_t largest_guess = 1 << 14;

struct Change {
  size_t symbol;
  int64_t value;
  std::pair<int64_t, double> cost;  // the guards that are still broken, and how far the value moves
};

// Of the changes to one guess that make this guard hold.
std::optional<Change> cheapest_change(const Guard& broken, std::span<const Guard> guards, Shape symbols,
                                      const std::vector<bool>& is_guess) {
  const auto fails = [&](const Guard& guard) { return guard.holds.evaluate(symbols) == 0; };
  std::optional<Change> best;
  for (const Dim& mentioned : broken.holds.symbols()) {
    const size_t symbol = mentioned.symbol_index().value();
    if (!is_guess[symbol]) continue;
    const int64_t guess = symbols[symbol];
    for (int64_t value = 1; value <= largest_guess; ++value) {
      symbols[symbol] = value;
      if (fails(broken)) continue;
      const double distance = std::abs(std::log(static_cast<double>(value) / static_cast<double>(guess)));
      const Change change{symbol, value, {std::ranges::count_if(guards, fails), distance}};
      if (!best || change.cost < best->cost) best = change;
    }
    symbols[symbol] = guess;
  }
  return best;
}

}  // namespace

Shape fit_guesses(std::span<const Guard> guards, Shape symbols, std::vector<bool> is_guess) {
  while (true) {
    const auto broken = std::ranges::find(guards, 0, [&](const Guard& guard) { return guard.holds.evaluate(symbols); });
    if (broken == guards.end()) return symbols;
    const std::optional<Change> change = cheapest_change(*broken, guards, symbols, is_guess);
    if (!change) return symbols;
    symbols[change->symbol] = change->value;
    is_guess[change->symbol] = false;
  }
}

}  // namespace tegula::graph
