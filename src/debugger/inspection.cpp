// The commands that look at a stopped kernel.

#include <algorithm>
#include <sstream>

#include "base/settings.hpp"
#include "debugger/commands.hpp"
#include "debugger/listing.hpp"

namespace tegula::debugger {
namespace {

constexpr int64_t most_in_a_summary = 16;

Place address_of(const Request& request, std::string_view expression) {
  const Value view = request.value(expression.substr(expression.starts_with('&') ? 1 : 0));
  if (!view.address)
    fail(ErrorKind::argument,
         "only a view, or an element of one, lies in memory: a tile has no address, but print shows it");
  return place_of(request.core().areas(), view.address(Shape(view.shape.size())));
}

std::string short_location(Location location) {
  return fmt::format("{}:{}", location.file.substr(location.file.rfind('/') + 1), location.line);
}

std::string numbered_frame(const Session& session, size_t level) {
  return fmt::format("#{:<2} {}\n", level, frame_text(session, level));
}

std::string show_frame(const Request& request, int64_t level) {
  Session& session = request.session();
  const Location location = session.location(request.core(), level);
  session.level = level;
  return numbered_frame(session, level) + show_line(location, request.state);
}

}  // namespace

std::string print(const Request& request) {
  if (!request.text.starts_with('&')) return history_text(request.value(request.text), request.format, request.state);
  const Place place = address_of(request, request.text);
  return fmt::format("${} = {}\n", ++request.state.values_printed, place.text());
}

std::string examine_memory(const Request& request) {
  const size_t colon = request.text.find(':');
  const std::optional<Space> space = space_named(trimmed(request.text.substr(0, colon)));
  if (!space || colon == std::string::npos)
    return examine(request.core().areas(), address_of(request, request.text), request.format);
  const Value address = request.value(request.text.substr(colon + 1));
  if (!address.shape.empty() || !is_integer(address.dtype)) fail(ErrorKind::argument, "an address must be an integer");
  return examine(request.core().areas(), {*space, address.at({})}, request.format);
}

std::string list_locals(const Request& request) {
  std::string text;
  for (const auto& [name, value] : request.core().frame(request.session().level).variables())
    if (!name.starts_with('$'))
      text += fmt::format("{} = {}{}\n", name, value.address ? "view " : "",
                          value.shape.size() > 2 ? ir::type_text(ir::Type::tile(value.dtype, value.shape))
                                                 : value_text(value, "", most_in_a_summary));
  return text.empty() ? "No locals.\n" : text;
}

std::string list_registers(const Request& request) {
  const Core& core = request.core();
  std::string text;
  const auto row = [&](const std::string& name, const Value& value) {
    if (value.shape.empty() && !value.address)
      text +=
          fmt::format("{:15} {:4} {:18} {}\n", name, value.dtype, value_text(value, "x", 1), value_text(value, "", 1));
  };
  for (const std::string name : {"$task", "$cluster", "$core"}) row(name, request.value(name));
  if (!core.frames.empty())
    for (const auto& [name, value] : core.frame(request.session().level).variables()) row(name, value);
  return text;
}

std::string list_cores(const Request& request) {
  const Session& session = request.session();
  std::vector<std::string> lines;
  size_t width = 4;
  for (const auto& [place, core] : session.cores) {
    const bool has_line = core.activity != Core::Activity::idle && !core.frames.empty();
    width = std::max(width, lines.emplace_back(has_line ? short_location(session.location(core, 0)) : "-").size());
  }
  std::string text = fmt::format("  Id  Cluster  Core  Task  {:{}}  State\n", "Line", width);
  for (size_t id = 0; const auto& [place, core] : session.cores) {
    text += fmt::format("{} {:<3} {:<8} {:<5} {:<5} {:{}}  {}\n", &core == session.focus ? '*' : ' ', id, core.cluster,
                        core.number, core.activity == Core::Activity::idle ? "-" : std::to_string(core.task), lines[id],
                        width, session.activity_text(core));
    ++id;
  }
  return text;
}

std::string list_copies(const Request& request) {
  std::string text;
  for (const auto& [place, core] : request.session().cores)
    for (const auto& [token, issued] : core.in_flight)
      text += fmt::format("{} {}, token {}, {}: {}\n", &core == request.session().focus ? '*' : ' ', core.text(), token,
                          short_location(issued.op->location),
                          issued.route.empty() ? "an async" : fmt::format("{} bytes {}", issued.bytes, issued.route));
  return text.empty() ? "No copies in flight.\n" : text;
}

std::string set_focus(const Request& request) {
  Session& session = request.session();
  std::string spaced = request.text;
  std::ranges::replace_if(spaced, [](char letter) { return letter == '.' || letter == ','; }, ' ');
  std::istringstream words(spaced);
  std::map<std::string, int64_t> wanted;
  Shape bare;
  for (Request word = request; words >> word.text;) {
    const std::string key = word.text;
    if (key != "task" && key != "cluster" && key != "core") bare.push_back(word.number(0));
    else if (words >> word.text) wanted[key] = word.number(0);
    else fail(ErrorKind::argument, "expected a number after \"{}\"", key);
  }
  if (bare.size() == 1) wanted = {{"id", bare[0]}};
  if (bare.size() >= 2) wanted = {{"cluster", bare[0]}, {"core", bare[1]}};
  if (wanted.contains("core")) wanted.try_emplace("cluster", session.focus->cluster);
  int64_t id = -1;
  const auto found = std::ranges::find_if(session.cores, [&](const auto& entry) {
    const Core& core = entry.second;
    const std::map<std::string, int64_t> own = {
        {"cluster", core.cluster}, {"core", core.number}, {"id", ++id}, {"task", core.task}};
    return core.activity != Core::Activity::idle && std::ranges::includes(own, wanted);
  });
  if (!wanted.empty() && found == session.cores.end())
    fail(ErrorKind::argument, "No core with a task is \"{}\": see info cores.", request.text);
  if (!wanted.empty()) session.focus = &found->second;
  session.level = 0;
  return fmt::format("[Focus on {}]\n", session.focus->text()) +
         (session.focus->frames.empty() ? "" : show_frame(request, 0));
}

std::string backtrace(const Request& request) {
  std::string text = numbered_frame(request.session(), 0);
  for (size_t level = 1; level < request.core().frames.size(); ++level)
    text += numbered_frame(request.session(), level);
  return text;
}

std::string go_up(const Request& request) {
  const auto level = static_cast<int64_t>(request.session().level), last = std::ssize(request.core().frames) - 1;
  if (level >= last) fail(ErrorKind::argument, "Initial frame selected; you can't go up.");
  return show_frame(request, std::min(level + request.number(1), last));
}

std::string go_down(const Request& request) {
  const auto level = static_cast<int64_t>(request.session().level);
  if (level == 0) fail(ErrorKind::argument, "Bottom (innermost) frame selected; you can't go down.");
  return show_frame(request, std::max<int64_t>(level - request.number(1), 0));
}

std::string choose_frame(const Request& request) {
  const int64_t level = request.number(static_cast<int64_t>(request.session().level));
  if (level >= std::ssize(request.core().frames)) fail(ErrorKind::argument, "No frame at level {}.", level);
  return show_frame(request, level);
}

}  // namespace tegula::debugger
