#pragma once

// The words of the text forms, which the tile IR and the graph IR share.

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "ir/spelling.hpp"

namespace tegula::ir {

template <class T, class... Base>
std::optional<T> number_from(std::string_view text, Base... base) {
  T value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Each of these two reads what the other writes.
std::string number_text(Word word, DType type);
std::optional<Word> word_from(std::string_view text, DType type);
// As Tokens::string reads it.
std::string quote(std::string_view text);

// Cuts text into words, %names, strings, line ends and single marks.
class Tokens {
 public:
  Tokens(std::string_view text, const std::string& file) : rest_(text), location_(file, 1) {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
    if (rest_.starts_with("\xff\xfe") || rest_.starts_with("\xfe\xff"))
      fail(ErrorKind::file, location_, "the text is UTF-16; save it as UTF-8");
    take();
  }

  // Empty at the end of the text.
  std::string_view next() const { return next_; }
  Location location() const { return location_; }

  std::string_view take() {
    const std::string_view taken = next_;
    if (taken == "\n") ++location_.line;
    skip(rest_.find_first_not_of(" \t\r"));
    if (rest_.starts_with("//")) skip(rest_.find('\n'));
    next_ = rest_.substr(0, token_length());
    skip(next_.size());
    return taken;
  }

  bool accept(std::string_view token) {
    if (next_ != token) return false;
    take();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(describe(token));
  }

  void skip_line_ends() {
    while (accept("\n")) continue;
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail(ErrorKind::file, location_, "expected {}, got {}", what, describe(next_));
  }

  // Takes the next token, of which the caller has made `value`.
  template <class T>
  T take_as(const std::optional<T>& value, std::string_view what) {
    if (!value) expected(what);
    take();
    return *value;
  }

  template <class T>
  T integer() {
    return take_as(number_from<T>(next_), "an integer");
  }

  bool at_string() const { return next_.starts_with('"'); }

  std::string string() {
    if (!at_string()) expected("a quoted string");
    std::string text;
    for (size_t at = 1; at < next_.size(); ++at) {
      if (next_[at] == '"') return take_as(std::optional(text), "");
      const std::string_view escape = next_.substr(at + 1, 2);
      if (next_[at] != '\\') {
        text += next_[at];
      } else if (escape.starts_with('"') || escape.starts_with('\\')) {
        text += next_[++at];
      } else if (const auto code = number_from<unsigned char>(escape, 16); code && escape.size() == 2) {
        text += static_cast<char>(*code);
        at += 2;
      } else {
        fail(ErrorKind::file, location_, "a backslash needs a quote, a backslash or two hexadecimal digits after it");
      }
    }
    fail(ErrorKind::file, location_, "the string has no closing quote");
  }

 private:
  static std::string describe(std::string_view token) {
    if (token.empty()) return "the end of the text";
    if (token == "\n") return "the end of the line";
    const auto code = static_cast<unsigned char>(token[0]);
    return code < ' ' || code > '~' ? fmt::format("the byte {:#04x}", code) : fmt::format("'{}'", token.substr(0, 40));
  }

  static bool is_word_letter(char letter) { return is_name_letter(letter) || letter == '-' || letter == '+'; }

  void skip(size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  size_t token_length() const {
    size_t length = 1;
    if (rest_.starts_with('"')) {
      for (bool escaped = false; length < rest_.size() && rest_[length] != '\n'; ++length) {
        if (rest_[length] == '"' && !escaped) return length + 1;
        escaped = rest_[length] == '\\' && !escaped;
      }
    } else if (!rest_.empty() && (rest_[0] == '%' || is_word_letter(rest_[0]))) {
      while (length < rest_.size() && is_word_letter(rest_[length])) ++length;
    }
    return length;
  }

  std::string_view rest_;
  std::string_view next_;
  Location location_;
};

}  // namespace tegula::ir
