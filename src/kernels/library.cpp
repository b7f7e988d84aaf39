// tegula/library.hpp

#include "tegula/library.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"

namespace tegula {
namespace {

std::string type_text(const Tile& tile) { return fmt::format("{}{}", tile.dtype(), shape_text(tile.shape())); }

// One call of a library function. Its ops and its errors carry the caller's line.
struct Call {
  std::string_view name;
  detail::Where where;

  // An op takes its line from its first operand.
  Operand operator()(const Tile& tile) const { return {tile, where}; }

  [[noreturn]] void refuse(std::string_view rule, const std::string& got) const {
    fail(ErrorKind::trace, where, "{} needs {}, got {}", name, rule, got);
  }
  [[noreturn]] void refuse(std::string_view rule, const Tile& a, const Tile& b) const {
    refuse(rule, type_text(a) + " and " + type_text(b));
  }
};

// The positions of a window in an image whose last axis is its channels.
class Sliding {
 public:
  Sliding(const Call& call, const Tile& image, const Shape& window, const Shape& stride)
      : call_(call), image_(image, call.where), shape_(image.shape()), step_(stride) {
    const std::string given = fmt::format("the image {}, the window {} and the stride {}", shape_text(shape_),
                                          shape_text(window), shape_text(stride));
    if (window.empty() || window.size() + 1 != shape_.size() || stride.size() != window.size())
      call.refuse("a window extent and a stride for each axis of the image but its channels", given);
    for (size_t axis = 0; axis < window.size(); ++axis) {
      if (window[axis] < 1 || window[axis] > shape_[axis] || stride[axis] < 1)
        call.refuse("a window that fits in the image, and strides of at least 1", given);
      step_[axis] = std::min(stride[axis], shape_[axis]);
      shape_[axis] = (shape_[axis] - window[axis]) / stride[axis] + 1;
    }
    step_.push_back(1);
  }

  // [positions..., channels]
  const Shape& shape() const { return shape_; }
  // What one element of the window sees from each position.
  Tile under(Shape tap) const {
    tap.push_back(0);
    return slice(call_(image_), tap, shape_, step_);
  }

