// tegula monitor

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "commands.hpp"
#include "json.hpp"

namespace tegula::cli {
namespace {

using detail::Readings;

// Over which a single look measures its rates.
constexpr double glance_seconds = 0.25;

struct Figure {
  std::string_view row, key;
  std::optional<double> Readings::* value;
  double unit;
  std::string_view format;
};

// Those of one row are neighbours.
constexpr Figure figures[] = {
    {"memory", "used_bytes", &Readings::used_bytes, 1 << 30, "{:.1f} GiB used"},
    {"memory", "memory_bytes", &Readings::memory_bytes, 1 << 30, "{:.1f} GiB in all"},
    {"load", "load", &Readings::load, 1e-2, "{:.0f}%"},
    {"bandwidth", "memory_bytes_per_second", &Readings::memory_bytes_per_second, 1e9, "memory {:.1f} GB/s"},
    {"bandwidth", "memory_load", &Readings::memory_load, 1e-2, "memory busy {:.0f}% of the time"},
    {"bandwidth", "link_bytes_per_second", &Readings::link_bytes_per_second, 1e9, "PCIe {:.2f} GB/s"},
    {"power", "watts", &Readings::watts, 1, "{:.0f} W"},
    {"temperature", "celsius", &Readings::celsius, 1, "{:.0f} °C"},
    {"fan", "fan_rpm", &Readings::fan_rpm, 1, "{:.0f} rpm"},
    {"fan", "fan_share", &Readings::fan_share, 1e-2, "{:.0f}%"},
};

Json to_json(const std::string& name, const Readings& readings) {
  const auto or_null = [](const auto& value) { return value ? Json(*value) : Json(); };
  Json record = {{"name", name}, {"model", or_null(readings.model)}, {"driver", or_null(readings.driver)}};
  for (const Figure& figure : figures) record[std::string(figure.key)] = or_null(readings.*figure.value);
  return record;
}

void print(const std::string& name, const Readings& readings) {
  const auto row = [](std::string_view title, const std::string& text) {
    say("  {:12} {}", title, text.empty() ? "unavailable" : text);
  };
  say("{}", name);
  row("model", readings.model.value_or(""));
  row("driver", readings.driver.value_or(""));
  std::vector<std::string> parts;
  for (const Figure& figure : figures) {
    if (const std::optional<double>& value = readings.*figure.value)
      parts.push_back(fmt::format(fmt::runtime(figure.format), *value / figure.unit));
    if (&figure + 1 == std::end(figures) || (&figure + 1)->row != figure.row)
      row(figure.row, fmt::format("{}", fmt::join(std::exchange(parts, {}), ", ")));
  }
}

std::vector<std::string> watched(const std::string& chosen) {
  if (!chosen.empty()) return {Device(chosen).name()};
  std::vector<std::string> names;
  for (const DeviceInfo& device : devices())
    if (device.available && device.name != "interp" && !device.name.starts_with("sim:")) names.push_back(device.name);
  return names;
}

}  // namespace

void monitor(const Arguments& arguments) {
  std::vector<std::pair<std::string, detail::Sensors>> sensors;
  for (const std::string& name : watched(arguments.options.device))
    sensors.emplace_back(name, detail::sensors_of(name));
  const bool is_live = arguments.live_seconds > 0;
  for (bool is_first = true; is_first || is_live; is_first = false) {
    std::this_thread::sleep_for(std::chrono::duration<double>(is_first ? glance_seconds : arguments.live_seconds));
    std::vector<Readings> all;
    for (const auto& [name, read] : sensors) all.push_back(read());
    if (is_live && !arguments.json) print_verbatim(isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[J" : "\n");
    Json list = Json::array();
    for (size_t index = 0; index < all.size(); ++index) {
      if (arguments.json) list.push_back(to_json(sensors[index].first, all[index]));
      else print(sensors[index].first, all[index]);
    }
    if (arguments.json) print_json(list, is_live);
    std::fflush(stdout);
  }
}

}  // namespace tegula::cli
