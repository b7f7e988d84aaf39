#include "tegula/tune.hpp"

#include <optional>

#include "api/device.hpp"
#include "base/shape.hpp"
#include "ir/text.hpp"
#include "runtime/private_arguments.hpp"
#include "runtime/program.hpp"
#include "runtime/tuning.hpp"

namespace tegula {
namespace {

using detail::Internals;
using runtime::Launch;
using runtime::PrivateArguments;
using Arguments = std::vector<detail::Argument>;

// A product of matrices with this many elements in all takes the interpreter about a second.
constexpr int64_t most_interpreted_elements = int64_t{1} << 20;

Launch launch_of(const Device& device, const Kernel& kernel, const Arguments& arguments, Location where) {
  return Internals::program(kernel)->bind(*Internals::backend(device), arguments, where);
}

void run(const Device& device, const Launch& launch) {
  Internals::backend(device)->run({&launch, 1}, device.threads());
}

// The candidates count by their IR, so that an edited one is tried and verified again.
std::string key_of(const Device& device, const std::vector<Kernel>& candidates, const Arguments& arguments) {
  std::string code, shapes;
  for (const Kernel& candidate : candidates) {
    try {
      code += ir::print(launch_of(device, candidate, arguments, {}).executable->module, ir::Style::canonical);
    } catch (const Error&) {
      code += "refused\n";
    }
  }
  for (const Buffer* buffer : runtime::buffers_of(arguments))
    if (buffer != nullptr) shapes += fmt::format(" {}{}", buffer->dtype(), shape_text(buffer->shape()));
  return runtime::tuning_key(*Internals::backend(device), device.threads(),
                             fmt::format("kernel {} {}{}", candidates[0].name(), runtime::digest(code), shapes));
}

Device reference_device(const Device& device, const Arguments& arguments) {
  int64_t elements = 0;
  for (const Buffer* buffer : runtime::buffers_of(arguments)) elements += buffer != nullptr ? buffer->size() : 0;
  if (elements <= most_interpreted_elements) return api::interpreter();
  return Internals::make<Device>(Internals::backend(device), 1);
}

Tuning::Trial try_candidate(const Device& device, const Kernel& candidate, const PrivateArguments& copy,
                            const PrivateArguments& expected, Location where) try {
  const Launch launch = launch_of(device, candidate, copy.arguments(), where);
  copy.restore_all();
  run(device, launch);
  if (std::string difference = copy.difference_from(expected); !difference.empty()) return {0, std::move(difference)};
  const auto reset = [&] { copy.restore_inputs(); };
  return {runtime::time_launches(*Internals::backend(device), {&launch, 1}, device.threads(), reset), {}};
} catch (const Error& error) {
  return {0, error.what()};
}

std::string record_of(const std::vector<Kernel>& candidates, size_t index) {
  return fmt::format("{}: {}", index, candidates[index].name());
}

}  // namespace

Tuning detail::tune(DeviceAt at, const std::vector<Kernel>& candidates, const Arguments& arguments) {
  const auto& [device, where] = at;
  if (candidates.empty()) fail(ErrorKind::argument, where, "tune needs at least one candidate");
  for (const Buffer* buffer : runtime::buffers_of(arguments))
    if (buffer != nullptr && Internals::state(*buffer) == nullptr)
      fail(ErrorKind::argument, where, "tune got a Buffer that was moved from");
  const std::string key = key_of(device, candidates, arguments);
  const std::optional<std::string> record = runtime::tuned(key);
  for (size_t index = 0; index < candidates.size(); ++index)
    if (record == record_of(candidates, index)) return {index, {}, {}};

  const Device reference = reference_device(device, arguments);
  const Launch first = launch_of(reference, candidates[0], arguments, where);
  const PrivateArguments expected(arguments, first.executable->module), copy(arguments, first.executable->module);
  run(reference, launch_of(reference, candidates[0], expected.arguments(), where));

  Tuning tuning{0, {}, fmt::format("\"{}\" on {}, with one thread", candidates[0].name(), reference.name())};
  std::optional<double> best_ms;
  std::string rejections;
  for (const Kernel& candidate : candidates) {
    const Tuning::Trial trial = try_candidate(device, candidate, copy, expected, where);
    if (!trial.rejection.empty()) {
      rejections += fmt::format("\n  \"{}\": {}", candidate.name(), trial.rejection);
    } else if (!best_ms || trial.milliseconds < *best_ms) {
      best_ms = trial.milliseconds;
      tuning.winner = tuning.trials.size();
    }
    tuning.trials.push_back(trial);
  }
  if (!best_ms)
    fail(ErrorKind::fault, where, "no candidate gives on {} the result of {}:{}", device.name(), tuning.reference,
         rejections);
  runtime::keep_tuned(key, record_of(candidates, tuning.winner));
  return tuning;
}

}  // namespace tegula
