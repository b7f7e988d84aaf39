#pragma once

// All that needs LLVM's C++ headers, which are slow to compile. The rest of the back end uses its C interface.

#include <llvm-c/Types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tegula::cpu {

struct Machine;

// The instructions that multiply packed words. On x86 each kind has those before it too.
enum class Dots : std::uint8_t {
  none,
  avx2,  // pairs of bytes, whose sums saturate
  vnni,  // four bytes, of which one side has signs
  bf16,
  amx,
  arm,  // four bytes, with signs on both sides or on neither
};

struct Processor {
  std::string triple;
  std::string name;
  std::string features;
  int vector_bits;
  int vector_registers;
  Dots dots = Dots::none;
};

// Empty texts mean the host.
Processor find_processor(const std::string& triple, const std::string& name);

// By LLVM's name for it.
bool has_feature(const Machine& machine, std::string_view name);

enum class Output : std::uint8_t { llvm, assembly, object };

// Optimises the module in place, and emits it.
std::string translate(LLVMModuleRef module, const Machine& machine, Output output);

// An object file, linked into this process for as long as this lives.
class LoadedObject {
 public:
  LoadedObject(std::string_view object, int debug_level);
  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;
  ~LoadedObject();

  void* address_of(const std::string& symbol) const;

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tegula::cpu
