// Random phases, control flow and assignments.

#include <algorithm>

#include "base/shape.hpp"
#include "generator.hpp"
#include "tegula/reports.hpp"

namespace tegula::fuzz {

void Generator::kernel() {
  case_.parts.clear();
  case_.signed_zeros = random_.percent(30);
  case_.is_strict = random_.percent(30);
  is_explicit_ = random_.percent(45);
  // The host evaluates these as well.
  const Tile extent = new_input(f32, any_shape(2), true).view.extent(0);
  scope_->indices.push_back((extent + number(3)) / 4);
  if (random_.percent(20)) require(extent > 0, "the first input is not empty");
  if (random_.percent(30)) {
    const Value a = literal(any_type(), {});
    scope_->constants.push_back(binary(a, converted({extent}, a.tile.dtype())));
  }
  if (case_.only_multiplies) return tiled_phase();
  for (int left = random_.one_of({1, 1, 1, 2, 2, 3}); left > 0; --left) part([&] { nested([&] { phase(); }); });
}

void Generator::phase() {
  hand_placed_.clear();
  if (is_explicit_ && random_.percent(35)) return gang_phase();
  if (random_.percent(20)) return items_phase();
  if (random_.percent(35)) return tiled_phase();
  if (random_.percent(30)) return task_body(Tile(int64_t{0}), 1);
  const Shape grid = any_shape(random_.between(1, 3), 6);
  std::vector<Tile> counts;
  for (const int64_t extent : grid) counts.push_back(number(random_.percent(2) ? random_.between(-1, 0) : extent));
  for (const std::vector<Tile>& indices : tasks(counts)) {
    Tile task = int64_t{0};
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      task = task * grid[axis] + indices[axis];
      scope_->indices.push_back(indices[axis]);
    }
    task_body(task, element_count(grid));
  }
}

// What earlier phases wrote is now either shared and only read, or dealt out among the tasks.
void Generator::task_body(const Tile& task, int64_t tasks) {
  scope_->instances.push_back({task, tasks});
  for (const std::vector<Place>& allocation : written_) {
    const bool shared = random_.percent(50);
    for (const Place& place : allocation)
      scope_->places.push_back(shared ? Place{place.view, place.extents, place.bound} : own_part(place));
  }
  if (random_.percent(35)) part([&] { scalar_loop(); });
  statements(in_gang_ ? 1 : 2);
  for (int64_t left = in_gang_ ? random_.between(1, 2) : 0; left > 0; --left) part([&] { exchange(); });
  for (const Value& variable : scope_->variables) observe(variable);
}

// The commonest kind of kernel: each task computes one tile of the output.
void Generator::tiled_phase() {
  const bool multiplies = case_.only_multiplies || random_.percent(65);
  const DType type = multiplies ? random_.one_of({f32, f32, f32, i32, number_type()}) : any_type();
  const Shape shape = case_.only_multiplies
                          ? any_shape(2, 4096)
                          : any_shape(multiplies ? random_.one_of({2, 2, 2, 3, 4}) : random_.between(1, 3), 2100);
  const Shape grid = any_shape(shape.size(), 6);
  Shape extents;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    extents.push_back(grid[axis] * shape[axis] - (random_.percent(35) ? 0 : random_.between(0, shape[axis] - 1)));
  const DType output_type = random_.percent(80) ? type : any_type();
  const bool updates = random_.percent(25);
  const Place output = buffer({.role = updates ? detail::Parameter::in_out : detail::Parameter::out,
                               .type = output_type,
                               .layout = random_layout(random_, extents, false)});

  for (const std::vector<Tile>& at : tiles(output.view, shape)) {
    Tile task = int64_t{0};
    for (size_t axis = 0; axis < shape.size(); ++axis) task = task * grid[axis] + at[axis] / shape[axis];
    scope_->instances.push_back({task, element_count(grid)});
    scope_->indices.insert(scope_->indices.end(), at.begin(), at.end());
    const auto aligned = [&] { return padded_load(new_input(type, extents, random_.percent(50)), at, shape); };

    Value result = multiplies ? product(type, shape, at, extents) : aligned();
    for (int64_t left = random_.between(0, 3); left > 0; --left) {
      if (random_.percent(20)) scope_->constants.push_back(result);
      part([&] { result = binary(result, random_.percent(30) ? aligned() : expression(type, narrowed(shape), 1)); });
    }
    result = converted(result, output_type);
    if (updates) result = binary(result, padded_load(output, at, shape));
    store(output.view, at, result.tile);
    if (random_.percent(20)) statement(1);
  }
  written_.push_back({output});
}

