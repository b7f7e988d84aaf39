// tegula bench

#include <algorithm>
#include <chrono>

#include "commands.hpp"
#include "inputs.hpp"
#include "json.hpp"
#include "running.hpp"
#include "tensor.hpp"

namespace tegula::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// The time of each run, sorted.
std::vector<double> time_runs(const Model& model, const Tensors& inputs, std::size_t least_runs, double total_ms) {
  constexpr std::size_t most_runs = 10'000;
  // A GPU's inputs and outputs stay in its memory.
  std::optional<Queue> queue;
  if (model.device().target().kind == DeviceKind::gpu) queue.emplace(model.device());
  const Tensors outputs = queue ? model.make_outputs(inputs) : Tensors();
  std::vector<double> times;
  const auto begin = Clock::now();
  while (times.size() < least_runs || (times.size() < most_runs && milliseconds_since(begin) < total_ms)) {
    const auto start = Clock::now();
    if (queue) model.run(*queue, inputs, outputs).wait();
    else model.run(inputs);
    times.push_back(milliseconds_since(start));
  }
  std::ranges::sort(times);
  return times;
}

// Not from getrusage, whose peak includes that of the process that started this one.
double peak_resident_mb() { return system_figure("/proc/self/status", "VmHWM:") / 0x1p20; }

}  // namespace

void bench(const Arguments& arguments) {
  auto start = Clock::now();
  const Model model(arguments.file, arguments.options);
  double compile_ms = milliseconds_since(start);

  Tensors inputs = read_inputs(model, arguments);
  add_random_inputs(model, parse_shapes(model, arguments.shapes), inputs);

  start = Clock::now();
  const std::optional<double> modelled_ms = run_once(model, inputs).modelled_ms;
  compile_ms += milliseconds_since(start);

  // A modelled time is the same on every run.
  if (!modelled_ms) time_runs(model, inputs, 1, 200);  // to warm up
  const std::vector<double> times = modelled_ms ? std::vector{*modelled_ms} : time_runs(model, inputs, 10, 1000);
  const double median_ms = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  const double p99_ms = times[(times.size() * 99 - 1) / 100];
  const Device& device = model.device();
  const DeviceStatistics statistics = device.statistics();

  if (arguments.json) {
    Json input_shapes = Json::object();
    for (const auto& [name, buffer] : inputs) input_shapes[name] = buffer.shape();
    print_json({{"device", device.name()},
                {"threads", device.threads()},
                {"shapes", input_shapes},
                {"modelled", modelled_ms.has_value()},
                {"runs", times.size()},
                {"median_ms", median_ms},
                {"min_ms", times.front()},
                {"p99_ms", p99_ms},
                {"compile_ms", compile_ms},
                {"peak_rss_mb", peak_resident_mb()},
                {"kernels_compiled", statistics.kernels_compiled},
                {"kernels_loaded", statistics.kernels_loaded}});
    return;
  }
  say("Device   {}, threads {}", device.name(), device.threads());
  for (const auto& [name, buffer] : inputs) say("Input    {}: {}", name, type_text(buffer));
  if (modelled_ms) say("Latency  {:.6g} ms, modelled", *modelled_ms);
  else
    say("Latency  median {:.3f} ms, min {:.3f} ms, p99 {:.3f} ms, of {} runs", median_ms, times.front(), p99_ms,
        times.size());
  say("Compile  {:.0f} ms to the first result; kernels compiled {}, loaded from the cache {}", compile_ms,
      statistics.kernels_compiled, statistics.kernels_loaded);
  say("Memory   {:.0f} MB at the peak", peak_resident_mb());
}

}  // namespace tegula::cli
