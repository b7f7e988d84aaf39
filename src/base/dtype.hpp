#pragma once

#include <fmt/format.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tegula/types.hpp"

namespace tegula {

using std::int64_t;
using std::size_t;
using std::uint64_t;

inline constexpr DType all_dtypes[] = {boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64};

constexpr bool is_float(DType type) { return type >= f16; }
constexpr bool is_half(DType type) { return type == f16 || type == bf16; }
constexpr bool is_integer(DType type) { return type >= i8 && type <= u64; }
constexpr bool is_signed(DType type) { return type >= i8 && type <= i64; }
constexpr bool is_byte(DType type) { return type == i8 || type == u8; }
// How many rows of a packed matrix share a 32-bit word, as dot-product instructions take them.
constexpr int64_t rows_in_word(DType type) { return is_byte(type) ? 4 : type == bf16 ? 2 : 1; }
inline int64_t bytes_of(DType type) { return static_cast<int64_t>(size_of(type)); }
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
