// Needs inline-calls. Guarantees the same results, but for the order of floating-point
// sums and products in a kernel that is not strict. Each loop that plan_loops chooses runs several trips at a time, as
// the lanes of tiles, and then the rest under a count.

#include <algorithm>

#include "passes/facts.hpp"
#include "passes/passes.hpp"
#include "passes/vectorise/loop_plans.hpp"
#include "passes/vectorise/widener.hpp"

namespace tegula::passes {
namespace {

using namespace ir;
using Kind = Recurrence::Kind;

bool is_stamped(const Recurrence& recurrence) {
  return recurrence.kind == Kind::latest || recurrence.kind == Kind::extreme;
}

// The new loop carries each value's lanes, and then each one's stamps: the trips that last replaced it, or -1. What
// needs neither is dead code.
class LoopWidener : public Widener {
 public:
  LoopWidener(const LoopPlans& plans, const VectorUnit& unit) : Widener(unit), plans_(plans) {}

 private:
  void rewrite_outside(const Op& op) override {
    const auto found = plans_.chosen.find(&op);
    if (found == plans_.chosen.end()) return copy(op);
    const LoopPlan& plan = found->second;
    const auto vectorised = [&] { return vectorise(op, plan); };
    const auto as_written = [&] {
      copy(op);
      return mapped(results_of(op));
    };
    map_results(op, plan.checks.empty() ? vectorised() : branch(passes_checks(plan), vectorised, as_written));
  }

  Value* passes_checks(const LoopPlan& plan) {
    Builder& build = builder();
    Value* passes = build.truth(true);
    for (const auto& [distance, slope] : plan.checks) {
      Value* gap = build.index(0);
      for (const auto& [value, factor] : distance.terms)
        gap = build.op(
            Opcode::add,
            {gap, build.op(Opcode::mul, {value != nullptr ? mapped(value) : build.index(1), build.index(factor)})});
      Value* is_far = build.op(Opcode::le, {build.index(std::abs(slope) * plan.width), build.op(Opcode::abs, {gap})});
      passes = build.op(Opcode::bit_and,
                        {passes, build.op(Opcode::bit_or, {is_far, build.op(Opcode::eq, {gap, build.index(0)})})});
    }
    return passes;
  }

  Values vectorise(const Op& op, const LoopPlan& plan) {
    Builder& build = builder();
    const Block& body = op.region();
    Values seeds = {body.argument(0)}, state;
    for (size_t place = 0; place < op.results.size(); ++place)
      if (plan.recurrences[place].kind != Kind::fixed) seeds.push_back(body.argument(1 + place));
    walk(body, [&](const Op& inner) {
      if (inner.code == Opcode::scratch) seeds.push_back(inner.result());
    });
    begin({plan.width}, Varying(body, seeds));

    for (size_t place = 0; place < op.results.size(); ++place) {
      const Recurrence& recurrence = plan.recurrences[place];
      Value* initial = mapped(op.operands[3 + place]);
      state.push_back(lanes().stretch(
          recurrence.kind == Kind::reduction ? lanes().identity(recurrence.combiner, initial->dtype()) : initial, {}));
    }
    state.resize(2 * state.size(), lanes().stretch(build.index(-1), {}));
    Value* trips = build.trip_count(mapped(op.operands[0]), mapped(op.operands[1]), mapped(op.operands[2]));
    Value* rest = lanes().apply(Opcode::rem, trips, plan.width);
    Value* whole = build.op(Opcode::sub, {trips, rest});
    state = loop(
        {build.index(0), whole, build.index(plan.width)}, state,
        [&](Value* first, const Values& before) { return run_trips(op, plan, first, before); }, op.attributes[0]);
    active().count = rest;
    state = branch(
        build.op(Opcode::lt, {build.index(0), rest}), [&] { return run_trips(op, plan, whole, state); },
        [&] { return state; });

    build.location = op.location;
    Values results;
    for (size_t place = 0; place < op.results.size(); ++place)
      results.push_back(result_of(op, plan, place, trips, state));
    end();
    return results;
  }

