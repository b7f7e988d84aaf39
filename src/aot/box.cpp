#include "aot/box.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula::aot {
namespace {

constexpr double most_classes = 16;
// The templates have the same tiles for any extent from 2 to this.
constexpr int64_t smallest_class = 16;
constexpr int most_splits = 512;

// The ends of the classes of one symbol. 0 and 1 stand alone: steps vanish there, and axes broadcast.
Shape class_ends(Range range) {
  Shape ends;
  for (int64_t end = 0; end < range.greatest; end = end == 0 ? 1 : std::max(2 * end, smallest_class))
    if (end >= range.least && (end <= 1 || end + end / 4 < range.greatest)) ends.push_back(end);
  ends.push_back(range.greatest);
  return ends;
}

// Joins the two neighbours that together span the least ratio, but for those that stand alone.
void join_one(Shape& ends) {
  const auto span = [&](size_t index) {
    const int64_t from = index > 0 ? ends[index - 1] : ends[0] / 2;
    return std::pair(ends[index] <= 1, double(ends[index + 1]) / double(std::max(from, smallest_class / 2)));
  };
  size_t best = 0;
  for (size_t index = 1; index + 1 < ends.size(); ++index)
    if (span(index) < span(best)) best = index;
  ends.erase(ends.begin() + static_cast<std::ptrdiff_t>(best));
}

}  // namespace

Dim Box::narrowed(const Dim& dim) const {
  if (dim.is_constant()) return dim;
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
    if (splits == most_splits || double(within.evaluate(box.corner())) >= node.key()) {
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
    const Dim symbol = Dim::symbol(index, {});
    holds = minimum(holds, minimum(symbol - ranges_[index].least + 1, ranges_[index].greatest - symbol + 1));
  }
  return maximum(holds, 0);
}

Shape Box::corner() const {
  Shape point;
  for (const Range& range : ranges_) point.push_back(range.greatest);
  return point;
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
  return {Box(std::move(lower)), Box(std::move(upper))};
}

std::vector<Box> size_classes(const std::vector<Range>& ranges) {
  std::vector<Shape> ends(ranges.size());
  std::ranges::transform(ranges, ends.begin(), class_ends);
  const auto count = [&] {
    double product = 1;
    for (const Shape& each : ends) product *= double(each.size());
    return product;
  };
  // Of symbols with equally many, the first is the batch, which matters least.
  while (count() > most_classes) join_one(*std::ranges::max_element(ends, {}, &Shape::size));

  Shape counts, index(ends.size());
  for (const Shape& each : ends) counts.push_back(std::ssize(each));
  std::vector<Box> boxes;
  do {
    std::vector<Range> box = ranges;
    for (size_t symbol = 0; symbol < box.size(); ++symbol) {
      if (index[symbol] > 0) box[symbol].least = ends[symbol][index[symbol] - 1] + 1;
      box[symbol].greatest = ends[symbol][index[symbol]];
    }
    boxes.emplace_back(std::move(box));
  } while (next_index(index, counts));
  return boxes;
}

}  // namespace tegula::aot
