// All the kernels go into one module, where they share their microkernels. The launches are a table.

#include "backends/cpu/standalone/standalone.hpp"

#include <algorithm>

#include "backends/cpu/codegen/calls.hpp"
#include "backends/cpu/codegen/phase.hpp"
#include "backends/cpu/pipeline.hpp"
#include "backends/cpu/standalone/archive.hpp"
#include "backends/cpu/standalone/entry.hpp"

namespace tegula::cpu {
namespace {

using Functions = std::vector<LLVMValueRef>;

void refuse_needs_of_a_host(const ir::Module& lowered) {
  const auto check = [&](const ir::Op& op) {
    const auto refuse = [&](std::string_view what) {
      fail(ErrorKind::unsupported, op.location, "kernel \"{}\" cannot be compiled ahead of time: it has {}",
           lowered.kernel.name, what);
    };
    if (op.code == ir::Opcode::phase && !op.attributes.empty()) refuse("a gang");
    if (op.code == ir::Opcode::scratch && !op.operands.empty())
      refuse("a copy_async within one buffer, of a size that is not fixed");
  };
  ir::walk(*lowered.kernel.body, check);
  for (const ir::Function& function : lowered.functions) ir::walk(*function.body, check);
}

// Every kernel names its functions alike. The new names are for a profiler.
LLVMValueRef renamed(LLVMModuleRef module, const std::string& symbol, std::string_view prefix) {
  LLVMValueRef function = LLVMGetNamedFunction(module, symbol.c_str());
  const std::string name = fmt::format("{}.{}", prefix, symbol);
  LLVMSetValueName2(function, name.data(), name.size());
  LLVMSetLinkage(function, LLVMInternalLinkage);
  return function;
}

// It has a phase's parameters, and runs all the kernel's phases.
LLVMValueRef emit_launcher(const Emitter& caller, const ir::Module& lowered, const Functions& phases,
                           const ThreadTeam& team, size_t number) {
  const Emitter out(caller, fmt::format("kernel_{}.launch", number), phase_parameters);
  const Counts counts = emit_counts(out, lowered);
  out.return_if(!counts.are_accepted, [&] { team.fail(out, Status::extent); });
  for (size_t phase = 0; phase < phases.size(); ++phase) team.share(out, phases[phase], counts.tasks[phase]);
  return out.function();
}

// For each launch: its condition, its kernel, how many words it has, and those. A Number takes two places.
enum Column : std::uint8_t { condition, kernel = 2, word_count, first_word };

// `rows` gets where each launch starts, and then the end.
std::vector<Word> launch_table(const Standalone& program, Shape& rows) {
  std::vector<Word> table;
  const auto add = [&](Standalone::Number number) { table.insert(table.end(), {Word(number.value), number.plus}); };
  for (const Standalone::Launch& launch : program.launches) {
    rows.push_back(std::ssize(table));
    add(launch.condition);
    table.insert(table.end(), {Word(launch.kernel), std::ssize(launch.words)});
    std::ranges::for_each(launch.words, add);
  }
  rows.push_back(std::ssize(table));
  return table;
}

// As DefaultFloatMode does for kernels that run in this process: the threads are the caller's, in any mode.
void in_default_float_mode(const Emitter& out, const std::function<void()>& body) {
  if (!out.machine().is_x86()) {
    const Reg before = out.intrinsic("llvm.aarch64.get.fpcr", {}, {});
    out.intrinsic("llvm.aarch64.set.fpcr", {}, {out.number(0)});
    body();
    out.intrinsic("llvm.aarch64.set.fpcr", {}, {before});
    return;
  }
  constexpr Word default_mxcsr = 0x1f80;  // every exception is masked, and nothing else is set
  const Reg before = out.on_stack(i32, 1), wanted = out.on_stack(i32, 1);
  out.store(wanted, out.constant(default_mxcsr, i32), i32);
  out.intrinsic("llvm.x86.sse.stmxcsr", {}, {before});
  out.intrinsic("llvm.x86.sse.ldmxcsr", {}, {wanted});
  body();
  out.intrinsic("llvm.x86.sse.ldmxcsr", {}, {before});
}

// A function of a thread's words, of the run's values, of two places in the table of launches and of the thread's Host.
// It runs the launches between those places.
void emit_launches(const Emitter& out, const std::vector<Word>& entries, const Functions& launchers,
                   const ThreadTeam& team, int64_t word_bytes) {
  const Reg words = out.parameter(0), values = out.parameter(1), host = out.parameter(4);
  const Reg scratch = out.at(words, out.number(word_bytes), u8), table = out.table_of(entries, i64);
  const auto entry = [&](Reg place) { return out.load(out.at(table, place, i64), i64); };
  const auto number = [&](Reg place) { return out.load(out.at(values, entry(place), i64), i64) + entry(place + 1); };

  const Variable next = out.variable(out.parameter(2));
  const auto goes_on = [&] { return both(next.get() < out.parameter(3), !team.has_failed(out, host)); };
  out.loop_while(goes_on, [&] {
    const Reg row = next.get();
    const auto place = [&](Column column) { return row + static_cast<int64_t>(column); };
    const Reg count = entry(place(word_count)), chosen = entry(place(kernel));
    next.set(place(first_word) + count * 2);
    out.when(!equal(number(place(condition)), 0), [&] {
      out.loop(count,
               [&](Reg word) { out.store(out.at(words, word, i64), number(place(first_word) + word * 2), i64); });
      // A table of addresses would be data that the loader writes.
      for (size_t index = 0; index < launchers.size(); ++index)
        out.when(equal(chosen, index), [&] { out.call(launchers[index], {words, scratch, count, count, host}); });
    });
  });
}

// What each thread does. Its part of the workspace starts with the words of its launch.
class Work {
 public:
  Work(const Emitter& out, const Standalone& program, const Functions& launchers, const ThreadTeam& team,
       int64_t word_bytes)
      : out_(out), team_(team) {
    const Emitter launches(out, "launches", phase_parameters);
    emit_launches(launches, launch_table(program, rows_), launchers, team, word_bytes);
    launches_ = launches.function();
    std::tie(host_, words_) = team.join(out, out.parameter(0));
    values_ = out.at(out.parameter(0), out.number(program.arena_bytes), u8);
  }

