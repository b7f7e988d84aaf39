#include "tegula/tools.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "api/settings.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/gpu/gpu.hpp"
#include "frontends/model_file.hpp"
#include "graph/ir/text.hpp"
#include "graph/passes/pipeline.hpp"
#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "passes/passes.hpp"
#include "runtime/memory/host_memory.hpp"

namespace tegula::detail {
namespace {

std::string after_passes(graph::Graph graph, const OptRequest& request) {
  if (request.emit != "ir") fail(ErrorKind::argument, "a graph can be printed only as ir, not as {}", request.emit);
  for (const std::string& name : request.passes) {
    const auto pass = std::ranges::find(graph::pipeline(), name, &graph::Pass::name);
    if (name == "all") run_pipeline(graph, {}, DeviceKind::cpu);
    else if (pass != graph::pipeline().end()) run_pass(graph, *pass);
    else
      fail(ErrorKind::argument, "there is no pass '{}' on graphs; theirs are {}", name,
           fmt::join(graph_pass_names(), ", "));
  }
  remove_dead_nodes(graph);
  return print(graph);
}

}  // namespace

std::string opt_tiles(std::string_view text, const OptRequest& request) {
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

std::string opt_graph(std::string_view text, const OptRequest& request) {
  return after_passes(graph::parse(text, request.file), request);
}

std::string opt_model(const OptRequest& request) {
  frontends::ImportedModel imported = frontends::import_file(request.file);
  const auto print_graph = [&](graph::Graph graph) { return after_passes(std::move(graph), request); };
  return imported.program ? print(std::move(*imported.program), print_graph) : print_graph(std::move(imported.graph));
}

std::vector<std::string> graph_pass_names() {
  std::vector<std::string> names = {"all"};
  for (const graph::Pass& pass : graph::pipeline())
    if (std::ranges::count(names, pass.name) == 0) names.emplace_back(pass.name);
  return names;
}

std::vector<std::string> tile_pass_names() {
  std::vector<std::string> names;
  for (const passes::Pass& pass : passes::all_passes()) names.emplace_back(pass.name);
  return names;
}

double available_memory() { return runtime::available_memory(); }

}  // namespace tegula::detail
