#include "passes/vectorise/varying.hpp"

#include <algorithm>

namespace tegula::passes {

using namespace ir;

Varying::Varying(const Block& region, const Values& seeds) : values_(seeds.begin(), seeds.end()) {
  size_t known = 0;
  do {
    known = values_.size();
    walk(region, [&](const Op& op) { visit(op); });
  } while (values_.size() > known);
}

bool Varying::any_of(std::span<Value* const> values) const {
  return std::ranges::any_of(values, [&](const Value* value) { return values_.contains(value); });
}

bool Varying::diverges(const Op& op) const {
  if (op.code == Opcode::loop_while) return values_.contains(op.region().terminator().operands[0]);
  return any_of(std::span(op.operands).first(op.code == Opcode::loop ? 3 : 1));
}

void Varying::hand_on(const Values& values, const std::vector<std::unique_ptr<Value>>& definitions, size_t count) {
  for (auto back = static_cast<int64_t>(count); back > 0; --back)
    if (values_.contains(values.end()[-back])) values_.insert(definitions.end()[-back].get());
}

// What a divergent loop carries may well be uniform among the lanes that are still in it.
void Varying::visit(const Op& op) {
  if (op.regions.empty() ? is_done_by_each(op) || any_of(op.operands) : diverges(op))
    for (const auto& result : op.results) values_.insert(result.get());
  if (op.regions.empty()) return;
  const size_t count = op.results.size();
  const Block &first = op.region(), &last = *op.regions.back();
  hand_on(first.terminator().operands, op.results, count);
  if (op.code == Opcode::branch) return hand_on(last.terminator().operands, op.results, count);
  hand_on(op.operands, first.arguments, count);
  hand_on(last.terminator().operands, first.arguments, count);
  if (op.code == Opcode::loop_while) {
    hand_on(first.terminator().operands, first.arguments, count);
    for (size_t place = 0; place < count; ++place)
      if (values_.contains(first.argument(place))) values_.insert({last.argument(place), op.result(place)});
    return;
  }
  hand_on(op.operands, op.results, count);
  if (values_.contains(op.operands[0]) || values_.contains(op.operands[2])) values_.insert(first.argument(0));
}

}  // namespace tegula::passes
