#include "debugger/session.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "base/settings.hpp"
#include "debugger/breakpoints.hpp"
#include "debugger/commands.hpp"
#include "debugger/debugger.hpp"
#include "debugger/listing.hpp"

namespace tegula::debugger {
namespace {

using Activity = Core::Activity;

std::atomic<bool> is_interrupted = false;

}  // namespace

void attach() {
  interp::watch_launches(
      [](const runtime::Launch& launch, const ir::Module& module) -> std::unique_ptr<interp::Watcher> {
        return std::make_unique<Session>(launch, module);
      });
}

Session::Session(const runtime::Launch& launch, const ir::Module& module)
    : addresses(launch, module),
      module_(module),
      channel_(debugger_socket()),
      message_(channel_.receive().value_or(Message())) {
  place_breakpoints();
  if (std::exchange(message_.state.stops_at_once, false)) motion_ = Motion::step;
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &interrupt_before_);
}

Session::~Session() {
  sigaction(SIGINT, &interrupt_before_, nullptr);
  message_.state.stops_at_once = motion_ != Motion::free;
  message_.is_stopped = false;
  if (motion_ != Motion::free && stopped_ != nullptr)
    message_.output += fmt::format("[Kernel {} has ended]\n", module_.kernel.name);
  channel_.send(message_);
  channel_.receive();  // the command has printed that before the program prints more
}

interp::CoreWatcher& Session::core(int cluster, int core) {
  return cores.try_emplace({cluster, core}, *this, cluster, core).first->second;
}

void Session::end_phase() {
  for (auto& [place, each] : cores) each.forget();
}

void Session::place_breakpoints() {
  breakpoints_.clear();
  for (size_t index = 0; Breakpoint & breakpoint : message_.state.breakpoints) {
    for (const ir::Op* statement : statements_for(breakpoint, module_)) {
      breakpoint.was_found = true;
      if (breakpoint.is_enabled) breakpoints_[statement].push_back(index);
    }
    ++index;
  }
}

std::string Session::breakpoint_text(const Core& core) {
  const auto found = breakpoints_.find(core.frames.back().statement);
  if (found == breakpoints_.end()) return "";
  std::string text;
  for (const size_t index : found->second) {
    Breakpoint& breakpoint = message_.state.breakpoints[index];
    if (entered_.contains(breakpoint.number)) continue;
    try {
      if (!breakpoint.condition.empty() && !holds(breakpoint.condition, core.names(0))) continue;
    } catch (const Error& error) {
      message_.error += fmt::format("Error in the condition of breakpoint {}: {}\n", breakpoint.number, error.what());
    }
    if (is_at_entry(breakpoint, module_)) entered_.insert(breakpoint.number);
    ++breakpoint.hits;
    if (text.empty()) text = fmt::format("Breakpoint {}, ", breakpoint.number);
  }
  return text;
}

bool Session::ends_step(const Core& core) {
  if (motion_ == Motion::free || (stepped_ != nullptr && stepped_ != &core)) return false;
  const bool begins = ir::Statement::of(*core.frames.back().statement).kind != ir::Statement::Kind::resumed;
  if (stepped_ == nullptr) return begins;
  if (stepped_item_ && core.item() && core.item() != stepped_item_) return false;
  if (motion_ == Motion::finish) return core.frames.size() <= depth_;
  depth_ = std::min(depth_, core.frames.size());
  return begins && (motion_ == Motion::step || core.frames.size() <= depth_);
}

void Session::at_statement(Core& core) {
  const std::string reason = breakpoint_text(core);
  is_at_breakpoint_ = !reason.empty();
  if (is_at_breakpoint_ || ends_step(core)) stop(core, reason);
  else if (is_interrupted) stop(core, "Interrupted, ");
}

