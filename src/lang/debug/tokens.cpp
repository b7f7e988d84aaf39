#include "lang/debug/tokens.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

namespace tegula::lang {
namespace {

bool is_digit(unsigned char letter) { return std::isdigit(letter) != 0; }
bool is_in_word(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80; }

// Just past the literal, or the end of the line.
size_t end_of_literal(const std::string& line, size_t quote) {
  size_t at = quote + 1;
  while (at < line.size() && line[at] != line[quote]) at += line[at] == '\\' ? 2 : 1;
  return std::min(at + 1, line.size());
}

size_t end_of_word(const std::string& line, size_t first) {
  size_t at = first;
  while (at < line.size() && (is_in_word(line[at]) || (is_digit(line[first]) && (line[at] == '\'' || line[at] == '.'))))
    ++at;
  return at;
}

void pair_brackets(std::vector<SourceToken>& tokens) {
  constexpr std::string_view openers = "([{", closers = ")]}";
  std::vector<size_t> open;
  for (size_t index = 0; index < tokens.size(); ++index) {
    const char sign = tokens[index].text[0];
    if (openers.find(sign) != std::string_view::npos) open.push_back(index);
    if (open.empty() || closers.find(sign) != openers.find(tokens[open.back()].text[0])) continue;
    tokens[index].partner = open.back();
    tokens[open.back()].partner = index;
    open.pop_back();
  }
}

}  // namespace

bool SourceToken::is_word() const { return is_in_word(text[0]) && !is_digit(text[0]); }

std::vector<SourceToken> tokens_of(const std::vector<std::string>& lines) {
  std::vector<SourceToken> tokens;
  std::string awaited;  // what ends the comment or raw string that is open
  bool is_directive = false;
  for (int number = 1; const std::string& line : lines) {
    const size_t first = line.find_first_not_of(" \t");
    is_directive = is_directive || (awaited.empty() && first != std::string::npos && line[first] == '#');
    for (size_t at = 0; at < line.size();) {
      const std::string_view rest = std::string_view(line).substr(at);
      const auto add = [&](std::string_view text, size_t end) {
        if (!is_directive) tokens.push_back({std::string(text), {number, static_cast<int>(at) + 1}, tokens.size()});
        at = end;
      };
      if (!awaited.empty()) {
        const size_t end = line.find(awaited, at);
        at = end == std::string::npos ? line.size() : end + std::exchange(awaited, {}).size();
      } else if (rest.starts_with("//")) {
        break;
      } else if (rest.starts_with("/*")) {
        awaited = "*/";
        at += 2;
      } else if (rest.starts_with("R\"")) {
        awaited = ')' + std::string(rest.substr(2, rest.find('(') - 2)) + '"';
        add("\"", at + 2);
      } else if (rest[0] == '"' || rest[0] == '\'') {
        add("\"", end_of_literal(line, at));
      } else if (is_in_word(rest[0])) {
        add(rest.substr(0, end_of_word(line, at) - at), end_of_word(line, at));
      } else if (std::isspace(static_cast<unsigned char>(rest[0])) != 0) {
        ++at;
      } else {
        const size_t length = rest.starts_with("::") || rest.starts_with("->") ? 2 : 1;
        add(rest.substr(0, length), at + length);
      }
    }
    is_directive = is_directive && line.ends_with('\\');
    ++number;
  }
  pair_brackets(tokens);
  return tokens;
}

}  // namespace tegula::lang
