#include "backends/gpu/codegen/source.hpp"

#include <fmt/ranges.h>

#include <cctype>
#include <charconv>
#include <utility>

#include "base/shape.hpp"

namespace tegula::gpu {

void Source::add_line(const Text& text) {
  Part& part = parts_.back();
  part.text.append(2 * static_cast<size_t>(part.depth), ' ').append(text) += '\n';
}

void Source::block(const Text& head, const std::function<void()>& body) {
  add_line(head.empty() ? "{" : head + " {");
  ++parts_.back().depth;
  body();
  --parts_.back().depth;
  add_line("}");
}

void Source::when(const Text& condition, const std::function<void()>& body, const std::function<void()>& otherwise) {
  if (condition.empty()) return body();
  block("if (" + condition + ")", body);
  if (otherwise) block("else", otherwise);
}

void Source::loop(int64_t count, bool unrolled, const std::function<void(const Text&)>& body) {
  const bool was_local = std::exchange(parts_.back().is_local, true);
  if (count == 1) {
    block("", [&] { body("0"); });
  } else {
    const Text index = fresh("i");
    if (unrolled && !dialect.is_emulated) add_line("#pragma unroll");
    block(fmt::format("for (i32 {0} = 0; {0} < {1}; ++{0})", index, count), [&] { body(index); });
  }
  parts_.back().is_local = was_local;
}

Text Source::fresh(std::string_view hint) {
  Text name;
  for (const char letter : hint.substr(0, 24))
    if (static_cast<unsigned char>(letter) < 128 && (name.empty() ? std::isalpha(letter) : std::isalnum(letter)) != 0)
      name += letter;
  return fmt::format("{}_{}", name.empty() ? "v" : name, ++names_);
}

Text Source::let(std::string_view type, const Text& value, std::string_view hint) {
  Text name = hoists() ? variable(type, hint) : fresh(hint);
  if (hoists()) line("{} = {};", name, value);
  else if (type.ends_with('*')) line("{} const {} = {};", type, name, value);
  else line("const {} {} = {};", type, name, value);
  return name;
}

Text Source::variable(std::string_view type, std::string_view hint, int64_t count, int64_t element_bytes) {
  Text name = fresh(hint);
  const Text declaration = fmt::format("{} {}{};", type, name, count > 0 ? fmt::format("[{}]", count) : "");
  if (!hoists()) {
    add_line(declaration);
    return name;
  }
  declarations->lines += "  " + declaration + '\n';
  declarations->bytes += round_up(std::max<int64_t>(count, 1) * element_bytes, 8);
  return declarations->prefix + name;
}

Text Source::define_table(DType type, const Texts& elements) {
  Text name = fresh("table");
  define(name, fmt::format("TABLE {} {}[] = {{{}}};\n", type, name, fmt::join(elements, ", ")));
  return name;
}

Text Source::vector_type(DType type, int64_t count) {
  Text name = fmt::format("{}x{}", type, count);
  define(name, fmt::format("typedef struct __attribute__((aligned({}))) {{ {} e[{}]; }} {};\n", count * bytes_of(type),
                           type, count, name));
  return name;
}

void Source::apart(const std::function<void()>& body) {
  parts_.push_back({"", parts_.back().depth, parts_.back().is_local});
  body();
  const Text text = std::move(parts_.back().text);
  parts_.pop_back();
  parts_.back().text += text;
}

void Source::ahead(const std::function<void()>& body) {
  if (parts_.size() == 1) return body();
  Part open = std::move(parts_.back());
  parts_.pop_back();
  body();
  parts_.push_back(std::move(open));
}

Text Source::take() { return std::exchange(parts_.back().text, {}); }

Text plus(const Text& a, const Text& b) { return a == "0" ? b : b == "0" ? a : a + " + " + b; }

Text times(const Text& a, const Text& b) {
  const auto factor = [](const Text& text) { return text.find(' ') == Text::npos ? text : '(' + text + ')'; };
  return a == "0" || b == "0" ? "0" : a == "1" ? b : b == "1" ? a : factor(a) + " * " + factor(b);
}

Text times(const Text& a, int64_t b) { return times(a, std::to_string(b)); }

Text both(const Text& a, const Text& b) { return a.empty() ? b : b.empty() ? a : a + " && " + b; }

std::optional<int64_t> known(const Text& text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace tegula::gpu
