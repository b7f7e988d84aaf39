// A GPU as the runtime sees it.

#include <algorithm>
#include <bit>
#include <charconv>
#include <mutex>

#include "backends/gpu/drivers/memory.hpp"
#include "backends/gpu/drivers/nvml.hpp"
#include "backends/gpu/gpu.hpp"
#include "backends/gpu/pipeline.hpp"
#include "backends/gpu/reports.hpp"
#include "base/settings.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"
#include "passes/vectorise/vectorise.hpp"
#include "runtime/profile.hpp"

namespace tegula::gpu {
namespace {

// Past these, each block runs several tasks in turn.
constexpr int64_t most_blocks = int64_t{1} << 30;
constexpr int64_t most_workspace_bytes = int64_t{256} << 20;

constexpr int64_t longest_tma_stride = int64_t{1} << 40;

struct Code final : runtime::Code {
  Program program;
  std::shared_ptr<const Kernels> kernels;
  // For arguments whose strides or extents no bulk copy can take.
  mutable std::once_flag has_substitute;
  mutable std::shared_ptr<const runtime::Code> substitute;
};

std::optional<Call::Tensor> tensor_of(const TensorMap& box, std::span<const Word> words) {
  Call::Tensor tensor{box, words[box.word]};
  for (int64_t at = 0; at < box.rank; ++at) {
    const std::span<const Word> of_axis = words.subspan(box.word + 1 + box.axes[at]);
    const int64_t extent = box.inner_extents[at] != 0 ? box.inner_extents[at] : of_axis[0] / box.scales[at];
    const int64_t stride =
        at == 0 || extent == 1 ? vector_bytes : of_axis[box.argument_rank] * box.scales[at] * box.element_bytes;
    if (extent < 1 || extent > longest_tma_axis || stride < 0 || stride >= longest_tma_stride ||
        stride % vector_bytes != 0)
      return std::nullopt;
    std::tie(tensor.extents[at], tensor.strides[at]) = std::pair(extent, stride);
  }
  return tensor;
}

template <class Item>
void append(std::string& bytes, const std::vector<Item>& items) {
  const size_t count = items.size();
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count)
      .append(reinterpret_cast<const char*>(items.data()), count * sizeof(Item));
}

template <class Item>
void take(std::string_view& bytes, std::vector<Item>& items) {
  size_t count = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&count), sizeof count));
  items.resize(count);
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(items.data()), count * sizeof(Item)));
}

// One phase of a launch, which has tasks.
struct Phase {
  const runtime::Launch& launch;
  size_t index;
  bool is_independent;  // of all the phases since the last that is not, and of that one
  bool next_is_independent = false;
};

// If all the launches that another is independent of have no tasks, it must wait in their place.
void each_phase(std::span<const runtime::Launch> launches, const auto& visit) {
  bool has_waited = false;
  std::optional<Phase> latest;
  for (const runtime::Launch& launch : launches) {
    bool is_independent = has_waited &= launch.is_independent;
    for (size_t index = 0; index < launch.tasks.size(); ++index) {
      if (launch.tasks[index] == 0) continue;
      if (latest) visit(Phase{latest->launch, latest->index, latest->is_independent, is_independent});
      latest.emplace(launch, index, std::exchange(is_independent, false));
      has_waited = true;
    }
  }
  if (latest) visit(*latest);
}

// The record is begun while the device works. Its clock is set against the host's by the end of the last call.
void note_times(const runtime::Backend& backend, std::span<const runtime::Launch> launches, Stream& stream,
                int64_t start) {
  runtime::profile::Run recorded(backend, launches, 1, start);
  size_t calls = 0;
  each_phase(launches, [&](const Phase& /*phase*/) { ++calls; });
  stream.finish();
  const int64_t finished = runtime::profile::now();
  const std::vector<std::pair<int64_t, int64_t>> times = stream.times(calls);
  const int64_t offset = finished - (times.empty() ? 0 : times.back().second);
  auto first = times.begin();
  for (const runtime::Launch& launch : launches) {
    const auto end = first + std::ssize(launch.tasks) - std::ranges::count(launch.tasks, 0);
    if (first == end) recorded.end_launch(0, 0);
    else recorded.end_launch(first->first + offset, end[-1].second + offset);
    first = end;
  }
}

Target target_of(const Driver& driver) {
  Target target = driver.dialect.target();
  target.capacities[static_cast<size_t>(Space::global)] = driver.memory_bytes;
  return target;
}

class Backend final : public runtime::Backend {
 public:
  Backend(std::string name, std::unique_ptr<Driver> driver)
      : runtime::Backend(std::move(name), target_of(*driver)),
        pool_(std::make_shared<Pool>(std::move(driver))),
        memory_(*this, *pool_) {}

