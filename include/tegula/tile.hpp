#pragma once

// Tiles and what can be computed from them. All of it may be used only while a kernel is being traced.

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <source_location>
#include <string_view>
#include <vector>

#include "tegula/types.hpp"

namespace tegula {

namespace detail {

using Where = std::source_location;

// Names a variable, value or view of one trace.
struct Handle {
  std::uint32_t trace = 0;
  std::uint32_t index = 0;
};

}  // namespace detail

class Operand;

// A variable that holds a tile. A copy is independent; an assignment inside a traced loop or branch is carried out of
// it.
class TEGULA_API Tile {
 public:
  Tile() = default;
  // A scalar of the literal's type. A plain `int` takes the type of the first tile that it meets, else i64.
  template <Element T>
  Tile(T value, detail::Where where = detail::Where::current())
      : Tile(detail::number(value), std::same_as<T, int>, where) {}
  Tile(const Tile& other, detail::Where where = detail::Where::current());
  ~Tile();

  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): assigning a variable its own value is harmless
  Tile& operator=(const Tile& other);
  // The literal takes this variable's type and shape.
  template <Element T>
  Tile& operator=(T value) {
    assign(detail::number(value), std::same_as<T, int>);
    return *this;
  }

  DType dtype() const;
  Shape shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  // Labels the value for the debugger, and in printed IR.
  Tile named(std::string_view name) const;

  template <std::same_as<bool> T>
  explicit operator T() const {
    static_assert(sizeof(T) == 0,
                  "a traced value is not known while the kernel is traced: use tg::when or tg::select in place of "
                  "`if` and `?:`, and & or | in place of && and ||");
    return false;
  }

 private:
  friend struct detail::Internals;
  Tile(detail::Number value, bool adopts_type, detail::Where where);
  explicit Tile(detail::Handle variable);
  void assign(detail::Number value, bool adopts_type);

  detail::Handle variable_;
};

// A tile's present value or a literal, with the line that used it. Tiles and numbers convert to it by themselves.
class TEGULA_API Operand {
 public:
  Operand(const Tile& tile, detail::Where where = detail::Where::current());
  template <Element T>
  Operand(T literal, detail::Where where = detail::Where::current())
      : literal_(detail::number(literal)), where_(where) {}

 private:
  friend struct detail::Internals;
  detail::Handle value_;  // empty for a literal
  detail::Number literal_;
  detail::Where where_;
};

// A braced list or a vector of tiles and literals.
class Operands : public std::vector<Operand> {
 public:
  Operands() = default;
  Operands(std::initializer_list<Operand> operands) : std::vector<Operand>(operands) {}
  template <class T>
  Operands(const std::vector<T>& values, detail::Where where = detail::Where::current()) {
    for (const T& value : values) emplace_back(value, where);
  }
};

// ---- Making tiles

TEGULA_API Tile zeros(const Shape& shape, DType type, detail::Where where = detail::Where::current());
TEGULA_API Tile full(const Shape& shape, Operand value, DType type);
// Each element's i64 index along `axis`.
TEGULA_API Tile iota(const Shape& shape, int axis, detail::Where where = detail::Where::current());

namespace detail {
TEGULA_API Tile constant(const std::vector<Number>& values, const Shape& shape, Where where);
}

// A tile of the given values, in row-major order, with their type.
template <class Values>
Tile constant(const Values& values, const Shape& shape, detail::Where where = detail::Where::current()) {
  std::vector<detail::Number> numbers;
  numbers.reserve(std::size(values));
  for (const auto value : values) numbers.push_back(detail::number(value));
  return detail::constant(numbers, shape, where);
}

template <Element T>
Tile constant(std::initializer_list<T> values, const Shape& shape, detail::Where where = detail::Where::current()) {
  return constant<std::initializer_list<T>>(values, shape, where);
}

// ---- Element-wise, with NumPy's broadcasting

TEGULA_API Tile operator+(Operand a, Operand b);
TEGULA_API Tile operator-(Operand a, Operand b);
TEGULA_API Tile operator*(Operand a, Operand b);
TEGULA_API Tile operator/(Operand a, Operand b);
TEGULA_API Tile operator%(Operand a, Operand b);
TEGULA_API Tile operator&(Operand a, Operand b);
TEGULA_API Tile operator|(Operand a, Operand b);
TEGULA_API Tile operator^(Operand a, Operand b);
TEGULA_API Tile operator<<(Operand a, Operand b);
TEGULA_API Tile operator>>(Operand a, Operand b);
TEGULA_API Tile operator==(Operand a, Operand b);
TEGULA_API Tile operator!=(Operand a, Operand b);
TEGULA_API Tile operator<(Operand a, Operand b);
TEGULA_API Tile operator<=(Operand a, Operand b);
TEGULA_API Tile operator>(Operand a, Operand b);
TEGULA_API Tile operator>=(Operand a, Operand b);
TEGULA_API Tile operator-(Operand a);
TEGULA_API Tile operator~(Operand a);
TEGULA_API Tile operator!(Operand mask);
// An exact match, or the built-in ! would compete through Tile's conversion to bool. It cannot see its caller's line.
inline Tile operator!(const Tile& mask) { return !Operand(mask, detail::Where()); }

