#pragma once

#include "tegula/device.hpp"

namespace tegula::api {

// For Tegula's own use, whether or not it is visible.
Device interpreter();
// The cpu, likewise.
Device host(int threads);

}  // namespace tegula::api
