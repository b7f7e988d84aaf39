#include "base/settings.hpp"

#include <cstdlib>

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

}  // namespace tegula
