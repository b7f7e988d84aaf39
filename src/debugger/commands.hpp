#pragma once

// The debugger's commands. They run in the program while a kernel is stopped, and in the `tegula` command otherwise.

#include "debugger/session.hpp"

namespace tegula::debugger {

// The full name of the command that the line starts with. Throws if there is none.
std::string_view command_of(std::string_view line);
// Changes the reply's state, and adds its output or its error. `session` is null unless a kernel is stopped. Commands
// that start or end the program are the caller's to carry out.
void execute(std::string_view line, Session* session, Message& reply);

// What a command is given.
struct Request {
  std::string format;  // what follows a slash
  std::string text;    // the rest of the line
  State& state;
  Session* stopped;

  // These throw unless a kernel is stopped.
  Session& session() const;
  Core& core() const { return *session().focus; }
  Value value(std::string_view expression) const { return evaluate(expression, core().names(session().level)); }
  // The text as a number of at least 0.
  int64_t number(int64_t otherwise) const;
};

// ---- Each gives its output

// setup.cpp
std::string add_breakpoint(const Request& request);
std::string delete_breakpoints(const Request& request);
std::string enable_breakpoints(const Request& request);
std::string disable_breakpoints(const Request& request);
std::string list_breakpoints(const Request& request);
std::string add_display(const Request& request);
std::string delete_displays(const Request& request);
std::string list_displays(const Request& request);

// inspection.cpp
std::string print(const Request& request);
std::string examine_memory(const Request& request);
std::string list_locals(const Request& request);
std::string list_registers(const Request& request);
std::string list_cores(const Request& request);
std::string list_copies(const Request& request);
std::string set_focus(const Request& request);
std::string backtrace(const Request& request);
std::string go_up(const Request& request);
std::string go_down(const Request& request);
std::string choose_frame(const Request& request);

}  // namespace tegula::debugger
