#pragma once

#include <string>
#include <vector>

#include "tegula/device.hpp"

namespace tegula::api {

// The variable's value without surrounding white space; empty if it is not set.
std::string environment_text(const char* variable);
// Likewise each of its items, which commas separate. Empty ones and repeats are left out.
std::vector<std::string> environment_list(const char* variable);

// Fills in from the environment what the options leave at 0, and throws if a value is not allowed.
DeviceOptions settle(DeviceOptions options);

}  // namespace tegula::api
