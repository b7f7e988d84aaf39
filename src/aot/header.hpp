#pragma once

#include "aot/interface.hpp"

namespace tegula::aot {

// The text of NAME.h.
std::string header_of(const Interface& interface, const cpu::Archive& archive);

}  // namespace tegula::aot
