#include "backends/gpu/ir/source.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/shape.hpp"

namespace tegula::gpu {

Statements Source::region(const Build& body, bool is_apart) {
  open_.push_back({{}, open_.back().is_local, is_apart});
  body();
  Statements statements = take();
  open_.pop_back();
  return statements;
}

void Source::add(Statement statement, const Build& body, const Build& otherwise) {
  if (body) statement.body = region(body, false);
  if (otherwise) statement.otherwise = region(otherwise, false);
  open_.back().statements.push_back(std::move(statement));
}

void Source::add_all(Statements statements) {
  std::ranges::move(statements, std::back_inserter(open_.back().statements));
}

void Source::when(const Text& condition, const Build& body, const Build& otherwise) {
  if (condition.empty()) return body();
  block("if (" + condition + ")", body);
  if (otherwise) block("else", otherwise);
}

void Source::loop(int64_t count, bool unrolled, const std::function<void(const Text&)>& body) {
  const bool was_local = std::exchange(open_.back().is_local, true);
  if (count == 1) {
    block("", [&] { body("0"); });
  } else {
    const Text index = fresh("i");
    // The pragma is part of the head, so that no barrier comes between them.
    const std::string_view pragma = unrolled && !dialect.is_emulated ? "#pragma unroll\n" : "";
    block(fmt::format("{2}for (i32 {0} = 0; {0} < {1}; ++{0})", index, count, pragma), [&] { body(index); });
  }
  open_.back().is_local = was_local;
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
    line("{}", declaration);
    return name;
  }
  declarations->lines.push_back(declaration);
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

Statements Source::apart(const Build& body) { return region(body, true); }

void Source::ahead(const Build& body) {
  const auto nearest = std::ranges::find_if(open_.rbegin(), open_.rend(), &Region::is_apart);
  if (nearest == open_.rend()) return body();
  const auto first = std::prev(nearest.base());
  std::vector<Region> inner(std::make_move_iterator(first), std::make_move_iterator(open_.end()));
  open_.erase(first, open_.end());
  body();
  std::ranges::move(inner, std::back_inserter(open_));
}

}  // namespace tegula::gpu
