#include "backends/gpu/ir/layout.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace tegula::gpu {

int64_t power_of_two(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

size_t last_long_axis(const Shape& shape) {
  size_t axis = shape.size();
  while (axis > 1 && shape[axis - 1] == 1) --axis;
  return axis > 0 ? axis - 1 : 0;
}

// A row gets no more than a warp while other rows want threads, so that it is reduced by shuffles alone.
Layout Layout::blocked(const Shape& shape, int64_t threads, int64_t run, size_t fast_axis, int64_t across) {
  if (shape.empty()) return Layout{{{threads}}, {}}.tidied();
  while (run > 1 && (shape[fast_axis] % run != 0 || run * threads > element_count(shape))) run /= 2;
  Layout layout{{}, {{run, static_cast<int64_t>(fast_axis), 1}}};
  Shape covered(shape.size(), 1);
  covered[fast_axis] = run;
  const auto spread = [&](size_t axis, int64_t most) {
    const int64_t wanted = power_of_two(ceil_div(shape[axis], covered[axis]));
    const int64_t size = std::min({wanted, threads, most});
    layout.threads.push_back({size, static_cast<int64_t>(axis), covered[axis]});
    covered[axis] *= size;
    threads /= size;
  };
  std::vector<size_t> axes = {fast_axis};
  for (size_t axis = shape.size(); axis-- > 0;)
    if (axis != fast_axis) axes.push_back(axis);
  for (const size_t axis : axes) spread(axis, axis == fast_axis ? across : threads);
  spread(fast_axis, threads);
  layout.threads.push_back({threads});
  for (const size_t axis : axes)
    layout.slots.push_back({ceil_div(shape[axis], covered[axis]), static_cast<int64_t>(axis), covered[axis]});
  return layout.tidied();
}

int64_t Layout::slot_count() const {
  int64_t count = 1;
  for (const Digit& digit : slots) count *= digit.size;
  return count;
}

int64_t Layout::reach(size_t axis) const {
  int64_t last = 0;
  for (const auto* digits : {&threads, &slots})
    for (const Digit& digit : *digits)
      if (digit.axis == static_cast<int64_t>(axis)) last += (digit.size - 1) * digit.step;
  return last + 1;
}

bool Layout::fits(const Shape& shape) const {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (reach(axis) > shape[axis]) return false;
  return true;
}

Layout Layout::moved(const Shape& axes) const {
  Layout result = *this;
  for (auto* digits : {&result.threads, &result.slots})
    for (Digit& digit : *digits)
      if (digit.axis != no_axis && (digit.axis = axes[digit.axis]) == no_axis) digit.step = 0;
  std::erase_if(result.slots, [](const Digit& digit) { return digit.axis == no_axis; });
  return result.tidied();
}

// Only the digit that takes the longest steps along the axis can lose some of its values.
std::optional<Layout> Layout::narrowed(size_t axis, int64_t start, int64_t count) const {
  Layout result = *this;
  const auto spans_axis = [&](const Digit& digit) {
    return std::cmp_equal(digit.axis, axis) && digit.size * digit.step == reach(axis);
  };
  const auto top = std::ranges::find_if(result.slots, spans_axis);
  if (top == result.slots.end() || start % top->step != 0 || count % top->step != 0) return std::nullopt;
  top->size = count / top->step;
  return result.tidied();
}

Layout Layout::unflattened(const Shape& shape) const {
  const Shape strides = row_major_strides(std::span(shape).first(shape.size() - 1));
  const auto spread = [&](const std::vector<Digit>& digits) {
    std::vector<Digit> pieces;
    for (Digit digit : digits) {
      if (digit.axis != 0) pieces.push_back({digit.size, digit.axis == 1 ? std::ssize(strides) : no_axis, digit.step});
      for (int64_t axis = std::ssize(strides) - 1; digit.axis == 0 && axis >= 0; --axis) {
        if (axis > 0 && digit.step >= strides[axis - 1]) continue;
        const int64_t size = axis == 0 ? digit.size : std::min(digit.size, strides[axis - 1] / digit.step);
        if (size > 1) pieces.push_back({size, axis, digit.step / strides[axis]});
        digit = {digit.size / size, 0, digit.step * size};
      }
    }
    return pieces;
  };
  return Layout{spread(threads), spread(slots)}.tidied();
}

Layout Layout::tidied() const {
  Layout result;
  for (const Digit& digit : threads) {
    if (digit.size == 1) continue;
    Digit* last = result.threads.empty() ? nullptr : &result.threads.back();
    if (last != nullptr && last->axis == digit.axis && last->step * last->size == digit.step) last->size *= digit.size;
    else result.threads.push_back(digit);
  }
  std::ranges::copy_if(slots, std::back_inserter(result.slots), [](const Digit& digit) { return digit.size > 1; });
  return result;
}

Text Point::slot() const {
  Text number = "0";
  int64_t weight = 1;
  for (size_t place = 0; place < digits.size(); weight *= layout->slots[place++].size)
    number = plus(times(digits[place], weight), number);
  return number;
}

Point Point::moved(const Shape& axes, size_t rank) const {
  Point result{Texts(rank, "0")};
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (axes[axis] != no_axis) result.index[axes[axis]] = index[axis];
  if (!layout) return result;
  result.layout = layout->moved(axes);
  for (size_t place = 0; place < digits.size(); ++place)
    if (axes[layout->slots[place].axis] != no_axis) result.digits.push_back(digits[place]);
  return result;
}

Point Point::in_whole(const Layout& whole, std::span<const int64_t> starts) const {
  Point result{index, whole};
  for (size_t axis = 0; axis < index.size(); ++axis)
    if (starts[axis] != 0) result.index[axis] = fmt::format("({} + {})", index[axis], starts[axis]);
  for (size_t place = 0; const auto& [size, axis, step] : whole.slots) {
    const bool is_kept =
        place < digits.size() && layout->slots[place].axis == axis && layout->slots[place].step == step;
    const int64_t skipped = size * step == whole.reach(axis) ? starts[axis] / step : 0;
    result.digits.push_back(fmt::format("({} + {})", is_kept ? digits[place++] : "0", skipped));
  }
  return result;
}

Text Point::offset(const Shape& strides) const {
  Text sum = "0";
  for (size_t axis = 0; axis < index.size(); ++axis) sum = plus(sum, times(index[axis], strides[axis]));
  return sum;
}

}  // namespace tegula::gpu