void Generator::statements(int depth) {
  for (int64_t left = random_.between(1, 2 + depth); left > 0; --left) statement(depth);
}

void Generator::statement(int depth) {
  part([&] {
    const bool may_nest = depth > 0 && scope_->instances.back().count <= most_instances_ / 2;
    if (is_explicit_ && !only_computes_ && !scope_->in_function && random_.percent(25))
      return explicit_statement(depth);
    if (may_nest && random_.percent(35)) {
      if (random_.percent(20)) return sweep(depth - 1);
      if (random_.percent(70)) declare();
      if (random_.percent(55)) return loop(depth - 1);
      return random_.percent(35) ? while_loop(depth - 1) : branch(depth - 1);
    }
    if (!scope_->variables.empty() && random_.percent(40))
      return random_.percent(60) ? assign() : random_.percent(60) ? swap() : masked_assign();
    switch (random_.below(15)) {
      case 14: return scalar_loop();
      case 0: return declare();
      case 1:
      case 2: return store_somewhere();
      case 3:
      case 4: return overwrite_after_load();
      case 5: return scatter_somewhere();
      case 6: return random_.percent(60) ? add_across_tasks() : report();
      case 7:
      case 8: return approximate();
      case 9: scope_->indices.push_back(expression(i64, {}, 1).tile % 8); return;
      default: {
        const DType type = any_type();
        return observe(expression(type, any_shape(), 3));
      }
    }
  });
}

// Often two alike, so that they can be swapped.
void Generator::declare() {
  const DType type = any_type();
  const Shape shape = any_shape();
  const double bound = random_.percent(25) ? small_bound : unbounded;
  for (int64_t left = random_.between(1, 2); left > 0; --left)
    scope_->variables.push_back({within(expression(type, shape, 1), bound).tile, bound});
}

// Unless the kernel is strict, a loop may reorder a scalar's sums and products.
Tile Generator::assignable(const Value& variable, const Value& value) const {
  const bool may_reorder = !case_.is_strict && variable.tile.shape().empty();
  return within(value, may_reorder ? small_bound : variable.bound).tile;
}

void Generator::assign() {
  Value& variable = random_.element(scope_->variables);
  const Value fresh = expression(variable.tile.dtype(), variable.tile.shape(), 2);
  Value next = random_.percent(60) ? binary(variable, fresh) : fresh;
  // A back end that updates the variable in place must not read what it has just written.
  const Shape shape = variable.tile.shape();
  if (random_.percent(20)) next.tile = reshape(transpose(next.tile), shape);
  const Value old = variable;
  variable.tile = assignable(variable, next);
  if (random_.percent(20)) scope_->constants.push_back(old);
}

void Generator::masked_assign() {
  Value& variable = random_.element(scope_->variables);
  const Shape shape = variable.tile.shape();
  const Tile mask = expression(boolean, narrowed(shape), 1).tile;
  const Tile a = assignable(variable, expression(variable.tile.dtype(), shape, 1));
  const Tile b = assignable(variable, unary(variable));
  if (random_.percent(50)) when(mask, [&] { variable.tile = a; });
  else when(mask, [&] { variable.tile = a; }).otherwise([&] { variable.tile = b; });
}

void Generator::swap() {
  Value& a = random_.element(scope_->variables);
  for (Value& b : scope_->variables)
    if (a.tile.dtype() == b.tile.dtype() && a.tile.shape() == b.tile.shape() && a.bound == b.bound)
      std::swap(a.tile, b.tile);
}

// Memory that nothing else touches, not even this statement at another time.
View Generator::own_output(DType type, const Shape& extents) {
  const Instance& instance = scope_->instances.back();
  const Layout layout = random_layout(random_, with_axis(extents, 0, instance.count), false);
  return buffer({.role = detail::Parameter::in_out, .type = type, .layout = layout}).view[instance.number];
}

