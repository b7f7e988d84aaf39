// Runs random kernels on the interpreter, the cpu and a simulated device, and compares all the memory that they leave.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <regex>

#include "backends/cpu/cpu.hpp"
#include "backends/gpu/drivers/nvrtc.hpp"
#include "backends/gpu/pipeline.hpp"
#include "backends/sim/pipeline.hpp"
#include "base/internals.hpp"
#include "case.hpp"
#include "ir/text.hpp"
#include "passes/passes.hpp"
#include "runtime/launch/mirrored_launch.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::fuzz {
namespace {

using detail::Internals;
using Failure = std::optional<std::string>;

// The number of cases after which every op should have been seen.
constexpr int64_t covering_count = 400;

// No NVRTC knows this card, so it gets PTX.
constexpr int future_architecture = 990;
constexpr int any_driver = 99000;

struct Settings {
  uint64_t seed = 1;
  int64_t count = covering_count;
  int64_t seconds = 0;
  bool print = false;
  bool passes_only = false;
  bool simulated_only = false;
  bool products_only = false;
  std::string gpu;  // a device, or nvrtc
};

DeviceOptions options_for(uint64_t seed) {
  return {.threads = 1 + static_cast<int>(seed / 9 % 3),
          .vector_bits = 128 << (seed % 3),
          .vector_registers = 8 << (seed / 3 % 3)};
}

// The shipped chips, and each cut down to two cores, on which even a small grid is many tasks a core.
std::vector<sim::Chip> chips_to_fuzz(const std::filesystem::path& folder) {
  std::vector<sim::Chip> chips;
  for (const std::string& name : sim::shipped_chips()) {
    std::string text = chips.emplace_back(sim::load_chip(name)).text;
    text = std::regex_replace(text, std::regex(R"(\nclusters = \d+)"), "\nclusters = 1");
    text = std::regex_replace(text, std::regex(R"(\ncores_per_cluster = \d+)"), "\ncores_per_cluster = 2");
    const std::filesystem::path file = folder / ("small-" + name + ".toml");
    std::ofstream(file) << text;
    chips.push_back(sim::load_chip(file));
  }
  return chips;
}

// A kernel, bound to fresh memory.
struct Run {
  Run(const Case& test, const Kernel& kernel, Device on)
      : device(std::move(on)),
        memory(test.arguments, test.seed),
        arguments(memory.for_device(device)),
        launch(Internals::program(kernel)->bind(*Internals::backend(device), arguments)) {}

  void execute() const { runtime::MirroredLaunch(*Internals::backend(device), launch).run(device.threads()); }

  Device device;
  Memory memory;
  std::vector<detail::Argument> arguments;
  runtime::Launch launch;
};

class Fuzzer {
 public:
  Fuzzer(const Settings& settings, const std::filesystem::path& folder)
      : settings_(settings), chips_(chips_to_fuzz(folder)) {}

  // One case in several has no chip, and so may do all that the language allows.
  Case draw(uint64_t seed) const {
    const size_t choice = seed % (chips_.size() + 1);
    return make_case(seed, choice < chips_.size() ? &chips_[choice] : nullptr, settings_.products_only);
  }

  // Blames the first pass after which the interpreter gives another result, else the device.
  Failure check(Case& test) {
    stage_ = "interp";
    try {
      const Kernel kernel = make_kernel(test);
      const Run expected(test, kernel, interp_);
      text_ = ir::print(expected.launch.executable->module);
      expected.execute();
      const Trial trial{test, kernel, expected.memory};
      if (!settings_.gpu.empty()) check_gpu(trial);
      else if (!settings_.simulated_only) check_cpu(trial);
      if (settings_.gpu.empty() && test.chip != nullptr) check_chip(trial, *test.chip);
      return std::nullopt;
    } catch (const std::exception& error) {
      return stage_ + ": " + error.what();
    }
  }