  Value* induction_after(Value* trips, Value* initial, Opcode combiner, Value* step) {
    if (initial->dtype() != i64) trips = builder().cast(trips, initial->dtype());
    return lanes().apply(combiner, {initial, lanes().apply(Opcode::mul, {trips, step})});
  }

  Values run_trips(const Op& op, const LoopPlan& plan, Value* first, Values state) {
    const size_t count = op.results.size();
    Value* trips = lanes().apply(Opcode::add, {first, lanes().positions(0)});
    Values arguments = {induction_after(trips, mapped(op.operands[0]), Opcode::add, mapped(op.operands[2]))};
    for (size_t place = 0; place < count; ++place) {
      const Recurrence& recurrence = plan.recurrences[place];
      Value* initial = mapped(op.operands[3 + place]);
      arguments.push_back(recurrence.kind == Kind::fixed ? initial
                          : recurrence.kind == Kind::induction
                              ? induction_after(trips, initial, recurrence.combiner, mapped(recurrence.step))
                              : state[place]);
    }
    const Values yielded = widen_block(op.region(), arguments);
    for (size_t place = 0; place < count; ++place) {
      state[place] = lanes().stretch(lanes().select(lanes_on(), yielded[place], state[place]), {});
      if (!is_stamped(plan.recurrences[place])) continue;
      Value* is_replaced = replaces(op.region().terminator().operands[place], op.region().argument(1 + place));
      state[count + place] = lanes().select(lanes().both(lanes_on(), is_replaced), trips, state[count + place]);
    }
    return state;
  }

  static bool may_keep(const Value* next, const Value* carried) {
    const std::optional<ScheduledKernel> choice =
        carried->block->encloses(next->block) ? ScheduledKernel::of(next) : std::nullopt;
    return next == carried || (choice && (may_keep(choice->if_true, carried) || may_keep(choice->if_false, carried)));
  }

  Value* replaces(const Value* next, const Value* carried) {
    const std::optional<ScheduledKernel> choice = ScheduledKernel::of(next);
    if (!choice || !may_keep(next, carried)) return builder().truth(next != carried);
    return lanes().select(mapped(choice->condition), replaces(choice->if_true, carried),
                          replaces(choice->if_false, carried));
  }

  Value* result_of(const Op& op, const LoopPlan& plan, size_t place, Value* trips, const Values& state) {
    const Recurrence& own = plan.recurrences[place];
    Value* initial = mapped(op.operands[3 + place]);
    if (own.kind == Kind::fixed) return initial;
    if (own.kind == Kind::induction) return induction_after(trips, initial, own.combiner, mapped(own.step));
    if (own.kind == Kind::reduction)
      return lanes().apply(own.combiner, {initial, lanes().fold(own.combiner, state[place])});

    const size_t leader = own.kind == Kind::companion ? own.leader : place;
    const Recurrence& rule = plan.recurrences[leader];
    Value* stamps = state[op.results.size() + leader];
    Value* may_win = lanes().apply(Opcode::le, {builder().index(0), stamps});
    if (rule.kind == Kind::extreme)
      may_win =
          lanes().both(may_win, lanes().apply(Opcode::eq, {state[leader], lanes().fold(rule.combiner, state[leader])}));
    const Opcode order = rule.keeps_first ? Opcode::min : Opcode::max;
    Value* winner = lanes().fold(order, lanes().select(may_win, stamps, lanes().identity(order, i64)));
    return lanes().select(lanes().any(may_win), lanes().pick(state[place], lanes().apply(Opcode::eq, {stamps, winner})),
                          initial);
  }

  const LoopPlans& plans_;
};

}  // namespace

Remarks vectorise_loops(Module& module, const VectorUnit& unit) {
  const auto has_work = [](const Function& function) { return holds(*function.body, is_scalar_loop); };
  if (module.vectorises && (has_work(module.kernel) || std::ranges::any_of(module.functions, has_work)))
    simplify(module);
  LoopPlans plans = plan_loops(module, unit);
  if (plans.chosen.empty()) return std::move(plans.remarks);
  LoopWidener(plans, unit).run(module);
  remove_dead_code(module);
  return std::move(plans.remarks);
}

}  // namespace tegula::passes
