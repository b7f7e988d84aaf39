#include "tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "io.hpp"
#include "tegula/error.hpp"

namespace tegula::cli {
namespace {

constexpr Wide infinity = std::numeric_limits<Wide>::infinity();

template <class T>
auto printable(T value) {
  if constexpr (std::is_class_v<T>) return static_cast<float>(value);
  else return +value;
}

template <class T>
std::string summary_of(const std::vector<T>& elements) {
  if (elements.empty()) return "empty";
  constexpr std::size_t shown = 6;
  std::vector<decltype(printable(T{}))> values;
  for (const T element : elements) values.push_back(printable(element));
  const std::string first =
      fmt::format("{}{}", fmt::join(&values[0], &values[0] + std::min(shown, values.size()), ", "),
                  values.size() > shown ? ", ..." : "");
  const std::size_t nans = std::erase_if(values, [](auto value) { return std::isnan(value); });
  if (values.empty()) return "all NaN";
  Wide total = 0;
  for (const auto value : values) total += value;
  const auto [least, greatest] = std::ranges::minmax(values);
  return fmt::format("min {}, max {}, mean {:.6g}{}\n  {}", least, greatest, static_cast<double>(total / values.size()),
                     nans == 0 ? "" : fmt::format(", {} NaN", nans), first);
}

template <class T>
Wide difference_of(const std::vector<T>& actual, const std::vector<T>& expected) {
  Wide error = 0;
  Wide norm = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Wide ours = printable<T>(actual[i]);
    const Wide theirs = printable<T>(expected[i]);
    if (std::integral<T>) {
      error += ours != theirs;
    } else if (std::isfinite(ours) && std::isfinite(theirs)) {
      error += (ours - theirs) * (ours - theirs);
      norm += theirs * theirs;
    } else if (ours != theirs && !(std::isnan(ours) && std::isnan(theirs))) {
      return infinity;
    }
  }
  if (error == 0) return 0;
  return std::integral<T> ? error / actual.size() : std::sqrt(error / norm);
}

template <class T>
std::optional<T> narrowed(Wide value, bool may_round) {
  if constexpr (std::integral<T>) {
    const bool fits = value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
    return fits && value == std::trunc(value) ? std::optional(static_cast<T>(value)) : std::nullopt;
  } else {
    const T result(static_cast<decltype(printable(T{}))>(value));
    const Wide kept = printable(result);
    return (may_round ? std::isinf(kept) == std::isinf(value) : kept == value) ? std::optional(result) : std::nullopt;
  }
}

}  // namespace

std::vector<Wide> wide_values(const Buffer& buffer) {
  std::vector<Wide> values;
  values.reserve(buffer.size());
  with_type(buffer.dtype(), [&]<class T>(T) {
    for (const T element : buffer.to_vector<T>()) values.push_back(printable(element));
  });
  return values;
}

Buffer converted(const Buffer& buffer, DType type, std::string_view source) {
  if (buffer.dtype() == type) return buffer;
  require_memory(buffer.size() * (sizeof(Wide) + size_of(type)), source);
  const std::vector<Wide> values = wide_values(buffer);
  const bool may_round = is_floating(buffer.dtype());
  return with_type(type, [&]<class T>(T) {
    std::vector<T> elements(values.size());
    for (std::size_t at = 0; at < values.size(); ++at) {
      const std::optional<T> element = narrowed<T>(values[at], may_round);
      if (!element)
        throw Error(ErrorKind::argument, fmt::format("{}: cannot convert {} to {}, which does not hold element {}, {}",
                                                     source, name_of(buffer.dtype()), name_of(type), at,
                                                     may_round ? fmt::format("{}", static_cast<double>(values[at]))
                                                               : fmt::format("{}", static_cast<__int128>(values[at]))));
      elements[at] = *element;
    }
    return Buffer(std::move(elements), buffer.shape());
  });
}

std::optional<std::size_t> byte_count(DType type, const Shape& shape) {
  auto bytes = static_cast<std::int64_t>(size_of(type));
  for (const std::int64_t extent : shape)
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) return {};
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

std::optional<Shape> parse_extents(std::string_view text, char separator) {
  Shape shape;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    const auto [stop, error] = std::from_chars(text.data() + start, text.data() + end, shape.emplace_back());
    if (error != std::errc() || stop != text.data() + end || shape.back() < 0) return {};
    start = end + 1;
  }
  return shape;
}

std::string bytes_of(const Buffer& buffer) {
  std::string bytes(buffer.size() * size_of(buffer.dtype()), '\0');
  buffer.copy_to(bytes.data());
  return bytes;
}

std::string type_text(const Buffer& buffer) {
  return fmt::format("{} [{}]", name_of(buffer.dtype()), fmt::join(buffer.shape(), ", "));
}

std::string type_text(const TensorInfo& tensor) {
  std::vector<std::string> extents;
  extents.reserve(tensor.shape.size());
  for (const Extent& extent : tensor.shape)
    extents.push_back(extent.value >= 0 ? std::to_string(extent.value) : extent.name.empty() ? "?" : extent.name);
  return fmt::format("{} [{}]", name_of(tensor.dtype), fmt::join(extents, ", "));
}

std::string summary(const Buffer& buffer) {
  return with_type(buffer.dtype(), [&]<class T>(T) { return summary_of(buffer.to_vector<T>()); });
}

double difference(const Buffer& actual, const Buffer& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return infinity;
  return static_cast<double>(with_type(
      actual.dtype(), [&]<class T>(T) { return difference_of(actual.to_vector<T>(), expected.to_vector<T>()); }));
}

}  // namespace tegula::cli
