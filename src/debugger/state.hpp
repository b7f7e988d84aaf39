#pragma once

// What the user has set up. The `tegula` command keeps it, and lends it to each launch of the program in turn.

#include <string>
#include <vector>

namespace tegula::debugger {

struct Breakpoint {
  int number = 0;
  std::string place;  // as it was typed
  // A line, in a file unless that is empty. With no line, a kernel or a function; with no name either, any kernel.
  std::string file;
  int line = 0;
  std::string name;
  std::string condition;
  bool is_enabled = true;
  bool was_found = false;  // in any kernel that has run
  int hits = 0;
};

struct Display {
  int number = 0;
  std::string format;
  std::string expression;
};

struct State {
  std::vector<Breakpoint> breakpoints;
  std::vector<Display> displays;
  int breakpoints_made = 0;
  int displays_made = 0;
  int values_printed = 0;
  bool stops_at_once = false;  // in the next kernel
  std::string listed_file;
  int listed_line = 0;  // the next that `list` shows
};

}  // namespace tegula::debugger