// Stores the value where nothing else does.
void Generator::observe(const Value& value, std::optional<ir::Opcode> approximates) {
  if (scope_->in_function) return;
  const Instance& instance = scope_->instances.back();
  Shape extents = value.tile.shape();
  std::vector<Tile> at{instance.number};
  for (int64_t& extent : extents) {
    at.push_back(random_.percent(85) ? Tile(0) : number(random_.between(-1, 1)));
    if (extent > 2 && random_.percent(20)) extent -= random_.between(-2, extent / 2);
  }
  const Place output = buffer({.role = detail::Parameter::in_out,
                               .type = value.tile.dtype(),
                               .layout = random_layout(random_, with_axis(extents, 0, instance.count), false),
                               .approximates = approximates});
  store(output.view, at, value.tile);
}

void Generator::approximate() {
  using ir::Opcode;
  static constexpr std::pair<Opcode, Tile (*)(Operand)> functions[] = {
      {Opcode::rsqrt, rsqrt}, {Opcode::exp, exp},         {Opcode::log, log},  {Opcode::log2, log2},
      {Opcode::log10, log10}, {Opcode::sin, sin},         {Opcode::cos, cos},  {Opcode::tanh, tanh},
      {Opcode::erf, erf},     {Opcode::sigmoid, sigmoid}, {Opcode::gelu, gelu}};
  const DType type = random_.one_of({f32, f32, f32, f64, f16, bf16});
  const Shape shape = any_shape();
  const Tile x = fixed_zeros(expression(type, shape, 1).tile);
  if (random_.percent(15)) return observe({pow(x, expression(type, narrowed(shape), 0).tile)}, Opcode::pow);
  const auto& [code, function] = random_.element(functions);
  observe({function(x)}, code);
}

void Generator::in_loop(const Tile& trip, int64_t most_trips, const std::function<void()>& draw) {
  nested([&] {
    const Instance& outer = scope_->instances.back();
    scope_->instances.push_back({outer.number * most_trips + trip, outer.count * most_trips});
    scope_->indices.push_back(trip);
    draw();
  });
}

// 0 leaves it to the compiler.
int Generator::any_stages() { return random_.one_of({0, 0, 0, 1, 2, 3, 4}); }

void Generator::loop(int depth) {
  const int64_t most_trips = std::min<int64_t>(random_.between(1, 5), most_instances_ / scope_->instances.back().count);
  const int64_t trips = random_.percent(10) ? 0 : most_trips;
  const int64_t step = random_.percent(3) ? 0 : random_.one_of({1, 1, 1, 2, 7, -1, -3});
  const int64_t length = trips * step - (step == 0 ? -1 : step / 2);
  const int64_t extreme = step < 0 ? lowest(i64) : highest(i64);
  const int64_t first = trips > 0 && random_.percent(4) ? extreme - length : random_.one_of({0, 0, 1, -2, 5});
  const Tile begin = number(first);
  const bool depends = step == 1 && first == 0 && random_.percent(40);
  const Tile end = depends ? index(0, most_trips) % (most_trips + 1) : number(first + length);
  for (auto i : range(begin, end, number(step)).stages(any_stages()))
    in_loop((i - begin) / step, most_trips, [&] {
      scope_->indices.push_back(i);
      statements(depth);
      if (random_.percent(10)) {
        break_if(expression(boolean, {}, 1).tile);
        statement(0);
      }
    });
}

