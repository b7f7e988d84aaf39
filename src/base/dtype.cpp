#include "base/dtype.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace tegula {
namespace {

Word word_of(double value) { return std::bit_cast<Word>(value); }

template <class T>
T read(const std::byte* address) {
  T value;
  std::memcpy(static_cast<void*>(&value), address, sizeof value);
  return value;
}

template <class T>
void write(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

}  // namespace

size_t size_of(DType type) { return static_cast<size_t>(bytes_of(type)); }
std::string_view name_of(DType type) { return format_of(type).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType type : all_dtypes)
    if (name_of(type) == name) return type;
  return std::nullopt;
}

float16::float16(float value) : bits(std::bit_cast<std::uint16_t>(static_cast<_Float16>(value))) {}
float16::operator float() const { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

bfloat16::bfloat16(float value) {
  const auto wide = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = std::isnan(value) ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16U) & 1U);
  bits = static_cast<std::uint16_t>(rounded >> 16U);
}
bfloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

Word float_word(double value, DType type) {
  if (type == f64) return word_of(value);
  const auto single = static_cast<float>(value);
  if (type == f16) return word_of(static_cast<float>(float16(single)));
  if (type == bf16) return word_of(static_cast<float>(bfloat16(single)));
  return word_of(single);
}

Word integer_word(int64_t value, DType type) {
  if (type == boolean) return value & 1;
  const auto spare = static_cast<unsigned>(64 - 8 * size_of(type));
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return is_signed(type) ? static_cast<int64_t>(high) >> spare : static_cast<int64_t>(high >> spare);
}

std::optional<Word> fit_number(detail::Number number, DType type) {
  if (is_float(type)) {
    double value = static_cast<double>(number.word);
    if (is_float(number.type)) value = to_double(number.word);
    if (number.type == u64) value = static_cast<double>(static_cast<uint64_t>(number.word));
    const Word word = float_word(value, type);
    if (std::isinf(to_double(word)) == std::isinf(value)) return word;
  } else if (!is_float(number.type)) {
    const bool same_sign = number.word >= 0 || (number.type == u64) == (type == u64);
    if (same_sign && integer_word(number.word, type) == number.word) return number.word;
  }
  return std::nullopt;
}

Word lowest(DType type) {
  if (is_float(type)) return word_of(-infinity);
  return is_signed(type) ? ~highest(type) : 0;
}

Word highest(DType type) {
  if (is_float(type)) return word_of(infinity);
  return is_signed(type) ? std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(type)) : integer_word(-1, type);
}

Word read_word(const std::byte* address, DType type) {
  switch (type) {
    case boolean: return read<std::uint8_t>(address) != 0 ? 1 : 0;
    case f16: return word_of(static_cast<float>(read<float16>(address)));
    case bf16: return word_of(static_cast<float>(read<bfloat16>(address)));
    case f32: return word_of(read<float>(address));
    case f64: return read<Word>(address);
    default: {
      int64_t low = 0;
      std::memcpy(&low, address, size_of(type));
      return integer_word(low, type);
    }
  }
}

void write_word(std::byte* address, DType type, Word word) {
  static_assert(std::endian::native == std::endian::little);
  switch (type) {
    case f16: write(address, float16(static_cast<float>(to_double(word)))); break;
    case bf16: write(address, bfloat16(static_cast<float>(to_double(word)))); break;
    case f32: write(address, static_cast<float>(to_double(word))); break;
    default: std::memcpy(address, &word, size_of(type));
  }
}

std::string word_text(Word word, DType type) {
  if (type == boolean) return word != 0 ? "true" : "false";
  if (type == f64) return fmt::format("{}", to_double(word));
  if (is_float(type)) return fmt::format("{}", static_cast<float>(to_double(word)));
  return type == u64 ? fmt::format("{}", static_cast<uint64_t>(word)) : fmt::format("{}", word);
}

}  // namespace tegula
