#include "passes/vectorise/recurrences.hpp"

#include <algorithm>
#include <unordered_set>

#include "passes/facts.hpp"

namespace tegula::passes {
namespace {

using namespace ir;
using Kind = Recurrence::Kind;

// What follows from one carried value within a trip.
class Follower {
 public:
  Follower(const Op& loop, size_t place, const Module& module)
      : module_(module),
        body_(loop.region()),
        place_(place),
        carried_(body_.argument(1 + place)),
        next_(body_.terminator().operands[place]) {
    std::unordered_set<const Value*> known;
    followers_ = {carried_};
    while (known != followers_) {
      known = followers_;
      walk(body_, [&](const Op& op) { follow(op); });
    }
  }

  std::optional<Recurrence> classify() const {
    if (next_ == carried_) return Recurrence{};
    if (const std::optional<Recurrence> found = induction()) return found;
    if (const std::optional<Recurrence> found = extreme()) return found;
    if (!stays_inside()) return std::nullopt;
    if (is_only_kept(next_, 0) && only_chooses()) return Recurrence{Kind::latest};
    return reduction();
  }

  bool follows(const Value* value) const { return followers_.contains(value); }

 private:
  void follow(const Op& op) {
    if (op.code != Opcode::yield &&
        std::ranges::none_of(op.operands, [&](const Value* value) { return follows(value); }))
      return;
    const Op& owner = op.code == Opcode::yield ? *op.block->parent : op;
    if (&owner == body_.parent) return;
    const size_t count = owner.results.size();
    const bool hands_on = op.code == Opcode::yield || op.code == Opcode::loop || op.code == Opcode::loop_while;
    for (auto back = static_cast<int64_t>(count); back > 0; --back) {
      if (hands_on && !follows(op.operands.end()[-back])) continue;
      followers_.insert(owner.results.end()[-back].get());
      for (const auto& region : owner.regions)
        if (owner.code != Opcode::branch) followers_.insert(region->arguments.end()[-back].get());
    }
  }

  bool all_users(const std::function<bool(const Op&)>& is_fine) const {
    return !holds(body_, [&](const Op& op) {
      return std::ranges::any_of(op.operands, [&](const Value* value) { return follows(value); }) && !is_fine(op);
    });
  }

  // Whether no other carried value follows it.
  bool stays_inside() const {
    const Values& yielded = body_.terminator().operands;
    for (size_t place = 0; place < yielded.size(); ++place)
      if (place != place_ && follows(yielded[place])) return false;
    return true;
  }

  std::optional<Recurrence> induction() const {
    if (!is_integer(carried_->dtype()) || !(next_->is(Opcode::add) || next_->is(Opcode::sub))) return std::nullopt;
    const Values& operands = next_->op->operands;
    const Value* step = operands[0] == carried_                             ? operands[1]
                        : next_->is(Opcode::add) && operands[1] == carried_ ? operands[0]
                                                                            : carried_;
    if (body_.encloses(step->block)) return std::nullopt;
    return Recurrence{Kind::induction, next_->op->code, step};
  }

  // ---- Values that are kept or replaced

  // The conditions must be at hand when the trip ends.
  bool is_only_kept(const Value* value, int depth) const {
    if (value == carried_ || !follows(value)) return true;
    const std::optional<ScheduledKernel> choice = ScheduledKernel::of(value);
    return choice && depth < 8 && choice->condition->block->encloses(&body_) && !follows(choice->condition) &&
           is_only_kept(choice->if_true, depth + 1) && is_only_kept(choice->if_false, depth + 1);
  }

  bool only_chooses() const {
    return all_users([&](const Op& op) {
      if (op.code == Opcode::yield) return op.block == &body_ || op.block->parent->code == Opcode::branch;
      return op.code == Opcode::select && !follows(op.operands[0]);
    });
  }

  bool is_same(const Value* a, const Value* b, int depth = 0) const {
    if (a == b) return true;
    if (a->op == nullptr || b->op == nullptr || a->op->code != b->op->code || a->type != b->type || depth > 8)
      return false;
    const Op& op = *a->op;
    const auto overwrites = [&](const Op& other) {
      return other.info().effect == Effect::writes &&
             may_overlap(module_, memory_of(other.operands[0]), memory_of(op.operands[0]));
    };
    const bool are_in_the_loop = body_.encloses(a->block) && body_.encloses(b->block);
    if (op.info().effect != Effect::none && (op.code != Opcode::load || !are_in_the_loop || holds(body_, overwrites)))
      return false;
    return op.attributes == b->op->attributes &&
           std::ranges::equal(op.operands, b->op->operands,
                              [&](const Value* x, const Value* y) { return is_same(x, y, depth + 1); });
  }

  // The comparison may choose other carried values too, and do nothing else.
  std::optional<Recurrence> extreme() const {
    const std::optional<ScheduledKernel> choice = ScheduledKernel::of(next_);
    if (!choice || choice->if_false != carried_ || follows(choice->if_true) || choice->condition->block != &body_ ||
        !(choice->condition->is(Opcode::lt) || choice->condition->is(Opcode::le)))
      return std::nullopt;
    const Op& comparison = *choice->condition->op;
    const bool seeks_greatest = comparison.operands[0] == carried_;
    if (comparison.operands[seeks_greatest ? 0 : 1] != carried_ ||
        !is_same(comparison.operands[seeks_greatest ? 1 : 0], choice->if_true))
      return std::nullopt;
    const auto is_part = [&](const Op& op) {
      if (&op == &comparison || &op == &body_.terminator()) return true;
      const Op& owner = op.code == Opcode::yield ? *op.block->parent : op;
      return (owner.code == Opcode::select || owner.code == Opcode::branch) && owner.operands[0] == choice->condition &&
             owner.block == &body_ && !has_side_effects(owner);
    };
    if (!all_users(is_part)) return std::nullopt;
    return Recurrence{.kind = Kind::extreme,
                      .combiner = seeks_greatest ? Opcode::max : Opcode::min,
                      .keeps_first = comparison.code == Opcode::lt};
  }

