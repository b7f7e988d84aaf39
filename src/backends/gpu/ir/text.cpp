#include "backends/gpu/ir/text.hpp"

#include <cctype>
#include <charconv>

namespace tegula::gpu {

Text plus(const Text& a, const Text& b) { return a == "0" ? b : b == "0" ? a : a + " + " + b; }

Text times(const Text& a, const Text& b) {
  const auto factor = [](const Text& text) { return text.find(' ') == Text::npos ? text : '(' + text + ')'; };
  return a == "0" || b == "0" ? "0" : a == "1" ? b : b == "1" ? a : factor(a) + " * " + factor(b);
}

Text times(const Text& a, int64_t b) { return times(a, std::to_string(b)); }

Text both(const Text& a, const Text& b) { return a.empty() ? b : b.empty() ? a : a + " && " + b; }

std::optional<int64_t> known(const Text& text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

bool names(std::string_view code, std::string_view identifier) {
  const auto is_in_word = [&](size_t at) {
    return at < code.size() && (code[at] == '_' || std::isalnum(static_cast<unsigned char>(code[at])) != 0);
  };
  for (size_t at = code.find(identifier); at != Text::npos; at = code.find(identifier, at + 1))
    if ((at == 0 || !is_in_word(at - 1)) && !is_in_word(at + identifier.size())) return true;
  return false;
}

}  // namespace tegula::gpu
