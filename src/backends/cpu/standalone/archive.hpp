#pragma once

// Static libraries, through LLVM's C++ headers.

#include <string>
#include <string_view>

namespace tegula::cpu {

// The whole triple. Throws unless it is of Linux or of no system, with ELF files and 64-bit pointers.
std::string linkable_triple(const std::string& given);
// A library of one object file, which must need no other.
std::string archive_of(const std::string& name, std::string_view object);

}  // namespace tegula::cpu
