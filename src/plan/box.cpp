#include "plan/box.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::graph {
namespace {

constexpr int most_splits = 512;
// Large enough for full tiles, and yet the product of eight such extents does not overflow.
constexpr int64_t typical_symbol = 128;

}  // namespace

bool contains(const Ranges& ranges, Symbols symbols) {
  return std::ranges::equal(ranges, symbols,
                            [](Range range, int64_t value) { return range.least <= value && value <= range.greatest; });
}

Box::Box(Ranges ranges, Symbols elsewhere) : ranges_(std::move(ranges)) {
  for (const Range range : ranges_)
    sample_.push_back(!range.is_free()    ? range.greatest
                      : elsewhere.empty() ? typical_symbol
                                          : elsewhere[sample_.size()]);
}

Box Box::everything(size_t symbols) {
  Box box{Ranges(symbols)};
  box.is_everything_ = true;
  return box;
}

Dim Box::narrowed(const Dim& dim) const {
  if (dim.is_constant() || is_everything_) return dim;
  const auto [entry, is_new] = narrowed_.try_emplace(dim);
  if (is_new)
    entry->second = dim.substituted([&](const Dim& symbol) {
      const Range range = ranges_[symbol.symbol_index().value()];
      return range.least == range.greatest ? range.least : maximum(minimum(symbol, range.greatest), range.least);
    });
  return entry->second;
}

int64_t Box::greatest(const Dim& dim) const {
  if (dim.is_constant()) return dim.evaluate({});
  if (!greatest_.contains(dim)) greatest_.emplace(dim, search_greatest(dim));
  return greatest_.at(dim);
}

// Bounds are loose where a symbol appears twice, so the box with the highest is split until a point reaches that.
int64_t Box::search_greatest(const Dim& dim) const {
  std::multimap<double, Box, std::greater<>> open;
  const auto add = [&](Box box) {
    const double high = box.narrowed(dim).bounds().high;
    open.emplace(high, std::move(box));
  };
  add(Box(ranges_));
  for (int splits = 0;; ++splits) {
    const auto node = open.extract(open.begin());
    const Box& box = node.mapped();
    const Dim within = box.narrowed(dim);
    if (splits == most_splits || double(within.evaluate(box.sample())) >= node.key()) {
      if (node.key() > Dim::symbol_limit)
        fail(ErrorKind::argument, "the ranges are too wide: a tensor could have more than 2^48 bytes");
      return static_cast<int64_t>(node.key());
    }
    auto [lower, upper] = box.halves(within);
    add(std::move(upper));
    add(std::move(lower));
  }
}

Dim Box::contains() const {
  Dim holds = 1;
  for (size_t index = 0; index < ranges_.size(); ++index) {
    if (ranges_[index].is_free()) continue;
    const Dim symbol = Dim::symbol(index, {});
    holds = minimum(holds, minimum(symbol - ranges_[index].least + 1, ranges_[index].greatest - symbol + 1));
  }
  return maximum(holds, 0);
}

std::pair<Box, Box> Box::halves(const Dim& dim) const {
  const auto width = [&](const Dim& symbol) {
    const Range range = ranges_[symbol.symbol_index().value()];
    return range.greatest - range.least;
  };
  const size_t index = std::ranges::max(dim.symbols(), {}, width).symbol_index().value();
  std::vector<Range> lower = ranges_, upper = ranges_;
  lower[index].greatest = (ranges_[index].least + ranges_[index].greatest) / 2;
  upper[index].least = lower[index].greatest + 1;
  return {Box(std::move(lower), sample_), Box(std::move(upper), sample_)};
}

}  // namespace tegula::graph
