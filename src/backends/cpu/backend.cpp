#include <algorithm>
#include <cstring>

#include "backends/cpu/executor.hpp"
#include "backends/cpu/pipeline.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"
#include "passes/vectorise/vectorise.hpp"
#include "runtime/launch/kernel_cache.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::cpu {
namespace {

PackedWeights packed_weights_of(const ir::Module& module) {
  const auto packed = std::ranges::find(module.parameters, ir::Layout::panels, &ir::Parameter::layout);
  if (packed == module.parameters.end()) return {};
  const auto index = static_cast<size_t>(packed - module.parameters.begin());
  const ir::Type& type = module.kernel.body->argument(index)->type;
  if (type.rank() != 2) return {};
  return {runtime::first_word(module, index), packed->panel, bytes_of(type.dtype)};
}

class CpuBackend : public runtime::Backend {
 public:
  explicit CpuBackend(Machine machine) : Backend("cpu", machine.target()), machine_(std::move(machine)) {}

  std::string cache_key() const override {
    return fmt::format("{} {} {} {} {} {}", machine_.triple, machine_.cpu, machine_.features, machine_.lanes,
                       machine_.registers, static_cast<int>(machine_.dots));
  }

  // The caches' keys leave out names and lines.
  std::shared_ptr<const runtime::Code> code_for(const ir::Module& module) const override {
    if (machine_.debug_level == 0) return Backend::code_for(module);
    cache().count_compilation();
    return load_with(compile(module), symbol_prefix(module, machine_));
  }

  std::string compile(const ir::Module& module) const override {
    const Generated generated = generate(module, machine_, Output::object);
    const Header header{generated.phases.size(), generated.workspace_bytes, packed_weights_of(module)};
    return std::string(reinterpret_cast<const char*>(&header), sizeof header)
        .append(reinterpret_cast<const char*>(generated.phases.data()), header.phases * sizeof(GangShape))
        .append(generated.bytes);
  }

  std::shared_ptr<const runtime::Code> load(std::string_view binary) const override { return load_with(binary, {}); }

  // The code may have come from a cache, so these are worked out anew.
  ir::Remarks remarks(const runtime::Executable& executable) const override {
    ir::Module module = ir::clone(executable.module);
    passes::inline_calls(module);
    return passes::vectorise(module, passes::VectorUnit(target()));
  }

  int64_t panel_width(DType type) const override { return machine_.panel_of(type); }

  void run(std::span<const runtime::Launch> launches, int threads) const override {
    runtime::profile::Run recorded(*this, launches, threads);
    execute(launches, threads, recorded);
  }

 private:
  // A cached binary is this, each phase's GangShape, and the object file.
  struct Header {
    size_t phases;
    int64_t workspace_bytes;
    PackedWeights weights;
  };

  std::shared_ptr<const runtime::Code> load_with(std::string_view binary, const std::string& prefix) const {
    Header header{};
    std::memcpy(&header, binary.data(), sizeof header);
    binary.remove_prefix(sizeof header);
    std::vector<GangShape> gangs(header.phases);
    for (GangShape& gang : gangs) binary.remove_prefix(binary.copy(reinterpret_cast<char*>(&gang), sizeof gang));
    return std::make_shared<NativeCode>(binary, std::move(gangs), header.workspace_bytes, header.weights, prefix,
                                        machine_.debug_level);
  }

  Machine machine_;
};

}  // namespace

std::shared_ptr<runtime::Backend> make_backend(const Options& options) {
  return std::make_shared<CpuBackend>(Machine(options));
}

}  // namespace tegula::cpu
