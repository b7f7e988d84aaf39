#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/backend.hpp"

namespace tegula::cpu {

// An empty text or a 0 means the host's, or the named processor's own.
struct Options {
  std::string triple = {};
  std::string cpu = {};
  int vector_bits = 0;
  int vector_registers = 0;
  std::string dots = {};  // a name from TEGULA_DOT_PRODUCTS
  int debug_level = 0;    // 1 gives gdb the lines of generated code, and 2 perf too
};

// Only the host's can run kernels. Another processor's serves to trace them, and to pack weights.
std::shared_ptr<runtime::Backend> make_backend(const Options& options);
std::string describe_host();
// One for each physical core that this process may run on.
int default_threads();

// The passes that run before code is generated, in order.
std::span<const std::string_view> pass_list();

// Optimised LLVM IR and assembly, for any supported processor.
std::string emit_llvm(const ir::Module& module, const Options& options);
std::string emit_assembly(const ir::Module& module, const Options& options);

}  // namespace tegula::cpu
