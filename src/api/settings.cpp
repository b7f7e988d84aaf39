#include "api/settings.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/error.hpp"

namespace tegula::api {
namespace {

struct Setting {
  int DeviceOptions::* field;
  const char* name;
  const char* variable;
  const char* allowed;
  bool (*allows)(int);
};

constexpr Setting settings[] = {
    {&DeviceOptions::threads, "threads", "TEGULA_THREADS", "a number from 1 to 1024",
     [](int value) { return value >= 1 && value <= most_threads; }},
    {&DeviceOptions::vector_bits, "vector_bits", "TEGULA_VECTOR_BITS", "128, 256 or 512",
     [](int value) { return value == 128 || value == 256 || value == 512; }},
    {&DeviceOptions::vector_registers, "vector_registers", "TEGULA_VECTOR_REGISTERS", "a number from 8 to 32",
     [](int value) { return value >= 8 && value <= 32; }},
    {&DeviceOptions::tf32, "tf32", "TEGULA_TF32", "0 or 1", [](int value) { return value == 1; }},
};

}  // namespace

std::vector<std::string> environment_list(const char* variable) {
  std::vector<std::string> items;
  std::istringstream stream(environment_text(variable));
  for (std::string item; std::getline(stream, item, ',');) {
    item = trimmed(item);
    if (!item.empty() && std::ranges::count(items, item) == 0) items.push_back(item);
  }
  return items;
}

int debug_level() {
  const std::string text = environment_text("TEGULA_DEBUG_INFO");
  if (text.empty()) return 0;
  if (text != "0" && text != "1" && text != "2")
    fail(ErrorKind::argument, "TEGULA_DEBUG_INFO must be 0, 1 or 2, got \"{}\"", text);
  return text[0] - '0';
}

DeviceOptions settle(DeviceOptions options) {
  for (const Setting& setting : settings) {
    int& value = options.*setting.field;
    if (value != 0) {
      if (!setting.allows(value))
        fail(ErrorKind::argument, "{} must be {}, got {}", setting.name, setting.allowed, value);
    } else if (const std::string text = environment_text(setting.variable); !text.empty()) {
      const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc() || *stop != '\0' || (value != 0 && !setting.allows(value)))
        fail(ErrorKind::argument, "{} must be {}, got \"{}\"", setting.variable, setting.allowed, text);
    }
  }
  return options;
}

}  // namespace tegula::api
