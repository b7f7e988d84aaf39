#pragma once

// How a model's own text may stand in C.

#include <set>
#include <string>
#include <string_view>

namespace tegula::aot {

// Throws unless it is an identifier in both C and C++.
void check_library_name(const std::string& name);

// Safe inside /* */, with a space on each side.
std::string comment_text(std::string_view text);

// Makes parts of identifiers, no two alike.
class Stems {
 public:
  // The name's ASCII letters and digits, with one underscore for each run of anything else between them.
  std::string of(std::string_view name, std::string_view if_empty);

 private:
  std::set<std::string> taken_;
};

}  // namespace tegula::aot