TEGULA_API Tile& operator+=(Tile& a, Operand b);
TEGULA_API Tile& operator-=(Tile& a, Operand b);
TEGULA_API Tile& operator*=(Tile& a, Operand b);
TEGULA_API Tile& operator/=(Tile& a, Operand b);
TEGULA_API Tile& operator%=(Tile& a, Operand b);
TEGULA_API Tile& operator&=(Tile& a, Operand b);
TEGULA_API Tile& operator|=(Tile& a, Operand b);
TEGULA_API Tile& operator^=(Tile& a, Operand b);
TEGULA_API Tile& operator<<=(Tile& a, Operand b);
TEGULA_API Tile& operator>>=(Tile& a, Operand b);

TEGULA_API Tile select(Operand mask, Operand if_true, Operand if_false);
TEGULA_API Tile maximum(Operand a, Operand b);
TEGULA_API Tile minimum(Operand a, Operand b);
// a b + c. Floats are rounded once.
TEGULA_API Tile fma(Operand a, Operand b, Operand c);
TEGULA_API Tile cast(Operand a, DType type);
// The same bits as another type of the same size.
TEGULA_API Tile bitcast(Operand a, DType type);
TEGULA_API Tile abs(Operand a);
TEGULA_API Tile floor(Operand a);
TEGULA_API Tile ceil(Operand a);
// To the nearest integer, ties to even.
TEGULA_API Tile round(Operand a);

TEGULA_API Tile sqrt(Operand a);
TEGULA_API Tile rsqrt(Operand a);
TEGULA_API Tile exp(Operand a);
TEGULA_API Tile log(Operand a);
// Each is exact for a power of its base.
TEGULA_API Tile log2(Operand a);
TEGULA_API Tile log10(Operand a);
TEGULA_API Tile pow(Operand base, Operand exponent);
TEGULA_API Tile sin(Operand a);
TEGULA_API Tile cos(Operand a);
TEGULA_API Tile tanh(Operand a);
TEGULA_API Tile erf(Operand a);
TEGULA_API Tile sigmoid(Operand a);
// The exact form, x (1 + erf(x / sqrt 2)) / 2.
TEGULA_API Tile gelu(Operand a);

// ---- Along an axis; a negative axis counts from the last

// Pass `tg::keep` to leave the reduced axis in place with extent 1.
enum class ReducedAxis : std::uint8_t { drop, keep };
inline constexpr ReducedAxis keep = ReducedAxis::keep;

TEGULA_API Tile sum(Operand a, int axis, ReducedAxis reduced = ReducedAxis::drop);
TEGULA_API Tile max(Operand a, int axis, ReducedAxis reduced = ReducedAxis::drop);
TEGULA_API Tile min(Operand a, int axis, ReducedAxis reduced = ReducedAxis::drop);
// The i64 index of the first maximum; a NaN beats every number.
TEGULA_API Tile argmax(Operand a, int axis, ReducedAxis reduced = ReducedAxis::drop);
// How many elements are true or not zero, as i64.
TEGULA_API Tile count(Operand a, int axis, ReducedAxis reduced = ReducedAxis::drop);
// Inclusive: element i is the sum of elements 0 to i.
TEGULA_API Tile prefix_sum(Operand a, int axis);

// C++ would turn a float into an axis without a word, so that max(x, 0.0f), meant as a ReLU, would reduce axis 0.
namespace detail {
template <class T>
concept NotAnAxis = std::floating_point<T> || (Element<T> && !std::integral<T>) || std::same_as<T, Tile>;
}

template <detail::NotAnAxis T>
Tile max(Operand /*a*/, const T& /*axis*/, ReducedAxis /*reduced*/ = ReducedAxis::drop) {
  static_assert(sizeof(T) == 0, "tg::max reduces along an integer axis: for the greater of two values use tg::maximum");
  return {};
}

template <detail::NotAnAxis T>
Tile min(Operand /*a*/, const T& /*axis*/, ReducedAxis /*reduced*/ = ReducedAxis::drop) {
  static_assert(sizeof(T) == 0, "tg::min reduces along an integer axis: for the lesser of two values use tg::minimum");
  return {};
}

// The axis must be an integer.
Tile sum(Operand a, const detail::NotAnAxis auto& axis, ReducedAxis reduced = ReducedAxis::drop) = delete;
Tile argmax(Operand a, const detail::NotAnAxis auto& axis, ReducedAxis reduced = ReducedAxis::drop) = delete;
Tile count(Operand a, const detail::NotAnAxis auto& axis, ReducedAxis reduced = ReducedAxis::drop) = delete;
Tile prefix_sum(Operand a, const detail::NotAnAxis auto& axis) = delete;

// ---- Rearranging

TEGULA_API Tile broadcast(Operand a, const Shape& shape);
TEGULA_API Tile reshape(Operand a, const Shape& shape);
// Axis d of the result is axis order[d] of `a`. With no order, the axes are reversed.
TEGULA_API Tile transpose(Operand a, const std::vector<int>& order = {});
// The part must lie inside the tile. With no step, every step is 1.
TEGULA_API Tile slice(Operand a, const Shape& at, const Shape& shape, const Shape& step = {});
TEGULA_API Tile concatenate(const Operands& tiles, int axis, detail::Where where = detail::Where::current());

// acc + a b, for a of [..., K], b of [K, N] and acc of [..., N].
TEGULA_API Tile mma(Operand a, Operand b, Operand acc);

}  // namespace tegula