void Session::after_call(Core& core, const std::optional<Value>& result) {
  if (!steps(core) || core.frames.empty() || (stepped_item_ && core.item() != stepped_item_)) return;
  const bool has_finished = motion_ == Motion::finish && core.frames.size() <= depth_;
  depth_ = std::min(depth_, core.frames.size());
  if (!has_finished) return;
  is_at_breakpoint_ = false;
  last_header_.clear();
  stop(core, "", result ? "Value returned is " + history_text(*result, "", message_.state) : "");
}

void Session::after_task(Core& core) {
  last_ended_ = &core;
  if (!steps(core) || core.activity == Activity::failed) return;
  stepped_ = nullptr;
  motion_ = Motion::step;
}

void Session::fault(const Error& error) {
  Core* culprit = last_ended_ != nullptr ? last_ended_ : &cores.begin()->second;
  // A deadlock shows when the last core arrives or ends, and names the first that waits.
  for (auto& [place, each] : cores)
    if (each.activity == Activity::at_barrier && each.waits_at->location.line == error.line() &&
        (culprit->frames.empty() || location(*culprit, 0).line != error.line()) &&
        culprit->activity != Activity::at_barrier)
      culprit = &each;
  if (error.line() != 0) fault_ = Location(error.file(), error.line());
  if (culprit->activity != Activity::at_barrier) culprit->activity = Activity::failed;
  is_at_breakpoint_ = false;
  stop(*culprit, fmt::format("Fault: {}\n", error.what()));
  motion_ = Motion::free;
}

Location Session::location(const Core& core, size_t frame) const {
  Location at = core.frame(frame).statement->location;
  const bool waits = core.activity == Activity::at_barrier || core.activity == Activity::awaiting;
  const Location within = &core == stopped_ && fault_ ? *fault_ : waits ? core.waits_at->location : at;
  // A statement has the path at which its file was found, and other ops the compiler's.
  const auto base_name = [](std::string_view path) { return path.substr(path.rfind('/') + 1); };
  if (frame == 0 && base_name(within.file) == base_name(at.file)) at.line = within.line;
  return at;
}

std::string Session::activity_text(const Core& core) const {
  switch (core.activity) {
    case Activity::idle: return "idle";
    case Activity::at_barrier: return "at a barrier";
    case Activity::awaiting: return "waiting for a copy";
    case Activity::failed: return "failed";
    case Activity::running: break;
  }
  return &core != stopped_ ? "running" : is_at_breakpoint_ ? "at a breakpoint" : "stopped";
}

void Session::resume(Motion motion) {
  if (motion == Motion::finish && level + 1 >= focus->frames.size())
    fail(ErrorKind::argument, "\"finish\" not meaningful in the outermost frame.");
  motion_ = motion;
  stepped_ = focus->activity != Activity::idle ? focus : nullptr;
  stepped_item_ = focus->item();
  depth_ = std::max<size_t>(focus->frames.size() - level - (motion == Motion::finish ? 1 : 0), 1);
}

void Session::stop(Core& core, const std::string& reason, const std::string& postscript) {
  stopped_ = focus = &core;
  level = 0;
  motion_ = Motion::stopped;
  State& state = message_.state;
  if (core.frames.empty()) {
    message_.output += reason;
  } else {
    const std::string header = fmt::format("{} {} {}", core.frames.size(), function_of(core.frame(0)), core.text());
    if (std::exchange(last_header_, header) != header || !reason.empty())
      message_.output += fmt::format("{}{} ({})\n", reason, frame_text(*this, 0), core.text());
    message_.output += show_line(location(core, 0), state) + postscript + displays_text(*this, state.displays);
  }
  std::fflush(stdout);
  while (motion_ == Motion::stopped) {
    message_.is_stopped = true;
    channel_.send(message_);
    const std::optional<Message> request = channel_.receive();
    // With the command gone, nothing can stop the program again.
    message_ = {request ? request->state : State()};
    if (request) execute(request->command, this, message_);
    else motion_ = Motion::free;
  }
  is_interrupted = false;
  place_breakpoints();
}

}  // namespace tegula::debugger
