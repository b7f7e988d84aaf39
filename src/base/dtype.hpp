#pragma once

#include <fmt/format.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "tegula/types.hpp"

namespace tegula {

using std::int64_t;
using std::size_t;
using std::uint64_t;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline constexpr DType all_dtypes[] = {boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64};

struct NumberFormat {
  enum class Kind : std::uint8_t { truth, signed_integer, unsigned_integer, floating };

  std::string_view name;
  Kind kind;
  int64_t bytes;
  // How many rows of a packed matrix share a 32-bit word, as dot-product instructions take them.
  int64_t rows_in_word;
  DType accumulator;  // what sums of its products are kept in
};

// In the order of DType.
inline constexpr NumberFormat number_formats[] = {
    {"boolean", NumberFormat::Kind::truth, 1, 1, boolean},    {"i8", NumberFormat::Kind::signed_integer, 1, 4, i32},
    {"i16", NumberFormat::Kind::signed_integer, 2, 1, i16},   {"i32", NumberFormat::Kind::signed_integer, 4, 1, i32},
    {"i64", NumberFormat::Kind::signed_integer, 8, 1, i64},   {"u8", NumberFormat::Kind::unsigned_integer, 1, 4, i32},
    {"u16", NumberFormat::Kind::unsigned_integer, 2, 1, u16}, {"u32", NumberFormat::Kind::unsigned_integer, 4, 1, u32},
    {"u64", NumberFormat::Kind::unsigned_integer, 8, 1, u64}, {"f16", NumberFormat::Kind::floating, 2, 1, f32},
    {"bf16", NumberFormat::Kind::floating, 2, 2, f32},        {"f32", NumberFormat::Kind::floating, 4, 1, f32},
    {"f64", NumberFormat::Kind::floating, 8, 1, f64},
};

constexpr const NumberFormat& format_of(DType type) { return number_formats[static_cast<size_t>(type)]; }
constexpr int64_t bytes_of(DType type) { return format_of(type).bytes; }
constexpr int64_t rows_in_word(DType type) { return format_of(type).rows_in_word; }
constexpr DType accumulator_for(DType type) { return format_of(type).accumulator; }
constexpr bool is_float(DType type) { return format_of(type).kind == NumberFormat::Kind::floating; }
constexpr bool is_signed(DType type) { return format_of(type).kind == NumberFormat::Kind::signed_integer; }
constexpr bool is_integer(DType type) { return !is_float(type) && type != boolean; }
constexpr bool is_half(DType type) { return is_float(type) && bytes_of(type) == 2; }
constexpr bool is_byte(DType type) { return is_integer(type) && bytes_of(type) == 1; }
// The unsigned type of the same size; a boolean stays one.
inline DType bits_type(DType type) {
  const size_t size = size_of(type);
  return type == boolean ? boolean : size == 1 ? u8 : size == 2 ? u16 : size == 4 ? u32 : u64;
}
std::optional<DType> dtype_named(std::string_view name);

// One element of any type. Integers are extended to 64 bits by their own signedness, booleans are 0 or 1, and every
// float is held as the bits of the double that equals it.
using Word = int64_t;

inline double to_double(Word word) { return std::bit_cast<double>(word); }
// Rounds to `type`, which is a float. The 16-bit types round through f32.
Word float_word(double value, DType type);
// Wraps to `type`, which is an integer or boolean.
Word integer_word(int64_t value, DType type);
// The number as a `type`. Nothing if it does not fit, or is a float where the type is not.
std::optional<Word> fit_number(detail::Number number, DType type);
// The infinities, for floats.
Word lowest(DType type);
Word highest(DType type);

Word read_word(const std::byte* address, DType type);
void write_word(std::byte* address, DType type, Word word);
// The shortest text that reads back as the same value.
std::string word_text(Word word, DType type);

}  // namespace tegula

template <>
struct fmt::formatter<tegula::DType> : fmt::formatter<fmt::string_view> {
  auto format(tegula::DType type, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(tegula::name_of(type), context);
  }
};
