#include "passes/simplifying_builder.hpp"

#include <algorithm>
#include <cmath>

#include "ir/scalar.hpp"

namespace tegula::passes {

using namespace ir;

namespace {

bool commutes(Opcode code) {
  constexpr Opcode codes[] = {Opcode::add,    Opcode::mul,     Opcode::min, Opcode::max, Opcode::bit_and,
                              Opcode::bit_or, Opcode::bit_xor, Opcode::eq,  Opcode::ne};
  return std::ranges::count(codes, code) > 0;
}

const Op* phase_around(const Block* block) {
  while (block->parent != nullptr && block->parent->code != Opcode::phase) block = block->outer();
  return block->parent;
}

}  // namespace

Value* SimplifyingBuilder::build(Draft draft) {
  if (info(draft.code).effect != Effect::none || draft.code == Opcode::yield) return Builder::build(std::move(draft));
  std::unique_ptr<Op> op = make(std::move(draft));
  if (Value* simpler = replace(*op)) return simpler;

  Value*& equal = built_[{op->code, op->operands, op->attributes, op->result()->dtype(), op->result()->shape()}];
  // A phase stays whole in itself, and so takes nothing from the top level.
  if (equal == nullptr || !equal->block->encloses(&block()) || phase_around(equal->block) != phase_around(&block())) {
    Block& home = home_of(*op);
    equal = append(std::move(op), home).result();
  }
  return equal;
}

Block& SimplifyingBuilder::home_of(const Op& op) const {
  const Type& type = op.result()->type;
  Block* home = &block();
  if ((!hoists || (type.is_tile() && !type.is_scalar())) && !op.operands.empty()) return *home;
  while (home->parent != nullptr && (home->parent->code == Opcode::loop || home->parent->code == Opcode::loop_while) &&
         std::ranges::count(op.operands, home, &Value::block) == 0)
    home = home->outer();
  return *home;
}

Value* SimplifyingBuilder::replace(Op& op) {
  const Type& type = op.result()->type;
  if (op.code == Opcode::extent) return simplify_extent(op.operands[0], op.attributes[0]);
  if (op.code == Opcode::iota) {
    Shape line(type.rank(), 1);
    const int64_t extent = line[op.attributes[0]] = type.shape[op.attributes[0]];
    if (extent == 1) return constant(0, type);
    if (line == type.shape) return nullptr;
    return broadcast(build({Opcode::iota, {}, op.attributes, Type::tile(type.dtype, line)}), type.shape);
  }
  if (op.info().family == Family::rearrange) return simplify_rearrangement(op);
  if (!is_elementwise(op.code)) return nullptr;
  if (Value* value = fold(op)) return value;
  if (Value* value = apply_algebra(op)) return value;
  if (Value* value = apply_ranges(op)) return value;
  return delay_broadcast(op);
}

Value* SimplifyingBuilder::simplify_extent(const Value* view, int64_t axis) {
  if (view->shape()[axis] != dynamic) return index(view->shape()[axis]);
  if (view->is(Opcode::slice)) return op(Opcode::max, {view->op->operands[1 + view->type.rank() + axis], index(0)});
  if (!view->is(Opcode::index) && !view->is(Opcode::permute)) return nullptr;
  return op(Opcode::extent, {view->op->operands[0]}, {view->is(Opcode::index) ? axis + 1 : view->op->attributes[axis]});
}

// Maths ops are left alone: folded, they would round differently from the same op on run-time values.
Value* SimplifyingBuilder::fold(const Op& op) {
  if (op.info().family == Family::maths) return nullptr;
  std::vector<Word> words;
  for (const Value* operand : op.operands) {
    const std::optional<Word> word = uniform_constant(operand);
    if (!word) return nullptr;
    words.push_back(*word);
  }
  const Word word = evaluate(op.code, op.operands.back()->dtype(), op.result()->dtype(), words);
  // A Word does not keep the exact bits of a narrower NaN, which code that casts bits may count on.
  if (op.code == Opcode::bitcast && is_float(op.result()->dtype()) && std::isnan(to_double(word))) return nullptr;
  return constant(word, op.result()->type);
}

Value* SimplifyingBuilder::apply_algebra(Op& op) {
  const Type& type = op.result()->type;
  if (commutes(op.code) && uniform_constant(op.operands[0])) std::swap(op.operands[0], op.operands[1]);
  Value* a = op.operands[0];
  if (op.code == Opcode::cast || op.code == Opcode::bitcast) return a->type == type ? a : nullptr;
  if (op.code == Opcode::select) {
    const std::optional<Word> mask = uniform_constant(a);
    if (mask || op.operands[1] == op.operands[2]) return op.operands[mask == 0 ? 2 : 1];
  }
  if (op.operands.size() != 2) return nullptr;
  constexpr Opcode idempotent[] = {Opcode::min, Opcode::max, Opcode::bit_and, Opcode::bit_or};
  if (a == op.operands[1] && std::ranges::count(idempotent, op.code) > 0) return a;
  const std::optional<Word> b = uniform_constant(op.operands[1]);
  if (!b) return nullptr;

  if (is_float(a->dtype())) {
    const double number = to_double(*b);
    if ((op.code == Opcode::mul || op.code == Opcode::div) && number == 1) return a;
    int exponent = 0;
    const bool exact_inverse = std::abs(std::frexp(number, &exponent)) == 0.5 && std::abs(exponent) < 14;
    if (op.code != Opcode::div || !exact_inverse) return nullptr;
    return this->op(Opcode::mul, {a, constant(float_word(1 / number, type.dtype), type)});
  }
  const Word ones = integer_word(-1, a->dtype());
  switch (op.code) {
    case Opcode::add:
    case Opcode::sub:
    case Opcode::bit_xor:
    case Opcode::shl:
    case Opcode::shr: return *b == 0 ? a : nullptr;
    case Opcode::mul: return *b == 1 ? a : *b == 0 ? op.operands[1] : nullptr;
    case Opcode::div: return *b == 1 ? a : nullptr;
    case Opcode::bit_and: return *b == ones ? a : *b == 0 ? op.operands[1] : nullptr;
    case Opcode::bit_or: return *b == 0 ? a : *b == ones ? op.operands[1] : nullptr;
    default: return nullptr;
  }
}

Value* SimplifyingBuilder::apply_ranges(const Op& op) {
  if (op.operands.size() != 2 || op.operands[0]->dtype() != i64) return nullptr;
  const Facts a = facts(op.operands[0]), b = facts(op.operands[1]);
  const Type& type = op.result()->type;
  const bool a_first = a.greatest <= b.least, b_first = b.greatest <= a.least;
  switch (op.code) {
    case Opcode::min: return a_first ? op.operands[0] : b_first ? op.operands[1] : nullptr;
    case Opcode::max: return a_first ? op.operands[1] : b_first ? op.operands[0] : nullptr;
    case Opcode::lt: return a.greatest < b.least ? constant(1, type) : b_first ? constant(0, type) : nullptr;
    case Opcode::le: return a_first ? constant(1, type) : b.greatest < a.least ? constant(0, type) : nullptr;
    case Opcode::div: return a.least >= 0 && a.greatest < b.least ? constant(0, type) : nullptr;
    case Opcode::rem:
      if (b.least == b.greatest && b.least > 0 && a.divisor % b.least == 0) return constant(0, type);
      return a.least >= 0 && a.greatest < b.least ? op.operands[0] : nullptr;
    default: return nullptr;
  }
}

Value* SimplifyingBuilder::delay_broadcast(const Op& op) {
  Shape smaller;
  for (const Value* operand : op.operands) {
    if (uniform_constant(operand)) continue;
    if (!operand->is(Opcode::broadcast)) return nullptr;
    smaller = broadcast_shapes(smaller, operand->op->operands[0]->shape()).value_or(operand->shape());
  }
  const Type& type = op.result()->type;
  if (element_count(smaller) == element_count(type.shape)) return nullptr;
  Values operands;
  for (const Value* operand : op.operands) {
    const std::optional<Word> word = uniform_constant(operand);
    operands.push_back(word ? constant(*word, Type::tile(operand->dtype(), smaller))
                            : broadcast(operand->op->operands[0], smaller));
  }
  return broadcast(build({op.code, operands, {}, Type::tile(type.dtype, smaller)}), type.shape);
}

Value* SimplifyingBuilder::simplify_rearrangement(const Op& op) {
  Value* source = op.operands[0];
  const Type& type = op.result()->type;
  if (op.code == Opcode::concat) return op.operands.size() == 1 ? source : nullptr;
  if (const std::optional<Word> word = uniform_constant(source)) return constant(*word, type);
  if (source->is(Opcode::broadcast) && source->op->operands[0]->type.is_scalar())
    return broadcast(source->op->operands[0], type.shape);
  if (op.code == Opcode::transpose) return std::ranges::is_sorted(op.attributes) ? source : nullptr;
  if (op.code == Opcode::extract) {
    const bool forwards = std::ranges::all_of(op.attributes, [](int64_t number) { return number >= 0; });
    const auto steps = std::span(op.attributes).last(type.rank());
    return source->type == type && forwards && std::ranges::count(steps, 0) == 0 ? source : nullptr;
  }
  if (source->type == type) return source;
  return source->is(op.code) ? build({op.code, source->op->operands, {}, type}) : nullptr;
}

}  // namespace tegula::passes
