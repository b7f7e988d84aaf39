#include "child.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include "tegula/error.hpp"

namespace tegula::cli {
namespace {

std::atomic<pid_t> running = 0;

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Handlers, since the program would inherit that a signal is ignored.
void shield(bool is_on) {
  void (*const pass_on)(int) = [](int signal) {
    if (const pid_t id = running; id != 0) kill(id, signal);
  };
  void (*const ignore)(int) = [](int /*signal*/) {};
  for (const int signal : {SIGINT, SIGQUIT}) std::signal(signal, is_on ? ignore : SIG_DFL);
  for (const int signal : {SIGTERM, SIGHUP}) std::signal(signal, is_on ? pass_on : SIG_DFL);
}

}  // namespace

Child::Child(const std::vector<std::string>& words, const Settings& settings) {
  std::vector<std::string> environment;
  for (const auto& [name, value] : settings)
    if (!value.empty()) environment.push_back(fmt::format("{}={}", name, value));
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto own = settings.find(std::string(*variable, std::strcspn(*variable, "=")));
    if (own == settings.end() || own->second.empty()) environment.emplace_back(*variable);
  }
  if (const int code = posix_spawnp(&id_, words[0].c_str(), nullptr, nullptr, pointers_to(words).data(),
                                    pointers_to(environment).data()))
    throw Error(ErrorKind::file, fmt::format("cannot run {}: {}", words[0], std::strerror(code)));
  running = id_;
  shield(true);
}

Child::~Child() {
  if (ending_) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
  running = 0;
  shield(false);
}

std::optional<detail::Ending> Child::reap(bool waits) {
  int status = 0;
  if (ending_ || waitpid(id_, &status, waits ? 0 : WNOHANG) != id_) return ending_;
  running = 0;
  shield(false);
  if (WIFEXITED(status)) ending_ = {WEXITSTATUS(status), fmt::format("exited with status {}", WEXITSTATUS(status))};
  else
    ending_ = {128 + WTERMSIG(status),
               fmt::format("was ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))};
  return ending_;
}

}  // namespace tegula::cli
