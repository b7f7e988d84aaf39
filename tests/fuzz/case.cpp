// A case's arguments, its parts, and the draws that all of the generator shares.

#include <algorithm>

#include "base/internals.hpp"
#include "base/shape.hpp"
#include "generator.hpp"
#include "lang/trace.hpp"

namespace tegula::fuzz {
namespace {

using detail::Parameter;

std::vector<Parameter> roles_of(const Case& test) {
  std::vector<Parameter> roles;
  for (const Argument& argument : test.arguments) roles.push_back(argument.role);
  return roles;
}

detail::Body body_of(Case& test) {
  return [&test](const std::vector<detail::Traced>& parameters) {
    Generator(test, parameters).kernel();
    return Tile();
  };
}

void truncate(auto& items, size_t size) {
  while (items.size() > size) items.pop_back();
}

}  // namespace

Case make_case(uint64_t seed, const sim::Chip* chip, bool only_multiplies, std::set<uint64_t> omitted) {
  Case test{seed, chip, only_multiplies, std::move(omitted)};
  ir::Signature signature;
  while (true) {
    try {
      lang::trace("fuzz", roles_of(test), body_of(test), signature, {}, {}, {});
      return test;
    } catch (const ArgumentAdded&) {
      const Argument& added = test.arguments.back();
      const ir::Type type = added.role == Parameter::scalar ? ir::Type::tile(added.type)
                                                            : ir::Type::view(added.type, added.layout.shape, true);
      signature.push_back({type, {}, signature.size()});
    }
  }
}

Kernel make_kernel(Case& test) {
  return detail::Internals::make<Kernel>("fuzz", roles_of(test), body_of(test), KernelOptions{.strict = test.is_strict},
                                         detail::Where::current());
}

Shape with_axis(Shape shape, size_t axis, int64_t extent) {
  shape.insert(shape.begin() + static_cast<int64_t>(axis), extent);
  return shape;
}

const detail::Traced& Generator::argument(const Argument& wanted) {
  if (arguments_used_ < parameters_.size()) return parameters_[arguments_used_++];
  case_.arguments.push_back(wanted);
  throw ArgumentAdded{};
}

Place Generator::buffer(const Argument& wanted) {
  const View& view = argument(wanted).views.at(0);
  for (int axis = 0; axis < view.rank(); ++axis)
    if (random_.percent(8)) view.pin(axis);
  return {view, wanted.layout.shape, wanted.small ? small_bound : unbounded, wanted.role != Parameter::in};
}

Tile Generator::scalar_argument(DType type, Word word) {
  return argument({.role = Parameter::scalar, .type = type, .scalar = word}).tile;
}

Place Generator::new_input(DType type, const Shape& extents, bool small, bool packed) {
  const Layout layout = random_layout(random_, extents, true);
  return inputs_.emplace_back(buffer({.type = type, .layout = layout, .small = small, .packed = packed}));
}

// Memory of the task's own. Often a second argument overlaps it.
Place Generator::new_state(DType type, const Shape& extents, bool small) {
  std::vector<Layout> layouts{random_layout(random_, extents, false)};
  if (random_.percent(40)) {
    Layout twin = random_.percent(60) ? layouts[0] : random_layout(random_, extents_around(extents), false);
    const int64_t shift = random_.one_of({0, 0, 1, 5});
    twin.offset += shift;
    twin.capacity += shift;
    layouts.push_back(twin);
  }
  const int64_t tasks = scope_->instances.front().count;
  const int64_t task_stride = std::max(layouts.front().capacity, layouts.back().capacity);
  std::vector<Place>& places = written_.emplace_back();
  for (const Layout& layout : layouts) {
    const bool is_twin = !places.empty();
    places.push_back(buffer({.role = is_twin && random_.percent(50) ? Parameter::in : Parameter::in_out,
                             .type = type,
                             .layout = {with_axis(layout.shape, 0, tasks), with_axis(layout.strides, 0, task_stride),
                                        layout.offset, tasks * task_stride},
                             .small = small,
                             .shares_previous = is_twin}));
    scope_->places.push_back(own_part(places.back()));
  }
  return scope_->places[scope_->places.size() - places.size()];
}

Place Generator::own_part(const Place& place) {
  const Instance& task = scope_->instances.front();
  if (task.count == 1 && random_.percent(50)) return place;
  return {place.view[task.number], Shape(place.extents.begin() + 1, place.extents.end()), place.bound, place.writable};
}

// Each part draws from a stream of its own, so that leaving one out disturbs the others little.
bool Generator::part(const std::function<void()>& draw) {
  const uint64_t name = random_.bits();
  if (case_.omitted.contains(name)) return false;
  case_.parts.push_back(name);
  const Random outer = std::exchange(random_, Random(name));
  draw();
  random_ = outer;
  return true;
}

void Generator::nested(const std::function<void()>& draw) {
  const size_t variables = scope_->variables.size();
  const size_t constants = scope_->constants.size();
  const size_t indices = scope_->indices.size();
  const size_t places = scope_->places.size();
  const size_t instances = scope_->instances.size();
  draw();
  truncate(scope_->variables, variables);
  truncate(scope_->constants, constants);
  truncate(scope_->indices, indices);
  truncate(scope_->places, places);
  truncate(scope_->instances, instances);
}

DType Generator::any_type() {
  if (!scope_->variables.empty() && random_.percent(35)) return random_.element(scope_->variables).tile.dtype();
  return random_.percent(30) ? f32 : random_.element(all_dtypes);
}

DType Generator::number_type() {
  const DType type = any_type();
  return type == boolean ? i32 : type;
}

int64_t Generator::any_extent() {
  // Tensor cores take these, and their tiles fill enough shared memory to meet one another there.
  if (case_.only_multiplies && random_.percent(75)) return random_.one_of({4, 16, 32, 64, 64});
  if (random_.percent(45)) return random_.between(1, 7);
  if (random_.percent(8)) return random_.one_of({96, 128, 150});
  return random_.one_of({1, 8, 9, 12, 15, 16, 16, 17, 24, 31, 32, 33, 48, 64, 67});
}

Shape Generator::any_shape(size_t rank, int64_t most_elements) {
  if (in_items_) most_elements = std::min<int64_t>(most_elements, 12);
  Shape shape(rank);
  for (int64_t& extent : shape) extent = any_extent();
  while (element_count(shape) > most_elements) {
    int64_t& extent = random_.element(shape);
    extent = ceil_div(extent, 2);
  }
  return shape;
}

Shape Generator::any_shape() {
  if (!scope_->variables.empty() && random_.percent(55)) return random_.element(scope_->variables).tile.shape();
  if (in_items_) return any_shape(random_.one_of({0, 0, 0, 0, 1, 2}), 6);
  return any_shape(random_.one_of({0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4}));
}

}  // namespace tegula::fuzz
