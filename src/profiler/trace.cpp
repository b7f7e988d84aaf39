// Makes a Chrome trace of the log that a program has left.

#include <fmt/ranges.h>

#include <algorithm>

#include <cmath>
#include "profiler/kernels.hpp"
#include "runtime/profile.hpp"
#include "runtime/profile_log.hpp"
#include "tegula/tools.hpp"

namespace tegula {
namespace {

using profiler::Json;

// Above any real process's number.
constexpr int64_t first_modelled_process = 1 << 23;

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

double in_nanoseconds(double microseconds) { return std::round(microseconds * 1e3); }

// Some viewers round down to nanoseconds, and would then start an event just before the last has ended.
double start_of(double nanoseconds) { return (nanoseconds * 10 + 1) / 1e4; }

Json detail_of(const std::string& text) { return text.empty() ? Json::object() : Json{{"of", text}}; }

class TraceWriter {
 public:
  TraceWriter(std::string command, int64_t start, int64_t end)
      : command_(std::move(command)), start_(start), end_(end) {}

  void add(const Json& entry) {
    const std::string kind = entry.at(0);
    if (kind == "device") kernels_.add_device(entry);
    else if (kind == "module") kernels_.add_module(entry);
    else if (kind == "kernel") kernels_.add_kernel(entry);
    else if (kind == "call") begin(entry, "call", detail_of(entry.at(5)));
    else if (kind == "transfer") begin(entry, "transfer", {{"device", entry.at(5)}, {"bytes", entry.at(6)}});
    else if (kind == "end") end(entry);
    else if (kind == "run") add_run(entry);
    else if (kind == "modelled launch") add_modelled_launch(entry);
    else add_modelled_transfer(entry);
  }

  std::string finish(Json metadata) {
    for (auto& [thread, calls] : open_)
      for (Json& call : calls) {
        call["args"]["unfinished"] = true;
        close(call, end_);
      }
    kernels_.complete(metadata);
    return fmt::format("{{\"traceEvents\":[{}\n],\n\"metadata\":{{\"tegula\":{}}}}}\n", events_, text_of(metadata));
  }

 private:
  using Thread = std::pair<int64_t, int64_t>;

  // A simulated device, as a process.
  struct Modelled {
    int64_t number;
    std::map<std::string, std::pair<int64_t, double>> lanes = {};  // each one's thread, and its latest end
  };

  void emit(const Json& event) { events_ += (events_.empty() ? "\n" : ",\n") + text_of(event); }
  void describe(std::string_view what, Thread thread, const char* key, Json value) {
    emit({{"ph", "M"},
          {"name", what},
          {"pid", thread.first},
          {"tid", thread.second},
          {"args", {{key, std::move(value)}}}});
  }

  static Json event(std::string_view category, const Json& name, Thread thread, Json arguments) {
    return {{"ph", "X"},           {"cat", category},      {"name", name},
            {"pid", thread.first}, {"tid", thread.second}, {"args", std::move(arguments)}};
  }

  Json kernel_event(int64_t kernel, Thread thread) const {
    Json arguments = {{"kernel", kernels_.index_of(kernel)}};
    if (const Json& nodes = kernels_.kernel(kernel).at("nodes"); !nodes.empty()) arguments["of"] = nodes[0];
    return event("kernel", kernels_.kernel(kernel).at("name"), thread, std::move(arguments));
  }

  // ---- The host's threads. Until an event is closed, its start is in the log's nanoseconds.

  Thread thread_of(const Json& entry) {
    const Thread thread = {entry.at(1), entry.at(2)};
    if (!open_.try_emplace(thread).second) return thread;
    describe("process_name", thread, "name", command_);
    describe("thread_name", thread, "name",
             thread.first == thread.second ? "main" : fmt::format("thread {}", ++other_threads_));
    return thread;
  }

  void begin(const Json& entry, std::string_view category, Json arguments) {
    const Thread thread = thread_of(entry);
    open_[thread].push_back(event(category, entry.at(4), thread, std::move(arguments)));
    open_[thread].back()["ts"] = entry.at(3);
  }

  void end(const Json& entry) {
    std::vector<Json>& calls = open_[thread_of(entry)];
    if (calls.empty()) return;
    close(calls.back(), entry.at(3));
    calls.pop_back();
  }

  void close(Json& open, int64_t time) {
    const int64_t began = open.at("ts");
    open["ts"] = start_of(static_cast<double>(began - start_));
    open["dur"] = static_cast<double>(std::max<int64_t>(time - began, 0)) / 1e3;
    emit(open);
  }

  void add_run(const Json& entry) {
    const int64_t start = entry.at(3);
    const std::vector<int64_t> times = entry.at(5);
    int64_t last = 0;
    for (size_t slot = 1; const int64_t kernel : entry.at(4)) {
      Json launch = kernel_event(kernel, thread_of(entry));
      if (times.at(slot + 1) < 0) {
        launch["args"]["unfinished"] = true;
        launch["ts"] = start + last;
        return close(launch, times[0] < 0 ? end_ : start + times[0]);
      }
      launch["ts"] = start + times[slot++];
      close(launch, start + (last = times[slot++]));
    }
  }

