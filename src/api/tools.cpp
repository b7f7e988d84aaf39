#include "tegula/tools.hpp"

#include "api/settings.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/gpu/gpu.hpp"
#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/passes.hpp"
#include "runtime/memory/host_memory.hpp"

namespace tegula::detail {

std::string opt(std::string_view text, const OptRequest& request) {
  if (request.emit != "ir" && request.emit != "llvm" && request.emit != "asm" && request.emit != "cuda" &&
      request.emit != "opencl")
    fail(ErrorKind::argument, "cannot emit \"{}\"; the choices are ir, llvm, asm, cuda and opencl", request.emit);
  ir::Module module = ir::parse(text, request.file);
  passes::run(module, std::vector<std::string_view>(request.passes.begin(), request.passes.end()));
  ir::verify(module);
  if (request.emit == "ir") return ir::print(module);
  if (request.emit == "cuda") return gpu::emit_source(module, gpu::Platform::cuda, request.cpu);
  if (request.emit == "opencl") return gpu::emit_source(module, gpu::Platform::opencl, request.cpu);
  const DeviceOptions shape = api::settle({});
  const cpu::Options options{request.triple, request.cpu, shape.vector_bits, shape.vector_registers};
  return request.emit == "llvm" ? cpu::emit_llvm(module, options) : cpu::emit_assembly(module, options);
}

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const passes::Pass& pass : passes::all_passes()) names.emplace_back(pass.name);
  return names;
}

double available_memory() { return runtime::available_memory(); }

}  // namespace tegula::detail
