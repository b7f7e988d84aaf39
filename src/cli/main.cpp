#include <fmt/core.h>

#include "tegula/device.hpp"

int main() {
  for (const auto& device : tegula::devices()) fmt::print("{}: {}\n", device.name, device.description);
}
