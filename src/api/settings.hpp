#pragma once

#include <string>
#include <vector>

#include "base/settings.hpp"
#include "tegula/device.hpp"

namespace tegula::api {

// The variable's items, which commas separate, without white space around them. Empty ones and repeats are left out.
std::vector<std::string> environment_list(const char* variable);

// TEGULA_DEBUG_INFO: see cpu::Options.
int debug_level();

// Fills in from the environment what the options leave at 0, and throws if a value is not allowed.
DeviceOptions settle(DeviceOptions options);

}  // namespace tegula::api
