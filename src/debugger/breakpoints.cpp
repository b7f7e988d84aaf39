#include "debugger/breakpoints.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>

#include "base/settings.hpp"
#include "debugger/expression.hpp"
#include "ir/statement.hpp"

namespace tegula::debugger {
namespace {

using ir::Statement;
using Ops = std::vector<const ir::Op*>;

bool has_names(const ir::Op& op, const std::vector<std::string>& wanted) {
  std::vector<std::string> names = Statement::of(op).names;
  names.insert(names.end(), {"task", "core", "cluster"});
  return std::ranges::all_of(wanted, [&](const std::string& name) {
    return std::ranges::any_of(names, [&](const std::string& own) {
      return own == name || own == name + "[0]" || '$' + own == name || own == '$' + name;
    });
  });
}

// A line with no code stands for the next one in its function, as in gdb.
Ops nearest_to(const Breakpoint& breakpoint, Ops statements) {
  std::erase_if(statements, [&](const ir::Op* op) {
    const Statement statement = Statement::of(*op);
    return !names_file(breakpoint.file, op->location.file) || breakpoint.line < statement.function_line ||
           breakpoint.line > statement.last_line;
  });
  const auto distance = [&](const ir::Op* op) { return std::max(op->location.line - breakpoint.line, 0); };
  const int least = statements.empty() ? 0 : distance(std::ranges::min(statements, {}, distance));
  std::erase_if(statements, [&](const ir::Op* op) { return distance(op) != least; });
  return statements;
}

}  // namespace

Breakpoint parse_breakpoint(std::string_view text) {
  Breakpoint breakpoint;
  const std::string spaced = fmt::format(" {} ", text);
  const size_t keyword = std::min(spaced.find(" if "), spaced.find(" if("));
  std::string& place = breakpoint.place = trimmed(spaced.substr(0, keyword));
  if (keyword != std::string::npos) names_in(breakpoint.condition = trimmed(spaced.substr(keyword + 3)));
  if (place.size() > 1 && (place[0] == '"' || place[0] == '\'') && place.back() == place[0]) {
    breakpoint.name = place.substr(1, place.size() - 2);
    return breakpoint;
  }
  const size_t colon = place.rfind(':'), digits = colon + 1;
  if (digits < place.size() && place.find_first_not_of("0123456789", digits) == std::string::npos) {
    breakpoint.file = colon != std::string::npos ? place.substr(0, colon) : "";
    std::from_chars(&place[digits], place.data() + place.size(), breakpoint.line);
    if (breakpoint.line == 0) fail(ErrorKind::argument, "there is no line {}", place.substr(digits));
  } else if (place != "entry") {
    breakpoint.name = place;
  }
  return breakpoint;
}

bool names_file(std::string_view typed, std::string_view path) {
  std::error_code ignored;
  return typed.empty() || path == typed || path.ends_with(fmt::format("/{}", typed)) ||
         std::filesystem::equivalent(typed, path, ignored);
}

bool is_at_entry(const Breakpoint& breakpoint, const ir::Module& module) {
  return breakpoint.line == 0 && (breakpoint.name.empty() || breakpoint.name == module.kernel.name);
}

std::vector<const ir::Op*> statements_for(const Breakpoint& breakpoint, const ir::Module& module) {
  Ops statements;
  const auto add = [&](const ir::Op& op) {
    if (op.code != ir::Opcode::statement) return;
    const Statement statement = Statement::of(op);
    if (breakpoint.line != 0 || is_at_entry(breakpoint, module)
            ? statement.kind != Statement::Kind::resumed
            : statement.kind == Statement::Kind::entry && statement.function == breakpoint.name)
      statements.push_back(&op);
  };
  for (const ir::Function& function : module.functions) ir::walk(*function.body, add);
  ir::walk(*module.kernel.body, add);
  if (breakpoint.line != 0) statements = nearest_to(breakpoint, std::move(statements));
  if (breakpoint.condition.empty()) return statements;
  // A loop's head shares its line with a body that alone has the loop's variable.
  const std::vector<std::string> names = names_in(breakpoint.condition);
  const auto suits = [&](const ir::Op* op) { return has_names(*op, names); };
  if (std::ranges::any_of(statements, suits)) std::erase_if(statements, std::not_fn(suits));
  return statements;
}

}  // namespace tegula::debugger
