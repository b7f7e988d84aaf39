// Random views, and reads and writes through them that hang over every edge.

#include <algorithm>

#include "base/shape.hpp"
#include "generator.hpp"

namespace tegula::fuzz {
namespace {

std::optional<Space> space_of_part(const Place& whole) {
  return whole.space && sim::is_in_dram(*whole.space) ? whole.space : std::nullopt;
}

}  // namespace

// The given number, often hidden from the compiler.
Tile Generator::number(int64_t value) {
  return scope_->in_function || random_.percent(70) ? Tile(value) : scalar_argument(i64, value);
}

// Usually in or near the range.
Tile Generator::index(int64_t low, int64_t high) {
  constexpr int64_t one = 1;
  if (random_.percent(2))
    return number(random_.one_of({lowest(i64), lowest(i64) + 2, highest(i64), highest(i64) - 2, one << 31, one << 32,
                                  -(one << 32), one << 61, one << 62}));
  const int64_t value = random_.between(low, high);
  if (scope_->indices.empty() || random_.percent(65)) return number(value);
  const Tile known = random_.element(scope_->indices);
  return random_.percent(50) ? known % (high - low + 1) + low : known * random_.one_of({1, 1, 2, -1}) + value;
}

std::vector<Tile> Generator::position(const Place& place, const Shape& shape) {
  const size_t leading = place.extents.size() - shape.size();
  std::vector<Tile> at;
  for (size_t axis = 0; axis < place.extents.size(); ++axis) {
    const int64_t length = axis < leading ? 1 : shape[axis - leading];
    const int64_t last = place.extents[axis] - length;
    const int64_t overhang = random_.percent(length == 1 ? 10 : 35) ? length / 2 + 1 : 0;
    if (random_.percent(25)) at.emplace_back(0);
    else at.push_back(index(std::min<int64_t>(last, 0) - overhang, std::max<int64_t>(last, 0) + overhang));
    if (random_.percent(3)) at.back() = cast(at.back(), random_.one_of({i32, u8, i16}));
  }
  return at;
}

std::vector<Tile> Generator::index_tiles(const Place& place, const Shape& shape, int depth) {
  std::vector<Tile> indices;
  for (const int64_t extent : place.extents) {
    const DType type = random_.one_of({i64, i64, i32, u8, u64});
    const Tile any = expression(type, indices.empty() ? shape : narrowed(shape), depth).tile;
    const int64_t modulus = std::min<int64_t>(extent + 1, 100);
    indices.push_back(random_.percent(10) ? any : random_.percent(25) ? any % modulus : abs(any) % modulus);
  }
  return indices;
}

Place Generator::derive(const Place& place, bool for_writing) {
  const size_t rank = place.extents.size();
  Shape extents = place.extents;
  const auto as = [&](const View& view) {
    return Place{view, extents, place.bound, place.writable, space_of_part(place)};
  };
  switch (random_.below(7)) {
    case 0:
      if (rank == 0) return place;
      extents.erase(extents.begin());
      return as(place.view[index(0, std::max<int64_t>(place.extents[0] - 1, 0))]);
    case 1: {
      const std::vector<int> order = random_.permutation(rank);
      for (size_t axis = 0; axis < rank; ++axis) extents[axis] = place.extents[order[axis]];
      return as(place.view.permute(order));
    }
    case 2: {
      if (rank == 0 || rank > 4 || avoids_splits_) return place;
      const size_t axis = random_.below(rank);
      const int64_t inner = random_.one_of({1, 2, 3, 4, 8, 16});
      extents[axis] = ceil_div(extents[axis], inner);
      extents = with_axis(extents, axis + 1, inner);
      return as(place.view.split(static_cast<int>(axis), inner));
    }
    case 3: {
      if (for_writing || rank > 4) return place;
      const size_t axis = random_.below(rank + 1);
      extents = with_axis(extents, axis, any_extent());
      const View view = place.view.broadcast(static_cast<int>(axis), number(extents[axis]));
      return {view, extents, place.bound, false, space_of_part(place)};
    }
    default: {
      std::vector<Tile> at;
      std::vector<Tile> lengths;
      Shape steps;
      for (int64_t& extent : extents) {
        steps.push_back(random_.one_of({1, 1, 1, 1, 1, 2, 3, -1, -2}));
        const int64_t start = steps.back() < 0 ? extent - 1 : 0;
        const int64_t slack = std::min<int64_t>(extent / 3, 4);
        at.push_back(index(start - slack, start + slack));
        extent = ceil_div(extent, std::abs(steps.back()));
        lengths.push_back(random_.percent(3) ? number(random_.between(-2, 0)) : index(extent - slack, extent + 2));
      }
      return as(place.view.slice(at, lengths, steps));
    }
  }
}

Place Generator::view_of(const Place& place, size_t least_rank, bool for_writing) {
  if (random_.percent(45)) return view_of(derive(place, for_writing), least_rank, for_writing);
  if (place.extents.size() >= least_rank) return place;
  const int64_t extent = any_extent() + 8;
  const View wider = place.view.broadcast(0, extent);
  return view_of({wider, with_axis(place.extents, 0, extent), place.bound, false, space_of_part(place)}, least_rank,
                 false);
}

// The extents of a buffer that a tile of this shape mostly fits.
Shape Generator::extents_around(const Shape& shape) {
  Shape extents = shape;
  for (int64_t& extent : extents) {
    if (random_.percent(70)) extent = std::max<int64_t>(extent + random_.between(-2, extent / 2 + 3), 1);
    if (random_.percent(1)) extent = 0;
  }
  return extents.size() < 4 && random_.percent(25) ? with_axis(extents, 0, random_.between(1, 4)) : extents;
}

// Of another type only if it must be, or if that reads what the kernel has written.
Place Generator::readable(DType type, const Shape& shape) {
  if (scope_->in_function || (!scope_->places.empty() && random_.percent(30)))
    return view_of(random_.element(scope_->places), shape.size(), false);
  for (const Place& input : inputs_)
    if (input.view.dtype() == type && input.extents.size() >= shape.size() && random_.percent(25))
      return view_of(input, shape.size(), false);
  const Shape extents = extents_around(shape);
  const bool small = is_float(type) && (prefers_small_ || random_.percent(35));
  return view_of(new_input(type, extents, small, extents.size() >= 2 && random_.percent(8)), shape.size(), false);
}

Place Generator::writable() {
  std::vector<const Place*> places;
  for (const Place& place : scope_->places)
    if (place.writable) places.push_back(&place);
  if (!places.empty() && random_.percent(70)) return *random_.element(places);
  const DType type = any_type();
  const Shape shape = any_shape(random_.between(1, 3), 1000);
  const bool small = random_.percent(25);
  return scope_->in_function || random_.percent(35) ? new_scratch(type, shape, small) : new_state(type, shape, small);
}

Place Generator::new_scratch(DType type, const Shape& shape, bool small) {
  const double bound = small ? small_bound : unbounded;
  const Place place = in_items_ || in_called_function_ ? Place{Private(shape, type), shape, bound, true, Space::core}
                                                       : empty_scratch(type, shape, bound, private_space());
  store(place.view, Shape(shape.size(), 0), storable(place, shape, 0).tile);
  return scope_->places.emplace_back(place);
}

Value Generator::padded_load(const Place& place, const std::vector<Tile>& at, const Shape& shape) {
  if (random_.percent(50)) return {load(place.view, at, shape), place.bound};
  if (!prefers_small_ && random_.percent(30))
    return {load(place.view, at, shape, random_.one_of({Pad::lowest, Pad::highest}))};
  const Value pad = random_.percent(80) ? literal(place.view.dtype(), {}) : expression(place.view.dtype(), {}, 0);
  return {load(place.view, at, shape, pad.tile), std::max(place.bound, pad.bound)};
}

Value Generator::loaded(DType type, const Shape& shape) {
  const Place place = readable(type, shape);
  const std::vector<Tile> at = position(place, shape);
  if (random_.percent(4)) prefetch(place.view, at, shape);
  if (!at.empty() && random_.percent(8))
    scope_->indices.push_back(place.view.extent(static_cast<int>(random_.below(at.size()))));
  return converted(padded_load(place, at, shape), type);
}

Value Generator::gathered(DType type, const Shape& shape, int depth) {
  const Place place = readable(type, any_shape(random_.between(1, 2)));
  const std::vector<Tile> indices = index_tiles(place, shape, std::min(depth, 1));
  const Value pad = literal(place.view.dtype(), {});
  return converted({gather(place.view, indices, pad.tile), std::max(place.bound, pad.bound)}, type);
}

Value Generator::in_bounds(const Shape& shape) {
  const Place place = readable(f32, shape);
  return {valid(place.view, position(place, shape), shape)};
}

Value Generator::storable(const Place& place, const Shape& shape, int depth) {
  return within(expression(place.view.dtype(), shape, depth), place.bound);
}

void Generator::store_somewhere() {
  const Place place = view_of(writable(), 0, true);
  const Shape shape = any_shape(random_.between(0, std::min<int64_t>(std::ssize(place.extents), 3)));
  const Value value = storable(place, shape, 2);
  store(place.view, position(place, shape), value.tile);
}

// A load is a snapshot, whether the store is of its own result or comes between the load and its use.
void Generator::overwrite_after_load() {
  const Place target = writable();
  const Place& other = random_.element(scope_->places);
  const size_t rank = std::min<size_t>(target.extents.size(), 3);
  const Place source = view_of(other.view.dtype() == target.view.dtype() ? other : target, rank, false);
  const Shape shape = any_shape(rank);
  const Value before = padded_load(source, position(source, shape), shape);
  const Value changed =
      random_.percent(30) ? before : binary(before, expression(before.tile.dtype(), narrowed(shape), 0));
  const Tile stored = within(random_.percent(20) ? storable(target, shape, 0) : changed, target.bound).tile;
  const Tile moved = random_.percent(20) ? transpose(stored) : stored;
  store(target.view, position(target, moved.shape()), moved);
  if (random_.percent(50)) observe(before);
  if (random_.percent(50)) observe(padded_load(target, position(target, shape), shape));
}

void Generator::scatter_somewhere() {
  const Place place = view_of(writable(), 0, true);
  if (place.extents.empty()) return;
  const DType type = place.view.dtype();
  const bool adds = type != boolean && (is_integer(type) || place.bound == unbounded) && random_.percent(50);
  const bool whole_tile = adds && random_.percent(35);
  const Shape shape = any_shape(whole_tile ? 1 : random_.between(0, 2), 200);
  const std::vector<Tile> indices = whole_tile ? position(place, shape) : index_tiles(place, shape, 1);
  const Tile values = storable(place, whole_tile ? shape : narrowed(shape), 1).tile;
  if (adds)
    observe({(is_float(type) ? atomic_add : random_.one_of({atomic_add, atomic_max, atomic_min}))(place.view, indices,
                                                                                                  values)});
  else scatter(place.view, indices, values);
}

// Every task adds into the same elements, so the old values are not fixed and go unused.
void Generator::add_across_tasks() {
  if (scope_->in_function) return;
  const DType type = random_.one_of({i8, u16, i32, u32, i64, f32, f32, f64});
  const Shape shape = any_shape(random_.between(1, 2), 200);
  const Layout layout = random_layout(random_, extents_around(shape), false);
  const Place totals = buffer({.role = detail::Parameter::in_out, .type = type, .layout = layout, .small = true});
  const std::vector<Tile> indices = random_.percent(40) ? position(totals, shape) : index_tiles(totals, shape, 0);
  atomic_add(totals.view, indices, within(expression(type, shape, 1), small_bound).tile);
}

}  // namespace tegula::fuzz
