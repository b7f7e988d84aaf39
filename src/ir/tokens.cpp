#include "ir/tokens.hpp"

#include <bit>
#include <cmath>
#include <limits>

namespace tegula::ir {
namespace {

std::optional<Word> float_from(std::string_view text, DType type) {
  if (text.starts_with("0x")) {
    const auto word = number_from<uint64_t>(text.substr(2), 16);
    const bool exact = word && float_word(std::bit_cast<double>(*word), type) == static_cast<Word>(*word);
    return exact ? std::optional(static_cast<Word>(*word)) : std::nullopt;
  }
  const auto value = type == f64 ? number_from<double>(text) : std::optional<double>(number_from<float>(text));
  if (!value) return std::nullopt;
  // from_chars may drop a NaN's sign.
  const Word word = float_word(std::copysign(*value, text.starts_with('-') ? -1.0 : 1.0), type);
  return std::isinf(to_double(word)) == std::isinf(*value) ? std::optional(word) : std::nullopt;
}

}  // namespace

std::optional<Word> word_from(std::string_view text, DType type) {
  if (is_float(type)) return float_from(text, type);
  if (type == boolean && (text == "true" || text == "false")) return text == "true" ? 1 : 0;
  const auto word = type == u64 ? std::optional<Word>(number_from<uint64_t>(text)) : number_from<Word>(text);
  return word && integer_word(*word, type) == *word ? word : std::nullopt;
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') quoted += {'\\', letter};
    else if (code < ' ' || code == 0x7f) quoted += fmt::format("\\{:02x}", code);
    else quoted += letter;
  }
  return quoted + '"';
}

// A NaN with a payload prints as its Word, since a bitcast could tell it from the others.
std::string number_text(Word word, DType type) {
  const double magnitude = std::fabs(to_double(word));
  const bool has_payload =
      is_float(type) && std::isnan(magnitude) &&
      std::bit_cast<Word>(magnitude) != std::bit_cast<Word>(std::numeric_limits<double>::quiet_NaN());
  return has_payload ? fmt::format("{:#x}", static_cast<uint64_t>(word)) : word_text(word, type);
}

}  // namespace tegula::ir
