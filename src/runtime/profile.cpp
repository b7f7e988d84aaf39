#include "runtime/profile.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <mutex>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/settings.hpp"
#include "base/source.hpp"
#include "ir/text.hpp"
#include "runtime/launch/kernel_cache.hpp"
#include "runtime/profile_log.hpp"
#include "runtime/queue/job.hpp"

namespace tegula::runtime::profile {
namespace {

using Json = nlohmann::json;

// Of a time that is filled in later: nanoseconds since its run began, or -1. A comma follows each.
constexpr size_t time_digits = 15;
// Later launches of a kernel look the same.
constexpr int drawn_launches = 3;

// Never destroyed, since static objects may still run kernels. A program goes on even if it cannot be recorded.
const Log* shared_log() {
  static const Log* const instance = []() -> const Log* {
    try {
      return profile_location().empty() ? nullptr : new Log(profile_location());
    } catch (const Error& error) {
      fmt::print(stderr, "tegula: this process is not profiled: {}\n", error.what());
      return nullptr;
    }
  }();
  return instance;
}

// A model's names need not be valid UTF-8.
std::string text_of(const Json& entry) { return entry.dump(-1, ' ', false, Json::error_handler_t::replace); }
void append(const Json& entry) { shared_log()->append(text_of(entry)); }

// Its words, with zeros for addresses and floats, which change often and say nothing of its work.
std::vector<Word> sizes_of(const Launch& launch) {
  std::vector<Word> words = launch.words;
  auto word = words.begin();
  for (const auto& parameter : launch.executable->module.kernel.body->arguments) {
    if (parameter->type.is_view() || is_float(parameter->dtype())) *word = 0;
    word += 1 + 2 * std::ssize(parameter->shape());
  }
  return words;
}

// Numbers what many entries name, and describes it once.
struct Catalogue {
  int64_t device(const Backend& backend, int threads, const Limits* limits = nullptr) {
    int64_t& number = devices[{backend.cache().serial_number(), threads}];
    if (number != 0) return number;
    Json rates;
    if (limits != nullptr) {
      rates["bytes_per_second"] = limits->bytes_per_second;
      for (const auto& [type, rate] : limits->operations_per_second)
        rates["operations_per_second"][std::string(name_of(type))] = rate;
    }
    append({"device", number = shared_log()->new_number(), backend.name(), threads, rates});
    return number;
  }

  int64_t kernel(const Launch& launch, int64_t on_device) {
    int64_t& number = kernels[{launch.executable.get(), on_device, launch.label, sizes_of(launch)}];
    if (number != 0) return number;
    const ir::Module& module = launch.executable->module;
    int64_t& code = modules[launch.executable];
    if (code == 0) append({"module", code = shared_log()->new_number(), ir::print(module, ir::Style::canonical)});
    append({"kernel", number = shared_log()->new_number(), on_device, code, module.kernel.name, launch.nodes,
            sizes_of(launch)});
    return number;
  }

  const std::string& path_of(Location location) {
    const auto [entry, is_new] = paths.try_emplace(location.file);
    if (is_new && !location.file.empty()) entry->second = find_source(location);
    return entry->second;
  }