  // Leaves out every part that the failure does not need.
  Case shrink(Case test) {
    for (size_t next = 0; next < test.parts.size();) {
      std::set<uint64_t> omitted = test.omitted;
      omitted.insert(test.parts[next]);
      Case smaller = make_case(test.seed, test.chip, test.only_multiplies, std::move(omitted));
      if (check(smaller)) test = std::move(smaller);
      else ++next;
    }
    return test;
  }

  void show(const Case& test) const {
    fmt::print("{}", text_);
    for (size_t index = 0; index < test.arguments.size(); ++index)
      fmt::print("argument {}: {}\n", index, describe(test.arguments[index]));
  }

  bool saw(ir::Opcode code) const { return seen_.contains(code); }
  int64_t simulated() const { return simulated_; }
  int64_t vectorised() const { return vectorised_; }
  int64_t too_large() const { return too_large_; }

 private:
  struct Trial {
    const Case& test;
    const Kernel& kernel;
    const Memory& expected;

    void compare(const Run& run) const {
      run.execute();
      if (const Failure difference = run.memory.first_difference(expected, test.signed_zeros))
        throw std::runtime_error(*difference);
    }
  };

  void interpret(const Trial& trial, const ir::Module& module) {
    note_ops(module);
    Run run(trial.test, trial.kernel, interp_);
    // Parsing also verifies.
    run.launch.executable = std::make_shared<runtime::Executable>(
        runtime::Executable{ir::parse(ir::print(module), "fuzz.tile"), run.launch.executable->code});
    trial.compare(run);
  }

  void check_cpu(const Trial& trial) {
    ir::Module module = ir::parse(text_, "fuzz.tile");
    note_ops(module);
    for (const std::string_view pass : cpu::pass_list()) {
      stage_ = pass;
      passes::pass_named(pass).run(module, {.lanes = 1 << trial.test.seed % 5});
      interpret(trial, module);
    }
    if (settings_.passes_only) return;
    const DeviceOptions options = options_for(trial.test.seed);
    stage_ = fmt::format("cpu with {} threads and {} registers of {} bits", options.threads, options.vector_registers,
                         options.vector_bits);
    const Run run(trial.test, trial.kernel, Device("cpu", options));
    trial.compare(run);
    for (const ir::Remark& remark : Internals::backend(run.device)->remarks(*run.launch.executable))
      vectorised_ += remark.text.starts_with("vectorised") ? 1 : 0;
  }

  void check_gpu(const Trial& trial) {
    stage_ = settings_.gpu;
    if (stage_ != "nvrtc") return trial.compare(Run(trial.test, trial.kernel, Device(stage_)));
    constexpr int architectures[] = {80, 90, 80, 90, future_architecture};
    gpu::Dialect dialect = gpu::Dialect::cuda(architectures[trial.test.seed % std::size(architectures)]);
    dialect.is_timed = trial.test.seed % 3 == 0;
    gpu::CudaCompiler(dialect.architecture, any_driver)
        .compile(gpu::generate(ir::parse(text_, "fuzz.tile"), dialect).code);
  }

  // The device's checks are on, so they judge what the passes made.
  void check_chip(const Trial& trial, const sim::Chip& chip) {
    const DeviceOptions options{.ignore_addresses = trial.test.seed % 4 == 0};
    stage_ = fmt::format("lowering for {}", chip.name);
    try {
      interpret(trial, sim::lower(ir::parse(text_, "fuzz.tile"), chip, options.ignore_addresses).module);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("does not fit") == std::string_view::npos) throw;
      ++too_large_;
      return;
    }
    stage_ = chip.name;
    trial.compare(Run(trial.test, trial.kernel, Device(chip.name, options)));
    ++simulated_;
  }

  void note_ops(const ir::Module& module) {
    const auto note = [&](const ir::Op& op) { seen_.insert(op.code); };
    for (const ir::Function& function : module.functions) ir::walk(*function.body, note);
    ir::walk(*module.kernel.body, note);
  }

  const Settings& settings_;
  std::vector<sim::Chip> chips_;
  int64_t simulated_ = 0;
  int64_t too_large_ = 0;
  int64_t vectorised_ = 0;
  std::string stage_;
  Device interp_{"interp"};
  std::set<ir::Opcode> seen_;
  std::string text_;  // of the case checked last
};

