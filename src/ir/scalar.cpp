#include "ir/scalar.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <numbers>
#include <utility>

namespace tegula::ir {
namespace {

template <class Real>
Real maths(Opcode code, Real a, Real b) {
  switch (code) {
    case Opcode::rsqrt: return 1 / std::sqrt(a);
    case Opcode::exp: return std::exp(a);
    case Opcode::log: return std::log(a);
    case Opcode::log2: return std::log2(a);
    case Opcode::log10: return std::log10(a);
    case Opcode::pow: return std::pow(a, b);
    case Opcode::sin: return std::sin(a);
    case Opcode::cos: return std::cos(a);
    case Opcode::tanh: return std::tanh(a);
    case Opcode::erf: return std::erf(a);
    case Opcode::sigmoid: return 1 / (1 + std::exp(-a));
    // 1 + erf would cancel for negative a. The clamp gives -infinity its limit, -0, in place of a NaN.
    case Opcode::gelu: return std::max<Real>(a, -100) * (std::erfc(-a / std::numbers::sqrt2_v<Real>) / 2);
    default: fail(ErrorKind::internal, "{} is not an element-wise op on floats", info(code).name);
  }
}

// A double has over twice the digits of every narrower type, so rounding its result again gives the correctly rounded
// one. Only fma is an exception.
double float_arithmetic(Opcode code, DType type, double a, double b, double c) {
  switch (code) {
    case Opcode::neg: return -a;
    case Opcode::abs: return std::fabs(a);
    case Opcode::floor: return std::floor(a);
    case Opcode::ceil: return std::ceil(a);
    case Opcode::round: return std::nearbyint(a);
    case Opcode::sqrt: return std::sqrt(a);
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::div: return a / b;
    case Opcode::min: return std::isnan(b) ? b : std::min(a, b);
    case Opcode::max: return std::isnan(b) ? b : std::max(a, b);
    case Opcode::fma:
      if (type == f64) return std::fma(a, b, c);
      return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    default: return type == f64 ? static_cast<double>(maths<long double>(code, a, b)) : maths(code, a, b);
  }
}

// `Integer` is int64_t or uint64_t, as the type is signed or not. The caller wraps the result.
template <class Integer>
uint64_t integer_arithmetic(Opcode code, DType type, Integer a, Integer b) {
  const auto left = static_cast<uint64_t>(a);
  const auto right = static_cast<uint64_t>(b);
  const bool negative = std::cmp_less(a, 0);
  const bool shifts_all_out = right >= 8 * size_of(type);
  switch (code) {
    case Opcode::neg: return -left;
    case Opcode::abs: return negative ? -left : left;
    case Opcode::bit_not: return ~left;
    case Opcode::add: return left + right;
    case Opcode::sub: return left - right;
    case Opcode::mul: return left * right;
    case Opcode::div:
      if (std::cmp_equal(b, -1)) return -left;
      return b == 0 ? 0 : static_cast<uint64_t>(a / b);
    case Opcode::rem: return b == 0 || std::cmp_equal(b, -1) ? 0 : static_cast<uint64_t>(a % b);
    case Opcode::min: return static_cast<uint64_t>(std::min(a, b));
    case Opcode::max: return static_cast<uint64_t>(std::max(a, b));
    case Opcode::bit_and: return left & right;
    case Opcode::bit_or: return left | right;
    case Opcode::bit_xor: return left ^ right;
    case Opcode::shl: return shifts_all_out ? 0 : left << right;
    case Opcode::shr:
      if (shifts_all_out) return negative ? ~uint64_t{0} : 0;
      return static_cast<uint64_t>(a >> right);
    default: fail(ErrorKind::internal, "{} is not an element-wise op on integers", info(code).name);
  }
}

std::partial_ordering compare(DType type, Word a, Word b) {
  if (is_float(type)) return to_double(a) <=> to_double(b);
  if (type == u64) return static_cast<uint64_t>(a) <=> static_cast<uint64_t>(b);
  return a <=> b;
}

template <class Real>
Real integer_as(DType type, Word word) {
  return type == u64 ? static_cast<Real>(static_cast<uint64_t>(word)) : static_cast<Real>(word);
}

Word saturate(double value, DType type) {
  if (std::isnan(value)) return 0;
  if (value <= integer_as<double>(type, lowest(type))) return lowest(type);
  if (value >= integer_as<double>(type, highest(type))) return highest(type);
  return type == u64 ? static_cast<Word>(static_cast<uint64_t>(value)) : static_cast<Word>(value);
}

Word cast(DType from, DType to, Word word) {
  if (to == boolean) return compare(from, word, 0) != 0 ? 1 : 0;
  if (is_float(from)) return is_float(to) ? float_word(to_double(word), to) : saturate(to_double(word), to);
  if (!is_float(to)) return integer_word(word, to);
  // Going through double would round a 64-bit integer twice.
  return float_word(to == f64 ? integer_as<double>(from, word) : integer_as<float>(from, word), to);
}

Word bitcast(DType from, DType to, Word word) {
  std::array<std::byte, sizeof(Word)> bytes{};
  write_word(bytes.data(), from, word);
  return read_word(bytes.data(), to);
}

}  // namespace

Word evaluate(Opcode code, DType operand, DType result, std::span<const Word> operands) {
  const Word a = operands[0];
  const Word b = operands.size() > 1 ? operands[1] : 0;
  const Word c = operands.size() > 2 ? operands[2] : 0;
  switch (code) {
    case Opcode::eq: return compare(operand, a, b) == 0 ? 1 : 0;
    case Opcode::ne: return compare(operand, a, b) != 0 ? 1 : 0;
    case Opcode::lt: return compare(operand, a, b) < 0 ? 1 : 0;
    case Opcode::le: return compare(operand, a, b) <= 0 ? 1 : 0;
    case Opcode::select: return a != 0 ? b : c;
    case Opcode::cast: return cast(operand, result, a);
    case Opcode::bitcast: return bitcast(operand, result, a);
    default: break;
  }
  if (is_float(result))
    return float_word(float_arithmetic(code, result, to_double(a), to_double(b), to_double(c)), result);
  const uint64_t bits = is_signed(result)
                            ? integer_arithmetic(code, result, a, b)
                            : integer_arithmetic(code, result, static_cast<uint64_t>(a), static_cast<uint64_t>(b));
  return integer_word(static_cast<int64_t>(bits), result);
}

uint64_t trip_count(int64_t begin, int64_t end, int64_t step) {
  const auto first = static_cast<uint64_t>(begin);
  const auto last = static_cast<uint64_t>(end);
  if (step > 0 && begin < end) return (last - first - 1) / static_cast<uint64_t>(step) + 1;
  if (step < 0 && begin > end) return (first - last - 1) / -static_cast<uint64_t>(step) + 1;
  return 0;
}

}  // namespace tegula::ir
