// Random matrix products and running sums, in the forms that back ends look for and in near misses of them.

#include <algorithm>

#include "base/shape.hpp"
#include "generator.hpp"
#include "tegula/block_scaled.hpp"

namespace tegula::fuzz {

// How one operand of an mma is made on each trip.
struct Generator::Factor {
  enum class Form : std::uint8_t {
    plain,
    padded,
    transposed,
    computed,
    widened,
    cut,
    stepped,
    staged,
    invariant,
    exchanged
  };

  Form form;
  DType type;
  Shape shape;
  Place place;
  Tile invariant;
};

Generator::Factor Generator::factor(DType type, const Shape& extents, const Shape& shape, bool is_second) {
  using enum Factor::Form;
  Factor::Form form = plain;
  if (random_.percent(case_.only_multiplies && is_second ? 60 : 20)) form = exchanged;
  else if (random_.percent(45))
    form = random_.one_of({padded, transposed, computed, widened, cut, stepped, staged, invariant});
  Shape stored = extents;
  if (form == transposed) std::ranges::reverse(stored);
  if (form == stepped) stored[0] *= 2;
  const DType stored_type = form == widened && is_float(type) ? random_.one_of({f16, bf16, f64}) : type;
  const bool small = is_float(type);
  // Other statements in the loop may store to state.
  const Place place = scope_->instances.front().count <= 4 && random_.percent(8)
                          ? new_state(stored_type, stored, small)
                          : new_input(stored_type, stored, small, is_second && random_.percent(45));
  const Place exact_rank{place.view.rank() > std::ssize(stored) ? place.view[0] : place.view, stored, place.bound};
  return {form, type, shape, exact_rank,
          form == invariant ? within(small_expression(type, shape, 1), small_bound).tile : Tile(0)};
}

// On a GPU each of these passes elements between threads. So it needs shared memory and barriers of its own, in the
// midst of those of the product before or after it. The tile keeps its shape and its bound.
Tile Generator::exchange_elements(const Tile& tile) {
  const bool is_transposed = random_.percent(60);
  const auto turned = [&](const Tile& each) { return is_transposed ? transpose(each) : each; };
  const Tile source = turned(tile);
  const Shape shape = source.shape();
  const int axis = static_cast<int>(random_.below(shape.size()));
  if (shape[axis] == 1 || random_.percent(50)) return turned(select(source == max(source, axis, keep), 0, source));
  Shape head = shape, tail = shape, start(shape.size(), 0);
  head[axis] = start[axis] = random_.between(1, shape[axis] - 1);
  tail[axis] -= head[axis];
  return turned(concatenate({slice(source, start, tail), slice(source, Shape(shape.size(), 0), head)}, axis));
}

// Floats stay within small_bound.
Tile Generator::factor_tile(const Factor& factor, const std::vector<Tile>& at) {
  const View& view = factor.place.view;
  const Shape& shape = factor.shape;
  const Shape origin(shape.size(), 0);
  switch (factor.form) {
    using enum Factor::Form;
    case plain: return load(view, at, shape);
    case padded: return load(view, at, shape, random_.between(1, small_bound));
    case transposed: {
      std::vector<int> reversed(at.size());
      std::iota(reversed.rbegin(), reversed.rend(), 0);
      if (at.size() != shape.size() || random_.percent(50)) return load(view.permute(reversed), at, shape);
      return transpose(load(view, std::vector<Tile>(at.rbegin(), at.rend()), Shape(shape.rbegin(), shape.rend())));
    }
    case computed: return abs(load(view, at, shape)) - 1;
    case widened: return cast(load(view, at, shape), factor.type);
    case cut: {
      Shape larger = shape;
      for (int64_t& extent : larger) ++extent;
      return slice(load(view, at, larger), Shape(shape.size(), random_.between(0, 1)), shape);
    }
    case stepped: {
      Shape steps(at.size(), 1);
      steps[0] = 2;
      return load(view.slice(Shape(at.size(), random_.between(-1, 0)), factor.place.extents, steps), at, shape);
    }
    case staged: {
      const Scratch stage(shape, factor.type);
      store(stage, origin, load(view, at, shape));
      return load(stage, origin, shape);
    }
    case exchanged: {
      const Tile once = exchange_elements(load(view, at, shape));
      return random_.percent(50) ? once : exchange_elements(once);
    }
    case invariant: break;
  }
  return factor.invariant;
}

// The tile at `at` of a product with the given extents.
Value Generator::product(DType type, const Shape& shape, const std::vector<Tile>& at, const Shape& extents) {
  if (type == f32 && shape.size() == 2 && case_.seed % 4 == 0) return scaled_product(shape, at, extents);
  DType a_type = type;
  DType b_type = type;
  if (type == f32 && random_.percent(25)) a_type = b_type = random_.one_of({f16, bf16});
  if (type == i32 && random_.percent(80)) {
    a_type = random_.one_of({u8, i8});
    b_type = random_.one_of({u8, i8});
  }
  const int64_t work = element_count(shape) * scope_->instances.back().count;
  const int64_t depth = case_.only_multiplies ? any_extent() : std::clamp<int64_t>(60000 / work, 1, any_extent());
  const int64_t loops = random_.one_of({0, 1, 1, 1, 2, 2, 3});
  // Some are deep enough that a back end takes them in several batches.
  const int64_t trips = work < 1500 && loops == 1 && random_.percent(25) ? 1200 / depth : 3;
  const int64_t whole_depth =
      random_.percent(40) ? depth * random_.between(1, trips) : random_.between(0, trips * depth);
  constexpr int64_t taps = 2;

  Shape a_shape = shape;
  Shape a_extents = extents;
  a_shape.back() = depth;
  a_extents.back() = whole_depth;
  Shape b_extents{whole_depth, extents.back()};
  if (loops > 1) b_extents = with_axis(b_extents, 0, taps * (loops - 1));
  const Factor a = factor(a_type, a_extents, a_shape, false);
  const Factor b = factor(b_type, b_extents, {depth, shape.back()}, true);

  Tile sum = random_.percent(65) ? zeros(shape, type) : small_expression(type, shape, 0).tile;
  const size_t variation = random_.below(16);
  // As in attention, where a reduction follows each product at once.
  const bool has_exchanged_factor = a.form == Factor::Form::exchanged || b.form == Factor::Form::exchanged;
  const bool is_exchanged = random_.percent(has_exchanged_factor ? 70 : 8);
  // As in a convolution, outer loops shift the rows of the first operand and choose a matrix of the second.
  const auto step = [&](const Tile& k, const Tile& tap) {
    std::vector<Tile> a_at = at;
    a_at.back() = k;
    if (loops > 1) a_at[0] = cast(a_at[0], i64) + tap - 1;
    const Tile left = factor_tile(a, a_at);
    const Tile right = factor_tile(b, loops > 1 ? std::vector{tap, k, at.back()} : std::vector{k, at.back()});
    const Tile before = sum;
    if (variation == 0 && trips == 3) statement(0);
    if (variation == 1) when(k != depth, [&] { sum = mma(left, right, sum); });
    else sum = mma(left, right, sum);
    if (variation == 2) sum = mma(left, right, sum);
    if (variation == 3) sum = sum - 1;
    if (is_exchanged) sum = exchange_elements(sum);
    if (variation == 4) observe({loose_zeros(random_.percent(50) ? sum : before)});
  };
  const std::function<void(int64_t, const Tile&)> nest = [&](int64_t left, const Tile& tap) {
    if (left > 1) {
      for (auto i : range(number(taps))) nested([&] { nest(left - 1, tap * taps + i); });
    } else if (random_.percent(12)) {
      for (auto k : range(whole_depth - depth, -depth, -depth)) nested([&] { step(k, tap); });
    } else {
      for (auto k : range(0, number(whole_depth), depth)) nested([&] { step(k, tap); });
    }
  };
  if (loops == 0) step(index(0, 1), 0);
  else nest(loops, 0);
  // Rounding to a 16-bit type leaves an integer, but the bound would be past what the type holds exactly.
  return {loose_zeros(sum), is_half(type) ? unbounded : 65536};
}

// The same with quantised weights. It is so shallow that every sum is an exact integer.
Value Generator::scaled_product(const Shape& shape, const std::vector<Tile>& at, const Shape& extents) {
  constexpr int64_t block = 16;
  const int bits = random_.one_of({2, 4, 8});
  const int64_t blocks = random_.between(1, 2), trips = random_.between(0, 3 / blocks), in_word = 32 / bits;
  const int64_t depth = blocks * block;
  const auto matrix = [&](DType type, int64_t rows) {
    return factor(type, {trips * rows, extents[1]}, {rows, shape[1]}, true);
  };
  const Factor a = factor(random_.one_of({i8, f32}), {extents[0], trips * depth}, {shape[0], depth}, false);
  const Factor words = matrix(u32, depth / in_word), scales = matrix(random_.one_of({f16, bf16, f32}), blocks);
  const Factor zero_points = matrix(random_.one_of({f16, f32}), blocks);
  const bool has_zeros = random_.percent(50);
  Tile sum = random_.percent(65) ? zeros(shape, f32) : small_expression(f32, shape, 0).tile;
  for (auto trip : range(number(trips)))
    nested([&] {
      const auto right = [&](const Factor& each) { return factor_tile(each, {trip * each.shape[0], at[1]}); };
      BlockScaled weights{right(words), right(scales), bits};
      if (has_zeros) weights.zeros = right(zero_points);
      const Tile left = factor_tile(a, {at[0], trip * depth});
      sum = a.type == f32 ? mma(left, weights, sum)
                          : mma(QuantisedRows{left, full({shape[0], blocks}, 2, f32)}, weights, sum);
    });
  return {loose_zeros(sum), unbounded};
}

Value Generator::accumulated(DType type, const Shape& shape) {
  if (type == boolean || scope_->in_function || shape.size() > 4) return leaf(type, shape);
  if (shape.size() >= 2 && random_.percent(80)) {
    Shape extents = extents_around(shape);
    if (extents.size() > shape.size()) extents.erase(extents.begin());
    return product(type, shape, position({inputs_.front().view, extents}, shape), extents);
  }
  constexpr int64_t most_terms = 40;
  const Place terms = new_input(type, with_axis(shape, 0, random_.between(0, most_terms)), is_float(type));
  Tile total = zeros(shape, type);
  for (auto i : range(terms.view.extent(0))) total += load(terms.view[i], Shape(shape.size(), 0), shape);
  return {loose_zeros(total), most_terms * small_bound};
}

}  // namespace tegula::fuzz
