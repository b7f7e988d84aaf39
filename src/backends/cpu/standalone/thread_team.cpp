#include "backends/cpu/standalone/thread_team.hpp"

#include "runtime/threads/task_sharing.hpp"

namespace tegula::cpu {
namespace {

constexpr int64_t line = 8;  // words
constexpr int64_t kept_decisions = 16;

// The words that the threads share. The counters are those of task_sharing.hpp.
enum Shared : std::uint8_t { status, count, yield, yield_context, joined, decisions, counters = line };

// A thread's Host. Of the kernels' own words it needs only the first.
enum Own : std::uint8_t { report, shared = 3, place, passed, decided, has_left, own_words };
static_assert(report == static_cast<int>(HostWord::report) && shared > static_cast<int>(HostWord::context));

// The members of NAME_threads.
enum class Member : std::uint8_t { count, run, context, yield };

Reg word(const Emitter& out, Reg words, auto index) {
  return out.at(words, out.number(static_cast<int64_t>(index)), i64);
}

Reg pointer(const Emitter& out, Reg words, auto index) {
  return out.load_pointer(words, out.number(static_cast<int64_t>(index)));
}

Reg ordered(Reg access, LLVMAtomicOrdering ordering) {
  LLVMSetOrdering(access, ordering);
  return access;
}

Reg peek(const Emitter& out, Reg address) { return ordered(out.load(address, i64), LLVMAtomicOrderingMonotonic); }

Reg change(const Emitter& out, LLVMAtomicRMWBinOp how, Reg address, Reg value) {
  return out.reg(LLVMBuildAtomicRMW(out.builder(), how, address, value, LLVMAtomicOrderingAcquireRelease, 0));
}

// The `Code` of task_sharing.hpp that emits each step.
class EmittedAtomics {
 public:
  using Number = Reg;

  EmittedAtomics(const Emitter& out, Reg state) : out_(out), state_(state) {}

  Reg number(int64_t value) const { return out_.number(value); }
  Variable variable(Reg value) const { return out_.variable(value); }
  void when(Reg condition, const auto&... arms) const { out_.when(condition, arms...); }
  void loop_while(const auto& condition, const auto& body) const { out_.loop_while(condition, body); }

  Reg counter(Reg index) const { return out_.at(word(out_, state_, counters), index * line, i64); }
  Reg peek(Reg index) const { return cpu::peek(out_, counter(index)); }
  Reg acquire(Reg index) const { return ordered(out_.load(counter(index), i64), LLVMAtomicOrderingAcquire); }
  Reg add(Reg index, Reg amount) const { return change(out_, LLVMAtomicRMWBinOpAdd, counter(index), amount); }
  Reg replace(Reg index, Reg seen, Reg next) const {
    LLVMValueRef outcome = LLVMBuildAtomicCmpXchg(out_.builder(), counter(index), seen, next,
                                                  LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic, 0);
    return out_.reg(LLVMBuildExtractValue(out_.builder(), outcome, 1, ""));
  }