  runtime::DeviceMemory* memory() const override { return &memory_; }
  std::string cache_key() const override { return fmt::format("{} {}", driver().dialect.key(), driver().version); }
  // PoCL takes seconds for each kernel, and gains little.
  bool gains_from_fixed_numbers() const override { return driver().dialect.is_cuda(); }

  int64_t panel_width(DType /*type*/) const override { return 0; }

  // A cached binary is the arguments, the phases, the boxes, whether they report and print, the name, and the
  // driver's code.
  std::string compile(const ir::Module& module) const override {
    const Program program = generate(module, driver().dialect);
    if (environment_flag("TEGULA_DUMP_SOURCE")) fmt::print(stderr, "{}\n", program.code);
    std::string bytes;
    append(bytes, program.arguments);
    append(bytes, program.phases);
    append(bytes, program.boxes);
    return fmt::format("{}{:d}{:d}{}\n{}", bytes, program.reports, program.prints, program.name,
                       driver().compile(program.code));
  }

  std::shared_ptr<const runtime::Code> load(std::string_view binary) const override {
    auto code = std::make_shared<Code>();
    Program& program = code->program;
    take(binary, program.arguments);
    take(binary, program.phases);
    take(binary, program.boxes);
    program.reports = binary[0] == '1';
    program.prints = binary[1] == '1';
    program.name = binary.substr(2, binary.find('\n') - 2);
    program.code = binary.substr(binary.find('\n') + 1);
    code->kernels = driver().load(program);
    program.code = {};
    return code;
  }

  ir::Remarks remarks(const runtime::Executable& executable) const override {
    ir::Module module = ir::clone(executable.module);
    passes::inline_calls(module);
    ir::Remarks remarks = passes::vectorise(module, passes::VectorUnit(target()));
    if (driver().dialect.has_tensor_cores()) generate(executable.module, driver().dialect, &remarks);
    return remarks;
  }

  void run(std::span<const runtime::Launch> launches, int /*threads*/) const override {
    const int64_t start = driver().dialect.is_timed ? runtime::profile::now() : 0;
    const OnStream* scope = OnStream::current(*pool_);
    const std::shared_ptr<Pool::Lane> lane = pool_->lease();
    if (scope != nullptr && scope->capture) return add_to_graph(launches, *lane->stream, *scope->capture);

    std::vector<size_t> moved;
    Replays::Entry& entry = lane->replays.entry_for(launches, scope != nullptr && scope->stream.asserts, moved);
    if (entry.recording) {
      // If this fails half way, the recording is of no use.
      std::unique_ptr<Recording> recording = std::move(entry.recording);
      move_calls(launches, moved, extras_of(*lane, entry.reports), *recording);
      entry.recording = std::move(recording);
    } else {
      entry.reports = any(launches, entry.asserts ? &Program::prints : &Program::reports);
      equip(*lane, workspace_bytes(launches), entry.reports);
      std::vector<Call> calls = calls_of(launches, extras_of(*lane, entry.reports));
      if (entry.has_run) entry.recording = lane->stream->record(std::move(calls));
      else lane->stream->launch(calls);
      entry.has_run = true;
    }
    if (entry.recording) entry.recording->launch();
    if (driver().dialect.is_timed) note_times(*this, launches, *lane->stream, start);
    if (!entry.reports) return lane->finish();
    std::vector<const runtime::Launch*> steps;
    each_phase(launches, [&](const Phase& phase) { steps.push_back(&phase.launch); });
    read_report(take_report(*lane), steps);
  }

  const Pool& pool() const { return *pool_; }

 private:
  const Driver& driver() const { return pool_->driver(); }

  // What all the calls of one list take beside their own arguments.
  struct Extras {
    std::byte *workspace, *report;
  };

  static Extras extras_of(const Pool::Lane& lane, bool reports) {
    return {lane.workspace.get(), reports ? lane.report.get() : nullptr};
  }

  static bool any(std::span<const runtime::Launch> launches, bool Program::* property) {
    return std::ranges::any_of(launches, [&](const runtime::Launch& launch) {
      return static_cast<const Code&>(*launch.executable->code).program.*property;
    });
  }

  std::vector<Call> calls_of(std::span<const runtime::Launch> launches, Extras extras) const {
    std::vector<Call> calls;
    each_phase(launches, [&](const Phase& phase) { calls.push_back(call_of(phase, extras, calls.size())); });
    return calls;
  }

  void move_calls(std::span<const runtime::Launch> launches, std::span<const size_t> moved, Extras extras,
                  Recording& recording) const {
    if (moved.empty()) return;
    size_t index = 0;
    each_phase(launches, [&](const Phase& phase) {
      if (std::ranges::binary_search(moved, static_cast<size_t>(&phase.launch - launches.data())))
        recording.replace(index, call_of(phase, extras, index));
      ++index;
    });
  }

