#include "tegula/tune.hpp"

#include <optional>

#include "api/device.hpp"
#include "base/shape.hpp"
#include "ir/text.hpp"
#include "runtime/launch/mirrored_launch.hpp"
#include "runtime/launch/private_arguments.hpp"
#include "runtime/launch/program.hpp"
#include "runtime/profile.hpp"
#include "runtime/progress.hpp"
#include "runtime/tuning/tuning.hpp"

namespace tegula {
namespace {

using detail::Internals;
using runtime::Launch;
using runtime::PrivateArguments;
using CallArguments = std::vector<detail::Argument>;

// A product of matrices with this many elements in all takes the interpreter about a second.
constexpr int64_t most_interpreted_elements = int64_t{1} << 20;

Launch launch_of(const Device& device, const Kernel& kernel, const CallArguments& arguments, Location where) {
  return Internals::program(kernel)->bind(*Internals::backend(device), arguments, where);
}

void run(const Device& device, const Launch& launch) {
  runtime::MirroredLaunch(*Internals::backend(device), launch).run(device.threads());
}

// The candidates count by their IR, so that an edited one is tried and verified again.
runtime::TuningKey key_of(const Device& device, const std::vector<Kernel>& candidates, const CallArguments& arguments) {
  std::string code;
  runtime::Progress progress("compiling candidates", candidates.size());
  for (const Kernel& candidate : candidates) {
    try {
      code += ir::print(launch_of(device, candidate, arguments, {}).executable->module, ir::Style::canonical);
    } catch (const Error&) {
      code += "refused\n";
    }
    progress.step();
  }
  runtime::TuningKey key(*Internals::backend(device), device.threads(), candidates[0].name());
  key.code = runtime::digest(code);
  for (const Buffer* buffer : runtime::buffers_of(arguments))
    if (buffer != nullptr) key.operands.push_back({buffer->dtype(), buffer->shape()});
  return key;
}

Device reference_device(const Device& device, const CallArguments& arguments) {
  int64_t elements = 0;
  for (const Buffer* buffer : runtime::buffers_of(arguments)) elements += buffer != nullptr ? buffer->size() : 0;
  if (elements <= most_interpreted_elements) return api::interpreter();
  return Internals::make<Device>(Internals::backend(device), 1);
}

// Adds the candidate's launch to `right`, or says why not.
std::string try_candidate(const Device& device, const Kernel& candidate, const PrivateArguments& copy,
                          const PrivateArguments& expected, Location where,
                          std::vector<std::vector<Launch>>& right) try {
  const Launch launch = launch_of(device, candidate, copy.arguments(), where);
  copy.restore_all();
  run(device, launch);
  std::string difference = copy.difference_from(expected);
  if (difference.empty()) right.push_back({launch});
  return difference;
} catch (const Error& error) {
  return error.what();
}

runtime::Winner record_of(size_t candidate) { return {{static_cast<int64_t>(candidate)}}; }

std::optional<size_t> recorded_winner(const runtime::TuningKey& key, const std::vector<Kernel>& candidates) {
  const std::optional<runtime::Winner> winner = runtime::tuned(key);
  const std::optional<std::string> old = tuned_in_version_1(key, [&] {
    std::string work = fmt::format("kernel {} {}", key.kernel, key.code);
    for (const auto& operand : key.operands) work += fmt::format(" {}{}", operand.dtype, shape_text(operand.shape));
    return work;
  });
  for (size_t index = 0; index < candidates.size(); ++index)
    if (winner ? winner == record_of(index) : old == fmt::format("{}: {}", index, candidates[index].name()))
      return index;
  return std::nullopt;
}

}  // namespace

Tuning detail::tune(DeviceAt at, const std::vector<Kernel>& candidates, const CallArguments& arguments) {
  const auto& [device, where] = at;
  if (candidates.empty()) fail(ErrorKind::argument, where, "tune needs at least one candidate");
  const runtime::profile::Call call("tune", candidates[0].name());
  for (const Buffer* buffer : runtime::buffers_of(arguments))
    if (buffer != nullptr && Internals::state(*buffer) == nullptr)
      fail(ErrorKind::argument, where, "tune got a Buffer that was moved from");
  const runtime::TuningKey key = key_of(device, candidates, arguments);
  if (const std::optional<size_t> winner = recorded_winner(key, candidates)) return {*winner, {}, {}};

  const Device reference = reference_device(device, arguments);
  const Launch first = launch_of(reference, candidates[0], arguments, where);
  const PrivateArguments expected(arguments, first.executable->module), copy(arguments, first.executable->module);
  run(reference, launch_of(reference, candidates[0], expected.arguments(), where));

  Tuning tuning{0, {}, fmt::format("\"{}\" on {}, with one thread", candidates[0].name(), reference.name())};
  std::vector<std::vector<Launch>> right;
  std::string rejections;
  runtime::Progress progress("checking candidates", candidates.size());
  for (const Kernel& candidate : candidates) {
    const std::string why = try_candidate(device, candidate, copy, expected, where, right);
    if (!why.empty()) rejections += fmt::format("\n  \"{}\": {}", candidate.name(), why);
    tuning.trials.push_back({0, why});
    progress.step();
  }
  if (right.empty())
    fail(ErrorKind::fault, where, "no candidate gives on {} the result of {}:{}", device.name(), tuning.reference,
         rejections);
  std::vector<runtime::MirroredLaunch> mirrored;
  for (std::vector<Launch>& launches : right)
    launches[0] = mirrored.emplace_back(*Internals::backend(device), launches[0]).launch();
  const std::vector<double> times = runtime::time_candidates(*Internals::backend(device), right, device.threads(), [&] {
    copy.restore_inputs();
    for (const runtime::MirroredLaunch& each : mirrored) each.upload();
  });
  auto time = times.begin();
  for (size_t index = 0; index < candidates.size(); ++index) {
    if (!tuning.trials[index].rejection.empty()) continue;
    if (time == std::ranges::min_element(times)) tuning.winner = index;
    tuning.trials[index].milliseconds = *time++;
  }
  runtime::keep_tuned(key, record_of(tuning.winner));
  return tuning;
}

}  // namespace tegula
