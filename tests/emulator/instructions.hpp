#pragma once

// The PTX instructions that Tegula's kernels use, as NVIDIA's PTX manual describes them.

#include <cstring>
#include <string>
#include <vector>

#include "emulator/machine.hpp"

namespace emulator {

struct Instruction {
  std::vector<std::string> words;  // of the opcode, between its dots

  bool has(std::string_view word) const;
};

template <class T>
void set(const Operand& output, T value) {
  std::memcpy(output.address, &value, sizeof value);
}

template <class T>
T get(const Operand& operand) {
  T value;
  std::memcpy(&value, operand.address != nullptr ? operand.address : &operand.bits, sizeof value);
  return value;
}

void execute(const char* text, const Operand* operands);
// They are kept by the address of their text.
void forget_instructions();

uint32_t rounded_to_tf32(uint32_t bits);

// ---- tensor_cores.cpp
void ldmatrix(const Instruction& instruction, Operands operands);
void mma(const Instruction& instruction, Operands operands);
void wgmma(const Instruction& instruction, Operands operands);

// ---- copies.cpp
void mbarrier(const Instruction& instruction, Operands operands);
void cp(const Instruction& instruction, Operands operands);

// What a CUtensorMap holds here.
struct TensorMap {
  const unsigned char* data;
  uint32_t rank, element_bytes;
  bool rounds_to_tf32;
  std::array<uint64_t, 5> strides;  // in bytes
  std::array<uint32_t, 5> extents, box, steps;
};

// The 128-byte swizzle.
inline uint32_t swizzled(uint32_t offset) { return offset ^ (offset >> 7 & 7) << 4; }

}  // namespace emulator