std::string crash_message;

void report_crash(int number) {
  std::ignore = write(STDERR_FILENO, crash_message.data(), crash_message.size());
  std::signal(number, SIG_DFL);
  std::raise(number);
}

bool fuzz(const Settings& settings, const std::filesystem::path& folder) {
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) std::signal(number, report_crash);
  Fuzzer fuzzer(settings, folder);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(settings.seconds);
  int64_t done = 0;
  for (; settings.seconds > 0 ? std::chrono::steady_clock::now() < deadline : done < settings.count; ++done) {
    const uint64_t seed = settings.seed + done;
    crash_message = fmt::format("seed {} crashed\n", seed);
    Case test = fuzzer.draw(seed);
    const Failure failure = fuzzer.check(test);
    if (settings.print) fuzzer.show(test);
    if (!failure) continue;
    fmt::print("seed {} fails: {}\n", seed, *failure);
    std::fflush(stdout);
    test = fuzzer.shrink(test);
    const Failure shrunk = fuzzer.check(test);
    fuzzer.show(test);
    fmt::print("seed {}, shrunk as above, fails: {}\n", seed, shrunk.value_or("only sometimes"));
    return false;
  }
  fmt::print(
      "{} kernels agree, from seed {}; {} ran on a simulated device, and {} were too large for theirs; {} loops were "
      "vectorised\n",
      done, settings.seed, fuzzer.simulated(), fuzzer.too_large(), fuzzer.vectorised());
  if (done < covering_count || settings.simulated_only || settings.products_only || !settings.gpu.empty()) return true;

  bool covered =
      fuzzer.too_large() * 10 < fuzzer.simulated() && (settings.passes_only || fuzzer.vectorised() * 4 > done);
  if (!covered) fmt::print("too many were too large, or too few vectorised\n");
  for (const ir::OpInfo& op : ir::op_table()) {
    if (fuzzer.saw(op.code) || op.code == ir::Opcode::fetch || op.code == ir::Opcode::statement) continue;
    fmt::print("no kernel had the op {}\n", op.name);
    covered = false;
  }
  return covered;
}

}  // namespace
}  // namespace tegula::fuzz

int main(int argc, char** argv) try {
  tegula::fuzz::Settings settings;
  CLI::App app("Compares random kernels on the cpu, on simulated devices and after each pass with the interpreter.");
  app.add_option("--seed", settings.seed, "The first case; each further case adds 1")->capture_default_str();
  auto* count = app.add_option("--count", settings.count, "How many cases to run")->capture_default_str();
  app.add_option("--seconds", settings.seconds, "How long to run")->excludes(count);
  app.add_flag("--print", settings.print, "Show each case's IR and arguments");
  app.add_flag("--passes-only", settings.passes_only, "Generate no machine code");
  app.add_flag("--simulated-only", settings.simulated_only, "Leave out the cpu and its passes");
  app.add_flag("--products-only", settings.products_only, "Draw only tiled products, with the ops around them");
  app.add_option("--gpu", settings.gpu, "Check only this device; or, with nvrtc, only that the CUDA source compiles");
  CLI11_PARSE(app, argc, argv);
  try {
    if (settings.gpu == "nvrtc") tegula::gpu::CudaCompiler{90, tegula::fuzz::any_driver};
    else if (!settings.gpu.empty()) tegula::Device{settings.gpu};
  } catch (const tegula::Error& error) {
    fmt::print("skipped: {}\n", error.what());
    return 77;
  }

  // Random kernels are of no use in the user's cache.
  std::string cache = std::filesystem::temp_directory_path() / "tegula-fuzz-XXXXXX";
  if (mkdtemp(cache.data()) == nullptr) throw std::system_error(errno, std::generic_category(), cache);
  setenv("TEGULA_CACHE_DIR", cache.c_str(), 1);
  const bool passed = tegula::fuzz::fuzz(settings, cache);
  std::filesystem::remove_all(cache);
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s%s\n", tegula::fuzz::crash_message.c_str(), error.what());
  return 1;
}
