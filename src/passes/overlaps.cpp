#include "passes/overlaps.hpp"

#include <algorithm>
#include <set>

namespace tegula::passes {
namespace {

using namespace ir;

bool has_op(const Block& block, Opcode code) {
  return holds(block, [&](const Op& op) { return op.code == code; });
}

const Block& task_around(const Block* block) {
  while (block->parent->code != Opcode::phase) block = block->outer();
  return *block;
}

// A view, one of its axes, and the index at which a run of elements starts along it.
using Band = std::tuple<const Value*, size_t, const Value*>;

std::optional<int64_t> modest(std::optional<int64_t> number) {
  return number && *number > -max_step && *number < max_step ? number : std::nullopt;
}

// How many elements the op takes along an axis of its view, from the index that it gives for that axis.
std::optional<int64_t> width_along(const Op& op, size_t axis) {
  const size_t rank = op.operands[0]->type.rank();
  if (op.code == Opcode::index && axis == 0) return 1;
  if (op.code == Opcode::slice && op.attributes[axis] == 1) return uniform_constant(op.operands[1 + rank + axis]);
  if (op.code != Opcode::load && op.code != Opcode::store) return std::nullopt;
  const Shape& shape = moved_tile(op)->shape();
  return rank - axis <= shape.size() ? shape[shape.size() - (rank - axis)] : 1;
}

class Analysis {
 public:
  Analysis(const Op& loop, const Module& module)
      : loop_(loop), body_(loop.region()), task_(task_around(&body_)), touches_(touches_in(body_, module)) {
    if (has_barrier_ || has_wait_) around_ = touches_in(task_, module);
    known_early_.insert(body_.argument(0));
    for (const auto& op : body_.ops) {
      if (op->code == Opcode::task) names_tasks_ = true;
      if (op->info().effect != Effect::none || op->results.empty()) continue;
      if ((op->result()->type.is_scalar() || op->result()->type.is_view()) && operands_are_known_early(*op))
        known_early_.insert(op->result());
    }
  }

  Overlaps run(const std::function<bool(const Op&)>& wanted) const {
    Overlaps overlaps;
    if (has_op(body_, Opcode::counter)) return overlaps;
    // A wait in the loop may be what makes a position usable.
    const bool may_be_pending = has_wait_ && holds(task_, gives_pending_values);
    for (const Touch& touch : touches_) {
      if (touch.op->block != &body_ || !wanted(*touch.op) || body_.encloses(touch.memory->block)) continue;
      if (touch.writes) {
        if (can_end_late(touch, wanted)) overlaps.stores.push_back({touch.op, touch.memory, trips_are_apart(touch)});
      } else if (!may_be_pending && can_start_early(touch)) {
        overlaps.loads.push_back(touch.op);
      }
    }
    overlaps.positions = positions_of(overlaps.loads);
    return overlaps;
  }

 private:
  bool operands_are_known_early(const Op& op) const {
    return std::ranges::all_of(
        op.operands, [&](const Value* value) { return value->block != &body_ || known_early_.contains(value); });
  }

  std::vector<const Op*> positions_of(const std::vector<const Op*>& loads) const {
    std::unordered_set<const Value*> needed;
    for (const Op* load : loads) needed.insert(load->operands.begin(), load->operands.end());
    std::vector<const Op*> ops;
    for (auto at = body_.ops.rbegin(); at != body_.ops.rend(); ++at) {
      const Op& op = **at;
      if (op.code != Opcode::task && (op.results.empty() || !needed.contains(op.result()))) continue;
      needed.insert(op.operands.begin(), op.operands.end());
      ops.insert(ops.begin(), &op);
    }
    return ops;
  }

  // How far an index moves, either way, from one trip to the next, if that is a known and modest number.
  std::optional<int64_t> advance_of(const Value* index) const {
    if (!body_.encloses(index->block)) return 0;
    if (index == body_.argument(0)) return modest(uniform_constant(loop_.operands[2]));
    if (!index->is(Opcode::add) && !index->is(Opcode::sub) && !index->is(Opcode::mul)) return std::nullopt;
    const Value *a = index->op->operands[0], *b = index->op->operands[1];
    if (!body_.encloses(a->block) || uniform_constant(a)) std::swap(a, b);
    const std::optional<int64_t> advance = advance_of(a), factor = modest(uniform_constant(b));
    if (index->is(Opcode::mul)) return advance && factor ? modest(*advance * *factor) : std::nullopt;
    return !body_.encloses(b->block) || factor ? advance : std::nullopt;
  }

  // The bands that hold all that the op touches in this trip, and nothing of the trips near it.
  std::set<Band> bands_of(const Touch& touch) const {
    const Op* op = touch.op;
    if (op->code != Opcode::load && op->code != Opcode::store) return {};
    while (body_.encloses(op->operands[0]->block)) op = op->operands[0]->op;
    const Value* view = op->operands[0];
    std::set<Band> bands;
    for (size_t axis = 0; axis < view->type.rank(); ++axis) {
      const std::optional<int64_t> width = width_along(*op, axis);
      if (!width) continue;
      const Value* start = op->operands[1 + axis];
      if (std::abs(advance_of(start).value_or(0)) >= std::max<int64_t>(*width, 1)) bands.emplace(view, axis, start);
    }
    return bands;
  }

  // Whether no trip touches what one near it writes, in this access's memory.
  bool trips_are_apart(const Touch& access) const {
    if (names_tasks_) return true;
    std::set<Band> shared = bands_of(access);
    for (const Touch& other : touches_) {
      if (other.memory != access.memory) continue;
      const std::set<Band> bands = bands_of(other);
      std::erase_if(shared, [&](const Band& band) { return !bands.contains(band); });
    }
    return !shared.empty();
  }

  bool can_start_early(const Touch& load) const {
    const auto disturbs = [&](const Touch& other) { return other.writes && other.memory == load.memory; };
    // A wait or a barrier may be what completes a write from anywhere in the task.
    if (!operands_are_known_early(*load.op) || std::ranges::any_of(around_, disturbs)) return false;
    const Touch* end = trips_are_apart(load) ? &load : touches_.data() + touches_.size();
    return std::none_of(touches_.data(), end, disturbs);
  }

  bool can_end_late(const Touch& store, const std::function<bool(const Op&)>& wanted) const {
    const auto needs_it_done = [&](const Touch& other) {
      return other.memory == store.memory && !(other.writes && other.op->block == &body_ && wanted(*other.op));
    };
    const Touch* begin = trips_are_apart(store) ? &store : touches_.data();
    return !has_barrier_ && std::none_of(begin, touches_.data() + touches_.size(), needs_it_done);
  }

  const Op& loop_;
  const Block& body_;
  const Block& task_;
  bool has_barrier_ = has_op(body_, Opcode::barrier);
  bool has_wait_ = has_op(body_, Opcode::wait);
  bool names_tasks_ = false;
  std::vector<Touch> touches_;  // in program order
  std::vector<Touch> around_;
  std::unordered_set<const Value*> known_early_;
};

}  // namespace

Overlaps find_overlaps(const Op& loop, const Module& module, const std::function<bool(const Op&)>& wanted) {
  return Analysis(loop, module).run(wanted);
}

}  // namespace tegula::passes
