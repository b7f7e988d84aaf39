#pragma once

// What passes between an emulated kernel and the emulator. Kernels include it, so it includes nothing itself.

namespace emulator {

// Of an asm statement: an output has an address, and an input has bits.
struct Operand {
  void* address;
  unsigned long bits;
};

inline constexpr int most_parameters = 1024;

// Each kernel has one, under its name and `_entry`.
struct Entry {
  void (*run)(void** arguments);
  int cluster;  // how many blocks
  int count;
  int sizes[most_parameters];
};

struct Place {
  unsigned thread, threads, block, blocks;
  unsigned char* shared;
};

}  // namespace emulator

extern "C" {
__attribute__((visibility("default"))) void emulate_ptx(const char* text, emulator::Operand* operands);
__attribute__((visibility("default"))) const emulator::Place* emulated_place();
}
