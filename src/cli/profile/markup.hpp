#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace tegula::cli {

// HTML or SVG. Only a literal can be markup: every value that goes into one is escaped.
class Markup {
 public:
  template <class... Values>
  void add(fmt::format_string<const Values&...> format, const Values&... values) {
    text_ += fmt::format(fmt::runtime(format), escaped(values)...);
  }
  void add_markup(const Markup& other) { text_ += other.text_; }
  const std::string& text() const { return text_; }

 private:
  template <class Value>
  static auto escaped(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      return value;
    } else {
      std::string text;
      for (const char letter : std::string_view(value)) {
        if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) text += letter;
        else text += fmt::format("&#{};", int{letter});
      }
      return text;
    }
  }

  std::string text_;
};

}  // namespace tegula::cli
