#include "passes/facts.hpp"

#include <algorithm>
#include <numeric>

#include "ir/scalar.hpp"

namespace tegula::passes {
namespace {

using namespace ir;
using Wide = __int128;

constexpr int64_t largest_divisor = int64_t{1} << 31;

int64_t small_divisor(Wide divisor) {
  if (divisor < 0) divisor = -divisor;
  return static_cast<int64_t>(divisor <= largest_divisor ? divisor
                                                         : std::min<Wide>(divisor & -divisor, largest_divisor));
}

// The exact result lies among `corners`. If it may wrap, only a power of two still divides it.
Facts between(std::initializer_list<Wide> corners, Wide exact_divisor) {
  const auto [least, greatest] = std::minmax(corners);
  const int64_t divisor = small_divisor(exact_divisor);
  const Facts anything{.divisor = divisor & -divisor};
  if (least < anything.least || greatest > anything.greatest) return anything;
  return {static_cast<int64_t>(least), static_cast<int64_t>(greatest), divisor};
}

}  // namespace

bool holds(const Block& block, const std::function<bool(const Op&)>& wanted) {
  bool found = false;
  walk(block, [&](const Op& op) { found = found || wanted(op); });
  return found;
}

void require_inlined_and_lowered(const Op& op, const Module& module, std::string_view pass) {
  if (op.code == Opcode::items || (op.code == Opcode::call && module.function_named(op.text)->depth == 0))
    fail(ErrorKind::argument, op.location, "{} needs {} to run first", pass,
         op.code == Opcode::call ? "inline-calls" : "lower-items");
}

const Facts& FactFinder::operator()(const Value* value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  Facts facts;
  if (value->type.is_tile() && value->dtype() == i64)
    facts = value->op != nullptr ? of_result(*value->op) : of_index(value);
  if (facts.divisor > 1 && facts.greatest > 0) facts.greatest -= facts.greatest % facts.divisor;
  return known_[value] = facts;
}

Facts FactFinder::of_index(const Value* argument) {
  const Op* op = argument->block->parent;
  if (op == nullptr) return {};
  const size_t index = argument_index(argument);
  if (op->code == Opcode::phase) return {0, std::max<int64_t>((*this)(op->operands[index]).greatest, 1) - 1};
  if (op->code != Opcode::loop || index != 0) return {};
  const Facts begin = (*this)(op->operands[0]), end = (*this)(op->operands[1]), step = (*this)(op->operands[2]);
  Facts facts{.divisor = std::gcd(begin.divisor, step.divisor)};
  if (step.least > 0 && begin.least < end.greatest) return {begin.least, end.greatest - 1, facts.divisor};
  if (step.greatest < 0 && end.least < begin.greatest) return {end.least + 1, begin.greatest, facts.divisor};
  return facts;
}

Facts FactFinder::of_result(const Op& op) {
  if (const std::optional<Word> word = uniform_constant(op.result())) return between({*word}, *word);
  if (op.code == Opcode::extent) return {0, max_extent};
  if (op.code == Opcode::iota) return {0, op.result()->shape()[op.attributes[0]] - 1};
  if (op.code == Opcode::broadcast || op.code == Opcode::reshape) return (*this)(op.operands[0]);
  if (const DType from = op.code == Opcode::cast ? op.operands[0]->dtype() : i64; !is_float(from) && size_of(from) < 8)
    return {lowest(from), highest(from)};
  if (op.code == Opcode::select) {
    const Facts a = (*this)(op.operands[1]), b = (*this)(op.operands[2]);
    return {std::min(a.least, b.least), std::max(a.greatest, b.greatest), std::gcd(a.divisor, b.divisor)};
  }
  if (op.info().family != Family::elementwise || op.operands.size() != 2) return {};

  const Facts a = (*this)(op.operands[0]), b = (*this)(op.operands[1]);
  const Wide low = a.least, high = a.greatest;
  const int64_t shared = std::gcd(a.divisor, b.divisor);
  switch (op.code) {
    case Opcode::add: return between({low + b.least, high + b.greatest}, shared);
    case Opcode::sub: return between({low - b.greatest, high - b.least}, shared);
    case Opcode::mul:
      return between({low * b.least, low * b.greatest, high * b.least, high * b.greatest}, Wide{a.divisor} * b.divisor);
    case Opcode::min: return {std::min(a.least, b.least), std::min(a.greatest, b.greatest), shared};
    case Opcode::max: return {std::max(a.least, b.least), std::max(a.greatest, b.greatest), shared};
    case Opcode::div:
      if (b.least > 0) return between({low / b.least, low / b.greatest, high / b.least, high / b.greatest}, 1);
      return a.least >= 0 && b.least >= 0 ? Facts{0, a.greatest} : between({low, high, -low, -high, 0}, 1);
    case Opcode::rem:
      if (a.least < 0 || b.least < 0) return between({low, high, 0}, 1);
      return {0, std::min(a.greatest, std::max<int64_t>(b.greatest, 1) - 1), shared};
    default: return {};
  }
}

}  // namespace tegula::passes
