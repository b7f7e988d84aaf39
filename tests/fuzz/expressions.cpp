// Random expressions of a given type and shape.

#include <algorithm>

#include "base/internals.hpp"
#include "base/shape.hpp"
#include "generator.hpp"

namespace tegula::fuzz {
namespace {

// Up to here, every integer is a value of the type.
double exact_limit(DType type) { return type == bf16 ? 256 : type == f16 ? 2048 : 1 << 24; }

Value bounded(const Tile& tile, double bound) { return {tile, bound <= exact_limit(tile.dtype()) ? bound : unbounded}; }

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(), [](int64_t a, int64_t b) { return a == b || a == 1; });
}

Tile settle_zeros(const Tile& tile) { return is_float(tile.dtype()) ? tile + 0 : tile; }

}  // namespace

Tile constant_tile(Word word, DType type) { return detail::constant({{type, word}}, {}, detail::Where::current()); }

Value converted(const Value& value, DType type) {
  const DType from = value.tile.dtype();
  const double bound = is_float(from) ? value.bound : from == boolean ? 1 : size_of(from) == 1 ? 255 : unbounded;
  return bounded(cast(value.tile, type), bound);
}

Value within(const Value& value, double bound) {
  const DType type = value.tile.dtype();
  if (!is_float(type) || value.bound <= bound) return value;
  return {cast(cast(value.tile, i32) % (small_bound + 1), type), small_bound};
}

// Sums and extremes may give either zero. A case settles the sign where it arises, or else only where it would matter.
Tile Generator::loose_zeros(const Tile& tile) const { return case_.signed_zeros ? settle_zeros(tile) : tile; }
Tile Generator::fixed_zeros(const Tile& tile) const { return case_.signed_zeros ? tile : settle_zeros(tile); }

Value Generator::expression(DType type, const Shape& shape, int depth) {
  std::optional<Value> result;
  part([&] {
    result.emplace(depth <= 0 || random_.percent(12) ? leaf(type, shape) : operation(type, shape, depth - 1));
  });
  if (!result) return {full(shape, true, type), 1};
  if (random_.percent(10)) scope_->constants.push_back(*result);
  return *result;
}

Value Generator::small_expression(DType type, const Shape& shape, int depth) {
  const bool before = std::exchange(prefers_small_, true);
  const Value value = within(expression(type, shape, depth), 255);
  prefers_small_ = before;
  return value;
}

Value Generator::operation(DType type, const Shape& shape, int depth) {
  if (type == boolean && random_.percent(55)) return random_.percent(15) ? in_bounds(shape) : comparison(shape, depth);
  switch (random_.below(20)) {
    case 0:
    case 1: return unary(expression(type, shape, depth));
    case 2:
    case 3: return converted(expression(any_type(), shape, depth), type);
    case 4: {
      const Value mask = expression(boolean, narrowed(shape), depth);
      const Value a = expression(type, shape, depth);
      const Value b = expression(type, narrowed(shape), depth);
      return {select(mask.tile, a.tile, b.tile), std::max(a.bound, b.bound)};
    }
    case 5: return reinterpreted(type, shape, depth);
    case 6:
    case 7:
    case 8:
    case 9: return rearranged(type, shape, depth);
    case 10:
    case 11: return reduced(type, shape, depth);
    case 12: return gathered(type, shape, depth);
    case 13: return random_.percent(50) ? call(type, shape, depth) : accumulated(type, shape);
    default: {
      const Value a = expression(type, shape, depth);
      const Value b = random_.percent(25) ? literal(type, {}) : expression(type, narrowed(shape), depth);
      return random_.percent(50) ? binary(a, b) : binary(b, a);
    }
  }
}

Value Generator::leaf(DType type, const Shape& shape) {
  std::vector<const Value*> fitting;
  for (const auto* values : {&scope_->variables, &scope_->constants})
    for (const Value& value : *values)
      if (broadcasts_to(value.tile.shape(), shape))
        fitting.insert(fitting.end(), value.tile.shape() == shape ? 4 : 1, &value);
  if (!fitting.empty() && random_.percent(45)) {
    const Value value = converted(*random_.element(fitting), type);
    return {broadcast(value.tile, shape), value.bound};
  }
  if (random_.percent(12)) return literal(type, shape);
  if (!shape.empty() && random_.percent(8)) {
    const int axis = static_cast<int>(random_.below(shape.size()));
    return converted({iota(shape, axis) + index(-3, 3)}, type);
  }
  return loaded(type, shape);
}

