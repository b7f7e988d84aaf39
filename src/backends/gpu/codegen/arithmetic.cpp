#include "backends/gpu/codegen/arithmetic.hpp"

#include <cmath>
#include <limits>

#include "base/error.hpp"

namespace tegula::gpu {
namespace {

using ir::Opcode;

Text on_floats(Opcode code, DType type, const Texts& x) {
  switch (code) {
    case Opcode::neg: return fmt::format("-{}", x[0]);
    case Opcode::abs: return fmt::format("fabs({})", x[0]);
    case Opcode::floor: return fmt::format("floor({})", x[0]);
    case Opcode::ceil: return fmt::format("ceil({})", x[0]);
    case Opcode::round: return fmt::format("rint({})", x[0]);
    case Opcode::sqrt: return fmt::format("sqrt{}({})", type == f32 ? "_f32" : "", x[0]);
    case Opcode::exp: return fmt::format("exp_f32({})", x[0]);
    case Opcode::fma: return fmt::format("fma({}, {}, {})", x[0], x[1], x[2]);
    case Opcode::add: return x[0] + " + " + x[1];
    case Opcode::sub: return x[0] + " - " + x[1];
    case Opcode::mul: return x[0] + " * " + x[1];
    case Opcode::div:
      if (type != f32) return x[0] + " / " + x[1];
      return x[0] == "1.0f" ? fmt::format("inverse_f32({})", x[1]) : fmt::format("divide_f32({}, {})", x[0], x[1]);
    case Opcode::min:
    case Opcode::max:
      if (type == f32) return fmt::format("{}_f32({}, {})", ir::info(code).name, x[0], x[1]);
      return fmt::format("{0} {2} {1} || {0} != {0} ? {0} : {1}", x[0], x[1], code == Opcode::max ? '>' : '<');
    default: fail(ErrorKind::internal, "the gpu back end got {} on floats", ir::info(code).name);
  }
}

Text selected(DType type, const Text& condition, const Text& a, const Text& b) {
  if (is_float(type) || type == boolean || size_of(type) == 8) return fmt::format("{} ? {} : {}", condition, a, b);
  return fmt::format("({})select_i32({}, {}, {})", type, condition, a, b);
}

// C leaves signed overflow undefined, so whatever may wrap is done unsigned.
Text on_integers(Opcode code, DType type, const Texts& x) {
  const Text &a = x[0], &b = x.back();
  const DType wide = size_of(type) == 8 ? u64 : u32;
  const int64_t bits = 8 * bytes_of(type);
  const auto wrapping = [&](const Text& left, std::string_view sign, const Text& right) {
    return fmt::format("({})(({}){} {} {})", type, wide, left, sign, right);
  };
  Text negated = wrapping("0", "-", a);
  switch (code) {
    case Opcode::neg: return negated;
    case Opcode::abs: return is_signed(type) ? selected(type, a + " < 0", negated, a) : a;
    case Opcode::bit_not: return (type == boolean ? "!" : "~") + a;
    case Opcode::add: return wrapping(a, "+", b);
    case Opcode::sub: return wrapping(a, "-", b);
    case Opcode::mul: return wrapping(a, "*", b);
    case Opcode::div:
    case Opcode::rem: {
      const bool divides = code == Opcode::div;
      Text plain = fmt::format("{} {} {}", a, divides ? '/' : '%', b);
      if (known(b) > 0) return plain;
      if (known(b) == 0) return "0";
      return fmt::format("{} == 0 ? 0 : {}{}", b,
                         is_signed(type) ? fmt::format("{} == -1 ? {} : ", b, divides ? negated : "0") : "", plain);
    }
    case Opcode::min: return selected(type, a + " < " + b, a, b);
    case Opcode::max: return selected(type, a + " > " + b, a, b);
    case Opcode::bit_and: return a + " & " + b;
    case Opcode::bit_or: return a + " | " + b;
    case Opcode::bit_xor: return a + " ^ " + b;
    case Opcode::shl: return fmt::format("(u64){} < {} ? {} : 0", b, bits, wrapping(a, "<<", b));
    case Opcode::shr:
      if (is_signed(type)) return fmt::format("({3}){0} >> ((u64){1} < {2} ? {1} : {2} - 1)", a, b, bits, type);
      return fmt::format("(u64){1} < {2} ? ({3}){0} >> {1} : 0", a, b, bits, type);
    default: fail(ErrorKind::internal, "the gpu back end got {} on integers", ir::info(code).name);
  }
}

Text saturated(const Text& value, DType from, DType to) {
  const double beyond = std::ldexp(1.0, static_cast<int>(8 * size_of(to)) - (is_signed(to) ? 1 : 0));
  return fmt::format("({0} != {0} ? 0 : {0} >= {1} ? {2} : {0} <= {3} ? {4} : ({5}){0})", value,
                     literal(float_word(beyond, from), from), literal(highest(to), to),
                     literal(float_word(is_signed(to) ? -beyond : 0, from), from), literal(lowest(to), to), to);
}

}  // namespace

Text literal(Word word, DType type) {
  if (is_float(type) && (is_half(type) || !std::isfinite(to_double(word)))) {
    uint64_t bits = 0;
    write_word(reinterpret_cast<std::byte*>(&bits), type, word);
    return from_bits(fmt::format("{:#x}", bits), type);
  }
  Text text;
  if (is_float(type)) {
    text = type == f32 ? fmt::format("{}", static_cast<float>(to_double(word))) : fmt::format("{}", to_double(word));
    text += text.find_first_of(".e") == Text::npos ? ".0" : "";
    text += type == f32 ? "f" : "";
  } else if (word == std::numeric_limits<int64_t>::min() && type == i64) {
    return "(-9223372036854775807 - 1)";
  } else if (type == u64 || type == u32) {
    text = fmt::format("{}{}", static_cast<uint64_t>(word), type == u64 ? "UL" : "U");
  } else {
    text = std::to_string(word);
  }
  return text.starts_with('-') ? '(' + text + ')' : text;
}

Text arithmetic(Opcode code, DType type, const Texts& x) {
  switch (code) {
    case Opcode::select: return selected(type, x[0], x[1], x[2]);
    case Opcode::eq: return x[0] + " == " + x[1];
    case Opcode::ne: return x[0] + " != " + x[1];
    case Opcode::lt: return x[0] + " < " + x[1];
    case Opcode::le: return x[0] + " <= " + x[1];
    default: return is_float(type) ? on_floats(code, type, x) : on_integers(code, type, x);
  }
}

Text cast(const Text& value, DType from, DType to) {
  if (from == to) return value;
  if (is_half(from)) return cast(fmt::format("f32_of_{}({})", from, value), f32, to);
  if (is_half(to)) return fmt::format("{}_of_f32({})", to, cast(value, from, f32));
  if (to == boolean) return fmt::format("({} != 0)", value);
  if (is_byte(from) && !is_float(to) && size_of(to) > 1) return fmt::format("({})widened_byte({})", to, value);
  return is_float(from) && !is_float(to) ? saturated(value, from, to) : fmt::format("({}){}", to, value);
}

Text bits_of(const Text& value, DType type) {
  return type == f32 || type == f64 ? fmt::format("bits_of_{}({})", type, value)
                                    : fmt::format("({})({})", bits_type(type), value);
}

Text from_bits(const Text& bits, DType type) {
  return type == f32 || type == f64 ? fmt::format("{}_of_bits({})", type, bits) : fmt::format("({})({})", type, bits);
}

}  // namespace tegula::gpu
