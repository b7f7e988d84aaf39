#include "aot/size_classes.hpp"

#include <algorithm>

#include "base/shape.hpp"

namespace tegula::aot {
namespace {

using graph::Box;
using graph::Range;

constexpr double most_size_classes = 16;
// The templates have the same tiles for any extent from 2 to this.
constexpr int64_t smallest_class = 16;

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

std::vector<Box> size_classes(const std::vector<Range>& ranges) {
  std::vector<Shape> ends;
  for (const Range range : ranges) ends.push_back(range.is_free() ? Shape{range.greatest} : class_ends(range));
  const auto count = [&] {
    double product = 1;
    for (const Shape& each : ends) product *= double(each.size());
    return product;
  };
  // Of symbols with equally many, the first is the batch, which matters least.
  while (count() > most_size_classes) join_one(*std::ranges::max_element(ends, {}, &Shape::size));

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
