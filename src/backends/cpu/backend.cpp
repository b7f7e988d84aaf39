#include <cstring>

#include "backends/cpu/executor.hpp"
#include "backends/cpu/pipeline.hpp"

namespace tegula::cpu {
namespace {

class CpuBackend : public runtime::Backend {
 public:
  explicit CpuBackend(Machine machine) : Backend("cpu", machine.target()), machine_(std::move(machine)) {}

  std::string cache_key() const override {
    return fmt::format("{} {} {} {} {}", machine_.triple, machine_.cpu, machine_.features, machine_.lanes,
                       machine_.registers);
  }

  std::string compile(const ir::Module& module) const override {
    const Generated generated = generate(module, machine_, Output::object);
    const Header header{generated.phases, generated.workspace_bytes};
    return std::string(reinterpret_cast<const char*>(&header), sizeof header) + generated.bytes;
  }

  std::shared_ptr<const runtime::Code> load(std::string_view binary) const override {
    Header header{};
    std::memcpy(&header, binary.data(), sizeof header);
    return std::make_shared<NativeCode>(binary.substr(sizeof header), header.phases, header.workspace_bytes);
  }

  int64_t panel_width(DType type) const override { return machine_.panel_of(type); }

  void run(std::span<const runtime::Launch> launches, int threads) const override { execute(launches, threads); }

 private:
  // What stands before the object file in a cached binary.
  struct Header {
    int64_t phases;
    int64_t workspace_bytes;
  };

  Machine machine_;
};

}  // namespace

std::shared_ptr<runtime::Backend> make_backend(const Options& options) {
  return std::make_shared<CpuBackend>(Machine(options));
}

}  // namespace tegula::cpu
