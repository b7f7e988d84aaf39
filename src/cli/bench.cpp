// tegula bench

#include <algorithm>
#include <array>
#include <chrono>

#include "commands.hpp"
#include "generation.hpp"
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

struct Generated {
  double prefill_ms, decode_ms;
  std::vector<std::int64_t> tokens;
};

Generated generate(const Model& model, const Arguments& arguments) {
  // Every vocabulary has these.
  constexpr std::int64_t distinct_tokens = 100;
  std::vector<std::int64_t> prompt(arguments.prompt_tokens);
  for (std::int64_t index = 0; index < arguments.prompt_tokens; ++index) prompt[index] = index % distinct_tokens;
  Generation generation(model);
  auto start = Clock::now();
  std::vector<std::int64_t> tokens = {generation.feed(prompt)};
  const double prefill_ms = milliseconds_since(start);
  start = Clock::now();
  while (std::ssize(tokens) <= arguments.new_tokens) tokens.push_back(generation.feed({tokens.back()}));
  return {prefill_ms, milliseconds_since(start), std::move(tokens)};
}

// The first generation compiles the kernels, and the median of the next three counts.
void bench_generation(const Model& model, const Arguments& arguments, Clock::time_point start) {
  if (model.device().target().kind == DeviceKind::sim) throw UsageError("--generate needs a real device");
  const std::vector<std::int64_t> tokens = generate(model, arguments).tokens;
  const double first_ms = milliseconds_since(start);
  std::array<Generated, 3> runs;
  for (Generated& run : runs) run = generate(model, arguments);
  const auto per_second = [&](int count, double Generated::* ms) {
    std::ranges::sort(runs, {}, ms);
    return count * 1000.0 / runs[1].*ms;
  };
  const double prefill = per_second(arguments.prompt_tokens, &Generated::prefill_ms);
  const double decode = per_second(arguments.new_tokens, &Generated::decode_ms);
  if (arguments.json)
    return print_json({{"device", model.device().name()},
                       {"threads", model.device().threads()},
                       {"prefill_tokens_per_second", prefill},
                       {"decode_tokens_per_second", decode},
                       {"tokens", tokens},
                       {"compile_ms", first_ms},
                       {"peak_rss_mb", peak_resident_mb()}});
  say("Device   {}, threads {}", model.device().name(), model.device().threads());
  say("Prefill  {:.1f} tokens/s, on a prompt of {}", prefill, arguments.prompt_tokens);
  say("Decode   {:.1f} tokens/s, over {}", decode, arguments.new_tokens);
  say("Compile  {:.0f} ms to the end of the first generation", first_ms);
  say("Memory   {:.0f} MB at the peak", peak_resident_mb());
}

}  // namespace

void bench(const Arguments& arguments) {
  auto start = Clock::now();
  const Model model(arguments.file, arguments.options);
  if (arguments.new_tokens > 0) return bench_generation(model, arguments, start);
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
