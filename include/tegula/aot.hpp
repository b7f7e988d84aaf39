#pragma once

// Compiles ahead of time, into a static library and a C header that need nothing of Tegula's.

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "tegula/kernel.hpp"
#include "tegula/model.hpp"

namespace tegula {

struct LibraryOptions {
  std::string name;  // a C identifier: the files are libNAME.a and NAME.h
  std::string folder = ".";
  // By tensor, for those with open extents. An extent that has a name needs only one of its tensors here.
  std::map<std::string, std::vector<ExtentRange>> shapes = {};
  std::string target = {};  // a triple; with no `cpu` either, the library is for this machine
  std::string cpu = {};
  int threads = 0;  // the most that a run can use
};

// Both files appear, or neither does and any earlier ones stay.
TEGULA_API void compile_library(const std::string& model_path, const LibraryOptions& options,
                                const ModelOptions& model = {});
// A TensorInfo becomes a parameter of the C function: a pointer, or for a Scalar a number. A Buffer becomes a constant.
TEGULA_API void compile_library(const Kernel& kernel, const std::vector<std::variant<TensorInfo, Buffer>>& arguments,
                                const LibraryOptions& options);

}  // namespace tegula
