#pragma once

// Formulas that build IR as they are evaluated.

#include <initializer_list>
#include <span>

#include "ir/builder.hpp"

namespace tegula::passes::maths {

// An IR value, or a number that takes the type and shape of the value that it meets.
class Term {
 public:
  Term(ir::Builder& builder, ir::Value* value) : builder_(&builder), value_(value) {}
  Term(double number) : number_(number) {}

  ir::Builder& builder() const { return *builder_; }
  ir::Value* value() const { return value_; }
  DType dtype() const { return value_->dtype(); }
  // `other` as a value, with this one's type and shape if it is a number.
  Term like(const Term& other) const;
  Term cast(DType type) const { return {*builder_, builder_->cast(value_, type)}; }
  // Between a float and the signed integer of its size.
  Term reinterpreted() const;

  // Of f32 or f64.
  int fraction_bits() const { return dtype() == f32 ? 23 : 52; }
  int exponent_bias() const { return dtype() == f32 ? 127 : 1023; }

  // At least one operand must be a value; the last of them gives its type to the numbers.
  static Term apply(ir::Opcode code, std::initializer_list<Term> operands);

 private:
  ir::Builder* builder_ = nullptr;
  ir::Value* value_ = nullptr;
  double number_ = 0;
};

inline Term operator-(Term a) { return Term::apply(ir::Opcode::neg, {a}); }
inline Term operator+(Term a, Term b) { return Term::apply(ir::Opcode::add, {a, b}); }
inline Term operator-(Term a, Term b) { return Term::apply(ir::Opcode::sub, {a, b}); }
inline Term operator*(Term a, Term b) { return Term::apply(ir::Opcode::mul, {a, b}); }
inline Term operator/(Term a, Term b) { return Term::apply(ir::Opcode::div, {a, b}); }
inline Term operator&(Term a, Term b) { return Term::apply(ir::Opcode::bit_and, {a, b}); }
inline Term operator|(Term a, Term b) { return Term::apply(ir::Opcode::bit_or, {a, b}); }
inline Term operator^(Term a, Term b) { return Term::apply(ir::Opcode::bit_xor, {a, b}); }
inline Term operator<<(Term a, Term b) { return Term::apply(ir::Opcode::shl, {a, b}); }
inline Term operator>>(Term a, Term b) { return Term::apply(ir::Opcode::shr, {a, b}); }
inline Term operator<(Term a, Term b) { return Term::apply(ir::Opcode::lt, {a, b}); }
inline Term operator==(Term a, Term b) { return Term::apply(ir::Opcode::eq, {a, b}); }
inline Term operator!=(Term a, Term b) { return Term::apply(ir::Opcode::ne, {a, b}); }
inline Term abs(Term a) { return Term::apply(ir::Opcode::abs, {a}); }
inline Term round(Term a) { return Term::apply(ir::Opcode::round, {a}); }
inline Term sqrt(Term a) { return Term::apply(ir::Opcode::sqrt, {a}); }
inline Term fma(Term a, Term b, Term c) { return Term::apply(ir::Opcode::fma, {a, b, c}); }
inline Term select(Term mask, Term a, Term b) { return Term::apply(ir::Opcode::select, {mask, a, b}); }

// These keep a NaN, as min and max do, but are one instruction on x86.
inline Term at_most(Term x, double limit) { return select(limit < x, limit, x); }
inline Term at_least(Term x, double limit) { return select(x < limit, limit, x); }

Term sign_bit(Term x);
// The sum of coefficients[k] x^k.
Term polynomial(Term x, std::span<const double> coefficients);

// Adding this to a float of moderate size rounds it to an integer, which then stands in the sum's lowest bits.
double rounding_offset(Term x);

// Constants that differ between f32 and f64.
struct Table {
  std::initializer_list<double> for_f32, for_f64;

  std::span<const double> of(Term x) const { return x.dtype() == f32 ? for_f32 : for_f64; }
};

// A number held as an unevaluated sum, for twice the precision.
struct Pair {
  Term high, low;
};

Pair exact_sum(Term a, Term b);
Pair exact_product(Term a, Term b);
Pair operator+(const Pair& a, const Pair& b);
Pair operator*(const Pair& a, const Pair& b);

}  // namespace tegula::passes::maths
