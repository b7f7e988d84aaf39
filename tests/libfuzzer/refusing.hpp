#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include "tegula/error.hpp"

// A reader may refuse its input with an Error that blames the input. Any other exception ends the process.
template <class Read>
int read_or_refuse(const Read& read) {
  try {
    read();
  } catch (const tegula::Error& error) {
    if (error.kind() == tegula::ErrorKind::internal) throw;
  }
  return 0;
}

// The path of a file in memory, which holds the bytes until the next call.
inline std::string file_holding(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  return "/proc/self/fd/" + std::to_string(file);
}
