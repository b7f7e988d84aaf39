#include "passes/maths/term.hpp"

#include <cmath>

namespace tegula::passes::maths {

Term Term::like(const Term& other) const {
  if (other.value_ != nullptr) return other;
  const Word word = is_float(dtype()) ? float_word(other.number_, dtype()) : static_cast<Word>(other.number_);
  return {*builder_, builder_->constant(word, value_->type)};
}

Term Term::reinterpreted() const {
  const bool wide = size_of(dtype()) == 8;
  const DType type = is_float(dtype()) ? (wide ? i64 : i32) : (wide ? f64 : f32);
  return {*builder_, builder_->build({ir::Opcode::bitcast, {value_}, {}, ir::Type::tile(type, value_->shape())})};
}

Term Term::apply(ir::Opcode code, std::initializer_list<Term> operands) {
  const Term* model = operands.end() - 1;
  while (model->value_ == nullptr) --model;
  ir::Values values;
  for (const Term& operand : operands) values.push_back(model->like(operand).value_);
  return {*model->builder_, model->builder_->op(code, values)};
}

Term sign_bit(Term x) { return x.reinterpreted() & (x.dtype() == f32 ? -0x1p31 : -0x1p63); }

Term polynomial(Term x, std::span<const double> coefficients) {
  Term sum = coefficients.back();
  for (size_t power = coefficients.size() - 1; power-- > 0;) sum = fma(sum, x, coefficients[power]);
  return sum;
}

double rounding_offset(Term x) { return std::ldexp(1.5, x.fraction_bits()); }

Pair exact_sum(Term a, Term b) {
  const Term sum = a + b;
  const Term b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

Pair exact_product(Term a, Term b) {
  const Term product = a * b;
  return {product, fma(a, b, -product)};
}

Pair operator+(const Pair& a, const Pair& b) {
  const Pair sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + a.low + b.low);
}

Pair operator*(const Pair& a, const Pair& b) {
  const Pair product = exact_product(a.high, b.high);
  return {product.high, fma(a.high, b.low, fma(a.low, b.high, product.low))};
}

}  // namespace tegula::passes::maths