Value Generator::literal(DType type, const Shape& shape) {
  const bool small = prefers_small_ || random_.percent(60);
  const double bound = small ? small_bound : unbounded;
  if (!scope_->in_function && random_.percent(20))
    return {broadcast(scalar_argument(type, random_word(random_, type, small)), shape), bound};
  const Shape distinct = element_count(shape) <= 100 && random_.percent(50) ? shape : Shape{};
  std::vector<detail::Number> numbers(element_count(distinct));
  for (detail::Number& element : numbers) element = {type, random_word(random_, type, small)};
  return {broadcast(detail::constant(numbers, distinct, detail::Where::current()), shape), bound};
}

// A shape that broadcasts to the given one.
Shape Generator::narrowed(const Shape& shape) {
  if (random_.percent(60)) return shape;
  Shape result(shape.begin() + (random_.percent(50) ? 0 : random_.between(0, std::ssize(shape))), shape.end());
  for (int64_t& extent : result)
    if (random_.percent(35)) extent = 1;
  return result;
}

Value Generator::unary(const Value& a) {
  const DType type = a.tile.dtype();
  if (type == boolean) return {!a.tile};
  switch (random_.below(is_float(type) ? 6 : 3)) {
    case 0: return {-a.tile, a.bound};
    case 1: return {abs(a.tile), a.bound};
    case 2: return {is_float(type) ? floor(a.tile) : ~a.tile, a.bound};
    case 3: return {ceil(a.tile), a.bound};
    case 4: return {round(a.tile), a.bound};
    default: return {sqrt(random_.percent(80) ? abs(a.tile) : a.tile)};
  }
}

Value Generator::binary(const Value& a, const Value& b) {
  const DType type = a.tile.dtype();
  const int64_t first = type == boolean ? 10 : is_float(type) ? 0 : random_.between(0, 1) * 3;
  switch (random_.between(first, type == boolean ? 14 : is_float(type) ? 11 : 17)) {
    case 0:
    case 1:
    case 2:
    case 3: return bounded(a.tile + b.tile, a.bound + b.bound);
    case 4:
    case 5: return bounded(a.tile - b.tile, a.bound + b.bound);
    case 6:
    case 7: {
      // Only an exact product is the same whether or not it contracts with a sum.
      if (a.bound * b.bound <= exact_limit(type)) return {a.tile * b.tile, a.bound * b.bound};
      const Value left = within(a, small_bound);
      return {left.tile * within(b, small_bound).tile, small_bound * small_bound};
    }
    case 8: return {abs(a.tile * b.tile)};
    case 9: return {a.tile / fixed_zeros(b.tile)};
    case 10: return {loose_zeros(minimum(a.tile, b.tile)), std::max(a.bound, b.bound)};
    case 11: return {loose_zeros(maximum(a.tile, b.tile)), std::max(a.bound, b.bound)};
    case 12: return {a.tile & b.tile};
    case 13: return {a.tile | b.tile};
    case 14: return {a.tile ^ b.tile};
    case 15: return {a.tile % b.tile};
    case 16: return {a.tile << b.tile};
    default: return {a.tile >> b.tile};
  }
}

Value Generator::comparison(const Shape& shape, int depth) {
  const DType type = any_type();
  const Tile a = expression(type, shape, depth).tile;
  const Tile b = expression(type, narrowed(shape), depth).tile;
  using Comparison = Tile (*)(Operand, Operand);
  return {random_.one_of<Comparison>({tegula::operator==, tegula::operator!=, tegula::operator<, tegula::operator<=,
                                      tegula::operator>, tegula::operator>=})(a, b)};
}

Value Generator::reinterpreted(DType type, const Shape& shape, int depth) {
  if (type == boolean) return comparison(shape, depth);
  DType from = boolean;
  while (from == boolean || size_of(from) != size_of(type)) from = random_.element(all_dtypes);
  const Tile source = fixed_zeros(expression(from, shape, depth).tile);
  // The bits of a NaN are not fixed.
  return {bitcast(is_float(from) ? select(source != source, 1, source) : source,
                  type)};  // NOLINT(misc-redundant-expression)
}

