#include "backends/gpu/ir/kernel.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace tegula::gpu {
namespace {

using Kind = Statement::Kind;

// In the order of Statement::Kind.
constexpr std::string_view kind_names[] = {
    "code",       "scope",         "access",   "loop",    "tasks",        "branch",    "exit",
    "barrier",    "await_kernels", "meeting",  "copy",    "await_copies", "mma",       "await_mmas",
    "open_rings", "roles",         "tma_load", "acquire", "release",      "take_turn", "pass_turn"};

Text digits_text(const std::vector<Digit>& digits) {
  Texts texts;
  for (const auto& [size, axis, step] : digits)
    texts.push_back(axis == no_axis ? fmt::format("{} alike", size) : fmt::format("{}x{}@{}", size, step, axis));
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

Text details_of(const Kernel& kernel, const Statement& statement) {
  Text text;
  const Kind kind = statement.kind;
  if (kind == Kind::tma_load || kind == Kind::acquire || kind == Kind::release)
    text += ' ' + kernel.rings[statement.ring].area.pointer;
  if (kind == Kind::release || kind == Kind::await_mmas) text += fmt::format(" but {}", statement.number);
  for (const auto& [array, layout] : statement.sums)
    text += fmt::format(" {} threads{} slots{}", array, digits_text(layout.threads), digits_text(layout.slots));
  for (const auto& [area, writes] : statement.accesses) {
    text += fmt::format(" {} {}", writes ? "writes" : "reads", area.pointer);
    if (area.parameter == nullptr) text += fmt::format("[{}..{}]", area.begin, area.end);
  }
  return text;
}

void add_outline(const Kernel& kernel, const Statements& statements, size_t depth, Text& text) {
  for (const Statement& each : statements) {
    const bool is_shown = each.kind != Kind::code && each.kind != Kind::scope;
    if (is_shown)
      text += fmt::format("{:{}}{}{}\n", "", 2 * depth, kind_names[static_cast<size_t>(each.kind)],
                          details_of(kernel, each));
    add_outline(kernel, each.body, depth + (is_shown ? 1 : 0), text);
    if (!each.otherwise.empty()) text += fmt::format("{:{}}otherwise\n", "", 2 * depth);
    add_outline(kernel, each.otherwise, depth + 1, text);
  }
}

}  // namespace

bool conflict(const ir::Module& module, const Access& a, const Access& b) {
  if (!a.writes && !b.writes) return false;
  if (a.area.parameter != nullptr && b.area.parameter != nullptr)
    return may_overlap(module, a.area.parameter, b.area.parameter);
  return a.area.is_shared == b.area.is_shared && a.area.begin < b.area.end && b.area.begin < a.area.end;
}

bool Statement::holds(const std::function<bool(const Statement&)>& wanted) const {
  const auto inside = [&](const Statement& each) { return each.holds(wanted); };
  return wanted(*this) || std::ranges::any_of(body, inside) || std::ranges::any_of(otherwise, inside);
}

bool Statement::holds(Kind wanted) const {
  return holds([wanted](const Statement& each) { return each.kind == wanted; });
}

Accesses Statement::all_accesses() const {
  Accesses all;
  holds([&](const Statement& each) {
    for (const Access& access : each.accesses)
      if (std::ranges::count(all, access) == 0) all.push_back(access);
    return false;
  });
  return all;
}

Text outline(const Kernel& kernel) {
  Text text = fmt::format("kernel {}, tasks of {} threads\n", kernel.name, kernel.team.threads);
  add_outline(kernel, kernel.body, 1, text);
  return text;
}

}  // namespace tegula::gpu
