// Random copies, asynchronous computation and gangs. All are free of races, and legal on the case's chip.

#include <algorithm>

#include "base/shape.hpp"
#include "generator.hpp"
#include "tegula/async.hpp"
#include "tegula/counters.hpp"
#include "tegula/reports.hpp"

namespace tegula::fuzz {

bool Generator::has(Space space) const { return case_.chip == nullptr || case_.chip->capacity(space) > 0; }

bool Generator::can_copy(std::optional<Space> to, std::optional<Space> from) const {
  return case_.chip == nullptr || (to && from && case_.chip->can_copy(*from, *to));
}

// One in which a scratch is the task's own.
Space Generator::private_space() {
  const Space space = random_.one_of({Space::core, Space::core, Space::weight, Space::spill, Space::cluster});
  const bool needs_gang = case_.chip != nullptr && case_.chip->memory(space).needs_gang;
  return !has(space) || (space == Space::cluster && (in_gang_ || needs_gang)) ? Space::core : space;
}

// A function has no addresses, as two calls of it may be in flight together.
Place Generator::empty_scratch(DType type, const Shape& shape, double bound, Space space) {
  if (scope_->in_function || random_.percent(80)) return {Scratch(shape, type, space), shape, bound, true, space};
  int64_t& end = hand_placed_[space];
  const Address address{std::exchange(end, end + round_up(element_count(shape) * bytes_of(type), widest_alignment))};
  return {Scratch(shape, type, space, address), shape, bound, true, space};
}

Shape Generator::shape_around(const Shape& extents) {
  Shape shape = extents;
  for (int64_t& extent : shape) extent = std::max<int64_t>(extent + random_.one_of({0, 0, 0, -1, 2}), 1);
  while (element_count(shape) > 1000) {
    int64_t& extent = random_.element(shape);
    extent = ceil_div(extent, 2);
  }
  return shape;
}

void Generator::explicit_statement(int depth) {
  switch (random_.below(9)) {
    case 0:
    case 1: return copy_in(depth);
    case 2: return copy_out(depth);
    case 3:
    case 4: return copy_somewhere();
    case 5:
    case 6: return compute_async(depth);
    case 7: return ring(depth);
    default:
      if (random_.percent(70)) return ring(depth);
      check(counter(Counter::bytes_read, Space::core) >= 0, "a count is not negative");
  }
}

// What else happens while an op is in flight cannot reach its memory or its results.
void Generator::finish(const Token& token, int depth) {
  if (depth > 0 && random_.percent(70)) statement(depth - 1);
  if (random_.percent(20)) when(index(0, 1) == 0, [&] { wait(token); });
  if (random_.percent(15)) return wait(async({token}, [] {}));
  wait(token);
}

void Generator::copy_in(int depth) {
  const DType type = any_type();
  const Place from = view_of(new_input(type, any_shape(random_.between(1, 3)), random_.percent(30)), 0, false);
  const Shape shape = shape_around(from.extents);
  const Value pad = literal(type, {});
  std::deque<Place> chain = {from};
  Token token;
  for (const Space space : {private_space(), Space::core, private_space()}) {
    if (!can_copy(space, chain.back().space) || (chain.size() > 1 && random_.percent(60))) continue;
    const Place to = empty_scratch(type, shape, std::max(from.bound, pad.bound), space);
    token = copy_async(to.view, chain.back().view, {token}, pad.tile);
    chain.push_back(to);
  }
  finish(token, depth);
  const Place& last = scope_->places.emplace_back(chain.back());
  observe({load(last.view, Shape(shape.size(), 0), shape)});
}

void Generator::copy_out(int depth) {
  const DType type = any_type();
  const Shape shape = any_shape(random_.between(1, 3));
  const Place from = empty_scratch(type, shape, unbounded, Space::core);
  store(from.view, Shape(shape.size(), 0), expression(type, shape, 1).tile);
  finish(copy_async(own_output(type, shape_around(shape)), from.view, {}, literal(type, {}).tile), depth);
}

// Between places that other statements use too. With no chip to refuse it, they may overlap.
void Generator::copy_somewhere() {
  const Place whole = writable();
  const Place to = view_of(whole, 0, true);
  const DType type = to.view.dtype();
  const Place other = view_of(random_.percent(50) ? whole : random_.element(scope_->places), 0, false);
  const Tile pad = within(literal(type, {}), to.bound).tile;
  if (other.view.dtype() == type && other.view.rank() == to.view.rank() && other.bound <= to.bound &&
      case_.chip == nullptr)
    return copy(to.view, other.view, pad);
  const Shape shape = shape_around(to.extents);
  if (shape.empty() || !can_copy(to.space, Space::core) || !can_copy(Space::core, to.space)) return;
  const Place near = empty_scratch(type, shape, to.bound, Space::core);
  if (random_.percent(50)) {
    store(near.view, Shape(shape.size(), 0), storable(near, shape, 1).tile);
    copy(to.view, near.view, pad);
  } else {
    copy(near.view, to.view, pad);
    observe({load(near.view, Shape(shape.size(), 0), shape)});
  }
}

// The body reaches no memory that anything else writes.
void Generator::in_async(const Value& variable, const std::function<void()>& draw) {
  Scope inner{.variables = {variable},
              .constants = scope_->constants,
              .indices = scope_->indices,
              .places = {},
              .instances = scope_->instances};
  inner.constants.insert(inner.constants.end(), scope_->variables.begin(), scope_->variables.end());
  Scope* const outer = std::exchange(scope_, &inner);
  only_computes_ = true;
  draw();
  only_computes_ = false;
  scope_ = outer;
}

void Generator::compute_async(int depth) {
  const DType type = any_type();
  Value pending = expression(type, any_shape(), 1);
  Token token;
  for (int64_t left = random_.between(1, 2); left > 0; --left) {
    token = async({token}, [&] {
      in_async({pending.tile}, [&] {
        if (random_.percent(50)) statement(std::min(depth, 1));
        assign();
        pending.tile = scope_->variables.front().tile;
      });
    });
  }
  finish(token, depth);
  observe(scope_->constants.emplace_back(Value{pending.tile}));
}

// A stream through a few slots, with the next load started early, or else with everything asynchronous.
void Generator::ring(int depth) {
  const DType type = any_type();
  const int count = static_cast<int>(random_.between(2, 3));
  const int64_t width =
      case_.chip != nullptr ? round_up(any_extent(), ceil_div(case_.chip->alignment, bytes_of(type))) : any_extent();
  const int64_t trips = std::min(random_.between(0, 5), most_instances_ / scope_->instances.back().count);
  const int64_t length = std::max<int64_t>(trips * width - random_.between(0, width - 1), 0);
  const Place x = new_input(type, {length}, random_.percent(50));
  const View y = own_output(type, {length});
  const View in = empty_scratch(type, {count, width}, x.bound, Space::core).view;
  const View out = empty_scratch(type, {count, width}, unbounded, Space::core).view;
  const Value other = expression(type, {width}, 0);
  const auto piece = [&](const View& view, const Tile& trip) { return view.slice({trip * width}, {width}); };
  const bool is_asynchronous = random_.percent(50);

  Tokens loaded(count), computed(count), stored(count);
  if (!is_asynchronous) loaded[0] = copy_async(in[0], piece(x.view, 0));
  for (auto trip : range(number(trips)).stages(any_stages())) {
    const Tile turn = trip % count, next = (trip + 1) % count;
    const auto compute = [&] { store(out[turn], {0}, binary({load(in[turn], {0}, {width}), x.bound}, other).tile); };
    if (is_asynchronous) {
      loaded[turn] = copy_async(in[turn], piece(x.view, trip), {computed[turn]});
      computed[turn] = async({loaded[turn], stored[turn]}, compute);
    } else {
      loaded[next] = copy_async(in[next], piece(x.view, trip + 1));
      wait({loaded[turn], stored[turn]});
      compute();
    }
    stored[turn] = copy_async(piece(y, trip), out[turn], {computed[turn]});
    if (depth > 0 && trips > 0) in_loop(trip, trips, [&] { statement(depth - 1); });
  }
  wait(loaded);
  wait(stored);
}

void Generator::gang_phase() {
  const int most_cores = case_.chip != nullptr ? case_.chip->cores_per_cluster : 5;
  Gang gang{.clusters = random_.one_of({1, 1, 2, 4}), .cores = static_cast<int>(random_.between(1, most_cores))};
  if (case_.chip != nullptr && gang.clusters > case_.chip->clusters) gang.clusters = 1;
  if (gang.clusters == 4) gang.cores = std::min(gang.cores, 2);
  const int64_t size = int64_t{gang.clusters} * gang.cores, count = size * (size > 4 ? 1 : random_.between(1, 3));
  in_gang_ = true;
  for (auto [task] : tasks({number(count)}, gang)) {
    scope_->indices.insert(scope_->indices.end(), {task, core_id(), cluster_id()});
    task_body(task, count);
  }
  in_gang_ = false;
}

// Each task writes its own part of shared memory, and then reads any. All of a gang's tasks come here together.
void Generator::exchange() {
  const Instance task = scope_->instances.front();
  const DType type = any_type();
  const Shape shape = any_shape(random_.between(1, 2), 100), origin(shape.size(), 0);
  const bool on_chip = has(Space::cluster) && random_.percent(65);
  const tegula::Scope scope = !on_chip && random_.percent(70) ? tegula::Scope::gang : tegula::Scope::cluster;
  const int64_t size = int64_t{core_count()} * (scope == tegula::Scope::gang ? cluster_count() : 1);
  const auto of_this_group = [&] {
    const Layout layout = random_layout(random_, with_axis(shape, 0, task.count), false);
    const View all = buffer({.role = detail::Parameter::in_out, .type = type, .layout = layout}).view;
    return all.split(0, size)[task.number / size];
  };
  const View shared =
      on_chip ? empty_scratch(type, with_axis(shape, 0, size), unbounded, Space::cluster).view : of_this_group();

  const auto round = [&] {
    store(shared[task.number % size], origin, expression(type, shape, 1).tile);
    barrier(random_.percent(20) ? tegula::Scope::gang : scope);
    observe({load(shared[(task.number + index(0, size)) % size], origin, shape)});
    scope_->places.push_back({shared, with_axis(shape, 0, size), unbounded, false, std::nullopt});
    statement(1);
  };
  const auto round_and_release = [&] {
    round();
    barrier(scope);
  };
  const int64_t trips = std::min<int64_t>(3, most_instances_ / task.count);
  if (random_.percent(40)) return round();
  if (random_.percent(25)) when(number(random_.between(0, 3)) != 0, [&] { nested(round_and_release); });
  else
    for (auto trip : range(number(trips)).stages(any_stages())) in_loop(trip, trips, round_and_release);
}

}  // namespace tegula::fuzz
