#pragma once

// Buffers whose element type is known only at run time.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/tensor.hpp"

namespace tegula::cli {

// Calls `action` with a value of the type's C++ counterpart.
template <class Action>
auto with_type(DType type, const Action& action) {
  switch (type) {
    case boolean: return action(bool{});
    case i8: return action(std::int8_t{});
    case i16: return action(std::int16_t{});
    case i32: return action(std::int32_t{});
    case i64: return action(std::int64_t{});
    case u8: return action(std::uint8_t{});
    case u16: return action(std::uint16_t{});
    case u32: return action(std::uint32_t{});
    case u64: return action(std::uint64_t{});
    case f16: return action(float16{});
    case bf16: return action(bfloat16{});
    case f32: return action(float{});
    case f64: break;
  }
  return action(double{});
}

// On both x86-64 and AArch64 it holds every 64-bit integer, and the square of every double.
using Wide = long double;

inline bool is_floating(DType type) { return type == f16 || type == bf16 || type == f32 || type == f64; }
std::vector<Wide> wide_values(const Buffer& buffer);
// A float may round to another, short of overflowing. Any other change fails, with a message that starts with `source`.
Buffer converted(const Buffer& buffer, DType type, std::string_view source);

// Nothing if the product of the extents overflows.
std::optional<std::size_t> byte_count(DType type, const Shape& shape);
// Nothing unless the text is whole numbers with the separator between them.
std::optional<Shape> parse_extents(std::string_view text, char separator);
std::string bytes_of(const Buffer& buffer);

// "f32 [1, 128]"
std::string type_text(const Buffer& buffer);
std::string type_text(const TensorInfo& tensor);
// The range, the mean and the first elements.
std::string summary(const Buffer& buffer);
// For floats the relative L2 error, which is infinite if the NaNs or infinities differ; else the share of elements that
// differ.
double difference(const Buffer& actual, const Buffer& expected);

}  // namespace tegula::cli