 private:
  Call call_;
  Tile image_;
  Shape shape_;
  Shape step_;
};

// An mma does not widen these by itself.
bool is_short(DType type) { return type == i16 || type == u16; }

// What the products are added to, with one column for each of the weights'.
Tile first_sum(const Call& call, const Tile& x, const Tile& weights, const std::optional<Tile>& bias, Shape shape) {
  if (x.dtype() == boolean || (x.dtype() != weights.dtype() && !(is_byte(x.dtype()) && is_byte(weights.dtype()))))
    call.refuse("numbers of one type, or of i8 and u8", x, weights);
  const DType type = is_short(x.dtype()) ? i32 : accumulator_for(x.dtype());
  shape.back() = weights.shape().back();
  if (!bias) return zeros(shape, type, call.where);
  if (bias->dtype() != type || bias->shape() != Shape{shape.back()})
    call.refuse(fmt::format("a bias of {}[{}]", type, shape.back()), type_text(*bias));
  return broadcast(call(*bias), shape);
}

Tile add_product(const Call& call, const Tile& x, const Tile& weights, const Tile& sum) {
  if (is_short(x.dtype())) return mma(call(cast(call(x), i32)), cast(call(weights), i32), sum);
  return mma(call(x), weights, sum);
}

// `count` elements of the last axis, from `first`.
Tile columns_of(const Call& call, const Tile& tile, int64_t first, int64_t count) {
  Shape at(tile.rank());
  Shape shape = tile.shape();
  at.back() = first;
  shape.back() = count;
  return slice(call(tile), at, shape);
}

// Zeros come in at the far end.
Tile shifted_to_front(const Call& call, const Tile& tile, int64_t distance) {
  Shape gap = tile.shape();
  const Tile rest = columns_of(call, tile, distance, gap.back() - distance);
  gap.back() = distance;
  return concatenate({rest, zeros(gap, tile.dtype(), call.where)}, -1, call.where);
}

// The pattern, repeated to the length of x's last axis.
Tile repeated(const Call& call, const Tile& x, const Tile& pattern) {
  if (x.rank() < 1 || pattern.rank() != 1 || pattern.shape()[0] > x.shape().back())
    call.refuse("a pattern of one axis, no longer than the tile's last", x, pattern);
  if (x.dtype() != pattern.dtype() || x.dtype() == boolean) call.refuse("numbers of one type", x, pattern);
  const int64_t length = x.shape().back(), period = pattern.shape()[0], repeats = ceil_div(length, period);
  const Tile rows = broadcast(call(pattern), {repeats, period});
  return columns_of(call, reshape(call(rows), {repeats * period}), 0, length);
}

}  // namespace

Tile fully_connected(const Tile& x, const Tile& weights, const std::optional<Tile>& bias, detail::Where where) {
  const Call call{"fully_connected", where};
  if (x.rank() < 1 || weights.rank() != 2 || x.shape().back() != weights.shape()[0])
    call.refuse("an input [..., K] and weights [K, N]", x, weights);
  return add_product(call, x, weights, first_sum(call, x, weights, bias, x.shape()));
}

Tile convolution(const Tile& image, const Tile& weights, const std::optional<Tile>& bias, const Shape& stride,
                 detail::Where where) {
  const Call call{"convolution", where};
  const Shape filter = weights.shape();
  if (image.rank() < 2 || weights.rank() != image.rank() + 1 || filter[filter.size() - 2] != image.shape().back())
    call.refuse("an image [extents..., C] and weights [window..., C, F]", image, weights);
  const Shape window(filter.begin(), filter.end() - 2), matrix(filter.end() - 2, filter.end());
  const Sliding sliding(call, image, window, stride.empty() ? Shape(window.size(), 1) : stride);
  const Tile matrices = reshape(call(weights), {element_count(window) * matrix[0], matrix[1]});
  Tile sum = first_sum(call, image, weights, bias, sliding.shape());
  Shape tap(window.size());
  for (int64_t index = 0; index < element_count(window); ++index, next_index(tap, window))
    sum = add_product(call, sliding.under(tap), slice(call(matrices), {index * matrix[0], 0}, matrix), sum);
  return sum;
}

Pooled max_pool(const Tile& image, const Shape& window, const Shape& stride, detail::Where where) {
  const Call call{"max_pool", where};
  const Sliding sliding(call, image, window, stride.empty() ? window : stride);
  Shape tap(window.size());
  Tile best = sliding.under(tap);
  Tile position = zeros(sliding.shape(), i32, where);
  for (int64_t index = 1; next_index(tap, window); ++index) {
    const Tile next = sliding.under(tap);
    // Only a NaN differs from itself. The first stays, and a later one is not at most the best.
    const Tile stays = is_float(image.dtype()) ? call(call(next) <= best) | (call(best) != best) : call(next) <= best;
    best = select(call(stays), best, next);
    position = select(call(stays), position, index);
  }
  return {best, cast(call(position), i64)};
}

// Each value must move as far as there are gaps before it. It does so one bit of that distance at a time, the lowest
// first, and no two ever meet. That takes a few whole-tile ops a bit, where a scatter would take a store an element.
Compacted compact(const Tile& values, const Tile& mask, detail::Where where) {
  const Call call{"compact", where};
  if (values.rank() < 1 || mask.dtype() != boolean || mask.shape() != values.shape())
    call.refuse("values with at least one axis, and a boolean mask of their shape", values, mask);
  Tile kept = select(call(mask), values, 0);
  Tile distance = select(call(mask), prefix_sum(call(cast(call(!call(mask)), i32)), -1), 0);
  for (int64_t bit = 1; bit < values.shape().back(); bit *= 2) {
    const Tile leaves = call(call(distance) & bit) != 0;
    const Tile arrives = shifted_to_front(call, leaves, bit);
    for (Tile* moved : {&kept, &distance})
      *moved = select(call(arrives), shifted_to_front(call, *moved, bit), select(call(leaves), 0, *moved));
  }
  return {kept, count(call(mask), -1)};
}

Tile add_repeated(const Tile& x, const Tile& pattern, detail::Where where) {
  const Call call{"add_repeated", where};
  return call(x) + repeated(call, x, pattern);
}

Tile multiply_repeated(const Tile& x, const Tile& pattern, detail::Where where) {
  const Call call{"multiply_repeated", where};
  return call(x) * repeated(call, x, pattern);
}

}  // namespace tegula
