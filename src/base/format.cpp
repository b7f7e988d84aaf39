#include "base/format.hpp"

#include <algorithm>
#include <cctype>

namespace tegula {
namespace {

std::string element_text(Word word, DType type, std::string_view spec) {
  if (spec.empty()) return word_text(word, type);
  const auto text = [format = fmt::format("{{:{}}}", spec)](auto value) {
    return fmt::format(fmt::runtime(format), value);
  };
  if (type == f64) return text(to_double(word));
  if (is_float(type)) return text(static_cast<float>(to_double(word)));
  if (type == boolean) return text(word != 0);
  return type == u64 ? text(static_cast<uint64_t>(word)) : text(word);
}

std::string nested_text(std::span<const Word> elements, std::span<const int64_t> shape, DType type,
                        std::string_view spec) {
  if (shape.empty()) return element_text(elements[0], type, spec);
  const size_t part = elements.size() / static_cast<size_t>(shape[0]);
  std::string text;
  for (size_t first = 0; first < elements.size(); first += part)
    text += (first == 0 ? "[" : ", ") + nested_text(elements.subspan(first, part), shape.subspan(1), type, spec);
  return text + ']';
}

std::string hole_text(const TileValue& value, std::string_view spec, Location location) {
  const auto both_are_digits = [](unsigned char a, unsigned char b) { return std::isdigit(a) && std::isdigit(b); };
  for (size_t at = 2; at < spec.size(); ++at)
    if (spec[at - 2] != '0' && both_are_digits(spec[at - 2], spec[at - 1]) && both_are_digits(spec[at - 1], spec[at]))
      fail(ErrorKind::trace, location, "the format {{:{}}} has a width or a precision above 99", spec);
  try {
    return tile_text(value, spec);
  } catch (const fmt::format_error& error) {
    fail(ErrorKind::trace, location, "the format {{:{}}} does not suit {}: {}", spec, value.dtype, error.what());
  }
}

}  // namespace

std::string tile_text(const TileValue& tile, std::string_view spec) {
  return nested_text(tile.elements, tile.shape, tile.dtype, spec);
}

std::string format_tiles(std::string_view format, std::span<const TileValue> values, Location location) {
  std::string text;
  size_t holes = 0;
  while (!format.empty()) {
    const size_t end = format.find('}');
    if (format.starts_with("{}") || (format.starts_with("{:") && end != std::string_view::npos)) {
      if (holes < values.size())
        text += hole_text(values[holes], format.substr(0, end).substr(end > 1 ? 2 : 1), location);
      ++holes;
      format.remove_prefix(end + 1);
    } else {
      text += format[0];
      format.remove_prefix(format.starts_with("{{") || format.starts_with("}}") ? 2 : 1);
    }
  }
  if (holes > values.size())
    fail(ErrorKind::trace, location, "the format needs a value for each of its {} {{}}, got {}", holes, values.size());
  for (const TileValue& value : values.subspan(holes))
    text += (text.empty() || text.back() == ' ' ? "" : " ") + tile_text(value);
  return text;
}

}  // namespace tegula
