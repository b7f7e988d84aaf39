#include "debugger/expression.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace tegula::debugger {
namespace {

using ir::Opcode;

constexpr size_t longest_expression = 1000;

struct Operator {
  std::string_view sign;
  int precedence;
  Opcode code;
};

// A sign comes before any that is its beginning.
constexpr Operator operators[] = {
    {"||", 1, Opcode::bit_or}, {"&&", 2, Opcode::bit_and}, {"|", 3, Opcode::bit_or}, {"^", 4, Opcode::bit_xor},
    {"&", 5, Opcode::bit_and}, {"==", 6, Opcode::eq},      {"!=", 6, Opcode::ne},    {"<<", 8, Opcode::shl},
    {">>", 8, Opcode::shr},    {"<=", 7, Opcode::le},      {">=", 7, Opcode::le},    {"<", 7, Opcode::lt},
    {">", 7, Opcode::lt},      {"+", 9, Opcode::add},      {"-", 9, Opcode::sub},    {"*", 10, Opcode::mul},
    {"/", 10, Opcode::div},    {"%", 10, Opcode::rem},
};

bool is_in_name(unsigned char letter) {
  return std::isalnum(letter) || letter == '_' || letter == '$' || letter >= 0x80;
}

Value zero() { return Value::scalar(i64, 0); }
bool is_true(const Value& value) { return reduced(Opcode::max, converted(value, boolean)).at({}) != 0; }

// It computes as it reads; but not what && or || leave out, nor anything if there are no names to look up.
class Parser {
 public:
  Parser(std::string_view text, const Names* names) : text_(text), rest_(text), names_(names) {
    if (text.size() > longest_expression)
      fail(ErrorKind::argument, "an expression may have {} characters, got {}", longest_expression, text.size());
  }

  Value whole() {
    Value value = binary(0);
    if (!take("") || !rest_.empty()) refuse("an operator");
    return value;
  }

  std::vector<std::string> used;

 private:
  bool computes() const { return names_ != nullptr; }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail(ErrorKind::argument, "expected {} {} in \"{}\"", wanted,
         rest_.empty() ? "at the end" : fmt::format("at \"{}\"", rest_), text_);
  }

