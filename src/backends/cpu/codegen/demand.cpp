#include "backends/cpu/codegen/demand.hpp"

#include <algorithm>
#include <numeric>

namespace tegula::cpu {

using namespace ir;

Demand::Demand(const Block& body, const Placement& placement, const Machine& machine)
    : placement_(placement), machine_(machine) {
  visit(body, {});
}

Need Demand::of(const Value* value) const {
  const auto found = needs_.find(value);
  return found != needs_.end() ? found->second : Need(value->type.rank());
}

Need Demand::of_window(const Value* window) {
  Need need;
  for (const Value* end : Window(window).ends) need.push_back({{end}});
  return need;
}

void Demand::add(const Value* value, Need need) {
  const Op& start = value->op != nullptr ? *value->op : *value->block->ops.front();
  const auto too_late = [&](const Bound& bound) { return !placement_.precedes(bound.end, start); };
  if (value->type.rank() == 0 || !value->type.is_tile()) return;
  for (auto& bounds : need)
    if (std::ranges::any_of(bounds, too_late)) bounds.clear();
  const auto [known, is_new] = needs_.try_emplace(value, need);
  for (size_t axis = 0; !is_new && axis < need.size(); ++axis) {
    std::vector<Bound>& bounds = known->second[axis];
    if (need[axis].empty()) bounds.clear();
    for (const Bound& bound : need[axis])
      if (!bounds.empty() && std::ranges::count(bounds, bound) == 0) bounds.push_back(bound);
  }
}

void Demand::visit(const Block& block, const std::vector<Need>& yielded) {
  const Values& operands = block.terminator().operands;
  for (size_t index = 0; index < operands.size(); ++index)
    add(operands[index], yielded.empty() ? Need(operands[index]->type.rank()) : yielded[index]);
  for (size_t index = block.ops.size() - 1; index-- > 0;) visit(*block.ops[index]);
}

void Demand::visit(const Op& op) {
  if (op.code == Opcode::loop) return visit_loop(op);
  if (op.info().family == Family::rearrange) return visit_rearrangement(op);
  if (op.code == Opcode::write) return add(op.operands[1], of_window(op.operands[0]));
  if (is_elementwise(op.code)) {
    for (const Value* operand : op.operands) add(operand, of(op.result()));
  } else if (op.info().family == Family::reduce) {
    Need need = of(op.result());
    if (op.code == Opcode::prefix_sum) need[op.attributes[0]].clear();
    else need.emplace(need.begin() + op.attributes[0]);
    add(op.operands[0], need);
  } else if (op.info().family == Family::matrix) {
    Need rows = of(op.result());
    add(op.operands.back(), rows);
    std::vector<Bound> columns = std::exchange(rows.back(), {});
    for (Bound& bound : columns)
      bound.multiple = std::lcm(bound.multiple, bound.divisor * machine_.panel_of(op.result()->dtype()));
    const size_t first_right = op.code == Opcode::mma ? 1 : 2;
    for (size_t index = 0; index + 1 < op.operands.size(); ++index)
      add(op.operands[index], index < first_right ? rows : Need{{}, columns});
  } else {
    std::vector<Need> results;
    if (op.code == Opcode::branch)
      for (const auto& result : op.results) results.push_back(of(result.get()));
    for (const auto& region : op.regions) visit(*region, results);
    for (const Value* operand : op.operands) add_whole(operand);
  }
}

// A trip needs of a carried tile what the loop's result does, unless the body is seen to need more.
void Demand::visit_loop(const Op& loop) {
  std::vector<Need> carried;
  for (bool grew = true; grew;) {
    grew = false;
    carried.clear();
    for (const auto& result : loop.results) carried.push_back(of(result.get()));
    visit(loop.region(), carried);
    for (size_t index = 0; index < carried.size(); ++index) {
      const auto used = needs_.find(loop.region().argument(index + 1));
      if (used == needs_.end()) continue;
      add(loop.result(index), carried[index]);
      add(loop.result(index), Need(used->second));
      grew = grew || of(loop.result(index)) != carried[index];
    }
  }
  for (size_t index = 0; index < carried.size(); ++index) add(loop.operands[3 + index], carried[index]);
}

void Demand::visit_rearrangement(const Op& op) {
  const Shape &from = op.operands[0]->shape(), &to = op.result()->shape();
  const Need result = of(op.result());
  Need need(from.size());
  if (op.code == Opcode::broadcast) {
    for (size_t axis = 0, shift = to.size() - from.size(); axis < from.size(); ++axis)
      if (from[axis] != 1) need[axis] = result[axis + shift];
  } else if (const std::optional<Shape> kept = kept_axes(op)) {
    for (size_t axis = 0; axis < to.size(); ++axis)
      if ((*kept)[axis] >= 0) need[(*kept)[axis]] = result[axis];
  } else if (from.size() == 3 && to.size() == 2 &&
             (op.code == Opcode::unpack || (op.code == Opcode::reshape && from[0] == to[0]))) {
    // Packed weights: only the panels that hold needed columns.
    need[1] = result[1];
    for (Bound& bound : need[1]) bound.divisor *= to[1] / from[1];
  }
  for (const Value* operand : op.operands) add(operand, need);
}

}  // namespace tegula::cpu
