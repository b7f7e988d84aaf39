#pragma once

// What the printer and the parser agree on.

#include <array>
#include <string_view>

#include "ir/ir.hpp"

namespace tegula::ir {

// In the order of their enumerations.
inline constexpr std::array<std::string_view, 3> access_names = {"in", "out", "in_out"};
inline constexpr std::array<std::string_view, 5> layout_names = {"strided", "rows", "columns", "dense", "panels"};

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool is_name_letter(char letter) {
  return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' ||
         letter == '.';
}

}  // namespace tegula::ir