  // No host reads a report after the graph's replays, and they must not share the lane's workspace.
  void add_to_graph(std::span<const runtime::Launch> launches, Stream& stream, Capture& capture) const {
    if (any(launches, &Program::prints))
      fail(ErrorKind::unsupported, "a CUDA graph cannot capture a kernel that prints");
    const int64_t bytes = workspace_bytes(launches);
    const std::vector<Call> calls = calls_of(launches, {bytes > 0 ? room_for(bytes).get() : nullptr, nullptr});
    for (const Call& call : calls) capture.keep(call.kernels);
    stream.launch(calls);
  }

  // Bulk copies need aligned arguments, so a kernel that is told nothing of alignment has none.
  const Code& code_of(const runtime::Launch& launch) const {
    const auto& code = static_cast<const Code&>(*launch.executable->code);
    if (std::ranges::all_of(code.program.boxes,
                            [&](const TensorMap& box) { return tensor_of(box, launch.words).has_value(); }))
      return code;
    std::call_once(code.has_substitute, [&] {
      ir::Module module = ir::clone(launch.executable->module);
      for (ir::Parameter& parameter : module.parameters) parameter.aligned = false;
      code.substitute = code_for(module);
    });
    return static_cast<const Code&>(*code.substitute);
  }

  int64_t blocks_for(const PhaseShape& shape, int64_t tasks) const {
    int64_t most =
        shape.workspace_bytes == 0 ? most_blocks : std::max<int64_t>(most_workspace_bytes / shape.workspace_bytes, 1);
    if (shape.resident > 0) most = std::min(most, shape.resident * driver().dialect.processors);
    return std::min(tasks / shape.tasks, round_up(most, shape.cluster));
  }

  int64_t workspace_bytes(std::span<const runtime::Launch> launches) const {
    int64_t bytes = 0;
    each_phase(launches, [&](const Phase& phase) {
      const PhaseShape& shape = code_of(phase.launch).program.phases[phase.index];
      bytes = std::max(bytes, blocks_for(shape, phase.launch.tasks[phase.index]) * shape.workspace_bytes);
    });
    return bytes;
  }

  // It is the list's call at this index.
  Call call_of(const Phase& called, Extras extras, size_t index) const {
    const auto& [launch, phase, is_independent, next_is_independent] = called;
    const Code& code = code_of(launch);
    const PhaseShape& shape = code.program.phases[phase];
    Call call{code.kernels, phase, shape, blocks_for(shape, launch.tasks[phase]), {}};
    for (const TensorMap& box : code.program.boxes)
      if (const std::optional<Call::Tensor> tensor = box.phase == phase ? tensor_of(box, launch.words) : std::nullopt)
        call.tensors.push_back(*tensor);
    call.arguments.reserve(code.program.arguments.size() + 5);
    for (const auto& [word, is_address, type] : code.program.arguments) {
      Word bits = 0;
      write_word(reinterpret_cast<std::byte*>(&bits), is_address ? i64 : type, launch.words[word]);
      call.arguments.push_back({bits, is_address});
    }
    call.arguments.insert(call.arguments.end(), {{launch.tasks[phase], false},
                                                 {std::bit_cast<Word>(extras.workspace), true},
                                                 {std::bit_cast<Word>(extras.report), true},
                                                 {static_cast<Word>(index + 1), false}});
    const Dialect& dialect = driver().dialect;
    // The profiler times each kernel alone, and all share one workspace.
    const bool overlaps = is_independent && !dialect.is_timed && shape.workspace_bytes == 0;
    // No kernel may start before all the work ahead of the list has ended, since it may read weights at once.
    const bool next_waits = !next_is_independent && !dialect.is_timed && index > 0;
    if (dialect.starts_early())
      call.arguments.push_back(
          {(overlaps ? Order::independent : 0) | (next_waits ? Order::next_waits : 0) | (index == 0 ? Order::first : 0),
           false});
    return call;
  }

  std::shared_ptr<std::byte> room_for(int64_t bytes) const {
    std::shared_ptr<std::byte> memory = pool_->allocate(bytes);
    if (!memory)
      fail(ErrorKind::device, "a kernel requires {} bytes of global memory for its tiles, but {} has {} free", bytes,
           name(), pool_->free_bytes());
    return memory;
  }

  void equip(Pool::Lane& lane, int64_t workspace_bytes, bool reports) const {
    if (workspace_bytes > lane.workspace_bytes) {
      lane.replays.forget_recordings();
      std::tie(lane.workspace, lane.workspace_bytes) = std::pair(room_for(workspace_bytes), workspace_bytes);
    }
    if (!reports || lane.report) return;
    lane.report = room_for(report_words * sizeof(Word));
    lane.stream->clear(lane.report.get(), report_words * sizeof(Word));
  }

