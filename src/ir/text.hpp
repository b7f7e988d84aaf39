#pragma once

// The IR's text form, `.tile`. It is internal, and may change in any release.

#include <string>
#include <string_view>

#include "ir/ir.hpp"

namespace tegula::ir {

enum class Style : std::uint8_t {
  canonical,  // no value names or locations: equal text means equal code
  named,
  located,  // names and source locations
};

std::string print(const Module& module, Style style = Style::named);
// Parses and verifies. An op with no location of its own gets its line in `file`.
Module parse(std::string_view text, const std::string& file);

}  // namespace tegula::ir