  // The launches from `first` to `end`, among which are the first of these loops.
  void emit(size_t first, size_t end, std::span<const Standalone::Loop> loops) const {
    for (; !loops.empty() && loops[0].first < end; loops = loops.subspan(1)) {
      if (loops[0].first < first) continue;  // it is inside the one before
      launch(first, loops[0].first);
      repeat(loops[0], loops.subspan(1));
      first = loops[0].end;
    }
    launch(first, end);
  }

 private:
  Reg number(Standalone::Number given) const {
    return out_.load(out_.at(values_, out_.number(static_cast<int64_t>(given.value)), i64), i64) + given.plus;
  }

  void launch(size_t first, size_t end) const {
    if (first < end) out_.call(launches_, {words_, values_, out_.number(rows_[first]), out_.number(rows_[end]), host_});
  }

  void repeat(const Standalone::Loop& loop, std::span<const Standalone::Loop> later) const {
    const Variable left = out_.variable(number(loop.iterations));
    const auto goes_on = [&] {
      if (loop.goes_on != Standalone::Number())
        out_.when(left.get() > 0, [&] { left.set(left.get() * team_.agree_on(out_, host_, number(loop.goes_on))); });
      return both(left.get() > 0, !team_.has_failed(out_, host_));
    };
    out_.loop_while(goes_on, [&] {
      emit(loop.first, loop.end, later);
      left.set(left.get() - 1);
    });
  }

  const Emitter& out_;
  const ThreadTeam& team_;
  Shape rows_;
  LLVMValueRef launches_ = nullptr;
  Reg host_, words_, values_;
};

LLVMValueRef add_weights(LLVMModuleRef module, const std::string& bytes) {
  LLVMValueRef contents = LLVMConstStringInContext2(LLVMGetModuleContext(module), bytes.data(), bytes.size(), 1);
  LLVMValueRef weights = LLVMAddGlobal(module, LLVMTypeOf(contents), "weights");
  LLVMSetInitializer(weights, contents);
  LLVMSetGlobalConstant(weights, 1);
  LLVMSetLinkage(weights, LLVMInternalLinkage);
  LLVMSetAlignment(weights, workspace_alignment);
  return weights;
}

// Gives the size of the workspace.
int64_t emit_program(LLVMModuleRef module, const Machine& machine, Standalone& program) {
  std::vector<Functions> phases;
  int64_t scratch_bytes = 0, word_bytes = 0;
  for (ir::Module& kernel : program.kernels) {
    kernel = lowered_for(kernel, machine);
    refuse_needs_of_a_host(kernel);
    const Generated generated = emit_kernel(module, machine, kernel);
    scratch_bytes = std::max(scratch_bytes, generated.workspace_bytes);
    const std::string prefix = fmt::format("kernel_{}", phases.size());
    for (const ir::Function& function : kernel.functions)
      renamed(module, function_symbol(kernel, function.name), prefix);
    phases.emplace_back();
    for (size_t phase = 0; phase < generated.phases.size(); ++phase)
      phases.back().push_back(renamed(module, phase_symbol(phase), prefix));
  }
  for (const Standalone::Launch& launch : program.launches)
    word_bytes = std::max(word_bytes, round_up(std::ssize(launch.words) * bytes_of(i64), workspace_alignment));

  const ThreadTeam team(program.threads, round_up(values_end(program), workspace_alignment),
                        word_bytes + scratch_bytes);
  const Emitter work(module, machine, "work", "p", false);
  Functions launchers;
  for (const ir::Module& kernel : program.kernels)
    launchers.push_back(emit_launcher(work, kernel, phases[launchers.size()], team, launchers.size()));
  const Work each_thread(work, program, launchers, team, word_bytes);
  in_default_float_mode(work, [&] { each_thread.emit(0, program.launches.size(), program.loops); });
  emit_entry(module, machine, program, team, work.function(), add_weights(module, std::exchange(program.weights, {})));
  return team.end();
}

}  // namespace

Options standalone_options(const std::string& triple, const std::string& cpu) {
  return {triple.empty() ? triple : linkable_triple(triple), cpu};
}

Archive make_archive(Standalone program, const Options& options) {
  const Machine machine(options);
  Context context = new_context();
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext(program.name.c_str(), context.get());
  const int64_t workspace_bytes = emit_program(module, machine, program);
  const std::string object = translate(module, baseline_of(machine), Output::object);
  context.reset();  // it holds a copy of the weights
  return {archive_of(program.name + ".o", object), workspace_bytes,
          fmt::format("{} on {}", machine.cpu, machine.triple)};
}

}  // namespace tegula::cpu