// Moves along one axis of a place. Each trip reads and writes parts that may or may not be those of other trips.
void Generator::sweep(int depth) {
  const Place place = writable();
  if (place.extents.empty() || place.extents.size() > 3) return;
  const size_t axis = random_.below(place.extents.size());
  const int64_t trips = std::min(random_.between(2, 6), most_instances_ / scope_->instances.back().count);
  const int64_t stride = std::max<int64_t>(place.extents[axis] / trips, 1) * random_.one_of({1, 1, 1, -1});
  const int64_t step = random_.percent(50) ? stride : 1;
  const Tile first = index(0, 1) + (stride < 0 ? -stride * (trips - 1) : 0);
  Shape shape = shape_around(place.extents);
  shape[axis] = std::max<int64_t>(std::abs(stride) + random_.one_of({0, 0, 0, -1, 1}), 1);
  const Shape origin(shape.size(), 0);

  for (auto i : range(0, number(trips * step), step).stages(any_stages())) {
    in_loop(i / step, trips, [&] {
      for (int64_t left = random_.between(2, 4); left > 0; --left) {
        std::vector<Tile> at(origin.begin(), origin.end());
        at[axis] = i * (stride / step) + first + (random_.percent(85) ? 0 : random_.one_of({-stride, stride}));
        const bool slices = random_.percent(30);
        const View view = slices ? place.view.slice(at, shape) : place.view;
        if (slices) at[axis] = 0;
        if (random_.percent(50)) store(view, at, storable(place, shape, 1).tile);
        else observe(scope_->constants.emplace_back(Value{load(view, at, shape), place.bound}));
      }
      if (random_.percent(30)) statement(depth);
    });
  }
}

void Generator::while_loop(int depth) {
  const int64_t most_trips = std::min<int64_t>(3, most_instances_ / scope_->instances.back().count);
  Tile trip = int64_t{0};
  loop_while(
      [&] {
        Tile proceeds = trip < number(most_trips);
        nested([&] {
          if (!scope_->variables.empty() && random_.percent(20)) assign();
          if (random_.percent(40)) proceeds &= expression(boolean, {}, 1).tile;
        });
        return proceeds;
      },
      [&] {
        in_loop(trip, most_trips, [&] { statements(depth); });
        trip += 1;
      });
  scope_->indices.push_back(trip);
}

void Generator::branch(int depth) {
  const Tile condition = random_.percent(50) ? index(0, 3) % 2 == 0 : expression(boolean, {}, 2).tile;
  const auto body = [&] { nested([&] { statements(depth); }); };
  if (random_.percent(50)) when(condition, body);
  else when(condition, body).otherwise(body);
}

// Checks that hold, and a print that is never reached.
void Generator::report() {
  const Tile x = expression(i32, any_shape(), 1).tile;
  check((x | 1) != 0, "an odd number is not zero");
  when(scope_->instances.back().number < 0, [&] { print("unreachable {}", x); });
}

Value Generator::call(DType type, const Shape& shape, int depth) {
  const Value first = expression(type, shape, depth);
  const bool is_called = !scope_->in_function && !only_computes_ && random_.percent(40);
  const bool recurses = is_called && random_.percent(50);
  const bool did_avoid = std::exchange(avoids_splits_, is_called);
  const Place place = is_called || random_.percent(50) ? view_of(writable(), 0, true) : readable(type, shape);
  avoids_splits_ = did_avoid;
  const bool was_called = std::exchange(in_called_function_, in_called_function_ || is_called);
  std::optional<Function> function;
  const auto body = [&](const Tile& value, const View& view, const Tile& offset, const Tile& calls_left) {
    Scope inner{.variables = {{value}},
                .constants = {},
                .indices = {offset},
                .places = {{view, place.extents, place.bound, place.writable}},
                .instances = {{Tile(int64_t{0}), most_instances_ / 4}},
                .in_function = true};
    Scope* const outer = std::exchange(scope_, &inner);
    statement(std::min(depth, 1));
    Tile& own = inner.variables.front().tile;
    if (recurses) when(calls_left > 0, [&] { own = (*function)(own, view, offset + 1, calls_left - 1); });
    const Tile result = binary(inner.variables.front(), expression(type, shape, depth)).tile;
    scope_ = outer;
    return result;
  };
  function.emplace("helper", body, FunctionOptions{.inlined = !is_called, .depth = 3});
  const Tile calls_left = cast(index(0, 2), i64) % 3;
  const Tile offset = cast(index(0, 2), i64);
  const Tile once = (*function)(first.tile, place.view, offset, calls_left);
  in_called_function_ = was_called;
  return {random_.percent(30) ? (*function)(once, place.view, offset - 1, calls_left) : once};
}

}  // namespace tegula::fuzz
