#pragma once

#include <string>

#include "tegula/error.hpp"

namespace tegula::gpu {

// Why the tensor cores' operands cannot reach shared memory in the way that is being tried. A plainer way may still
// work, so `generate` notes this one kind of error and goes on. After the last way it is a device error like any other.
class Obstacle : public Error {
 public:
  explicit Obstacle(const std::string& reason) : Error(ErrorKind::device, reason) {}
};

}  // namespace tegula::gpu
