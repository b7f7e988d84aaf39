#include "backends/gpu/drivers/nvml.hpp"

#include "backends/gpu/drivers/library.hpp"
#include "tegula/error.hpp"

namespace tegula::gpu {
namespace {

// The library's own numbers and records.
constexpr int success = 0, die = 0, sent = 0, received = 1;
constexpr unsigned longest_version = 80;

struct MemoryInfo {
  unsigned version = sizeof(MemoryInfo) | 2U << 24U;
  unsigned long long total = 0, reserved = 0, free = 0, used = 0;
};

struct Utilisation {
  unsigned cores = 0, memory = 0;
};

struct Nvml {
  Library library{"NVIDIA's management library", "libnvidia-ml.so.1"};
#define TEGULA_IMPORT(name, suffix, ...) int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("nvml" #name suffix)
  TEGULA_IMPORT(Init, "_v2");
  TEGULA_IMPORT(SystemGetDriverVersion, "", char*, unsigned);
  TEGULA_IMPORT(DeviceGetHandleByPciBusId, "_v2", const char*, void**);
  TEGULA_IMPORT(DeviceGetMemoryInfo, "_v2", void*, MemoryInfo*);
  TEGULA_IMPORT(DeviceGetUtilizationRates, "", void*, Utilisation*);
  TEGULA_IMPORT(DeviceGetPcieThroughput, "", void*, int, unsigned*);
  TEGULA_IMPORT(DeviceGetPowerUsage, "", void*, unsigned*);
  TEGULA_IMPORT(DeviceGetTemperature, "", void*, int, unsigned*);
  TEGULA_IMPORT(DeviceGetFanSpeed, "", void*, unsigned*);
#undef TEGULA_IMPORT
};

const Nvml* opened_nvml() {
  static const auto* const instance = []() -> const Nvml* {
    try {
      static const Nvml opened;
      return opened.Init() == success ? &opened : nullptr;
    } catch (const Error& /*missing*/) {
      return nullptr;
    }
  }();
  return instance;
}

}  // namespace

void read_nvml(const std::string& bus, detail::Readings& readings) {
  const Nvml* nvml = opened_nvml();
  void* device = nullptr;
  if (nvml == nullptr || nvml->DeviceGetHandleByPciBusId(bus.c_str(), &device) != success) return;
  if (char version[longest_version]; nvml->SystemGetDriverVersion(version, longest_version) == success)
    readings.driver = std::string("NVIDIA ") + version;
  if (MemoryInfo memory; nvml->DeviceGetMemoryInfo(device, &memory) == success) {
    readings.memory_bytes = static_cast<double>(memory.total);
    readings.used_bytes = static_cast<double>(memory.used);
  }
  if (Utilisation busy; nvml->DeviceGetUtilizationRates(device, &busy) == success) {
    readings.load = busy.cores / 100.0;
    readings.memory_load = busy.memory / 100.0;
  }
  const auto figure = [&](double unit, auto query, auto... which) {
    unsigned value = 0;
    return query(device, which..., &value) == success ? std::optional(value * unit) : std::nullopt;
  };
  const auto out = figure(1e3, nvml->DeviceGetPcieThroughput, sent),
             in = figure(1e3, nvml->DeviceGetPcieThroughput, received);
  if (out && in) readings.link_bytes_per_second = *out + *in;
  readings.watts = figure(1e-3, nvml->DeviceGetPowerUsage);
  readings.celsius = figure(1, nvml->DeviceGetTemperature, die);
  readings.fan_share = figure(1e-2, nvml->DeviceGetFanSpeed);
}

}  // namespace tegula::gpu
