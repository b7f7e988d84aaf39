#include "base/settings.hpp"

#include <cstdlib>

#include "base/error.hpp"

namespace tegula {

std::string trimmed(std::string text) {
  constexpr const char* blanks = " \t\r\n";
  text.erase(text.find_last_not_of(blanks) + 1);
  return text.erase(0, text.find_first_not_of(blanks));
}

std::string environment_text(const char* variable) {
  const char* const value = std::getenv(variable);
  return trimmed(value != nullptr ? value : "");
}

bool environment_flag(const char* variable, bool if_not_set) {
  const std::string text = environment_text(variable);
  if (text.empty()) return if_not_set;
  if (text != "0" && text != "1") fail(ErrorKind::argument, "{} must be 0 or 1, got \"{}\"", variable, text);
  return text == "1";
}

}  // namespace tegula
