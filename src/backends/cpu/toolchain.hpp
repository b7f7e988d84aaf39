#pragma once

// All that needs LLVM's C++ headers, which are slow to compile. The rest of the back end uses its C interface.

#include <llvm-c/Types.h>

#include <memory>
#include <string>
#include <string_view>

namespace tegula::cpu {

struct Machine;

struct Processor {
  std::string triple;
  std::string name;
  std::string features;
  int vector_bits;
  int vector_registers;
};

// Empty texts mean the host.
Processor find_processor(const std::string& triple, const std::string& name);

enum class Output : std::uint8_t { llvm, assembly, object };

// Optimises the module in place, and emits it.
std::string translate(LLVMModuleRef module, const Machine& machine, Output output);

// An object file, linked into this process for as long as this lives.
class LoadedObject {
 public:
  explicit LoadedObject(std::string_view object);
  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;
  ~LoadedObject();

  void* address_of(const std::string& symbol) const;

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tegula::cpu
