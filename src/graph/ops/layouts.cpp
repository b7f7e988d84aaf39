#include "graph/ops/layouts.hpp"

#include <algorithm>

namespace tegula::graph::ops {
namespace {

// `budget` bounds the search.
bool is_made_row_major(Value value, int& budget) {
  if (--budget < 0) return false;
  switch (value->op) {
    case Op::input: return value->as<attr::Input>().strides.empty();
    case Op::constant:
    case Op::known:
    case Op::iota:
    case Op::broadcast:  // which has no say
    case Op::dot: return true;
    case Op::elementwise:
    case Op::concatenate:
    case Op::reshape:
    case Op::slice:
      return std::ranges::all_of(value->operands, [&](Value operand) { return is_made_row_major(operand, budget); });
    default: return value->is_anchor();
  }
}

}  // namespace

bool will_be_row_major(Value value) {
  int budget = 32;
  return is_made_row_major(value, budget);
}

}  // namespace tegula::graph::ops