  // ---- Simulated devices

  Modelled& modelled(int64_t process, const std::string& name) {
    const auto [entry, is_new] =
        modelled_.try_emplace({process, name}, Modelled{first_modelled_process + std::ssize(modelled_)});
    if (!is_new) return entry->second;
    describe("process_name", {entry->second.number, 0}, "name", name);
    describe("process_labels", {entry->second.number, 0}, "labels", "modelled time");
    return entry->second;
  }

  // Events that overlap go on further lanes, since those of one thread must nest.
  void place(Modelled& device, const std::string& lane, int64_t order, Json span, double start, double end) {
    for (int row = 1;; ++row) {
      const std::string name = row == 1 ? lane : fmt::format("{} ({})", lane, row);
      const auto [entry, is_new] = device.lanes.try_emplace(name);
      auto& [thread, busy_until] = entry->second;
      if (is_new) {
        thread = first_modelled_process + (1 << 16) + ++modelled_threads_;
        describe("thread_name", {device.number, thread}, "name", name);
        describe("thread_sort_index", {device.number, thread}, "sort_index", order);
      }
      if (in_nanoseconds(start) < busy_until) continue;
      busy_until = in_nanoseconds(end);
      span.update({{"pid", device.number},
                   {"tid", thread},
                   {"ts", start_of(in_nanoseconds(start))},
                   {"dur", (busy_until - in_nanoseconds(start)) / 1e3}});
      return emit(span);
    }
  }

  void add_modelled_launch(const Json& entry) {
    const int64_t kernel = entry.at(2);
    const Json& drawing = entry.at(8);
    Modelled& device = modelled(entry.at(1), kernels_.device_name(kernel));
    kernels_.add_costs(kernel, entry.at(5), entry.at(6), entry.at(7));
    Json launch = kernel_event(kernel, {});
    launch["args"]["lanes"] = drawing.is_null() ? "none" : drawing.at("is_whole") ? "whole" : "in part";
    place(device, "kernels", 0, std::move(launch), entry.at(3), entry.at(4));
    if (drawing.is_null()) return;
    for (const Json& span : drawing.at("spans")) {
      if (in_nanoseconds(span.at(5)) == in_nanoseconds(span.at(6))) continue;
      const int64_t core = span.at(0);
      const bool is_core = span.at(1) == "core";
      const std::string lane = fmt::format("core {}{}", core, is_core ? "" : ' ' + span.at(1).get<std::string>());
      place(device, lane, 2 + 2 * core + (is_core ? 0 : 1),
            event(span.at(2).get<std::string>(), span.at(3), {}, detail_of(span.at(4))), span.at(5), span.at(6));
    }
    for (const Json& use : drawing.at("occupancy"))
      emit({{"ph", "C"},
            {"name", use.at(1).get<std::string>() + " memory"},
            {"pid", device.number},
            {"ts", use.at(0)},
            {"args", {{"bytes", use.at(2)}}}});
  }

  void add_modelled_transfer(const Json& entry) {
    place(modelled(entry.at(1), entry.at(2)), "transfers", 1,
          event("transfer", entry.at(5), {}, {{"device", entry.at(2)}, {"bytes", entry.at(6)}}), entry.at(3),
          entry.at(4));
  }

  std::string command_, events_;
  int64_t start_, end_;
  profiler::Kernels kernels_;
  std::map<Thread, std::vector<Json>> open_;
  std::map<std::pair<int64_t, std::string>, Modelled> modelled_;
  int64_t other_threads_ = 0, modelled_threads_ = 0;
};

}  // namespace

std::string detail::profile(const std::string& command, const std::function<Ending(const std::string& location)>& run) {
  using runtime::profile::Log;
  const Log log;
  const int64_t start = runtime::profile::now();
  const Ending ending = run(log.location());
  const int64_t end = runtime::profile::now();
  Json metadata = {{"version", trace_version},
                   {"command", command},
                   {"ending", ending.text},
                   {"microseconds", static_cast<double>(end - start) / 1e3},
                   {"notes", Json::array()}};
  if (log.is_full())
    metadata["notes"].push_back(
        fmt::format("The record became full, at about {} events, and lacks what came later.", Log::most_events));

  TraceWriter writer(command, start, end);
  for (std::string_view rest = log.text(); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n', 1));
    rest.remove_prefix(line.size());
    const Json entry = Json::parse(line.substr(0, line.find('\0')), nullptr, false);
    try {
      if (entry.is_array()) writer.add(entry);
    } catch (const std::out_of_range&) {
      continue;  // it names a kernel that the log had no room for
    }
  }
  return writer.finish(std::move(metadata));
}

}  // namespace tegula
