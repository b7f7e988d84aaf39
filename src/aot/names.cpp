#include "aot/names.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tegula::aot {
namespace {

constexpr size_t longest_stem = 48;
constexpr size_t longest_comment = 200;

// Whatever the locale.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_capital(c) || (c >= 'a' && c <= 'z'); }

}  // namespace

void check_library_name(const std::string& name) {
  if (name.empty() || is_digit(name[0]) ||
      !std::ranges::all_of(name, [](char c) { return is_alphanumeric(c) || c == '_'; }))
    fail(
        ErrorKind::argument,
        "a library's name must be a C identifier: ASCII letters, digits and underscores, with no digit first; got '{}'",
        name);
  if (name[0] == '_' && (name.size() == 1 || name[1] == '_' || is_capital(name[1])))
    fail(ErrorKind::argument, "a library's name must be a C identifier, and C or C++ reserves '{}'", name);
}

std::string comment_text(std::string_view text) {
  constexpr std::string_view harmless = " _.,:;+-=()[]<>'#@*/";
  std::string result;
  for (const char c : text.substr(0, longest_comment)) {
    const bool pairs = (c == '/' && result.ends_with('*')) || (c == '*' && result.ends_with('/'));
    if (!pairs && (is_alphanumeric(c) || harmless.find(c) != std::string_view::npos)) result += c;
    else result += fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return text.size() > longest_comment ? result + "..." : result;
}

std::string Stems::of(std::string_view name, std::string_view if_empty) {
  std::string stem;
  for (const char c : name)
    if (stem.size() < longest_stem && (is_alphanumeric(c) || !(stem.empty() || stem.ends_with('_'))))
      stem += is_alphanumeric(c) ? c : '_';
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty()) stem = if_empty;
  std::string unique = stem;
  for (int count = 2; !taken_.insert(unique).second; ++count) unique = fmt::format("{}_{}", stem, count);
  return unique;
}

}  // namespace tegula::aot