  bool peek(std::string_view sign) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    return rest_.starts_with(sign);
  }
  bool take(std::string_view sign) {
    if (!peek(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }
  void expect(std::string_view sign) {
    if (!take(sign)) refuse(sign);
  }

  Value binary(int least) {
    for (Value left = unary();;) {
      const Operator* found = std::ranges::find_if(operators, [&](const Operator& each) { return peek(each.sign); });
      if (found == std::end(operators) || found->precedence <= least) return left;
      expect(found->sign);
      left = found->precedence <= 2 ? logical(*found, left) : combine(*found, left, binary(found->precedence));
    }
  }

  Value combine(const Operator& with, const Value& left, const Value& right) const {
    if (!computes()) return zero();
    return with.sign[0] == '>' && with.code != Opcode::shr ? applied(with.code, right, left)
                                                           : applied(with.code, left, right);
  }

  Value logical(const Operator& with, const Value& left) {
    const Names* const names = names_;
    const bool is_settled = computes() && left.shape.empty() && is_true(left) == (with.code == Opcode::bit_or);
    if (is_settled) names_ = nullptr;
    const Value right = binary(with.precedence);
    names_ = names;
    return is_settled ? converted(left, boolean) : combine(with, converted(left, boolean), converted(right, boolean));
  }

  static Value negated(const Value& value) {
    Value minus_one = Value::scalar(i64, -1);
    minus_one.is_literal = true;
    return applied(Opcode::mul, minus_one, value);
  }

  Value unary() {
    if (take("-")) return negated(unary());
    if (take("!")) return applied(Opcode::eq, unary(), zero());
    Value value = primary();
    while (peek("[") || peek("(")) {
      const std::vector<Subscript> list = subscripts();
      if (computes()) value = subscripted(value, list);
    }
    return value;
  }

  int64_t integer() {
    const Value value = binary(0);
    if (!value.shape.empty() || is_float(value.dtype)) fail(ErrorKind::argument, "an index must be an integer scalar");
    return value.at({});
  }

  // In parentheses too, as a kernel reads x(i, j).
  std::vector<Subscript> subscripts() {
    const std::string_view closing = take("[") ? "]" : take("(") ? ")" : "";
    std::vector<Subscript> list;
    do {
      Subscript& subscript = list.emplace_back(Subscript{peek(":") ? 0 : integer(), {}});
      if (take(":")) subscript.end = peek(",") || peek(closing) ? INT64_MAX : integer();
    } while (take(","));
    expect(closing);
    return list;
  }

  Value primary() {
    if (take("(")) {
      Value value = binary(0);
      expect(")");
      return value;
    }
    if (!rest_.empty() && (std::isdigit(static_cast<unsigned char>(rest_[0])) || rest_[0] == '.')) return number();
    const bool is_quoted = take("'");
    const auto* const end = is_quoted ? std::ranges::find(rest_, '\'') : std::ranges::find_if_not(rest_, is_in_name);
    const std::string name(rest_.begin(), end);
    if (name.empty()) refuse("a name or a number");
    rest_.remove_prefix(name.size());
    if (is_quoted) expect("'");
    if (name == "true" || name == "false") return Value::scalar(boolean, name == "true" ? 1 : 0);
    return (name == "sum" || name == "min" || name == "max" || name == "abs") && peek("(") ? call(name)
                                                                                           : variable(name);
  }

  Value call(std::string_view name) {
    const Value value = primary();
    if (!computes()) return zero();
    if (name == "abs") return applied(Opcode::max, value, negated(value));
    return reduced(name == "sum" ? Opcode::add : name == "min" ? Opcode::min : Opcode::max, value);
  }

  // The elements of a container are variables of their own.
  Value variable(const std::string& name) {
    used.push_back(name);
    if (!computes()) return zero();
    std::optional<Value> value = (*names_)(name);
    if (!value && (*names_)(name + "[0]")) {
      if (!take("[")) fail(ErrorKind::argument, "{0} holds several values: name one, as in {0}[0]", name);
      value = (*names_)(fmt::format("{}[{}]", name, integer()));
      expect("]");
    }
    if (!value) fail(ErrorKind::argument, "No symbol \"{}\" in current context.", name);
    return *value;
  }

  Value number() {
    const char *first = rest_.data(), *last = first + rest_.size();
    const bool is_hexadecimal = rest_.starts_with("0x");
    int64_t whole = 0;
    double real = 0;
    const auto as_whole = std::from_chars(first + (is_hexadecimal ? 2 : 0), last, whole, is_hexadecimal ? 16 : 10);
    const auto as_real = std::from_chars(first, last, real);
    const bool is_real = !is_hexadecimal && as_real.ptr > as_whole.ptr;
    if ((is_real ? as_real : as_whole).ec != std::errc()) refuse("a number of at most 64 bits");
    rest_.remove_prefix((is_real ? as_real : as_whole).ptr - first);
    if (is_real && rest_.starts_with('f')) rest_.remove_prefix(1);
    Value value = is_real ? Value::scalar(f64, float_word(real, f64)) : Value::scalar(i64, whole);
    value.is_literal = true;
    return value;
  }

  std::string_view text_, rest_;
  const Names* names_;
};

}  // namespace

Value evaluate(std::string_view text, const Names& names) { return Parser(text, &names).whole(); }
bool holds(std::string_view text, const Names& names) { return is_true(evaluate(text, names)); }

std::vector<std::string> names_in(std::string_view text) {
  Parser parser(text, nullptr);
  parser.whole();
  return parser.used;
}

}  // namespace tegula::debugger
