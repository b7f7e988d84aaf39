// Widens computation and control flow.

#include "passes/vectorise/widener.hpp"

#include <algorithm>

namespace tegula::passes {
namespace {

using namespace ir;

// A longer arm is worth a test of whether any lane takes it.
constexpr int64_t short_arm = 16;

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values first_of(const Values& values, size_t count) {
  return {values.begin(), values.begin() + static_cast<int64_t>(count)};
}
Values last_of(const Values& values, size_t count) {
  return {values.end() - static_cast<int64_t>(count), values.end()};
}

}  // namespace

void Widener::begin(Shape lanes, Varying varying) {
  session_ = std::make_unique<Session>(Session{Lanes(builder(), std::move(lanes)), std::move(varying)});
}

Value* Widener::lanes_counted() {
  return active().count != nullptr ? lanes().apply(Opcode::lt, {lanes().positions(0), active().count}) : nullptr;
}
Value* Widener::lanes_on() { return lanes().both(lanes_counted(), active().mask); }

Value* Widener::operand(const Value* old) { return varies(old) ? mapped(old) : lanes().shared(mapped(old)); }

// From an operand to what stands for the old value.
Value* Widener::like(const Value* old, Value* value) {
  return varies(old) ? lanes().stretch(value, old->shape()) : builder().reshape(value, old->shape());
}

Values Widener::like(const std::vector<std::unique_ptr<Value>>& olds, const Values& values) {
  Values results;
  for (auto back = std::ssize(values); back > 0; --back)
    results.push_back(like(olds.end()[-back].get(), values.end()[-back]));
  return results;
}

Values Widener::in_full(const Op& op, Values values) {
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = lanes().stretch(values[index], op.result(index)->shape());
  return values;
}

void Widener::map_results(const Op& op, const Values& results) {
  for (size_t index = 0; index < op.results.size(); ++index) map(op.result(index), results[index]);
}

Values Widener::widen_block(const Block& block, const Values& arguments, Value* mask) {
  const Active outer = active();
  active().mask = lanes().both(outer.mask, mask);
  splice(block, like(block.arguments, arguments));
  active() = outer;
  Values yielded;
  for (const Value* old : block.terminator().operands) yielded.push_back(operand(old));
  return yielded;
}

void Widener::widen(const Op& op) {
  if (op.code == Opcode::branch) return widen_branch(op);
  if (op.code == Opcode::loop) return widen_loop(op);
  if (op.code == Opcode::loop_while) return widen_while(op);
  if (op.code == Opcode::scratch && varies(op.result())) return replicate_scratch(op, 1);
  if (!session_->varying.any_of(op.operands) && !is_done_by_each(op)) return copy(op);
  if (op.code == Opcode::check) {
    Value* holds = lanes().select(lanes_on(), wide(op.operands[0]), builder().truth(true));
    builder().build({Opcode::check, {holds}, op.attributes, {}, op.text});
  } else if (is_elementwise(op.code)) {
    Values operands;
    for (const Value* old : op.operands) operands.push_back(operand(old));
    map(op.result(), lanes().apply(op.code, operands, op.result()->dtype()));
  } else if (op.info().family == Family::rearrange || op.info().family == Family::reduce) {
    widen_rearrangement(op);
  } else if (op.info().family == Family::access) {
    widen_access(op);
  } else if (op.results.empty() || op.result()->type.is_tile()) {  // a view waits for the access through it
    serialise(op);
  }
}

void Widener::widen_rearrangement(const Op& op) {
  Values operands;
  for (const Value* old : op.operands) operands.push_back(wide(old));
  const Type& type = op.result()->type;
  Shape attributes = op.attributes;
  for (size_t axis = 0; axis < lanes().shape().size(); ++axis) {
    if (op.code == Opcode::transpose) attributes.push_back(std::ssize(attributes));
    if (op.code != Opcode::extract) continue;
    attributes.insert(attributes.begin() + std::ssize(type.shape), 0);
    attributes.push_back(1);
  }
  map(op.result(), builder().build({op.code, operands, attributes, Type::tile(type.dtype, lanes().wide(type.shape))}));
}

// ---- Control

Values Widener::branch(Value* condition, const std::function<Values()>& if_true,
                       const std::function<Values()>& if_false) {
  builder().open(Opcode::branch, {condition});
  for (const auto* arm : {&if_true, &if_false}) {
    builder().enter({});
    builder().op(Opcode::yield, *arm ? (*arm)() : Values());
  }
  return results_of(builder().close());
}

Values Widener::loop(const Values& bounds, const Values& initial, const std::function<Values(Value*, Values)>& body,
                     int64_t stages) {
  builder().open(Opcode::loop, joined(bounds, initial), {stages});
  const Values arguments = builder().enter_like(joined({bounds[0]}, initial));
  builder().op(Opcode::yield, body(arguments[0], last_of(arguments, initial.size())));
  return results_of(builder().close());
}

bool Widener::is_cheap_and_harmless(const Block& arm) const {
  int64_t cost = 0;
  walk(arm, [&](const Op& op) {
    const Effect effect = op.info().effect;
    const bool is_harmless =
        effect == Effect::none || op.code == Opcode::branch || (effect == Effect::reads && !unit_.reads_exactly);
    cost += is_harmless && op.info().family != Family::maths ? 1 : short_arm + 1;
  });
  return cost <= short_arm;
}

Values Widener::widen_arm(const Op& op, const Block& arm, Value* mask) {
  if (is_cheap_and_harmless(arm)) return widen_block(arm, {}, mask);
  const auto nothing = [&] {
    Values zeros;
    for (const auto& result : op.results) zeros.push_back(builder().constant(0, Type::tile(result->dtype())));
    return in_full(op, zeros);
  };
  return branch(
      lanes().any(lanes().both(lanes_on(), mask)), [&] { return in_full(op, widen_block(arm, {}, mask)); }, nothing);
}

void Widener::widen_branch(const Op& op) {
  Value* condition = mapped(op.operands[0]);
  if (!session_->varying.diverges(op)) {
    const auto arm = [&](size_t index) {
      return [&, index] { return like(op.results, widen_block(op.region(index), {})); };
    };
    return map_results(op, branch(condition, arm(0), arm(1)));
  }
  Values results = widen_arm(op, op.region(0), condition);
  const Values others = widen_arm(op, op.region(1), lanes().apply(Opcode::bit_not, {condition}));
  for (size_t index = 0; index < results.size(); ++index)
    results[index] = lanes().select(condition, results[index], others[index]);
  map_results(op, in_full(op, results));
}

// A divergent loop carries its results apart, so that lanes which have left keep them while the rest goes on unmasked.
void Widener::widen_loop(const Op& op) {
  const Block& body = op.region();
  const size_t count = op.results.size();
  const Values bounds = mapped(std::span(op.operands).first(3));
  Values initial;
  for (const Value* old : std::span(op.operands).subspan(3)) initial.push_back(operand(old));
  if (!session_->varying.diverges(op)) {
    const auto run_trip = [&](Value* index, const Values& carried) {
      return like(body.arguments, widen_block(body, joined({index}, carried)));
    };
    return map_results(op, loop(bounds, like(body.arguments, initial), run_trip, op.attributes[0]));
  }
  Value *zero = builder().index(0),
        *trips = builder().trip_count(wide(op.operands[0]), wide(op.operands[1]), wide(op.operands[2]));
  const auto run_trip = [&](Value* trip, const Values& carried) {
    Value* is_in = lanes().apply(Opcode::lt, {trip, trips});
    Value* index = lanes().apply(Opcode::add, {bounds[0], lanes().apply(Opcode::mul, {trip, bounds[2]})});
    const Values yielded = widen_block(body, joined({index}, first_of(carried, count)), is_in);
    Values next = like(body.arguments, yielded);
    for (size_t place = 0; place < count; ++place)
      next.push_back(lanes().select(is_in, yielded[place], carried[count + place]));
    return next;
  };
  Value* most = lanes().fold(Opcode::max, lanes().select(lanes_on(), trips, zero));
  const Values carried = joined(like(body.arguments, initial), in_full(op, initial));
  map_results(op, last_of(loop({zero, most, builder().index(1)}, carried, run_trip), count));
}

void Widener::widen_while(const Op& op) {
  const Block &test = op.region(0), &body = op.region(1);
  const size_t count = op.results.size();
  const bool diverges = session_->varying.diverges(op);
  Values initial;
  for (const Value* old : op.operands) initial.push_back(operand(old));
  Values carried = like(test.arguments, initial);
  if (diverges) {
    carried = joined(carried, in_full(op, initial));
    carried.push_back(lanes().stretch(lanes().both(lanes_on(), builder().truth(true)), {}));
  }

  builder().open(Opcode::loop_while, carried);
  Values arguments = builder().enter_like(carried);
  Value* is_in = diverges ? arguments.back() : nullptr;
  const Values tested = widen_block(test, first_of(arguments, count), is_in);
  Values next = like(test.arguments, last_of(tested, count));
  for (size_t place = 0; diverges && place < count; ++place)
    next.push_back(lanes().select(is_in, tested[1 + place], arguments[count + place]));
  if (diverges) next.push_back(lanes().both(is_in, tested[0]));
  builder().op(Opcode::yield, joined({diverges ? lanes().any(next.back()) : tested[0]}, next));

  arguments = builder().enter_like(carried);
  next = like(test.arguments, widen_block(body, first_of(arguments, count), diverges ? arguments.back() : nullptr));
  builder().op(Opcode::yield, joined(next, last_of(arguments, arguments.size() - count)));
  const Values results = results_of(builder().close());
  map_results(op, diverges ? last_of(first_of(results, 2 * count), count) : results);
}

}  // namespace tegula::passes
