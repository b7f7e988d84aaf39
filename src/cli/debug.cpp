// tegula debug

#include <editline/readline.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include "child.hpp"
#include "commands.hpp"
#include "io.hpp"

namespace tegula::cli {
namespace {

constexpr const char* prompt = "(tegula) ";

// The script's lines, and then the terminal's. With no script, those of standard input, whatever it is.
class Lines {
 public:
  explicit Lines(const std::string& script) : has_script_(!script.empty()) {
    if (!has_script_) return;
    InputFile file(script);
    if (file.peek(3) == "\xef\xbb\xbf") file.read(3);
    const std::string text = file.read();
    if (text.find('\0') != std::string::npos) file.reject("a script must be text in UTF-8; this may be UTF-16");
    script_.str(text);
  }

  std::optional<std::string> next() {
    std::string line;
    if (!std::getline(script_, line)) {
      if (isatty(STDIN_FILENO) != 0) return typed();
      if (has_script_ || !std::getline(std::cin, line)) return std::nullopt;
    }
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.empty()) say("{}{}", prompt, line);
    return line;
  }

 private:
  // As in gdb, an empty line repeats the last, unless that would start the program again.
  std::optional<std::string> typed() {
    std::setlocale(LC_CTYPE, "");
    const auto before = std::signal(SIGINT, SIG_IGN);
    const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
    std::signal(SIGINT, before);
    if (!line) return std::nullopt;
    if (*line == '\0') return repeated_;
    add_history(line.get());
    std::string word;
    std::istringstream(line.get()) >> word;
    const bool repeats = word == "n" || word == "next" || word == "s" || word == "step" || word == "c" ||
                         word == "continue" || word == "finish" || word == "up" || word == "down";
    repeated_ = repeats ? line.get() : word == "l" || word == "list" ? "list" : "";
    return line.get();
  }

  bool has_script_;
  std::istringstream script_;
  std::string repeated_;
};

// Source lines may have tabs, which would be spelled out.
void write_lines(std::FILE* stream, std::string text) {
  for (size_t tab = 0; (tab = text.find('\t', tab)) != std::string::npos;) text.replace(tab, 1, "    ");
  if (!text.empty()) write_line(stream, std::string_view(text).substr(0, text.size() - 1));
}

// That of the kernels which the program would run on a real device.
std::string stand_in(const std::string& chosen) {
  const char* const usual = std::getenv("TEGULA_DEVICE");
  const std::string name = !chosen.empty() ? chosen : usual != nullptr ? usual : "";
  if (name.starts_with("sim:")) return Device(name).name();
  if (!chosen.empty() && chosen != "interp")
    throw UsageError(fmt::format("the debugger runs kernels on interp or on a sim: device, not on {}", chosen));
  return "interp";
}

}  // namespace

void debug(const Arguments& arguments) {
  const std::string device = stand_in(arguments.options.device);
  Lines lines(arguments.file);
  std::optional<Child> program;
  const detail::Debugging host = {.read_line = [&] { return lines.next(); },
                                  .write =
                                      [](std::string_view output, std::string_view errors) {
                                        write_lines(stdout, std::string(output));
                                        write_lines(stderr, std::string(errors));
                                      },
                                  .start =
                                      [&](const std::string& socket) {
                                        program.emplace(arguments.program,
                                                        Child::Settings{{"TEGULA_DEBUGGER", socket},
                                                                        {"TEGULA_DEBUGGER_DEVICE", device},
                                                                        {"TEGULA_DEVICE", arguments.options.device}});
                                      },
                                  .ending = [&] { return program ? program->poll() : std::nullopt; },
                                  .kill = [&] { program.reset(); }};
  if (!detail::debug(host)) throw QuietFailure();
}

}  // namespace tegula::cli
