#include <algorithm>
#include <map>
#include <mutex>

#include "api/settings.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/interp/interp.hpp"
#include "backends/sim/sim.hpp"
#include "runtime/kernel_cache.hpp"

namespace tegula {
namespace {

using BackendPointer = std::shared_ptr<runtime::Backend>;

struct BackendRow {
  std::string_view prefix;  // the whole name, unless it ends in a colon
  BackendPointer (*make)(const std::string& rest, const DeviceOptions&);
  std::vector<DeviceInfo> (*list)();
  int (*default_threads)();

  bool has(std::string_view name) const { return prefix.ends_with(':') ? name.starts_with(prefix) : name == prefix; }
};

std::vector<DeviceInfo> simulated_devices() {
  std::vector<DeviceInfo> list;
  for (const std::string& name : sim::shipped_chips()) {
    const sim::Chip chip = sim::load_chip(name);
    list.push_back(
        {chip.name, true,
         fmt::format("simulated, {} x {} cores: {}", chip.clusters, chip.cores_per_cluster, chip.description)});
  }
  return list;
}

// The one list of back ends.
constexpr BackendRow backends[] = {
    {"cpu",
     [](const std::string&, const DeviceOptions& options) {
       return cpu::make_backend({.vector_bits = options.vector_bits, .vector_registers = options.vector_registers});
     },
     [] { return std::vector<DeviceInfo>{{"cpu", true, cpu::describe_host()}}; }, cpu::default_threads},
    {"interp", [](const std::string&, const DeviceOptions&) { return interp::make_backend(); },
     [] {
       return std::vector<DeviceInfo>{
           {"interp", true, "the reference interpreter: slow, and the definition of every op"}};
     },
     [] { return 1; }},
    {"sim:",
     [](const std::string& rest, const DeviceOptions& options) {
       return sim::make_backend(sim::load_chip(rest), {options.checks, options.ignore_addresses});
     },
     simulated_devices, [] { return 1; }},
};

const BackendRow& choose_backend(const std::string& name, bool is_from_environment) {
  for (const BackendRow& row : backends)
    if (row.has(name)) return row;
  std::string names;
  for (const DeviceInfo& device : devices()) names += device.name + ", ";
  fail(ErrorKind::device, "unknown device \"{}\"{}; the devices are {}and sim:path/to/file.toml", name,
       is_from_environment ? " in TEGULA_DEVICE" : "", names);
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
  std::string chosen = name.empty() ? api::environment_text("TEGULA_DEVICE") : name;
  if (chosen.empty()) chosen = "cpu";
  const BackendRow& row = choose_backend(chosen, name.empty());
  options = api::settle(options);
  backend_ = shared_backend(row.make(chosen.substr(row.prefix.size()), options));
  threads_ = options.threads != 0 ? options.threads : row.default_threads();
}

const std::string& Device::name() const { return backend_->name(); }
const Target& Device::target() const { return backend_->target(); }
DeviceStatistics Device::statistics() const { return backend_->cache().statistics(); }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> list;
  for (const BackendRow& row : backends) std::ranges::move(row.list(), std::back_inserter(list));
  return list;
}

}  // namespace tegula
