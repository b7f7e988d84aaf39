#include "lang/debug/outline.hpp"

#include <algorithm>

#include "base/source.hpp"

namespace tegula::lang {
namespace {

using Holds = Outline::Holds;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

Holds holds_of(std::string_view type) {
  if (is_among(type, {"Tile", "Token", "View", "In", "Out", "InOut", "Scalar", "Scratch", "Private"}))
    return Holds::one;
  if (is_among(type, {"Tokens", "Args", "Pooled", "Compacted"})) return Holds::several;
  return type == "auto" ? Holds::unknown : Holds::none;
}

}  // namespace

Outline::Outline(std::string file) : path_(std::move(file)), tokens_(tokens_of(read_lines(path_))) {
  read_block(0, tokens_.size(), nullptr);
}

const Outline::Statement& Outline::statement_at(Position position) {
  for (auto statement = statements_.rbegin(); statement != statements_.rend(); ++statement)
    if (statement->range.contains(position)) return *statement;
  return bare_lines_.try_emplace(position.line, Statement{{{position.line, 0}, {position.line, 0}}}).first->second;
}

Outline::Call Outline::call_of(std::string_view function, Range range) const {
  for (size_t index = 0; index < tokens_.size(); ++index) {
    if (!is(index, function) || !range.contains(tokens_[index].position)) continue;
    size_t parenthesis = index + 1;
    if (is(parenthesis, "<"))
      while (parenthesis < tokens_.size() && !is(parenthesis, "(")) ++parenthesis;
    if (!is(parenthesis, "(")) continue;
    Call call{tokens_[index].position, {}};
    for (const auto& [first, end] : list_in(parenthesis, false))
      call.arguments.push_back(end == first + 1 && is_word(first) ? tokens_[first].text : "");
    return call;
  }
  return {};
}

bool Outline::mentions(std::string_view word, Range range) const {
  return std::ranges::any_of(
      tokens_, [&](const SourceToken& token) { return range.contains(token.position) && token.text == word; });
}

Outline::Range Outline::range_of(size_t first, size_t last) const {
  return {tokens_[std::min(first, tokens_.size() - 1)].position, tokens_[std::min(last, tokens_.size() - 1)].position};
}

void Outline::read_block(size_t first, size_t end, const Function* function) {
  while (first < end) first = read_statement(first, end, function);
}

size_t Outline::read_statement(size_t first, size_t end, const Function* function) {
  if (first >= end) return end;
  if (is(first, "{")) read_block(first + 1, tokens_[first].partner, function);
  if (is_among(tokens_[first].text, {"{", ";", "else", "do", "try"})) return after(first);
  if (is_among(tokens_[first].text, {"for", "if", "while", "switch", "catch"}))
    return read_control(first, first + (is(first + 1, "constexpr") ? 2 : 1), end, function);
  if (const size_t next = read_definition(first, end); next != first) return next;

  size_t last = first;
  while (last < end && !is(last, ";")) last = after(last);
  Statement& statement = statements_.emplace_back(Statement{range_of(first, last), function, range_of(last, end)});
  statement.names = declared(first, last);
  if (is_word(first) && is(first + 1, "=") && !is(first + 2, "=")) statement.assigned = tokens_[first].text;
  read_lambdas(first, last, function);
  statement.has_body = &statement != &statements_.back();
  return last + 1;
}

size_t Outline::read_control(size_t first, size_t parenthesis, size_t end, const Function* function) {
  if (!is(parenthesis, "(")) return parenthesis;
  const size_t closing = tokens_[parenthesis].partner;
  Statement& head = statements_.emplace_back(Statement{range_of(first, closing), function});
  head.names = declared(parenthesis + 1, closing);
  read_lambdas(parenthesis + 1, closing, function);
  const size_t next = read_statement(closing + 1, end, function);
  head.scope = range_of(closing + 1, next - 1);
  return next;
}

// Of a function, a class or a namespace. It gives `first` for any other statement.
size_t Outline::read_definition(size_t first, size_t end) {
  size_t parenthesis = 0;
  bool has_members = false, has_result = false;
  for (size_t at = first; at < end && !is(at, ";"); at = after(at)) {
    if (is(at, "=") && !is(first, "template") && parenthesis == 0) break;
    if (is(at, "(") && parenthesis == 0) parenthesis = is(at - 1, "operator") && is(at + 2, "(") ? at + 2 : at;
    has_members = has_members || is_among(tokens_[at].text, {"namespace", "struct", "class", "union", "extern"});
    has_result = has_result || is(at, "->");
    if (is(at, "[") && is(first, "return")) break;
    if (!is(at, "{")) continue;
    if (parenthesis == 0 && has_members) read_block(at + 1, tokens_[at].partner, nullptr);
    else if (parenthesis > first && (has_result || is_among(tokens_[at - 1].text, {")", "}", "const", "noexcept",
                                                                                   "override", "final", "try"})))
      read_function(tokens_[parenthesis - 1].text, parenthesis, at, nullptr);
    else continue;
    return after(at);
  }
  return first;
}

void Outline::read_lambdas(size_t first, size_t end, const Function* function) {
  for (size_t at = first; at < end; ++at) {
    const bool is_subscript = (is_word(at - 1) && !is(at - 1, "return")) || is(at - 1, ")") || is(at - 1, "]");
    if (!is(at, "[") || is_subscript) continue;
    size_t brace = after(at), parenthesis = 0;
    if (!is(brace, "(") && !is(brace, "{") && !is(brace, "<")) continue;
    for (; brace < end && !is(brace, "{"); brace = after(brace))
      if (is(brace, "(") && parenthesis == 0) parenthesis = brace;
    if (brace >= end) continue;
    read_function(is(at - 1, "=") && is_word(at - 2) ? tokens_[at - 2].text : "", parenthesis, brace, function);
    at = std::max(brace, tokens_[brace].partner);
  }
}

void Outline::read_function(std::string name, size_t parenthesis, size_t brace, const Function* outer) {
  Function& function =
      functions_.emplace_back(Function{std::move(name), range_of(brace, tokens_[brace].partner), {}, nullptr});
  function.frame = function.name.empty() && outer != nullptr ? outer->frame : &function;
  if (parenthesis != 0)
    for (const auto& [first, end] : list_in(parenthesis, true)) {
      Name& parameter = function.parameters.emplace_back();
      if (const size_t at = read_type(first, end, parameter); at < end && is_word(at))
        parameter.text = tokens_[at].text;
    }
  read_block(brace + 1, tokens_[brace].partner, &function);
}

// Up to the declared name.
size_t Outline::read_type(size_t first, size_t end, Name& kind) const {
  size_t at = first;
  const auto skip_qualifiers = [&] {
    for (; at < end && is_among(tokens_[at].text, {"const", "static", "constexpr", "&", "::", "["}); at = after(at)) {
      if (is(at, "[") && !is(at + 1, "[")) return;
      kind.is_reference = kind.is_reference || is(at, "&");
    }
  };
  skip_qualifiers();
  while (is_word(at) && is(at + 1, "::")) at += 2;
  if (at >= end || !is_word(at)) return at;
  const std::string& type = tokens_[at++].text;
  kind.holds = holds_of(type);
  if (is(at, "<"))
    for (int depth = 0; at < end && (depth > 0 || is(at, "<")); at = after(at)) {
      depth += is(at, "<") ? 1 : is(at, ">") ? -1 : 0;
      if (holds_of(tokens_[at].text) == Holds::one)
        kind.holds = type == "Plane" || type == "optional" ? Holds::one : Holds::several;
    }
  skip_qualifiers();
  return at;
}

std::vector<Outline::Name> Outline::declared(size_t first, size_t end) const {
  Name kind;
  std::vector<Name> names;
  size_t at = read_type(first, end, kind);
  if (kind.holds == Holds::unknown && is(at, "["))
    for (const auto& [name, next] : list_in(at, false)) names.push_back({tokens_[name].text, Holds::unknown});
  if (kind.holds == Holds::none || !names.empty()) return names;
  for (bool starts = true; at < end && !is(at, ";"); at = after(at)) {
    // A Token has a value from the start.
    const bool is_filled = !is(at + 1, ",") && !is(at + 1, ";");
    if (starts && is_word(at) && (is_filled || is(first, "Token") || is(first + 2, "Token")))
      names.push_back({tokens_[at].text, is(at + 1, "[") ? Holds::several : kind.holds});
    starts = is(at, ",") || (starts && is(at, "&"));
  }
  return names;
}

// The first token of each item, and the one past its last.
std::vector<std::pair<size_t, size_t>> Outline::list_in(size_t bracket, bool has_types) const {
  std::vector<std::pair<size_t, size_t>> items;
  const size_t end = tokens_[bracket].partner;
  int angles = 0;
  for (size_t first = bracket + 1, at = first; at <= end; at = after(at)) {
    if (has_types) angles += is(at, "<") ? 1 : is(at, ">") ? -1 : 0;
    if (at < end && (!is(at, ",") || angles > 0)) continue;
    if (at > first) items.emplace_back(first, at);
    first = at + 1;
  }
  return items;
}

}  // namespace tegula::lang
