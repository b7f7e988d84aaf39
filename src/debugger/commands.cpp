#include "debugger/commands.hpp"

#include <algorithm>
#include <charconv>

#include "base/settings.hpp"
#include "debugger/listing.hpp"

namespace tegula::debugger {
namespace {

using Motion = Session::Motion;

struct Command {
  std::string_view name, abbreviation, operands, purpose;
  std::string (*run)(const Request&);
};

template <Motion How>
std::string resume(const Request& request) {
  if (!request.text.empty()) fail(ErrorKind::argument, "this command takes no count, got \"{}\"", request.text);
  request.session().resume(How);
  return "";
}

std::string help(const Request& request);

constexpr Command commands[] = {
    {"run", "r", "", "Start the program anew", nullptr},
    {"start", "", "", "The same, and stop in its first kernel", nullptr},
    {"continue", "c", "", "Go on", resume<Motion::free>},
    {"next", "n", "", "Run the core to its next statement, over calls", resume<Motion::next>},
    {"step", "s", "", "The same, into calls", resume<Motion::step>},
    {"finish", "fin", "", "Run until the chosen frame returns", resume<Motion::finish>},
    {"kill", "", "", "End the program", nullptr},
    {"quit", "q", "", "End the program and the debugger", nullptr},
    {"break", "b", "entry|NAME|FILE:LINE [if EXPR]", "Stop in every kernel, a kernel or function, or at a line",
     add_breakpoint},
    {"delete", "d", "[N...]", "Remove breakpoints", delete_breakpoints},
    {"disable", "dis", "[N...]", "Switch them off", disable_breakpoints},
    {"enable", "", "[N...]", "And on", enable_breakpoints},
    {"print", "p", "[/F] EXPR", "Show a value, as acc[0:2, 3] or i + 1; &VIEW shows an address", print},
    {"display", "", "[/F] EXPR", "Show it at every stop", add_display},
    {"undisplay", "", "[N...]", "No longer", delete_displays},
    {"x", "", "[/NFU] VIEW|SPACE:ADDRESS", "Show memory, as x/8fw core:0x100", examine_memory},
    {"list", "l", "[[FILE:]LINE[,LAST]]", "Show source",
     [](const Request& request) { return list(request.text, request.state); }},
    {"backtrace", "bt", "", "List the frames", backtrace},
    {"where", "", "", "The same", backtrace},
    {"up", "", "[N]", "Choose the caller's frame", go_up},
    {"down", "", "[N]", "Choose the callee's", go_down},
    {"frame", "f", "[N]", "Choose or show a frame", choose_frame},
    {"focus", "", "[ID|CLUSTER CORE|task N]", "Choose or show the core", set_focus},
    {"info breakpoints", "", "", "List the breakpoints", list_breakpoints},
    {"info display", "", "", "List the displays", list_displays},
    {"info cores", "", "", "What each core is doing", list_cores},
    {"info locals", "", "", "The frame's variables", list_locals},
    {"info registers", "", "", "The core's live scalars", list_registers},
    {"info copies", "", "", "The copies that have not been waited for", list_copies},
    {"help", "h", "", "Show this", help},
};

std::string help(const Request& /*request*/) {
  std::string text;
  for (const Command& command : commands)
    text += fmt::format("{:37} {}\n", fmt::format("{} {}", command.name, command.operands), command.purpose);
  return text;
}

std::string take_word(std::string& rest, const char* ends) {
  const size_t end = std::min(rest.find_first_of(ends), rest.size());
  std::string word = rest.substr(0, end);
  rest = trimmed(rest.substr(end));
  return word;
}

// Any beginning that only one command has will do.
const Command& take_command(std::string& rest) {
  std::string word = take_word(rest, " \t/");
  if (word == "i" || word == "info") word = "info " + take_word(rest, " \t");
  std::vector<const Command*> matches;
  std::string names;
  for (const Command& command : commands) {
    if (word == command.name || (!word.empty() && word == command.abbreviation)) return command;
    if (!command.name.starts_with(word)) continue;
    matches.push_back(&command);
    names += fmt::format("{}{}", names.empty() ? "" : ", ", command.name);
  }
  if (matches.empty()) fail(ErrorKind::argument, R"(Undefined command: "{}". Try "help".)", word);
  if (matches.size() > 1) fail(ErrorKind::argument, "Ambiguous command \"{}\": {}.", trimmed(word), names);
  return *matches[0];
}

}  // namespace

Session& Request::session() const {
  if (stopped == nullptr) fail(ErrorKind::argument, "The program is not being run.");
  return *stopped;
}

int64_t Request::number(int64_t otherwise) const {
  if (text.empty()) return otherwise;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < 0)
    fail(ErrorKind::argument, "expected a number, got \"{}\"", text);
  return value;
}

std::string_view command_of(std::string_view line) {
  std::string rest = trimmed(std::string(line));
  const Command& command = take_command(rest);
  if (command.run == nullptr && !rest.empty())
    fail(ErrorKind::argument, "{} takes nothing: the program's arguments follow its name in `tegula debug`",
         command.name);
  return command.name;
}

void execute(std::string_view line, Session* session, Message& reply) try {
  std::string rest = trimmed(std::string(line));
  const Command& command = take_command(rest);
  const bool has_format = command.operands.starts_with("[/") && rest.starts_with('/');
  const std::string format = has_format ? take_word(rest, " \t").substr(1) : "";
  reply.output += command.run({format, rest, reply.state, session});
} catch (const Error& error) {
  reply.error += fmt::format("{}\n", error.what());
}

}  // namespace tegula::debugger
