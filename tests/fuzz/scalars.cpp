// Random scalar loops and work-items. The interpreter runs them as written, and so judges the vectoriser.

#include <algorithm>

#include "base/shape.hpp"
#include "generator.hpp"
#include "tegula/items.hpp"

namespace tegula::fuzz {

// Near the loop's index, so that trips sometimes meet and sometimes just miss each other.
Tile Generator::subscript(const Stream& stream) {
  if (random_.percent(6)) return cast(scalar(stream, i32, 1).tile, i64) % 40;
  const Tile& moving = random_.percent(90) ? stream.indices.front() : random_.element(stream.indices);
  return moving * random_.one_of({1, 1, 1, 1, 1, 1, 1, 2, -1}) +
         number(random_.percent(60) ? 0 : random_.one_of({1, -1, 2, 5, -9, 70}));
}

Value Generator::scalar(const Stream& stream, DType type, int depth) {
  if (depth <= 0 || random_.percent(20)) {
    if (random_.percent(20))
      return random_.percent(50) ? leaf(type, {}) : converted({random_.element(stream.indices)}, type);
    const Place place =
        random_.percent(35) ? random_.element(stream.places) : new_input(type, {stream.length}, random_.percent(50));
    return converted(padded_load(place, {subscript(stream)}, {}), type);
  }
  const Value a = scalar(stream, type, depth - 1);
  if (random_.percent(20)) return unary(a);
  const Value b = scalar(stream, type, depth - 1);
  return random_.percent(20) ? Value{select(condition(stream), a.tile, b.tile), std::max(a.bound, b.bound)}
                             : binary(a, b);
}

Tile Generator::condition(const Stream& stream) {
  if (random_.percent(25)) return stream.indices.front() < number(random_.between(0, stream.length));
  const DType type = number_type();
  const Tile a = scalar(stream, type, 0).tile;
  return a < scalar(stream, type, 0).tile;
}

// Each variable has one way to change, which the vectoriser may or may not know.
void Generator::update(const Stream& stream, Tile& variable, Tile& companion, size_t way) {
  const DType type = variable.dtype();
  const Tile value = within(scalar(stream, type, 1), way < 3 ? small_bound : unbounded).tile;
  const auto take = [&] {
    variable = value;
    companion = stream.indices.front();
  };
  switch (way) {
    case 0: variable = random_.percent(70) ? variable + value : variable - value; return;
    case 1: variable *= is_float(type) ? select(value < 0, -1, full({}, 1, type)) : value | 1; return;
    case 2: variable = is_float(type) ? variable + 1 : variable + 3; return;
    case 3: variable = maximum(variable, value); return;
    case 4: variable = is_float(type) ? minimum(value, variable) : variable ^ value; return;
    case 5: return take();
    case 6: when(value > variable, take); return;
    case 7: when(value <= variable, take); return;
    default: variable = abs(variable * value) - value;
  }
}

void Generator::scalar_statement(Stream& stream, int depth) {
  const auto some = [&] {
    for (int64_t left = random_.between(1, 2); left > 0; --left) scalar_statement(stream, depth - 1);
  };
  part([&] {
    nested([&] {
      const size_t choice = random_.below(depth > 0 ? 20 : 13);
      if (choice < 6 && !stream.variables.empty()) {
        Stream::Variable& variable = random_.element(stream.variables);
        update(stream, variable.tile, variable.companion, variable.way);
      } else if (choice < 11) {
        const Place& place = stream.places[random_.percent(70) ? 0 : random_.below(stream.places.size())];
        const Tile value = within(scalar(stream, place.view.dtype(), 2), place.bound).tile;
        if (place.writable) store(place.view, {subscript(stream)}, value);
      } else if (choice == 11) {
        const Place totals =
            buffer({.role = detail::Parameter::in_out, .type = i32, .layout = random_layout(random_, {9}, false)});
        const Tile at = scalar(stream, u8, 0).tile % 10;
        random_.one_of({atomic_add, atomic_max, atomic_min})(totals.view, {at}, scalar(stream, i32, 0).tile);
      } else if (choice == 12) {
        if (random_.percent(30) && !only_computes_) break_if(condition(stream) & (stream.indices.front() % 8 == 7));
      } else if (choice < 17) {
        if (random_.percent(60)) when(condition(stream), some);
        else when(condition(stream), some).otherwise(some);
      } else if (choice < 19) {
        for (auto inner : range(random_.percent(50) ? number(random_.between(0, 5)) : stream.indices.front() % 4)) {
          stream.indices.push_back(inner);
          some();
          stream.indices.pop_back();
        }
      } else {
        const Private kept({3}, i64);
        for (int at = 0; at < 3; ++at) store(kept, {at}, subscript(stream));
        stream.indices.push_back(kept(subscript(stream) % 3));
        some();
        stream.indices.pop_back();
      }
    });
  });
}

void Generator::scalar_loop() {
  if (scope_->in_function) return;
  const int64_t most = in_items_ ? 7 : scope_->instances.back().count > 6 ? 33 : 300;
  const int64_t trips = std::min<int64_t>(random_.one_of({0, 3, 4, 7, 16, 33, 64, 65, 100, 150, 300}), most);
  const int64_t step = random_.one_of({1, 1, 1, 1, 2, -1}), first = step < 0 ? trips : random_.between(0, 1);
  Stream stream{.length = std::max<int64_t>(trips * std::abs(step) + random_.between(-2, 3), 1)};
  const auto known = std::ssize(scope_->places);
  new_state(number_type(), {stream.length}, random_.percent(25));
  std::copy_if(scope_->places.begin() + known, scope_->places.end(), std::back_inserter(stream.places),
               [](const Place& place) { return place.extents.size() == 1; });
  if (stream.places.empty()) return;
  for (int64_t left = random_.between(0, 3); left > 0; --left) {
    const DType type = random_.one_of({f32, f32, f64, i32, i64, u8});
    stream.variables.push_back({within(literal(type, {}), small_bound).tile, Tile(int64_t{-1}), random_.below(9)});
  }
  for (auto i : range(number(first), number(first + trips * step), number(step))) {
    stream.indices.push_back(i);
    for (int64_t left = random_.between(1, 3); left > 0; --left) scalar_statement(stream, 2);
  }
  for (const Stream::Variable& variable : stream.variables) {
    observe({loose_zeros(variable.tile)});
    observe({variable.companion});
  }
}

// What it observes is the same for every size of sub-group.
void Generator::cooperate(const Shape& group, const Tile& position) {
  const DType type = random_.one_of({i32, f32, i8, i64});
  const Tile own = within(expression(type, {}, 1), small_bound).tile;
  if (!group.empty() && random_.percent(50)) {
    const Scratch shared(group, type, Space::cluster);
    std::vector<Tile> at, other;
    for (int axis = 0; axis < std::ssize(group); ++axis) {
      at.push_back(local_id(axis));
      other.push_back(random_.percent(30)   ? index(0, group[axis] - 1)
                      : random_.percent(50) ? group[axis] - 1 - at.back()
                                            : at.back() + 1);
    }
    store(shared, at, own);
    barrier(tegula::Scope::group);
    scope_->constants.push_back({load(shared, other, {}), small_bound});
    return observe(scope_->constants.back());
  }
  const Scratch lanes({subgroup_size()}, type);
  if (random_.percent(30) && can_copy(Space::core, Space::global)) {
    const View row = new_input(type, {50}, true).view;
    copy(lanes, row.slice({subgroup_broadcast(position, 0)}, {subgroup_size()}));
    return observe({lanes(lane_id()) == row(subgroup_broadcast(position, 0) + lane_id())});
  }
  store(lanes, {lane_id()}, own);
  barrier(tegula::Scope::subgroup);
  Tile total = zeros({}, type), least = own;
  for (auto lane : range(subgroup_max(lane_id()) + 1)) {
    total += lanes(lane);
    least = minimum(least, lanes(lane));
  }
  observe({(total == subgroup_sum(own)) & (least == subgroup_min(own))});
}

void Generator::items_phase() {
  const size_t rank = random_.one_of({1, 1, 2, 2, 3});
  const bool is_grouped = random_.percent(60);
  const Shape group = is_grouped ? any_shape(rank, random_.percent(15) ? 128 : 32) : Shape();
  Shape extents = any_shape(rank, is_grouped ? 3 : 70);
  if (!is_grouped && rank == 1 && random_.percent(15)) extents = {270};
  for (size_t axis = 0; axis < group.size(); ++axis) extents[axis] *= group[axis];
  std::vector<Tile> counts;
  for (const int64_t extent : extents) counts.push_back(number(extent));

  const int64_t outer = std::exchange(most_instances_, element_count(extents) * 6);
  const bool was_explicit = std::exchange(is_explicit_, false);
  in_items_ = true;
  for (const std::vector<Tile>& ids : detail::LoopRange<std::vector<Tile>>(
           detail::Loop({counts, detail::Where::current()}, true, {}, detail::Where::current()).of_items(group))) {
    Tile item = int64_t{0};
    for (size_t axis = 0; axis < rank; ++axis) item = item * extents[axis] + ids[axis];
    scope_->indices.insert(scope_->indices.end(), ids.begin(), ids.end());
    task_body(item, element_count(extents));
    for (int64_t left = random_.between(0, 2); left > 0; --left) part([&] { cooperate(group, ids.back()); });
    part([&] {
      const Layout layout = random_layout(random_, extents, false);
      const Value value = padded_load(new_input(f32, extents, false), ids, {});
      const View output = buffer({.role = detail::Parameter::in_out, .layout = layout}).view;
      when(expression(boolean, {}, 1).tile, [&] { store(output, ids, value.tile); });
    });
  }
  in_items_ = false;
  is_explicit_ = was_explicit;
  most_instances_ = outer;
}

}  // namespace tegula::fuzz
