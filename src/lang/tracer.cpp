// The tracer's values and variables. regions.cpp has its regions.

#include "lang/tracer.hpp"

#include <atomic>

#include "base/settings.hpp"
#include "lang/operands.hpp"

namespace tegula::lang {
namespace {

thread_local Tracer* innermost = nullptr;

uint32_t new_trace_id() {
  static std::atomic<uint32_t> last = 0;
  return ++last;
}

}  // namespace

Tracer::Tracer(Unit& unit, ir::Block& body, const std::string& name, Location definition)
    : unit_(unit), outer_(innermost), id_(new_trace_id()) {
  push(RegionKind::body, body, {});
  if ((unit.target.kind == DeviceKind::interp || unit.target.kind == DeviceKind::sim) && !debugger_socket().empty())
    statements_ = std::make_unique<Statements>(*this, name, definition);
  innermost = this;
}

Tracer::~Tracer() { innermost = outer_; }

Tracer* Tracer::current_or_null() { return innermost; }

Tracer& Tracer::current(Location location) {
  if (innermost == nullptr) fail(ErrorKind::trace, location, "tiles and views can be used only inside a kernel");
  if (innermost->statements_) innermost->statements_->reach(location);
  return *innermost;
}

Tile Tracer::run(const detail::Body& body, const std::vector<detail::Traced>& parameters) const {
  if (statements_) statements_->begin(parameters);
  Tile result = body(parameters);
  if (statements_) statements_->end();
  finish();
  return result;
}

ir::Value* Tracer::build(ir::Draft draft, Location location) {
  const ir::OpInfo& row = ir::info(draft.code);
  if ((row.effect == ir::Effect::writes || row.effect == ir::Effect::orders || row.effect == ir::Effect::reports) &&
      inside(RegionKind::masked))
    fail(ErrorKind::trace, location,
         "tg::when with a mask that is not a scalar can only assign, but its body has a {}: use tg::select", row.name);
  ir::Builder builder(block());
  builder.location = location;
  return builder.build(std::move(draft));
}

void Tracer::defer(Location location, std::string_view message) {
  if (deferred_) return;
  deferred_ =
      std::make_exception_ptr(Error(ErrorKind::trace, std::string(message), std::string(location.file), location.line));
}

void Tracer::finish() const {
  if (deferred_) std::rethrow_exception(deferred_);
}

void Tracer::check_owned(Handle handle, Location location) const {
  if (handle.trace == 0) fail(ErrorKind::trace, location, "this tg::Tile is used before it has a value");
  if (!owns(handle))
    fail(ErrorKind::trace, location,
         "this value belongs to another kernel or function, or to an earlier trace: pass it as an argument");
}

void Tracer::check_usable(uint32_t region, Location location) const {
  if (is_open(region)) return;
  finish();  // a deferred error is the likelier cause
  fail(ErrorKind::trace, location,
       "this value is used outside the region that made it, the loop or branch at line {}: to carry a tile out, give "
       "its variable a value before that line",
       regions_[region].location.line);
}

Handle Tracer::remember(ir::Value* value) {
  snapshots_.push_back({region(), value});
  return {id_, static_cast<uint32_t>(snapshots_.size() - 1)};
}

ir::Value* Tracer::recall(Handle handle, Location location) const {
  check_owned(handle, location);
  check_usable(snapshots_[handle.index].region, location);
  return snapshots_[handle.index].value;
}

Handle Tracer::snapshot(Handle variable, Location location) {
  check_owned(variable, location);
  const Variable& held = variables_[variable.index];
  if (held.value != nullptr) return remember(read(variable, location));
  check_usable(held.home, location);
  snapshots_.push_back({region(), nullptr, variable.index, held.literal});
  return {id_, static_cast<uint32_t>(snapshots_.size() - 1)};
}

ir::Value* Tracer::recall_as(Handle snapshot, DType type, Location location) {
  if (ir::Value* value = recall(snapshot, location)) return value;
  const uint32_t variable = snapshots_[snapshot.index].variable;
  const bool unchanged = variables_[variable].value == nullptr &&
                         variables_[variable].literal.word == snapshots_[snapshot.index].literal.word;
  if (!unchanged) return literal_value(snapshots_[snapshot.index].literal, type, {}, location);
  give_type(variable, type);
  ir::Value* value = read({id_, variable}, location);
  // `a * a` took two snapshots, and both must see the value that a loop may carry.
  for (Snapshot& other : snapshots_)
    if (other.value == nullptr && other.variable == variable && other.region == region() &&
        other.literal.word == variables_[variable].literal.word)
      other.value = value;
  return value;
}

void Tracer::give_type(uint32_t variable, DType type) {
  Variable& held = variables_[variable];
  if (held.value != nullptr) return;
  ir::Builder builder(*frames_[regions_[held.home].depth].block);
  builder.location = held.location;
  held.value = builder.constant(literal_word(held.literal, type, held.location), ir::Type::tile(type));
  if (statements_) statements_->typed(variable);
}

Handle Tracer::declare(ir::Value* value, Location location) {
  variables_.push_back({region(), location, value});
  return {id_, static_cast<uint32_t>(variables_.size() - 1)};
}

Handle Tracer::declare_untyped(detail::Number literal, Location location) {
  const Handle variable = declare(nullptr, location);
  variables_.back().literal = literal;
  return variable;
}

Handle Tracer::copy(Handle source, Location location) {
  if (!owns(source)) return source;
  const Variable held = variables_[source.index];
  if (is_outer(source)) return declare(read(source, location), held.location);
  // The copy of a stale variable is stale too, but an error only if it is used.
  variables_.push_back(held);
  return {id_, static_cast<uint32_t>(variables_.size() - 1)};
}

bool Tracer::is_outer(Handle variable) const {
  if (!owns(variable)) return false;
  const uint32_t home = variables_[variable.index].home;
  return is_open(home) && home != region();
}

bool Tracer::has_type(Handle variable) const {
  return owns(variable) && is_open(variables_[variable.index].home) && variables_[variable.index].value != nullptr;
}

void Tracer::assign(Handle& target, Handle source) {
  const Statements::Pause pause(*this);
  const Location location = owns(source) ? location_of(source) : Location();
  if (outer_ != nullptr && outer_->owns(target)) check_owned(target, location);
  if (!is_outer(target)) {
    target = copy(source, location);
    return;
  }
  if (!has_type(target)) {
    if (has_type(source)) give_type(target.index, read(source, location)->dtype());
    give_type(target.index, i64);
  }
  const ir::Type type = variables_[target.index].value->type;
  ir::Value* value = recall_as(snapshot(source, location), type.dtype, location);
  if (value->dtype() != type.dtype)
    fail(ErrorKind::trace, location,
         "an assignment inside a traced loop or branch must keep the variable's element type {}, got {}: use tg::cast",
         type.dtype, value->dtype());
  if (broadcast_shapes(value->shape(), type.shape) != type.shape)
    fail(ErrorKind::trace, location,
         "an assignment inside a traced loop or branch must keep the variable's shape {}, got {}: give the variable "
         "that shape at line {}, as with tg::zeros or tg::full",
         shape_text(type.shape), shape_text(value->shape()), variables_[target.index].location.line);
  write(target.index, stretch(value, type.shape, location), location);
}

ir::Value* Tracer::read(Handle variable, Location location) {
  check_owned(variable, location);
  check_usable(variables_[variable.index].home, location);
  give_type(variable.index, i64);
  return value_at(variable.index, frames_.size() - 1);
}

ir::Value* Tracer::value_at(uint32_t variable, size_t depth) {
  const Variable& held = variables_[variable];
  return depth == regions_[held.home].depth ? held.value : bind(variable, depth).value;
}

Tracer::Binding& Tracer::bind(uint32_t variable, size_t depth) {
  Frame& frame = frames_[depth];
  if (const auto found = frame.bindings.find(variable); found != frame.bindings.end()) return found->second;
  ir::Value* initial = value_at(variable, depth - 1);
  Binding binding{initial, initial, nullptr};
  if (frame.kind == RegionKind::loop) {
    binding.argument = std::make_unique<ir::Value>(ir::Value{initial->type, nullptr, frame.block, initial->name});
    binding.value = binding.argument.get();
  }
  return frame.bindings.emplace(variable, std::move(binding)).first->second;
}

void Tracer::write(uint32_t variable, ir::Value* value, Location location) {
  Variable& held = variables_[variable];
  if (held.home == region()) {
    held.value = value;
    return;
  }
  for (size_t depth = regions_[held.home].depth + 1; depth < frames_.size(); ++depth)
    if (frames_[depth].kind == RegionKind::phase || frames_[depth].kind == RegionKind::items)
      fail(ErrorKind::trace, location,
           "a parallel loop cannot assign the outer variable from line {}: its tasks run in any order, so store or "
           "tg::atomic_add the value",
           held.location.line);
  Binding& binding = bind(variable, frames_.size() - 1);
  binding.value = value;
  binding.assigned = true;
}

void Tracer::destroy(Handle variable) {
  if (!is_outer(variable)) return;
  // Replacing a whole container of tiles destroys its variables, and the next trip would silently see the old values.
  for (size_t depth = regions_[variables_[variable.index].home].depth + 1; depth < frames_.size(); ++depth)
    if (frames_[depth].kind == RegionKind::loop && frames_[depth].bindings.contains(variable.index))
      defer(location_of(variable),
            "this tg::Tile is destroyed inside a traced loop that reads it: assign the elements of a container one by "
            "one, and do not resize it there");
}

void Tracer::forget(const void* object) const {
  for (const Tracer* tracer = this; tracer != nullptr; tracer = tracer->outer_)
    if (tracer->statements_) tracer->statements_->destroyed(object);
}

bool Tracer::is_usable(Handle handle, bool is_view) const {
  return owns(handle) && is_open(is_view ? snapshots_[handle.index].region : variables_[handle.index].home);
}

std::vector<uint32_t> Tracer::regions() const {
  std::vector<uint32_t> regions;
  for (const Frame& frame : frames_) regions.push_back(frame.region);
  return regions;
}

ir::Value* Tracer::value_within(uint32_t variable, const std::vector<uint32_t>& regions) {
  size_t depth = std::min(regions.size(), frames_.size()) - 1;
  while (frames_[depth].region != regions[depth]) --depth;
  return depth > regions_[variables_[variable].home].depth ? value_at(variable, depth) : nullptr;
}

}  // namespace tegula::lang
