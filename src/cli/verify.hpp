#pragma once

#include <string>

#include "commands.hpp"

namespace tegula::cli {

// Compares a run's outputs with those of the unfused, unrewritten graph, and gives a line that says how close they
// are. If they differ, it throws a fault that names the first value to do so.
std::string verify(const Arguments& arguments, const Tensors& inputs, const Tensors& outputs);

}  // namespace tegula::cli
