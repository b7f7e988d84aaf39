#pragma once

#include <string>

#include "tegula/device.hpp"

namespace tegula::api {

// The variable's value without surrounding white space; empty if it is not set.
std::string environment_text(const char* variable);

// Fills in from the environment what the options leave at 0, and throws if a value is not allowed.
DeviceOptions settle(DeviceOptions options);

}  // namespace tegula::api
