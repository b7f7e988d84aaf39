#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tegula/export.hpp"

namespace tegula {

enum class DType : std::uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };
using enum DType;

using Shape = std::vector<std::int64_t>;

TEGULA_API std::size_t size_of(DType type);
TEGULA_API std::string_view name_of(DType type);

// Host storage for the 16-bit floating types. Conversion rounds to nearest, ties to even.
struct TEGULA_API float16 {
  std::uint16_t bits = 0;
  float16() = default;
  explicit float16(float value);
  explicit operator float() const;
};

struct TEGULA_API bfloat16 {
  std::uint16_t bits = 0;
  bfloat16() = default;
  explicit bfloat16(float value);
  explicit operator float() const;
};

// A C++ type that has an element type.
template <class T>
concept Element = std::integral<T> || std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, float16> ||
                  std::same_as<T, bfloat16>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) return boolean;
  else if constexpr (std::same_as<T, float16>) return f16;
  else if constexpr (std::same_as<T, bfloat16>) return bf16;
  else if constexpr (std::floating_point<T>) return sizeof(T) == 4 ? f32 : f64;
  else if constexpr (sizeof(T) == 1) return std::is_signed_v<T> ? i8 : u8;
  else if constexpr (sizeof(T) == 2) return std::is_signed_v<T> ? i16 : u16;
  else if constexpr (sizeof(T) == 4) return std::is_signed_v<T> ? i32 : u32;
  else return std::is_signed_v<T> ? i64 : u64;
}

namespace detail {

// Lets the library reach the private parts of public classes.
struct Internals;

// A host number with its type. Integers are extended to 64 bits; floats are held as the bits of a double.
struct Number {
  DType type = i64;
  std::int64_t word = 0;
};

template <Element T>
Number number(T value) {
  if constexpr (std::integral<T>) return {dtype_of<T>(), static_cast<std::int64_t>(+value)};
  else if constexpr (std::floating_point<T>) return {dtype_of<T>(), __builtin_bit_cast(std::int64_t, double{value})};
  else return {dtype_of<T>(), number(static_cast<float>(value)).word};
}

}  // namespace detail
}  // namespace tegula
