#include "trace.hpp"

#include <algorithm>

#include "../json.hpp"

namespace tegula::cli {
namespace {

constexpr size_t most_bytes = size_t{1} << 30;
// Times are whole nanoseconds, but their sums are rounded.
constexpr double rounding = 5e-4;

Trace::Amounts amounts_of(const Json& parent, const char* key) {
  Trace::Amounts amounts;
  if (parent.contains(key))
    for (const auto& [name, amount] : parent.at(key).items()) amounts.emplace_back(name, amount.get<double>());
  return amounts;
}

Trace::Kernel kernel_of(const Json& source) {
  Trace::Kernel kernel{source.at("name"),
                       source.at("device"),
                       source.at("nodes"),
                       source.value("operations", 0.0),
                       source.value("bytes", 0.0),
                       source.value("type", ""),
                       source.value("depends_on_data", false),
                       amounts_of(source, "cycles"),
                       amounts_of(source, "capacities"),
                       {}};
  for (const Json& line : source.value("lines", Json::array()))
    kernel.lines.push_back({line.at("file"), line.at("line"), line.at("text"), line.at("working"), line.at("copying"),
                            line.at("stalled")});
  return kernel;
}

void nest(Trace::Lane& lane) {
  std::ranges::stable_sort(lane.spans, {}, [](const Trace::Span& span) { return std::pair(span.start, -span.length); });
  std::vector<double> ends;
  for (Trace::Span& span : lane.spans) {
    while (!ends.empty() && ends.back() <= span.start + rounding) ends.pop_back();
    span.depth = ends.size();
    ends.push_back(span.end());
  }
}

// Takes the events one by one, since a tree of them all would be several times the file's size.
class Events {
 public:
  void add(const Json& event) {
    const std::string phase = event.value("ph", "");
    if (phase != "X" && phase != "M" && phase != "C") return;
    auto& [process, lanes] = processes_[event.at("pid")];
    const std::string name = event.at("name");
    const Json arguments = event.value("args", Json::object());
    if (phase == "C") process.occupancy[name].emplace_back(event.at("ts"), arguments.at("bytes"));
    else if (phase == "X") lanes[event.at("tid")].spans.push_back(span_of(event, arguments));
    else if (name == "thread_name") lanes[event.at("tid")].name = arguments.at("name");
    else if (name == "thread_sort_index") lanes[event.at("tid")].order = arguments.at("sort_index");
    else if (name == "process_name") process.name = arguments.at("name");
    else if (name == "process_labels") process.is_modelled = arguments.at("labels") == "modelled time";
  }

  std::vector<Trace::Process> finish() {
    std::vector<Trace::Process> all;
    for (auto& [number, entry] : processes_) {
      Trace::Process& process = all.emplace_back(std::move(entry.first));
      for (auto& [thread, lane] : entry.second) nest(process.lanes.emplace_back(std::move(lane)));
      std::ranges::stable_sort(process.lanes, {}, [&](const Trace::Lane& lane) {
        return std::pair(lane.order, process.is_modelled ? lane.name : "");
      });
    }
    return all;
  }

 private:
  static Trace::Span span_of(const Json& event, const Json& arguments) {
    return {event.value("cat", ""),
            event.at("name"),
            event.at("ts"),
            event.at("dur"),
            arguments.value("of", ""),
            arguments.contains("kernel") ? std::optional(arguments.at("kernel").get<size_t>()) : std::nullopt,
            arguments.value("device", ""),
            arguments.value("bytes", 0.0),
            arguments.value("lanes", ""),
            arguments.value("unfinished", false)};
  }

  std::map<int64_t, std::pair<Trace::Process, std::map<int64_t, Trace::Lane>>> processes_;
};

Trace parse(InputFile& file) {
  Events events;
  std::string key, damage;
  const auto take = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > 32) file.reject("it is nested too deeply to be a trace");
    if (depth == 1 && event == Json::parse_event_t::key) key = value;
    if (depth != 2 || event != Json::parse_event_t::object_end || key != "traceEvents") return true;
    try {
      events.add(value);
    } catch (const Json::exception& error) {
      damage = error.what();  // unless the trace is another program's, or of a later version
    }
    return false;
  };
  const Json root = Json::parse(file.read(most_bytes), take);
  const Json::json_pointer own("/metadata/tegula");
  if (!root.is_object() || !root.contains(own)) file.reject("it is JSON, but not a trace from `tegula profile`");
  const Json& metadata = root.at(own);
  if (const int version = metadata.at("version"); version > detail::trace_version)
    file.reject(fmt::format("it is a trace of version {}, but this Tegula reads only up to version {}", version,
                            detail::trace_version));
  if (!damage.empty()) file.reject("the trace is damaged: " + damage);

  Trace trace{metadata.at("command"), metadata.at("ending"), metadata.at("microseconds"), metadata.at("notes"), {}, {},
              events.finish()};
  for (const Json& device : metadata.at("devices"))
    trace.devices.push_back({device.at("name"), device.at("threads"), device.at("modelled"),
                             device.value("bytes_per_second", 0.0),
                             device.value("operations_per_second", std::map<std::string, double>())});
  for (const Json& kernel : metadata.at("kernels"))
    if (trace.kernels.emplace_back(kernel_of(kernel)).device >= trace.devices.size())
      file.reject("the trace is damaged: a kernel has no device");
  trace.each_span([&](const Trace::Process& /*process*/, const Trace::Span& span) {
    if (span.kernel && *span.kernel >= trace.kernels.size())
      file.reject("the trace is damaged: a launch has no kernel");
  });
  return trace;
}

}  // namespace

std::string Trace::Device::title() const {
  if (is_modelled) return name + ", modelled";
  return threads == 0 ? name : fmt::format("{}, {} thread{}", name, threads, threads == 1 ? "" : "s");
}

Trace read_trace(const std::string& path) {
  InputFile file(path);
  if (file.size() > most_bytes) file.reject(fmt::format("a trace may have at most {} MiB", most_bytes >> 20));
  if (file.peek(2) == "\x1f\x8b") file.reject("it is compressed: unpack it with gunzip");
  if (file.peek(2) == "\xff\xfe" || file.peek(2) == "\xfe\xff") file.reject("it is UTF-16, and a trace must be UTF-8");
  try {
    return parse(file);
  } catch (const Json::parse_error& error) {
    file.reject(fmt::format("it is not JSON, or is cut short, at byte {}", error.byte));
  } catch (const Json::exception& error) {
    file.reject(fmt::format("the trace is damaged: {}", error.what()));
  }
}

}  // namespace tegula::cli
