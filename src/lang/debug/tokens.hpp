#pragma once

// C++ source as a list of words and signs, without its comments and preprocessor lines.

#include <compare>
#include <string>
#include <vector>

namespace tegula::lang {

// Both count from 1.
struct Position {
  int line = 0;
  int column = 0;

  std::strong_ordering operator<=>(const Position&) const = default;
};

struct SourceToken {
  std::string text;  // a word, a number or one sign; of a literal only its quote; or :: or ->
  Position position;
  size_t partner;  // the other bracket of a pair, or else the token itself

  bool is_word() const;
};

std::vector<SourceToken> tokens_of(const std::vector<std::string>& lines);

}  // namespace tegula::lang