  std::mutex mutex;
  std::map<std::pair<int64_t, int>, int64_t> devices;
  std::map<std::tuple<const Executable*, int64_t, std::string, std::vector<Word>>, int64_t> kernels;
  std::unordered_map<std::shared_ptr<const Executable>, int64_t> modules;  // held, so that no address comes twice
  std::unordered_map<int64_t, int> launches;                               // on simulated devices, by kernel
  std::map<std::string_view, std::string> paths;
};

std::string place_text(Location location) {
  if (location.line == 0) return {};
  return fmt::format("{}:{}", location.file.substr(location.file.rfind('/') + 1), location.line);
}

Json drawing_of(const Interior& interior) {
  Json spans = Json::array(), occupancy = Json::array();
  for (const Interior::Span& span : interior.spans)
    spans.push_back({span.core, span.lane, span.category, span.name, place_text(span.location), span.start, span.end});
  for (const auto& [time, space, bytes] : interior.occupancy) occupancy.push_back({time, space, bytes});
  return {{"spans", std::move(spans)}, {"occupancy", std::move(occupancy)}, {"is_whole", !interior.lacks_spans}};
}

}  // namespace

bool is_on() { return shared_log() != nullptr; }

int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

Call::Call(std::string_view name, std::string_view detail) : is_recorded_(is_on() && shared_log()->admits_events(1)) {
  if (is_recorded_) append({"call", getpid(), gettid(), now(), name, detail});
}

Call::Call(const Backend& backend, std::string_view kind, int64_t bytes)
    : is_recorded_(is_on() && !backend.is_simulated() && shared_log()->admits_events(1)) {
  if (is_recorded_) append({"transfer", getpid(), gettid(), now(), kind, backend.name(), bytes});
}

Call::~Call() {
  if (is_recorded_) shared_log()->append(fmt::format(R"(["end",{},{},{}])", getpid(), gettid(), now()));
}

Run::Run(const Backend& backend, std::span<const Launch> launches, int threads, std::optional<int64_t> start) {
  if (!is_on() || !shared_log()->admits_events(std::ssize(launches))) return;
  std::vector<int64_t> kernels;
  {
    auto& catalogue = everlasting<Catalogue>();
    const std::lock_guard lock(catalogue.mutex);
    const int64_t device = catalogue.device(backend, backend.target().kind == DeviceKind::cpu ? threads : 0);
    for (const Launch& launch : launches) kernels.push_back(catalogue.kernel(launch, device));
  }
  last_ = start_ = start.value_or(now());
  std::string entry = fmt::format(R"(["run",{},{},{},[{}],[)", getpid(), gettid(), start_, fmt::join(kernels, ","));
  const size_t head = entry.size();
  // The run's end, then each launch's start and end.
  const std::string unknown = fmt::format("{:{}},", -1, time_digits);
  for (size_t slot = 0; slot <= 2 * launches.size(); ++slot) entry += unknown;
  entry.back() = ']';
  if (char* const place = shared_log()->append(entry + ']')) times_ = place + head;
}

Run::~Run() {
  if (times_ != nullptr) write(0, now());
}

void Run::end_launch(int64_t start, int64_t end) {
  if (times_ == nullptr) return;
  start = std::max(start, last_);
  last_ = std::max(start, end);
  write(++ended_, start);
  write(++ended_, last_);
}

// A run that is cut short here must still be JSON.
void Run::write(size_t slot, int64_t time) const {
  char digits[2 * time_digits];
  std::ranges::fill(digits, ' ');
  const char* const end = std::to_chars(digits + time_digits, std::end(digits), time - start_).ptr;
  std::copy_n(end - time_digits, time_digits, times_ + slot * (time_digits + 1));
}

void add_modelled(const Backend& backend, const Limits& limits, const Launch& launch, double start, double end,
                  const Interior& interior) {
  if (!shared_log()->admits_events(1)) return;
  auto& catalogue = everlasting<Catalogue>();
  const std::lock_guard lock(catalogue.mutex);
  const int64_t kernel = catalogue.kernel(launch, catalogue.device(backend, 0, &limits));
  Json lines = Json::array();
  for (const auto& [location, working, copying, stalled] : interior.lines)
    lines.push_back({catalogue.path_of(location), location.line, working, copying, stalled});
  const bool is_drawn = ++catalogue.launches[kernel] <= drawn_launches &&
                        shared_log()->admits_spans(std::ssize(interior.spans) + std::ssize(interior.occupancy));
  append({"modelled launch", getpid(), kernel, start, end, interior.cycles, std::move(lines), interior.capacities,
          is_drawn ? drawing_of(interior) : Json()});
}

void add_modelled(const Backend& backend, const Transfer& transfer, double start, double end) {
  if (!is_on() || !shared_log()->admits_events(1)) return;
  const char* const crossing = transfer.to ? "upload" : "download";
  const char* const kind = transfer.host != nullptr ? crossing : transfer.from ? "copy" : "fill";
  append({"modelled transfer", getpid(), backend.name(), start, end, kind, transfer.bytes});
}

}  // namespace tegula::runtime::profile
