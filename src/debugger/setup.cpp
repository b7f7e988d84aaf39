// The commands that keep breakpoints and displays.

#include <algorithm>
#include <sstream>

#include "debugger/breakpoints.hpp"
#include "debugger/commands.hpp"
#include "debugger/listing.hpp"

namespace tegula::debugger {
namespace {

// Those whose numbers the request lists, or all.
template <class Item>
std::set<int> chosen(const Request& request, const std::vector<Item>& items, std::string_view kind) {
  std::set<int> numbers;
  std::istringstream words(request.text);
  for (Request each = request; words >> each.text;) {
    const auto number = static_cast<int>(each.number(0));
    if (std::ranges::count(items, number, &Item::number) == 0)
      fail(ErrorKind::argument, "No {} number {}.", kind, number);
    numbers.insert(number);
  }
  for (const Item& item : items)
    if (request.text.empty()) numbers.insert(item.number);
  return numbers;
}

template <class Item>
std::string remove(const Request& request, std::vector<Item>& items, std::string_view kind) {
  const std::set<int> numbers = chosen(request, items, kind);
  std::erase_if(items, [&](const Item& item) { return numbers.contains(item.number); });
  return "";
}

std::string set_enabled(const Request& request, bool is_enabled) {
  const std::set<int> numbers = chosen(request, request.state.breakpoints, "breakpoint");
  for (Breakpoint& breakpoint : request.state.breakpoints)
    if (numbers.contains(breakpoint.number)) breakpoint.is_enabled = is_enabled;
  return "";
}

}  // namespace

std::string add_breakpoint(const Request& request) {
  Breakpoint breakpoint = parse_breakpoint(request.text);
  if (request.stopped != nullptr && (breakpoint.place.empty() || (breakpoint.line != 0 && breakpoint.file.empty()))) {
    const Location here = request.session().location(request.core(), request.session().level);
    breakpoint.file = here.file;
    if (breakpoint.place.empty()) breakpoint.line = here.line;
    breakpoint.place = fmt::format("{}:{}", breakpoint.file, breakpoint.line);
  }
  if (breakpoint.place.empty()) breakpoint.place = "entry";
  breakpoint.number = ++request.state.breakpoints_made;
  request.state.breakpoints.push_back(breakpoint);
  return fmt::format("Breakpoint {} at {}\n", breakpoint.number, breakpoint.place);
}

std::string delete_breakpoints(const Request& request) {
  return remove(request, request.state.breakpoints, "breakpoint");
}
std::string enable_breakpoints(const Request& request) { return set_enabled(request, true); }
std::string disable_breakpoints(const Request& request) { return set_enabled(request, false); }

std::string list_breakpoints(const Request& request) {
  if (request.state.breakpoints.empty()) return "No breakpoints.\n";
  std::string text = "Num  Enabled  Hits  Where\n";
  for (const Breakpoint& each : request.state.breakpoints)
    text += fmt::format("{:<4} {:8} {:<5} {}{}{}\n", each.number, each.is_enabled ? "y" : "n", each.hits, each.place,
                        each.condition.empty() ? "" : " if ", each.condition);
  return text;
}

std::string add_display(const Request& request) {
  if (request.text.empty()) return displays_text(request.session(), request.state.displays);
  names_in(request.text);
  element_text(0, i64, request.format);
  request.state.displays.push_back({++request.state.displays_made, request.format, request.text});
  return request.stopped != nullptr ? displays_text(request.session(), std::span(request.state.displays).last(1)) : "";
}

std::string delete_displays(const Request& request) { return remove(request, request.state.displays, "display"); }

std::string list_displays(const Request& request) {
  std::string text;
  for (const Display& display : request.state.displays)
    text += fmt::format("{}: {}\n", display.number, display.expression);
  return text.empty() ? "No displays.\n" : text;
}

}  // namespace tegula::debugger
