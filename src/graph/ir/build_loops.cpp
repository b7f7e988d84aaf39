// The builder's loops.

#include <algorithm>

#include "graph/ir/builder.hpp"

namespace tegula::graph {

Value Builder::begin_loop(const Dim& iterations) {
  const Value head = add({Op::loop,
                          boolean,
                          {},
                          open_loops_.empty() ? Values() : Values{open_loops_.back().first},
                          attr::Loop{iterations}});
  open_loops_.emplace_back(head, std::exchange(reached_, minimum(reached_, less(0, iterations))));
  return head;
}

Value Builder::carry(Value head, Value first) { return add({Op::carried, first->dtype, first->shape, {head, first}}); }

Values Builder::end_loop(Value head, Value goes_on, const Values& carried, const Values& next) {
  reached_ = open_loops_.back().second;
  open_loops_.pop_back();
  Values operands = {head, goes_on};
  for (size_t index = 0; index < carried.size(); ++index)
    operands.insert(operands.end(), {carried[index], next[index]});
  const Value end = add({Op::repeat, boolean, {}, std::move(operands)});
  Values results;
  for (const Value value : carried) results.push_back(add({Op::after, value->dtype, value->shape, {end, value}}));
  return results;
}

bool Builder::shares_a_symbol(Value value) const {
  const auto shares = [&](const NamedValue& other) {
    return other.value != value && std::ranges::any_of(value->shape, [&](const Dim& extent) {
             return !extent.is_constant() && std::ranges::count(other.value->shape, extent) > 0;
           });
  };
  return value->op == Op::input && std::ranges::any_of(graph_.inputs, shares);
}

bool Builder::attempt(const std::function<bool()>& build) {
  const auto give_up = [this, guards = graph_.guards.size(), loops = open_loops_, reached = reached_] {
    for (; graph_.guards.size() > guards; graph_.guards.pop_back()) guarded_.erase(graph_.guards.back().holds);
    open_loops_ = loops;
    reached_ = reached;
  };
  try {
    if (build()) return true;
  } catch (...) {
    give_up();
    throw;
  }
  give_up();
  return false;
}

}  // namespace tegula::graph
