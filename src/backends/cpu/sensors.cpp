#include "backends/cpu/sensors.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <sstream>
#include <utility>

namespace tegula::cpu {
namespace {

using Path = std::filesystem::path;

// Other drivers measure a disk or the board.
constexpr std::string_view thermometers[] = {"coretemp", "k10temp", "zenpower", "cpu_thermal"};

// What follows the label and its colon, on the first line that starts with it.
std::optional<std::string> text_in(const Path& file, std::string_view label = {}) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);)
    if (line.starts_with(label))
      return line.substr(std::min(line.find_first_not_of(" \t:", label.size()), line.size()));
  return std::nullopt;
}

std::optional<double> number_in(const Path& file, std::string_view label = {}) {
  double number = 0;
  return std::istringstream(text_in(file, label).value_or("")) >> number ? std::optional(number) : std::nullopt;
}

std::vector<Path> entries_of(const Path& folder, std::string_view prefix = {}, std::string_view suffix = {}) {
  std::vector<Path> found;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    if (const std::string name = entry.path().filename(); name.starts_with(prefix) && name.ends_with(suffix))
      found.push_back(entry.path());
  return found;
}

}  // namespace

Sensors::Counters Sensors::counters(double now) const {
  Counters found{now};
  // The two columns after these, for guests, are counted in the first two as well.
  enum Column : std::uint8_t { idle = 3, waiting_for_disk, columns = 8 };
  std::array<double, columns> ticks{};
  std::istringstream line(text_in(root_ / "proc/stat", "cpu ").value_or(""));
  for (double& count : ticks) line >> count;
  if (line) {
    found.all_ticks = std::accumulate(ticks.begin(), ticks.end(), 0.0);
    found.idle_ticks = ticks[idle] + ticks[waiting_for_disk];
  }
  for (const Path& zone : entries_of(root_ / "sys/class/powercap", "intel-rapl:"))
    if (const auto energy = text_in(zone / "name", "package") ? number_in(zone / "energy_uj") : std::nullopt)
      found.microjoules[zone] = *energy;
  // The top group counts only the tasks that are in no other.
  std::vector<Path> groups = entries_of(root_ / "sys/fs/resctrl");
  groups.push_back(root_ / "sys/fs/resctrl");
  for (const Path& group : groups)
    for (const Path& cache : entries_of(group / "mon_data"))
      if (const std::optional<double> bytes = number_in(cache / "mbm_total_bytes"))
        found.memory_bytes = found.memory_bytes.value_or(0) + *bytes;
  return found;
}

void Sensors::read_hardware_monitors(detail::Readings& readings) const {
  const auto raise = [](std::optional<double>& highest, std::optional<double> value, double unit) {
    if (value) highest = std::max(highest.value_or(*value * unit), *value * unit);
  };
  for (const Path& monitor : entries_of(root_ / "sys/class/hwmon")) {
    if (std::ranges::count(thermometers, text_in(monitor / "name").value_or("")) > 0)
      for (const Path& input : entries_of(monitor, "temp", "_input")) raise(readings.celsius, number_in(input), 1e-3);
    for (const Path& label : entries_of(monitor, "fan", "_label")) {
      const std::string stem = label.string().substr(0, label.string().rfind('_'));
      if (text_in(label, "CPU") || text_in(label, "cpu")) raise(readings.fan_rpm, number_in(stem + "_input"), 1);
    }
  }
}

detail::Readings Sensors::read(double now) {
  const Counters before = std::exchange(last_, counters(now));
  const double seconds = last_.time - before.time;
  detail::Readings readings{.model = text_in(root_ / "proc/cpuinfo", "model name")};
  if (const auto release = text_in(root_ / "proc/sys/kernel/osrelease")) readings.driver = "Linux " + *release;

  constexpr double kibibyte = 1024;
  const std::optional<double> total = number_in(root_ / "proc/meminfo", "MemTotal");
  const std::optional<double> available = number_in(root_ / "proc/meminfo", "MemAvailable");
  if (total) readings.memory_bytes = *total * kibibyte;
  if (total && available) readings.used_bytes = (*total - *available) * kibibyte;

  if (before.all_ticks && last_.all_ticks > before.all_ticks) {
    const double idle = last_.idle_ticks.value() - before.idle_ticks.value();
    readings.load = std::clamp(1 - idle / (last_.all_ticks.value() - *before.all_ticks), 0.0, 1.0);
  }
  if (before.memory_bytes && last_.memory_bytes >= before.memory_bytes)
    readings.memory_bytes_per_second = (last_.memory_bytes.value() - *before.memory_bytes) / seconds;
  for (const auto& [zone, energy] : last_.microjoules) {
    if (!before.microjoules.contains(zone)) continue;
    const double step = energy - before.microjoules.at(zone);
    const double wrapped = step < 0 ? number_in(zone / "max_energy_range_uj").value_or(0) : 0;
    readings.watts = readings.watts.value_or(0) + (step + wrapped) * 1e-6 / seconds;
  }
  read_hardware_monitors(readings);
  return readings;
}

}  // namespace tegula::cpu