 private:
  const Emitter& out_;
  Reg state_;
};

void set_status(const Emitter& out, Reg host, Status value) {
  change(out, LLVMAtomicRMWBinOpXchg, word(out, pointer(out, host, shared), status),
         out.number(static_cast<int64_t>(value)));
}

void pause(const Emitter& out, Reg state, Reg attempt) {
  if (out.machine().is_x86()) out.intrinsic("llvm.x86.sse2.pause", {}, {});
  else out.intrinsic("llvm.aarch64.hint", {}, {out.constant(1, i32)});
  out.when(both(attempt > runtime::sharing::spins_before_yielding, !equal(out.load(word(out, state, yield), i64), 0)),
           [&] { out.call(pointer(out, state, yield), {pointer(out, state, yield_context)}); });
}

// There is nowhere to print.
LLVMValueRef report_function(const Emitter& caller) {
  const Emitter out(caller, "report", "piii");
  out.when(equal(out.parameter(3), 0), [&] { set_status(out, out.parameter(0), Status::fault); });
  return out.function();
}

}  // namespace

int64_t ThreadTeam::scratches() const {
  return start_ + (counters + runtime::sharing::counters_for(threads_) * line) * bytes_of(i64);
}

Reg ThreadTeam::run(const Emitter& out, Reg workspace, Reg threads, LLVMValueRef work) const {
  const Reg state = out.at(workspace, out.number(start_), u8), zero = out.number(0);
  for (const Shared each : {status, joined, decisions}) out.store(word(out, state, each), zero, i64);
  const Variable wanted = out.variable(out.number(1));
  out.when(!equal(convert(LLVMPtrToInt, threads, zero.type()), 0), [&] {
    out.when(!equal(out.load(word(out, threads, Member::run), i64), 0), [&] {
      wanted.set(least(convert(LLVMSExt, out.load(word(out, threads, Member::count), i32), zero.type()), threads_));
    });
  });
  out.store(word(out, state, count), greatest(wanted.get(), 1), i64);
  out.when(wanted.get() > 1, [&] {
    out.loop(out.number(runtime::sharing::counters_for(threads_)),
             [&](Reg index) { out.store(EmittedAtomics(out, state).counter(index), zero, i64); });
    const Reg context = pointer(out, threads, Member::context);
    out.store(word(out, state, yield), pointer(out, threads, Member::yield), i64);
    out.store(word(out, state, yield_context), context, i64);
    out.call(pointer(out, threads, Member::run),
             {context, convert(LLVMTrunc, wanted.get(), out.type_of(i32)), out.reg(work), workspace});
  });
  out.when(equal(out.load(word(out, state, joined), i64), 0), [&] { out.call(work, {workspace}); });
  return out.load(word(out, state, status), i64);
}

std::pair<Reg, Reg> ThreadTeam::join(const Emitter& out, Reg workspace) const {
  const Reg state = out.at(workspace, out.number(start_), u8), host = out.on_stack(i64, own_words);
  const Reg ticket = change(out, LLVMAtomicRMWBinOpAdd, word(out, state, joined), out.number(1));
  out.return_if(ticket >= out.load(word(out, state, count), i64), [] {});
  out.store(word(out, host, report), out.reg(report_function(out)), i64);
  out.store(word(out, host, shared), state, i64);
  out.store(word(out, host, place), ticket, i64);
  for (const Own each : {passed, decided, has_left}) out.store(word(out, host, each), out.number(0), i64);
  return {host, out.at(workspace, ticket * scratch_bytes_ + scratches(), u8)};
}

void ThreadTeam::fail(const Emitter& out, Status status) const { set_status(out, out.parameter(4), status); }

Reg ThreadTeam::has_failed(const Emitter& out, Reg host) const {
  return !equal(peek(out, word(out, pointer(out, host, shared), status)) + out.load(word(out, host, has_left), i64), 0);
}

// A thread that lags would find the boolean overwritten by a later iteration. So the first to come by records it, in
// one word that has the number of decisions above the latest few. A thread that lags by more than those leaves the run.
Reg ThreadTeam::agree_on(const Emitter& out, Reg host, Reg address) const {
  const Reg record = word(out, pointer(out, host, shared), decisions), own = out.load(word(out, host, decided), i64);
  const auto low_bits = [&](Reg value, int64_t count) {
    return binary(LLVMAnd, value, out.number((int64_t{1} << count) - 1));
  };
  const auto count_in = [&](Reg recorded) { return binary(LLVMLShr, recorded, out.number(kept_decisions)); };
  const Reg seen = peek(out, record);
  out.when(equal(count_in(seen), own), [&] {
    const Reg flag = out.load(convert(LLVMIntToPtr, address, out.pointer_type()), u8);
    const Reg bit = convert(LLVMZExt, !equal(flag, 0), own.type());
    // Its release keeps the load before any other thread's going on.
    LLVMBuildAtomicCmpXchg(out.builder(), record, seen,
                           binary(LLVMShl, own + 1, out.number(kept_decisions)) +
                               low_bits(low_bits(seen, kept_decisions) * 2 + bit, kept_decisions),
                           LLVMAtomicOrderingRelease, LLVMAtomicOrderingMonotonic, 0);
  });
  const Reg recorded = ordered(out.load(record, i64), LLVMAtomicOrderingAcquire), age = count_in(recorded) - own - 1;
  out.store(word(out, host, decided), own + 1, i64);
  out.when(age > kept_decisions - 1, [&] { out.store(word(out, host, has_left), out.number(1), i64); });
  return low_bits(binary(LLVMLShr, recorded, least(age, kept_decisions)), 1);
}

void ThreadTeam::share(const Emitter& out, LLVMValueRef phase, Reg tasks) const {
  if (out.function_named("share") == nullptr) emit_share(Emitter(out, "share", "pppip"));
  out.call(out.function_named("share"), {out.parameter(0), out.parameter(1), out.reg(phase), tasks, out.parameter(4)});
}

void ThreadTeam::emit_share(const Emitter& out) const {
  const Reg tasks = out.parameter(3), host = out.parameter(4), state = pointer(out, host, shared);
  const Reg threads = out.load(word(out, state, count), i64);
  const auto run_tasks = [&](Reg first, Reg last) {
    out.call(out.parameter(2), {out.parameter(0), out.parameter(1), first, last, host});
  };
  out.return_if(either(equal(tasks, 0), has_failed(out, host)), [] {});
  out.return_if(equal(threads, 1), [&] { run_tasks(out.number(0), tasks); });

  const Reg before = out.load(word(out, host, passed), i64);
  out.store(word(out, host, passed), before + tasks, i64);
  const EmittedAtomics atomics(out, state);
  runtime::sharing::Phase(atomics, threads, before, tasks)
      .share(
          out.load(word(out, host, place), i64),
          [&](Reg first, Reg last) { out.when(!has_failed(out, host), [&] { run_tasks(first, last); }); }, [] {},
          [&](Reg looks) { pause(out, state, looks); });
}

}  // namespace tegula::cpu
