#include "debugger/listing.hpp"

#include <algorithm>

#include "base/source.hpp"
#include "debugger/breakpoints.hpp"

namespace tegula::debugger {
namespace {

constexpr int listed_lines = 10;
constexpr int64_t most_printed = 256;

int first_around(int line) { return std::max(line - listed_lines / 2, 1); }

}  // namespace

std::string function_of(const Frame& frame) { return ir::Statement::of(*frame.statement).function; }

std::string frame_text(const Session& session, size_t level) {
  const Location location = session.location(*session.focus, level);
  return fmt::format("{} at {}:{}", function_of(session.focus->frame(level)), location.file, location.line);
}

std::string show_line(Location location, State& state) {
  state.listed_file = location.file;
  state.listed_line = first_around(location.line);
  const std::vector<std::string> lines = read_lines(state.listed_file);
  return fmt::format("{:<5} {}\n", location.line,
                     location.line <= std::ssize(lines) ? lines[location.line - 1] : "in " + state.listed_file);
}

std::string list(std::string_view place, State& state) {
  std::string file = state.listed_file;
  int first = state.listed_line, count = listed_lines;
  if (!place.empty()) {
    const size_t comma = place.find(',');
    const Breakpoint named = parse_breakpoint(place.substr(0, comma));
    if (named.line == 0) fail(ErrorKind::argument, "list takes LINE, FILE:LINE or FIRST,LAST");
    if (!names_file(named.file, file)) file = named.file;
    first = comma == std::string_view::npos ? first_around(named.line) : named.line;
    if (comma != std::string_view::npos) count = parse_breakpoint(place.substr(comma + 1)).line - first + 1;
  }
  if (file.empty()) fail(ErrorKind::argument, "No kernel has stopped yet: use start, or list FILE:LINE.");
  const std::vector<std::string> lines = read_lines(file);
  if (lines.empty()) fail(ErrorKind::argument, "cannot read {}", file);
  if (first > std::ssize(lines))
    fail(ErrorKind::argument, "Line number {} out of range; \"{}\" has {} lines.", first, file, lines.size());
  std::string text;
  for (state.listed_line = first; state.listed_line - first < count && state.listed_line <= std::ssize(lines);
       ++state.listed_line)
    text += fmt::format("{:<5} {}\n", state.listed_line, lines[state.listed_line - 1]);
  state.listed_file = file;
  return text;
}

std::string history_text(const Value& value, std::string_view format, State& state) {
  const std::string text = value_text(value, format, most_printed);
  return fmt::format("${} = {}\n", ++state.values_printed, text);
}

std::string displays_text(const Session& session, std::span<const Display> displays) {
  std::string text;
  const Names names = session.focus->names(session.level);
  const auto is_known = [&](const std::string& name) { return names(name) || names(name + "[0]"); };
  for (const auto& [number, format, expression] : displays) {
    if (!std::ranges::all_of(names_in(expression), is_known)) continue;
    text += fmt::format("{}: {} = ", number, expression);
    try {
      text += value_text(evaluate(expression, names), format, most_printed) + '\n';
    } catch (const Error& error) {
      text += fmt::format("<{}>\n", error.what());
    }
  }
  return text;
}

}  // namespace tegula::debugger
