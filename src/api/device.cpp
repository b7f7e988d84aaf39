#include "api/device.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "api/settings.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/cpu/sensors.hpp"
#include "backends/gpu/gpu.hpp"
#include "backends/interp/interp.hpp"
#include "backends/sim/sim.hpp"
#include "debugger/debugger.hpp"
#include "runtime/launch/kernel_cache.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/profile.hpp"
#include "tegula/tools.hpp"

namespace tegula {
namespace {

using BackendPointer = std::shared_ptr<runtime::Backend>;

struct BackendRow {
  std::string_view prefix;  // the whole name, unless it ends in a colon or the devices are numbered
  BackendPointer (*make)(const std::string& rest, const DeviceOptions&);
  std::vector<std::string> (*list)();  // what follows the prefix
  std::string (*describe)(const std::string& rest);
  int (*default_threads)();
  detail::Sensors (*sensors)(const std::string& rest) = nullptr;
  bool is_numbered = false;

  bool has(std::string_view name) const {
    if (!name.starts_with(prefix)) return false;
    return prefix.ends_with(':') || name == prefix || (is_numbered && name[prefix.size()] == ':');
  }
};

std::vector<std::string> only_one() { return {""}; }

std::string describe_chip(const std::string& name) {
  const sim::Chip chip = sim::load_chip(name);
  return fmt::format("simulated, {} x {} cores{}{}", chip.clusters, chip.cores_per_cluster,
                     chip.description.empty() ? "" : ": ", chip.description);
}

detail::Sensors host_sensors(const std::string& /*rest*/) {
  const auto now = [] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  return [now, sensors = cpu::Sensors("/", now())]() mutable { return sensors.read(now()); };
}

template <gpu::Platform Platform>
constexpr BackendRow gpu_row(std::string_view prefix) {
  return {prefix,
          [](const std::string& rest, const DeviceOptions& options) {
            return gpu::make_backend(Platform, rest, options.tf32 != 0);
          },
          [] { return gpu::suffixes(Platform); },
          [](const std::string& rest) { return gpu::describe(Platform, rest); },
          cpu::default_threads,
          [](const std::string& rest) { return gpu::sensors_of(Platform, rest); },
          true};
}

// The one list of back ends.
constexpr BackendRow backends[] = {
    {"cpu",
     [](const std::string&, const DeviceOptions& options) {
       return cpu::make_backend({.vector_bits = options.vector_bits,
                                 .vector_registers = options.vector_registers,
                                 .dots = environment_text("TEGULA_DOT_PRODUCTS"),
                                 .debug_level = api::debug_level()});
     },
     only_one, [](const std::string&) { return cpu::describe_host(); }, cpu::default_threads, host_sensors},
    {"interp", [](const std::string&, const DeviceOptions&) { return interp::make_backend(); }, only_one,
     [](const std::string&) -> std::string {
       return "the reference interpreter: slow, and the definition of every op";
     },
     [] { return 1; }},
    gpu_row<gpu::Platform::cuda>("cuda"),
    gpu_row<gpu::Platform::opencl>("opencl"),
    {"sim:",
     [](const std::string& rest, const DeviceOptions& options) {
       return sim::make_backend(sim::load_chip(rest), {options.checks, options.ignore_addresses});
     },
     sim::shipped_chips, describe_chip, [] { return 1; }},
};

constexpr const char* visible_variable = "TEGULA_VISIBLE_DEVICES";

std::vector<std::string> all_names() {
  std::vector<std::string> names;
  for (const BackendRow& row : backends)
    for (const std::string& rest : row.list()) names.push_back(std::string(row.prefix) + rest);
  return names;
}

// `variable` is where the name came from, if not from the caller.
const BackendRow& backend_of(const std::string& name, std::string_view variable = {}) {
  for (const BackendRow& row : backends)
    if (row.has(name)) return row;
  fail(ErrorKind::device, "unknown device \"{}\"{}{}; the devices are {}, and sim:path/to/file.toml", name,
       variable.empty() ? "" : " in ", variable, fmt::join(all_names(), ", "));
}

// Empty if all are.
std::vector<std::string> visible_names() {
  std::vector<std::string> names = api::environment_list(visible_variable);
  for (const std::string& name : names) backend_of(name, visible_variable);
  return names;
}

// Devices that come to the same thing share their kernels, and their cores and chip memory if they are simulated.
BackendPointer shared_backend(const BackendPointer& fresh) {
  struct Made {
    std::mutex mutex;
    std::map<std::pair<std::string, std::string>, BackendPointer> by_key;
  };
  // Never destroyed: a static Queue may still be running their code as the program ends.
  static auto* const made = new Made;
  const std::lock_guard lock(made->mutex);
  return made->by_key.try_emplace({fresh->name(), fresh->cache_key()}, fresh).first->second;
}

}  // namespace

Device::Device(const std::string& name, DeviceOptions options) {
  const std::vector<std::string> visible = visible_names();
  std::string chosen = name.empty() ? environment_text("TEGULA_DEVICE") : name;
  if (chosen.empty()) chosen = visible.empty() ? "cpu" : visible.front();
  const BackendRow& row = backend_of(chosen, name.empty() ? "TEGULA_DEVICE" : "");
  if (!visible.empty() && std::ranges::count(visible, chosen) == 0)
    fail(ErrorKind::device, "the device \"{}\"{} is hidden: {} allows only {}", chosen,
         name.empty() ? " in TEGULA_DEVICE" : "", visible_variable, fmt::join(visible, ", "));
  options = api::settle(options);
  if (!debugger_socket().empty()) {
    debugger::attach();
    if (row.prefix != "sim:" && row.prefix != "interp") chosen = debugger_device();
  }
  const runtime::profile::Call call("Device", chosen);
  const BackendRow& used = backend_of(chosen);
  backend_ = shared_backend(used.make(chosen.substr(used.prefix.size()), options));
  threads_ = options.threads != 0 ? options.threads : used.default_threads();
}

const std::string& Device::name() const { return backend_->name(); }
const Target& Device::target() const { return backend_->target(); }

DeviceStatistics Device::statistics() const {
  DeviceStatistics statistics = backend_->cache().statistics();
  if (const runtime::DeviceMemory* memory = backend_->memory()) {
    statistics.uploads = memory->uploaded.transfers;
    statistics.downloads = memory->downloaded.transfers;
    statistics.bytes_uploaded = memory->uploaded.bytes;
    statistics.bytes_downloaded = memory->downloaded.bytes;
  }
  return statistics;
}

Device api::interpreter() { return detail::Internals::make<Device>(shared_backend(interp::make_backend()), 1); }

Device api::host(int threads) {
  return detail::Internals::make<Device>(shared_backend(cpu::make_backend({.debug_level = debug_level()})), threads);
}

DeviceInfo detail::describe_device(const std::string& name) {
  const BackendRow& row = backend_of(name);
  try {
    return {name, true, row.describe(name.substr(row.prefix.size()))};
  } catch (const Error& error) {
    return {name, false, error.what()};
  }
}

detail::Sensors detail::sensors_of(const std::string& device) {
  const BackendRow& row = backend_of(device);
  const std::string rest = device.substr(row.prefix.size());
  return [description = row.describe(rest), read = row.sensors != nullptr ? row.sensors(rest) : nullptr] {
    Readings readings = read ? read() : Readings();
    if (!readings.model) readings.model = description;
    return readings;
  };
}

std::vector<DeviceInfo> devices() {
  std::vector<std::string> names = visible_names();
  if (names.empty()) names = all_names();
  std::vector<DeviceInfo> list;
  std::ranges::transform(names, std::back_inserter(list), detail::describe_device);
  return list;
}

}  // namespace tegula