Value Generator::rearranged(DType type, const Shape& shape, int depth) {
  const auto from = [&](const Shape& source, const std::function<Tile(const Tile&)>& rearrange) {
    const Value value = expression(type, source, depth);
    return Value{rearrange(value.tile), value.bound};
  };
  const size_t rank = shape.size();
  Shape source = shape;
  switch (rank == 0 ? 0 : random_.below(5)) {
    case 0: {
      source.clear();
      int64_t left = element_count(shape);
      while (source.size() < 3 && random_.percent(65)) {
        source.push_back(std::gcd(left, random_.percent(50) && rank > 0 ? random_.element(shape) : any_extent()));
        left /= source.back();
      }
      source = with_axis(source, random_.below(source.size() + 1), left);
      return from(source, [&](const Tile& tile) { return reshape(tile, shape); });
    }
    case 1: return from(narrowed(shape), [&](const Tile& tile) { return broadcast(tile, shape); });
    case 2: {
      const std::vector<int> order = random_.permutation(rank);
      for (size_t axis = 0; axis < rank; ++axis) source[order[axis]] = shape[axis];
      return from(source, [&](const Tile& tile) { return transpose(tile, order); });
    }
    case 3: {
      Shape at(rank, 0);
      Shape step(rank, 1);
      for (size_t axis = 0; axis < rank && element_count(source) < 1500; ++axis) {
        step[axis] = random_.one_of({1, 1, 1, 2, 3, -1, -2});
        const int64_t reach = (shape[axis] - 1) * std::abs(step[axis]);
        const int64_t before = random_.one_of({0, 0, 1, 3});
        at[axis] = before + (step[axis] < 0 ? reach : 0);
        source[axis] = before + reach + random_.between(1, 2);
      }
      return from(source, [&](const Tile& tile) { return slice(tile, at, shape, step); });
    }
    default: {
      const size_t axis = random_.below(rank);
      std::vector<Tile> pieces;
      double bound = 0;
      for (int64_t left = shape[axis]; left > 0; left -= source[axis]) {
        source[axis] = pieces.size() == 2 ? left : random_.between(1, left);
        const Value piece = expression(type, source, depth);
        pieces.push_back(piece.tile);
        bound = std::max(bound, piece.bound);
      }
      return {concatenate(pieces, static_cast<int>(axis)), bound};
    }
  }
}

Value Generator::reduced(DType type, const Shape& shape, int depth) {
  if (type != boolean && !shape.empty() && random_.percent(20)) {
    const size_t axis = random_.below(shape.size());
    const Value terms = small_expression(type, shape, depth);
    return bounded(loose_zeros(prefix_sum(terms.tile, static_cast<int>(axis))),
                   terms.bound * static_cast<double>(shape[axis]));
  }
  if (shape.size() >= 4) return leaf(type, shape);
  const int axis = static_cast<int>(random_.below(shape.size() + 1));
  const int64_t length = std::clamp<int64_t>(2500 / element_count(shape), 1, any_extent());
  const bool keeps = axis < std::ssize(shape) && shape[axis] == 1;
  Shape source = keeps ? shape : with_axis(shape, axis, 0);
  source[axis] = length;
  const ReducedAxis kept = keeps ? keep : ReducedAxis::drop;
  switch (random_.between(0, type == boolean ? 3 : 5)) {
    case 0: return converted({argmax(expression(any_type(), source, depth).tile, axis, kept)}, type);
    case 1: return converted({count(expression(any_type(), source, depth).tile, axis, kept)}, type);
    case 2:
    case 3: {
      const Value value = expression(type, source, depth);
      return {loose_zeros(random_.percent(50) ? max(value.tile, axis, kept) : min(value.tile, axis, kept)),
              value.bound};
    }
    default: {
      const Value terms = small_expression(type, source, depth);
      return bounded(loose_zeros(sum(terms.tile, axis, kept)), terms.bound * static_cast<double>(length));
    }
  }
}

}  // namespace tegula::fuzz
