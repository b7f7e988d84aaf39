#include "passes/vectorise/loop_plans.hpp"

#include <algorithm>
#include <bit>

#include "ir/scalar.hpp"
#include "passes/facts.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

constexpr uint64_t fewest_trips = 4;

bool has_tiles(const Op& op) {
  const auto is_tile = [](const auto& value) { return value->type.is_tile() && !value->type.is_scalar(); };
  return std::ranges::any_of(op.operands, is_tile) || std::ranges::any_of(op.results, is_tile);
}

std::optional<uint64_t> known_trips(const Op& loop) {
  const auto begin = uniform_constant(loop.operands[0]), end = uniform_constant(loop.operands[1]),
             step = uniform_constant(loop.operands[2]);
  return begin && end && step ? std::optional(trip_count(*begin, *end, *step)) : std::nullopt;
}

class Planner {
 public:
  Planner(const Module& module, const VectorUnit& unit) : module_(module), unit_(unit) {}

  LoopPlans plans;

  void plan(const Block& body) {
    has_pending_values_ = holds(body, gives_pending_values);
    choose_in(body);
    remark_on(body, nullptr);
  }

 private:
  // Why trips cannot overlap the op, or nothing.
  std::string_view objection_to(const Op& op, const Block& body) const {
    if (op.code == Opcode::print) return "must keep its order";
    if (op.code == Opcode::check) return "is a second exit";
    if (op.code == Opcode::call) return "goes to a function that is not inlined";
    if (op.code == Opcode::items) return "are vectorised instead";
    if (op.info().family == Family::order || op.code == Opcode::async) return "orders memory";
    if (op.info().family == Family::lowered) return "is already lowered";
    if (op.code == Opcode::scratch &&
        (op.attributes != Shape{static_cast<int64_t>(Space::core)} || !op.operands.empty() ||
         op.result()->type.rank() == max_rank ||
         element_count(op.result()->shape()) > max_tile_elements / unit_.width / unit_.width))
      return "cannot be had once for each lane";
    const auto uses_it = [&](const Op& user) { return std::ranges::count(user.operands, op.result()) > 0; };
    return op.code == Opcode::atomic && holds(body, uses_it) ? "gives a value that depends on the order" : "";
  }

  std::string objection_to(const Op& loop) const {
    if (!module_.vectorises) return "the kernel's options switch that off";
    if (loop.code != Opcode::loop) return "it has a second exit, or a condition in place of a count";
    if (!is_scalar_loop(loop)) return "it works on tiles already";
    if (unit_.width < 2) return "the tiles would not fit in the core's memory";
    std::string why;
    walk(loop.region(), [&](const Op& op) {
      const std::string_view own = objection_to(op, loop.region());
      if (why.empty() && !own.empty()) why = fmt::format("the {} at line {} {}", op.info().name, op.location.line, own);
    });
    if (!why.empty()) return why;
    if (known_trips(loop).value_or(fewest_trips) < fewest_trips) return "it has too few iterations";
    if (has_pending_values_ && !std::ranges::all_of(std::span(loop.operands).subspan(3),
                                                    [](const Value* value) { return value->is(Opcode::constant); }))
      return "it may start from a value that an async is still making";
    return "";
  }

  // Gives what the choice costs: accesses that are not contiguous, and vectors that are not full.
  std::optional<int64_t> choose_in(const Block& block) {
    std::optional<int64_t> total;
    for (const auto& op : block.ops)
      if (const std::optional<int64_t> cost = choose_in(*op)) total = total.value_or(0) + *cost;
    return total;
  }

  std::optional<int64_t> choose_in(const Op& op) {
    std::optional<int64_t> inner;
    for (const auto& region : op.regions)
      if (const std::optional<int64_t> cost = op.code != Opcode::items ? choose_in(*region) : std::nullopt)
        inner = inner.value_or(0) + *cost;
    if (op.code != Opcode::loop && op.code != Opcode::loop_while) return inner;

    std::string& why = objections_[&op] = objection_to(op);
    if (!why.empty()) return inner;
    auto recurrences = recurrences_of(op, module_);
    const auto* carried = std::get_if<std::vector<Recurrence>>(&recurrences);
    Dependences dependences = carried != nullptr
                                  ? dependences_of(op, *carried, module_)
                                  : Dependences{.obstacle = std::get<std::string>(recurrences), .checks = {}};
    why = dependences.obstacle;
    if (carried == nullptr || !why.empty()) return inner;

    const uint64_t safe = std::min<uint64_t>(unit_.width, std::bit_floor<uint64_t>(dependences.widest));
    const auto width = static_cast<int64_t>(std::min(safe, known_trips(op).value_or(safe)));
    const int64_t cost = dependences.scattered + (width < unit_.lanes ? 2 : 0);
    if (inner && *inner <= cost) {
      why = "a loop inside it is vectorised instead";
      return inner;
    }
    plans.chosen[&op] = {width, *carried, std::move(dependences.checks)};
    return cost;
  }

  void remark_on(const Block& block, const Op* chosen_around) {
    for (const auto& op : block.ops) {
      const Op* around = chosen_around;
      if (const auto objection = objections_.find(op.get()); objection != objections_.end()) {
        const auto plan = plans.chosen.find(op.get());
        if (around != nullptr) {
          plans.remarks.push_back(
              {op->location, fmt::format("runs in the lanes of the loop at line {}", around->location.line)});
        } else if (plan == plans.chosen.end()) {
          plans.remarks.push_back({op->location, "not vectorised: " + objection->second});
        } else {
          around = op.get();
          plans.remarks.push_back(
              {op->location,
               fmt::format("vectorised, {} iterations at a time{}", plan->second.width,
                           plan->second.checks.empty() ? "" : ", when a check of its offsets allows"),
               true});
        }
      }
      for (const auto& region : op->regions) remark_on(*region, around);
    }
  }

  const Module& module_;
  const VectorUnit& unit_;
  bool has_pending_values_ = false;
  std::unordered_map<const Op*, std::string> objections_;
};

}  // namespace

bool is_scalar_loop(const Op& op) {
  return op.code == Opcode::loop && !has_tiles(op) && !holds(op.region(), has_tiles);
}

LoopPlans plan_loops(const Module& module, const VectorUnit& unit) {
  Planner planner(module, unit);
  for (const Function& function : module.functions) planner.plan(*function.body);
  planner.plan(*module.kernel.body);
  return std::move(planner.plans);
}

}  // namespace tegula::passes
