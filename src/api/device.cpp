#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "api/settings.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/interp/interp.hpp"
#include "runtime/kernel_cache.hpp"

namespace tegula {
namespace {

struct BackendRow {
  std::string_view name;
  std::shared_ptr<runtime::Backend> (*make)(const DeviceOptions&);
  std::string (*describe)();
  int (*default_threads)();
};

// The one list of back ends.
constexpr BackendRow backends[] = {
    {"cpu",
     [](const DeviceOptions& options) {
       return cpu::make_backend({.vector_bits = options.vector_bits, .vector_registers = options.vector_registers});
     },
     cpu::describe_host, cpu::default_threads},
    {"interp", [](const DeviceOptions&) { return interp::make_backend(); },
     [] { return std::string("the reference interpreter: slow, and the definition of every op"); }, [] { return 1; }},
};

const BackendRow& choose_backend(const std::string& given) {
  const std::string name = given.empty() ? api::environment_text("TEGULA_DEVICE") : given;
  const auto* const found = std::ranges::find(backends, name.empty() ? "cpu" : name, &BackendRow::name);
  if (found != std::end(backends)) return *found;
  std::string names;
  for (const BackendRow& row : backends) names.append(names.empty() ? "" : ", ").append(row.name);
  fail(ErrorKind::device, "unknown device \"{}\"{}; the devices are {}", name, given.empty() ? " in TEGULA_DEVICE" : "",
       names);
}

std::shared_ptr<runtime::Backend> shared_backend(const BackendRow& row, const DeviceOptions& options) {
  struct Made {
    std::mutex mutex;
    std::map<std::tuple<std::string_view, int, int>, std::shared_ptr<runtime::Backend>> by_options;
  };
  // Never destroyed: a static Queue may still be running their code as the program ends.
  static auto* const made = new Made;
  const std::lock_guard lock(made->mutex);
  auto& backend = made->by_options[{row.name, options.vector_bits, options.vector_registers}];
  if (backend) return backend;
  // Other options may have come to the same thing, such as the host's own vector width spelled out.
  std::shared_ptr<runtime::Backend> fresh = row.make(options);
  for (const auto& [other_options, other] : made->by_options)
    if (other && other->name() == fresh->name() && other->cache_key() == fresh->cache_key()) fresh = other;
  return backend = std::move(fresh);
}

}  // namespace

Device::Device(const std::string& name, DeviceOptions options) {
  const BackendRow& row = choose_backend(name);
  options = api::settle(options);
  backend_ = shared_backend(row, options);
  threads_ = options.threads != 0 ? options.threads : row.default_threads();
}

const std::string& Device::name() const { return backend_->name(); }
const Target& Device::target() const { return backend_->target(); }
DeviceStatistics Device::statistics() const { return backend_->cache().statistics(); }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> list;
  for (const BackendRow& row : backends) list.push_back({std::string(row.name), true, row.describe()});
  return list;
}

}  // namespace tegula