  // ---- Reductions

  // Whether the op hands the value on, whichever way it goes, with no say in that.
  bool only_carries(const Op& op) const {
    if (op.code == Opcode::select)
      return !follows(op.operands[0]) && follows(op.operands[1]) && follows(op.operands[2]);
    const Op& owner = op.code == Opcode::yield ? *op.block->parent : op;
    if (owner.regions.empty()) return false;
    if (&owner == body_.parent) return true;
    const auto count = std::ssize(owner.results);
    const auto agrees = [&](const Values& values, bool carries) {
      for (int64_t back = 1; back <= std::ssize(values); ++back)
        if (follows(values.end()[-back]) != (carries && back <= count && follows(owner.results.end()[-back].get())))
          return false;
      return true;
    };
    return agrees(owner.operands, owner.code != Opcode::branch) &&
           std::ranges::all_of(owner.regions,
                               [&](const auto& region) { return agrees(region->terminator().operands, true); });
  }

  std::optional<Opcode> combiner_in(const Op& op) const {
    if (std::ranges::count_if(op.operands, [&](const Value* value) { return follows(value); }) != 1)
      return std::nullopt;
    if ((op.code == Opcode::sub && follows(op.operands[0])) || (op.code == Opcode::fma && follows(op.operands[2])))
      return Opcode::add;
    constexpr Opcode associative[] = {Opcode::add,     Opcode::mul,    Opcode::min,    Opcode::max,
                                      Opcode::bit_and, Opcode::bit_or, Opcode::bit_xor};
    return std::ranges::count(associative, op.code) > 0 ? std::optional(op.code) : std::nullopt;
  }

  std::optional<Recurrence> reduction() const {
    std::optional<Opcode> combiner;
    const auto is_part = [&](const Op& op) {
      if (only_carries(op)) return true;
      const std::optional<Opcode> own = combiner_in(op);
      return own && own == (combiner = combiner.value_or(*own));
    };
    if (!follows(next_) || !all_users(is_part) || !combiner) return std::nullopt;
    return Recurrence{Kind::reduction, *combiner};
  }

  const Module& module_;
  const Block& body_;
  size_t place_;
  const Value *carried_, *next_;
  std::unordered_set<const Value*> followers_;
};

std::string name_of(const Op& loop, size_t place) {
  const Value *carried = loop.region().argument(1 + place), *next = loop.region().terminator().operands[place];
  const std::string& name = carried->name.empty() ? next->name : carried->name;
  if (!name.empty()) return name;
  return next->op != nullptr ? fmt::format("the value from line {}", next->op->location.line) : "a variable";
}

}  // namespace

std::optional<ScheduledKernel> ScheduledKernel::of(const Value* value) {
  if (value->is(Opcode::select))
    return ScheduledKernel{value->op->operands[0], value->op->operands[1], value->op->operands[2]};
  if (!value->is(Opcode::branch)) return std::nullopt;
  const Op& op = *value->op;
  const auto place = std::ranges::find(op.results, value, &std::unique_ptr<Value>::get) - op.results.begin();
  return ScheduledKernel{op.operands[0], op.region(0).terminator().operands[place],
                         op.region(1).terminator().operands[place]};
}

std::variant<std::vector<Recurrence>, std::string> recurrences_of(const Op& loop, const Module& module) {
  const Values& yielded = loop.region().terminator().operands;
  const auto depends = [&](size_t place) {
    return fmt::format("each iteration needs {} from the iteration before", name_of(loop, place));
  };
  std::vector<Follower> followers;
  std::vector<Recurrence> found;
  for (size_t place = 0; place < yielded.size(); ++place) {
    const std::optional<Recurrence> recurrence = followers.emplace_back(loop, place, module).classify();
    if (!recurrence) return depends(place);
    const bool rounds = is_float(yielded[place]->dtype()) &&
                        (recurrence->combiner == Opcode::add || recurrence->combiner == Opcode::mul);
    if (rounds && module.is_strict)
      return fmt::format("the kernel is strict, and {} would be rounded in another order", name_of(loop, place));
    found.push_back(*recurrence);
  }
  for (size_t leader = 0; leader < found.size(); ++leader) {
    for (size_t place = 0; found[leader].kind == Kind::extreme && place < found.size(); ++place) {
      if (place == leader || !followers[leader].follows(yielded[place])) continue;
      const std::optional<ScheduledKernel> choice = ScheduledKernel::of(yielded[place]);
      if (found[place].kind != Kind::latest || !choice ||
          choice->condition != ScheduledKernel::of(yielded[leader])->condition ||
          choice->if_false != loop.region().argument(1 + place) || followers[leader].follows(choice->if_true) ||
          followers[place].follows(choice->if_true))
        return depends(leader);
      found[place] = {.kind = Kind::companion, .leader = leader};
    }
  }
  return found;
}

}  // namespace tegula::passes
