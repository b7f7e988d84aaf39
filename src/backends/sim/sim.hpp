#pragma once

#include <memory>

#include "backends/sim/chip.hpp"
#include "runtime/backend.hpp"

namespace tegula::sim {

struct Options {
  bool checks = true;
  bool ignore_addresses = false;
};

std::shared_ptr<runtime::Backend> make_backend(Chip chip, Options options);

}  // namespace tegula::sim
