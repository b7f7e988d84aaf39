// The debugger's part in the `tegula` command: it starts the program, and serves one launch after another.

#include "base/settings.hpp"
#include "debugger/commands.hpp"
#include "tegula/tools.hpp"

namespace tegula {
namespace {

using namespace debugger;

class Frontend {
 public:
  explicit Frontend(const detail::Debugging& host) : host_(host) {}

  bool run() {
    while (const std::optional<std::string> typed = host_.read_line()) {
      const std::string line = trimmed(*typed);
      try {
        if (!line.empty() && !line.starts_with('#') && !obey(line)) break;
      } catch (const Error& error) {
        take({state_, {}, {}, fmt::format("{}\n", error.what())});
      }
    }
    end_program();
    return !has_failed_;
  }

 private:
  // Returns whether to go on.
  bool obey(const std::string& line) {
    const std::string_view command = command_of(line);
    if (command == "quit") return false;
    if (command == "kill" || command == "run" || command == "start") {
      end_program();
      if (command != "kill") start_program(command == "start");
    } else if (launch_) {
      launch_->send({state_, line});
      await_stop();
    } else {
      Message reply{state_};
      execute(line, nullptr, reply);
      take(reply);
    }
    return true;
  }

  void take(const Message& message) {
    state_ = message.state;
    host_.write(message.output, message.error);
    has_failed_ = has_failed_ || !message.error.empty();
  }

  void start_program(bool stops_at_once) {
    state_.stops_at_once = stops_at_once;
    for (Breakpoint& breakpoint : state_.breakpoints) breakpoint.hits = 0;
    launches_ = 0;
    host_.start(listener_.emplace().path());
    await_stop();
  }

  void end_program() {
    if (launch_) host_.kill();
    launch_.reset();
  }

  // Or the program's end.
  void await_stop() {
    for (;; launch_.reset()) {
      if (!launch_ && !await_launch()) return;
      const std::optional<Message> message = launch_->receive();
      if (message) take(*message);
      if (message && message->is_stopped) return;
    }
  }

  bool await_launch() {
    for (;;) {
      if (const std::optional<int> descriptor = listener_->accept()) {
        launch_.emplace(*descriptor).send({state_});
        ++launches_;
        return true;
      }
      const std::optional<detail::Ending> ending = host_.ending();
      if (!ending) continue;
      std::string text = launches_ == 0 ? "[The program ran no kernel]\n" : "";
      for (const Breakpoint& breakpoint : state_.breakpoints)
        if (!breakpoint.was_found && launches_ > 0)
          text +=
              fmt::format("[Breakpoint {}, at {}, lies in no kernel that ran]\n", breakpoint.number, breakpoint.place);
      host_.write(fmt::format("{}[The program {}]\n", text, ending->text), "");
      has_failed_ = has_failed_ || ending->status != 0;
      return false;
    }
  }

  const detail::Debugging& host_;
  std::optional<Listener> listener_;  // a new one for each run, so that no launch of an earlier run is served
  std::optional<Channel> launch_;     // that is stopped
  State state_;
  int64_t launches_ = 0;
  bool has_failed_ = false;
};

}  // namespace

bool detail::debug(const Debugging& host) { return Frontend(host).run(); }

}  // namespace tegula
