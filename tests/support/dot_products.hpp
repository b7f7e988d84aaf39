#pragma once

// Runs a suite on the cpu with one kind of dot-product instruction: natively if the host has it, and else emulated.

#include "support/devices.hpp"
#include "support/scoped_variable.hpp"

namespace tegula::testing {

struct Unit {
  std::string name;
  int vector_bits, vector_registers;

  friend std::ostream& operator<<(std::ostream& stream, const Unit& unit) {
    return stream << unit.name << "_" << unit.vector_bits;
  }
};

class DotProductTest : public ::testing::TestWithParam<Unit> {
 protected:
  ScopedVariable dots{"TEGULA_DOT_PRODUCTS", GetParam().name.c_str()};
  Queue queue{Device("cpu", {.vector_bits = GetParam().vector_bits, .vector_registers = GetParam().vector_registers})};
};

}  // namespace tegula::testing