  // Leaves it all zeros.
  static std::vector<Word> take_report(const Pool::Lane& lane) {
    std::vector<Word> words;
    const auto fetch = [&](int64_t count) {
      words.resize(count);
      lane.stream->download(reinterpret_cast<std::byte*>(words.data()), lane.report.get(), count * bytes_of(i64));
      lane.stream->finish();
    };
    fetch(first_print);
    if (words[printed_words] > 0) fetch(std::min(first_print + words[printed_words], report_words));
    if (words[printed_words] > 0 || words[fault_step] != 0)
      lane.stream->clear(lane.report.get(), std::ssize(words) * bytes_of(i64));
    return words;
  }

  std::shared_ptr<Pool> pool_;
  mutable Memory memory_;
};

std::string_view name_of(Platform platform) { return platform == Platform::cuda ? "cuda" : "opencl"; }
int count_devices(Platform platform) {
  return platform == Platform::cuda ? count_cuda_devices() : count_opencl_devices();
}
std::string suffix_of(int index) { return index == 0 ? "" : fmt::format(":{}", index); }

// Nothing unless the text is the prefix and then a number.
std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  int number = 0;
  const auto [end, error] =
      std::from_chars(text.data() + std::min(prefix.size(), text.size()), text.data() + text.size(), number);
  return text.starts_with(prefix) && error == std::errc() && end == text.data() + text.size() && number >= 0
             ? std::optional(number)
             : std::nullopt;
}

std::unique_ptr<Driver> open(Platform platform, const std::string& suffix) {
  const int count = count_devices(platform), index = suffix.empty() ? 0 : number_after(":", suffix).value_or(count);
  if (index >= count)
    fail(ErrorKind::device, "there is no device \"{0}{1}\": {0} has {2}, numbered from 0", name_of(platform), suffix,
         count);
  return platform == Platform::cuda ? open_cuda(index) : open_opencl(index);
}

thread_local const OnStream* innermost = nullptr;

}  // namespace

OnStream::OnStream(const runtime::Backend& backend, const CudaStream& given) : stream(given), outer_(innermost) {
  if (!backend.name().starts_with(name_of(Platform::cuda)))
    fail(ErrorKind::argument, "a CUDA stream needs a CUDA device, got {}", backend.name());
  pool_ = &static_cast<const Backend&>(backend).pool();
  capture = pool_->driver().capture_on(stream.handle);
  innermost = this;
}

OnStream::~OnStream() { innermost = outer_; }
const OnStream* OnStream::current(const Pool& pool) {
  return innermost != nullptr && innermost->pool_ == &pool ? innermost : nullptr;
}

std::shared_ptr<runtime::Backend> make_backend(Platform platform, const std::string& suffix, bool allows_tf32) {
  std::unique_ptr<Driver> driver = open(platform, suffix);
  driver->dialect.uses_tf32 = allows_tf32 && driver->dialect.has_tensor_cores();
  driver->dialect.is_timed = runtime::profile::is_on();
  return std::make_shared<Backend>(
      fmt::format("{}{}", name_of(platform), suffix_of(number_after(":", suffix).value_or(0))), std::move(driver));
}

std::string describe(Platform platform, const std::string& suffix) { return open(platform, suffix)->description; }

detail::Sensors sensors_of(Platform platform, const std::string& suffix) {
  const std::unique_ptr<Driver> driver = open(platform, suffix);
  const detail::Readings fixed{.model = driver->model,
                               .driver = driver->installed_release,
                               .memory_bytes = static_cast<double>(driver->memory_bytes)};
  return [fixed, bus = driver->bus] {
    detail::Readings readings = fixed;
    if (!bus.empty()) read_nvml(bus, readings);
    return readings;
  };
}

std::vector<std::string> suffixes(Platform platform) {
  std::vector<std::string> all = {""};
  try {
    for (int index = 1; index < count_devices(platform); ++index) all.push_back(suffix_of(index));
  } catch (const Error& /*missing*/) {
    return all;  // `describe` gives the reason
  }
  return all;
}

std::string emit_source(const ir::Module& module, Platform platform, const std::string& architecture) {
  if (platform == Platform::opencl) return generate(module, {}).code;
  const std::optional<int> number =
      architecture.empty() || architecture == "sm_90a" ? 90 : number_after("sm_", architecture);
  if (number.value_or(0) < 50)
    fail(ErrorKind::argument, "expected a CUDA architecture such as sm_80 or sm_90a, got '{}'", architecture);
  return generate(module, Dialect::cuda(number.value())).code;
}

}  // namespace tegula::gpu
