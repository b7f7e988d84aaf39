// bench_task_times MODEL THREADS NAME=EXTENTxEXTENT...
//
// Runs a model with the schedules for so many threads, but one task at a time, and prints each task's time as JSON.
// many_cores.py replays them. The linker sends the library's calls of run_on_team here: see CMakeLists.txt.

#include <nlohmann/json.hpp>
#include <sstream>

#include "runtime/threads/team.hpp"
#include "tegula/model.hpp"
#include "timing.hpp"

namespace {

namespace tg = tegula;
using tg::runtime::TeamPhase;
using tg::runtime::TeamWork;

constexpr int runs = 5, empty_phases = 10000;

// Of the run that is being recorded, if any: for each phase, each task's milliseconds.
using Times = std::vector<std::vector<double>>;
Times* recorded = nullptr;

}  // namespace

void real_run_on_team(std::span<const TeamPhase> phases, TeamWork& work, int threads) asm("__real_" RUN_ON_TEAM);
void recording_run_on_team(std::span<const TeamPhase> phases, TeamWork& work, int threads) asm("__wrap_" RUN_ON_TEAM);

void recording_run_on_team(std::span<const TeamPhase> phases, TeamWork& work, int threads) {
  if (recorded == nullptr) return real_run_on_team(phases, work, threads);
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    std::vector<double>& own = recorded->emplace_back();
    for (int64_t task = 0; task < phases[phase].tasks; ++task)
      own.push_back(bench::milliseconds_of([&] { work.run(phase, task, task + 1); }));
    work.leave();
    work.end(phase);
  }
}

namespace {

// Between two threads. Each task is long enough that the other thread takes its own, and that time is taken off.
double barrier_ms() {
  constexpr auto task_time = std::chrono::microseconds(2);
  struct Spin final : TeamWork {
    void run(size_t /*phase*/, int64_t first, int64_t last) override {
      const auto end = std::chrono::steady_clock::now() + each * (last - first);
      while (std::chrono::steady_clock::now() < end) {
      }
    }
    std::chrono::microseconds each{};
  } work;
  work.each = task_time;
  const std::vector<TeamPhase> phases(empty_phases, {2});
  const double phase_ms = bench::median_ms([&] { real_run_on_team(phases, work, 2); }) / empty_phases;
  return phase_ms - std::chrono::duration<double, std::milli>(task_time).count();
}

// Integers are ones, which suits both tokens and masks. Floats are zeros, as no kernel's time depends on them.
tg::Buffer input_of(tg::DType type, const tg::Shape& shape) {
  const tg::Buffer zeros(shape, type);
  return type == tg::i64 ? tg::Buffer(std::vector<int64_t>(zeros.size(), 1), shape) : zeros;
}

// A decoder takes its cache back, and a mask that is one longer.
void feed_back(const tg::Tensors& outputs, tg::Tensors& inputs) {
  constexpr std::string_view present = "present";
  bool has_cache = false;
  for (const auto& [name, buffer] : outputs)
    if (name.starts_with(present)) {
      inputs.at("past_key_values" + name.substr(present.size())) = buffer;
      has_cache = true;
    }
  if (has_cache) inputs.at("attention_mask") = input_of(tg::i64, {1, inputs.at("attention_mask").size() + 1});
}

}  // namespace

int main(int count, char** words) try {
  const tg::Model model(words[1], {.device = "cpu", .threads = std::stoi(words[2]), .expects_new_shapes = false});
  tg::Tensors inputs;
  for (const std::string word : std::span(words, count).subspan(3)) {
    const std::string name = word.substr(0, word.find('='));
    std::istringstream extents(word.substr(name.size() + 1));
    tg::Shape shape;
    for (std::string extent; std::getline(extents, extent, 'x');) shape.push_back(std::stoll(extent));
    inputs.emplace(name, input_of(std::ranges::find(model.inputs(), name, &tg::TensorInfo::name)->dtype, shape));
  }
  for (int warm_up = 0; warm_up < 2; ++warm_up) feed_back(model.run(inputs), inputs);

  nlohmann::json all_runs;
  for (int run = 0; run < runs; ++run) {
    Times times;
    recorded = &times;
    tg::Tensors outputs;
    const double whole_ms = bench::milliseconds_of([&] { outputs = model.run(inputs); });
    recorded = nullptr;
    feed_back(outputs, inputs);
    all_runs.push_back({{"whole_ms", whole_ms}, {"phases", times}});
  }
  const double clock_ms = bench::median_ms([] { bench::milliseconds_of([] {}); });
  std::cout << nlohmann::json{{"runs", all_runs}, {"barrier_ms", barrier_ms()}, {"clock_ms", clock_ms}} << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
