#include "backends/sim/core_runner.hpp"

#include <algorithm>

#include "tegula/control.hpp"

namespace tegula::sim {
namespace {

using ir::Op;
using ir::Opcode;

Space space_of(const Op& scratch) { return static_cast<Space>(scratch.attributes[0]); }

bool ends_trip_of_while(const Op& op) {
  return op.code == Opcode::yield && op.block->parent != nullptr && op.block->parent->code == Opcode::loop_while;
}

}  // namespace

CoreRunner::CoreRunner(Running& running, interp::CoreWatcher* watcher)
    : running_(running),
      watcher_(watcher),
      interpreter_(running.launch, running.lowered.module, watcher),
      turns_([this] { run_task(); }) {
  if (running.checker != nullptr) checker_.emplace(*running.checker);
}

void CoreRunner::start(const Op& phase, int64_t phase_number, std::shared_ptr<Team> team, int place) {
  phase_ = &phase;
  team_ = std::move(team);
  place_ = place;
  core_ = team_->cores[place];
  const int cores = running_.chip.cores_per_cluster;
  seat_ = {phase_number, team_->gang.task(place), team_->gang.task(0), core_->number() / cores,
           core_->number() % cores};
  token_ends_.assign(1, 0);
  asyncs_.assign(1, false);
  if (checker_) checker_->start(seat_);
  if (watcher_ != nullptr) watcher_->start_task(seat_.task);
}

void CoreRunner::run_task() {
  interpreter_.run_task(*phase_, seat_.task, *this);
  if (checker_) checker_->finish(*phase_);
  keep_pace();
  running_.timeline.finish(*core_);
  std::exchange(team_, nullptr)->gang.finish(place_);
}

// Returns whether any other core was behind.
bool CoreRunner::keep_pace() {
  if (!running_.timeline.is_ahead(*core_)) return false;
  turns_.give_way();
  return true;
}

// The user wants to stop at the read, whatever a later write might have said of it.
void CoreRunner::throw_for_debugger() const {
  if (watcher_ != nullptr && checker_) running_.checker->throw_postponed();
}

std::byte* CoreRunner::allocate(const Op& scratch, int64_t bytes, int64_t depth) {
  const Space space = space_of(scratch);
  const bool is_shared = space == Space::cluster && !phase_->attributes.empty();
  std::vector<std::byte>& memory =
      is_shared ? running_.cluster_memories[seat_.cluster] : memories_.at(static_cast<size_t>(space));
  memory.resize(static_cast<size_t>(running_.lowered.scratch_bytes.at(static_cast<size_t>(space))), interp::unwritten);
  const int64_t earlier_calls = std::max<int64_t>(depth - 1, 0);
  std::byte* data = memory.data() + scratch.attributes[1] + earlier_calls * round_up(bytes, running_.chip.alignment);
  if (checker_) checker_->make_scratch(scratch.result(), data, is_shared);
  return data;
}

void CoreRunner::barrier(const Op& op) {
  core_->reach(op);
  const interp::Gang::Places released = team_->gang.arrive(place_, op);
  if (released.empty()) turns_.give_way();
  else running_.timeline.barrier(std::span(team_->cores).subspan(released.front(), released.size()));
  if (checker_) checker_->order().pass_barrier(static_cast<Scope>(op.attributes[0]) == Scope::gang);
}

Footprint CoreRunner::footprint(const interp::Memory& memory, std::span<const interp::Piece> pieces) const {
  const Op* const scratch = memory.value->op;
  Footprint place{.rows = 0};
  if (scratch == nullptr) place.buffer = static_cast<int64_t>(ir::argument_index(memory.value));
  place.space = scratch != nullptr ? space_of(*scratch) : running_.launch.space_of(static_cast<size_t>(place.buffer));
  const int64_t size = memory.element_bytes;
  int64_t lowest = INT64_MAX, highest = 0, run_end = -1;
  for (const interp::Piece& piece : pieces) {
    if (piece.first == nullptr) continue;
    const int64_t first = piece.first - memory.lowest_byte(), last = first + (piece.count - 1) * piece.stride;
    place.bytes += piece.count * size;
    place.rows += (piece.stride == size ? 1 : piece.count) - (first == run_end ? 1 : 0);
    run_end = last + size;
    lowest = std::min({lowest, first, last});
    highest = std::max({highest, first, last});
  }
  if (place.bytes == 0) return place;
  place.first = lowest + (scratch != nullptr ? scratch->attributes[1] : 0);
  place.span = highest + size - lowest;
  return place;
}

void CoreRunner::access(const Op& op, const Place& place) {
  const bool reads = op.info().effect == ir::Effect::reads, is_atomic = op.code == Opcode::atomic;
  if (checker_)
    checker_->access(op, place, reads ? Access::Kind::read : is_atomic ? Access::Kind::atomic : Access::Kind::write);
  throw_for_debugger();
  core_->reach(op);
  const interp::Memory& memory = place.view.memory();
  const bool is_tile =
      (op.code == Opcode::load || op.code == Opcode::store) && (place.pieces.size() > 1 || place.pieces[0].count > 1);
  if (is_tile)
    return core_->tile_access(footprint(memory, place.pieces), !reads, running_.lowered.in_place.contains(&op));
  for (const interp::Piece& element : place.pieces) {
    const Footprint one = footprint(memory, {&element, 1});
    if (is_atomic) core_->scalar_access(one, false);
    core_->scalar_access(one, !reads);
  }
}

void CoreRunner::require_aligned(const Op& op, const Place& side, std::string_view verb) const {
  const ir::Value* const memory = side.view.memory().value;
  if (memory->op == nullptr || is_in_dram(space_of(*memory->op))) return;
  const int64_t origin = side.view.origin();
  if (origin % running_.chip.alignment == 0) return;
  throw fault_of(running_.launch, seat_, op, "has a misaligned copy",
                 fmt::format("{} from byte {} of {} on, but on {} it must start at a multiple of {}", verb, origin,
                             memory_text(memory), running_.chip.name, running_.chip.alignment));
}

Word CoreRunner::copy(const Op& op, const Place& to, const Place& from, Tokens after) {
  const Footprint target = footprint(to.view.memory(), to.pieces), source = footprint(from.view.memory(), from.pieces);
  if (!running_.chip.can_copy(source.space, target.space))
    throw fault_of(running_.launch, seat_, op, "has an illegal copy",
                   fmt::format("moves {} bytes from {} to {}, but {} has no copy from {} to {} memory", target.bytes,
                               memory_text(from.view.memory().value), memory_text(to.view.memory().value),
                               running_.chip.name, space_name(source.space), space_name(target.space)));
  if (!is_stepped()) keep_pace();
  core_->reach(op);
  const Word token = issue(op, after);
  if (checker_) {
    if (target.bytes > 0) require_aligned(op, to, "writes");
    if (source.bytes > 0) require_aligned(op, from, "reads");
    checker_->access(op, from, Access::Kind::read);
    checker_->access(op, to, Access::Kind::write);
    checker_->order().end();
    throw_for_debugger();
  }
  token_ends_.back() = core_->copy(target, source, end_of(after));
  return token;
}

Word CoreRunner::issue(const Op& op, Tokens after) {
  const Word token = std::ssize(token_ends_);
  token_ends_.push_back(0);
  asyncs_.push_back(op.code == Opcode::async);
  if (checker_) checker_->order().begin(op, token, after);
  return token;
}

Cycles CoreRunner::end_of(Tokens tokens) const {
  Cycles end = 0;
  for (const Word token : tokens) end = std::max(end, token_ends_.at(static_cast<size_t>(token)));
  return end;
}

Word CoreRunner::begin_async(const Op& op, Tokens after) {
  core_->begin_async(end_of(after));
  return issue(op, after);
}

void CoreRunner::end_async() {
  token_ends_.back() = core_->end_async();
  if (checker_) checker_->order().end();
}

void CoreRunner::wait(const Op& op, Tokens tokens) {
  const auto is_async = [&](Word token) { return asyncs_.at(static_cast<size_t>(token)); };
  core_->reach(op);
  core_->wait(end_of(tokens), std::ranges::any_of(tokens, is_async) ? Activity::async : Activity::copy);
  if (watcher_ != nullptr && !is_stepped()) keep_pace();
  if (checker_) checker_->order().wait(tokens);
}

void CoreRunner::use(const Op& op, Word token) {
  if (checker_) checker_->use(op, token);
}

Word CoreRunner::counter(const Op& op) {
  return core_->counter(static_cast<Counter>(op.attributes[0]), static_cast<Space>(op.attributes[1]));
}

void CoreRunner::enter_task(int64_t task) {
  seat_.task = task;
  if (checker_) checker_->order().enter_task(task);
}

void CoreRunner::compute(const Op& op) {
  // So that the debugger finds each other core at the statement that it has reached by now.
  if (op.code == Opcode::statement && !is_stepped()) turns_.give_way();
  core_->reach(op);
  core_->compute(op);
  // The loop may be spinning on what another task writes, or on what nothing wrote.
  if (ends_trip_of_while(op) && !keep_pace() && checker_) running_.checker->throw_postponed();
}

}  // namespace tegula::sim
