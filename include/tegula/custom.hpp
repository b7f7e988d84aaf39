#pragma once

// Operators of your own, for graphs and ONNX files.

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tegula/kernel.hpp"
#include "tegula/tensor.hpp"

namespace tegula {

// A setting of an op, of one of ONNX's kinds. Read it with std::get.
struct Attribute
    : std::variant<std::int64_t, float, std::string, Buffer, std::vector<std::int64_t>, std::vector<float>> {
  using variant::variant;
  Attribute(double real) : variant(static_cast<float>(real)) {}
  template <std::integral T>
  Attribute(std::initializer_list<T> list) : variant(std::vector<std::int64_t>(list.begin(), list.end())) {}
  template <std::floating_point T>
  Attribute(std::initializer_list<T> list) : variant(std::vector<float>(list.begin(), list.end())) {}
};

using Attributes = std::map<std::string, Attribute>;

// Give either `on_tiles`, or `shapes` and `kernel`. An op's operands are its inputs and then the constants.
struct CustomOp {
  std::string kind;  // "com.example.Power" for the ONNX operator Power of the domain com.example
  int inputs = 1;
  std::vector<Buffer> constants = {};
  Attributes attributes = {};  // those that an op may set, with their defaults

  // An element-wise function of the operands, which broadcast as in NumPy. It joins its neighbours' kernel.
  std::function<Tile(const std::vector<Tile>& operands, const Attributes&)> on_tiles = {};
  std::optional<DType> result = {};  // its type, if not the first operand's

  // The type and shape of each output. It may throw an ErrorKind::unsupported that names what it cannot do.
  std::function<std::vector<TensorInfo>(const std::vector<TensorInfo>& operands, const Attributes&)> shapes = {};
  // Takes an In for each operand, then an Out for each output.
  std::function<Kernel(const Attributes&)> kernel = {};
};

// Rises with each change to the headers that breaks a compiled plugin.
inline constexpr int plugin_version = 1;

// The operators of a shared library that uses TEGULA_PLUGIN. It stays loaded until the process ends.
TEGULA_API std::vector<CustomOp> load_plugin(const std::string& path);

struct Plugin {
  std::vector<CustomOp> ops;
  std::vector<Kernel> kernels;
};

// The same for a library that uses TEGULA_PLUGIN, TEGULA_KERNELS or both.
TEGULA_API Plugin open_plugin(const std::string& path);

}  // namespace tegula

// Starts a plugin's entry point:  TEGULA_PLUGIN(ops) { ops.push_back({.kind = "com.example.Power", ...}); }
#define TEGULA_PLUGIN(ops)                                                             \
  extern "C" TEGULA_API int tegula_plugin_version() { return tegula::plugin_version; } \
  extern "C" TEGULA_API void tegula_plugin_ops(std::vector<tegula::CustomOp>& ops)

// Starts the list of its kernels, for callers in other languages:  TEGULA_KERNELS(kernels) { kernels = {linear}; }
#define TEGULA_KERNELS(kernels)                                                         \
  extern "C" TEGULA_API int tegula_kernels_version() { return tegula::plugin_version; } \
  extern "C" TEGULA_API void tegula_kernels(std::vector<tegula::Kernel>& kernels)
