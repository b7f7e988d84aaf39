#include "backends/cpu/standalone/entry.hpp"

#include "backends/cpu/codegen/arithmetic.hpp"
#include "backends/cpu/standalone/freestanding.hpp"

namespace tegula::cpu {
namespace {

using Formula = Standalone::Formula;
using Kind = Standalone::Parameter::Kind;

bool is_tensor(const Standalone::Parameter& parameter) {
  return parameter.kind == Kind::input || parameter.kind == Kind::output;
}

// The C function's arguments get a word each. After the parameters' come these.
enum Last : std::uint8_t { workspace_word, threads_word, status_word, last_words };

Reg word_at(const Emitter& out, Reg words, size_t index) {
  return out.at(words, out.number(static_cast<int64_t>(index)), i64);
}

Reg compute(const Emitter& out, Formula::Kind kind, Reg a, Reg b) {
  switch (kind) {
    case Formula::Kind::sum: return a + b;
    case Formula::Kind::product: return a * b;
    case Formula::Kind::min: return least(a, b);
    case Formula::Kind::max: return greatest(a, b);
    case Formula::Kind::broadcast: return select(equal(a, 1), b, a);
    case Formula::Kind::quotient: break;
  }
  const Reg rest = arithmetic(out, ir::Opcode::rem, i64, {a, b});
  const Reg rounded_up = both(!equal(rest, 0), binary(LLVMXor, rest, b) < 0);
  return arithmetic(out, ir::Opcode::div, i64, {a, b}) - convert(LLVMZExt, rounded_up, a.type());
}

// A function of the arguments' words.
class Start {
 public:
  Start(const Emitter& out, const Standalone& program) : out_(out), program_(program) {}

  void emit(const ThreadTeam& team, LLVMValueRef work, LLVMValueRef weights) {
    const Reg workspace = last(workspace_word);
    values_ = {out_.number(0), address(out_.reg(weights)), address(workspace)};
    for (size_t index = 0; index < program_.parameters.size(); ++index) receive(index);
    for (const auto& [kind, a, b] : program_.formulas) values_.push_back(compute(out_, kind, number(a), number(b)));
    refuse_if(equal(number(program_.suits), 0), Status::extent);
    check_memory(team.end());

    const Reg stored = out_.at(workspace, out_.number(program_.arena_bytes), u8);
    for (size_t index = 0; index < values_.size(); ++index)
      out_.store(word_at(out_, stored, index), values_[index], i64);
    for (const Standalone::Fill& fill : program_.fills)
      out_.when(!equal(number(fill.condition), 0), [&] {
        const DType held = is_float(fill.dtype) ? f64 : i64;
        const Reg element =
            cast(out_, convert(LLVMBitCast, number(fill.word), out_.type_of(held)), held, fill.dtype, 1);
        out_.store(out_.at(workspace, out_.number(fill.offset), u8), element, fill.dtype);
      });
    finish(team.run(out_, workspace, last(threads_word), work));
  }

 private:
  Reg last_address(Last which) const { return word_at(out_, out_.parameter(0), program_.parameters.size() + which); }
  Reg last(Last which) const { return out_.load_pointer(last_address(which), out_.number(0)); }
  Reg address(Reg pointer) const { return convert(LLVMPtrToInt, pointer, out_.type_of(i64)); }
  Reg number(Standalone::Number given) const { return values_[given.value] + given.plus; }
  void finish(Reg status) const { out_.store(last_address(status_word), status, i64); }

  void refuse_if(Reg condition, Status status) const {
    out_.return_if(condition, [&] { finish(out_.number(static_cast<int64_t>(status))); });
  }

  void receive(size_t index) {
    const Standalone::Parameter& parameter = program_.parameters[index];
    const DType given = is_tensor(parameter) ? i64 : parameter.dtype, held = is_float(given) ? f64 : i64;
    const Reg value = cast(out_, out_.load(word_at(out_, out_.parameter(0), index), given), given, held, 1);
    values_.push_back(convert(LLVMBitCast, value, out_.type_of(i64)));
    if (parameter.kind == Kind::extent)
      refuse_if(either(value<parameter.least, value> parameter.greatest), Status::extent);
  }

  // The kernels take it that nothing else shares the memory that they write.
  void check_memory(int64_t workspace_bytes) const {
    Regs spans;  // the first byte and the one past the last, those that are written first
    const auto add = [&](Reg first, Reg bytes, int64_t alignment) {
      refuse_if(both(bytes > 0, either(equal(first, 0), !equal(first % out_.number(alignment), 0))), Status::argument);
      spans.insert(spans.end(), {first, select(bytes > 0, first + bytes, 0)});
    };
    const auto add_all = [&](Kind kind) {
      for (size_t index = Standalone::first_parameter; const Standalone::Parameter& parameter : program_.parameters) {
        if (parameter.kind == kind) add(values_[index], number(parameter.bytes), bytes_of(parameter.dtype));
        ++index;
      }
    };
    add(values_[Standalone::workspace_address], out_.number(workspace_bytes), workspace_alignment);
    add_all(Kind::output);
    const Reg written = out_.number(std::ssize(spans));
    add_all(Kind::input);

    const Reg table = out_.on_stack(i64, std::ssize(spans));
    for (size_t index = 0; index < spans.size(); ++index) out_.store(word_at(out_, table, index), spans[index], i64);
    const auto starts_within = [&](Reg one, Reg other) {
      return compare(LLVMIntULT, out_.load(out_.at(table, one, i64), i64),
                     out_.load(out_.at(table, other + 1, i64), i64));
    };
    out_.loop(out_.number(0), written, 2, [&](Reg one) {
      out_.loop(one + 2, out_.number(std::ssize(spans)), 2, [&](Reg other) {
        refuse_if(both(starts_within(one, other), starts_within(other, one)), Status::argument);
      });
    });
  }

  const Emitter& out_;
  const Standalone& program_;
  Regs values_;
};

// The one function that returns a value, which an Emitter's do not.
void emit_exported(const Emitter& out, const Standalone& program) {
  std::vector<LLVMTypeRef> types;
  for (const Standalone::Parameter& parameter : program.parameters)
    types.push_back(is_tensor(parameter) ? out.pointer_type()
                                         : out.type_of(parameter.dtype == boolean ? u8 : parameter.dtype));
  types.insert(types.end(), 2, out.pointer_type());
  LLVMModuleRef module = LLVMGetGlobalParent(out.function());
  LLVMContextRef context = LLVMGetModuleContext(module);
  LLVMValueRef function = LLVMAddFunction(module, (program.name + "_run").c_str(),
                                          LLVMFunctionType(out.type_of(i32), types.data(), types.size(), 0));
  LLVMBasicBlockRef resumed = LLVMGetInsertBlock(out.builder());
  LLVMPositionBuilderAtEnd(out.builder(), LLVMAppendBasicBlockInContext(context, function, ""));
  const size_t count = program.parameters.size();
  const Reg words = out.reg(LLVMBuildAlloca(out.builder(), LLVMArrayType2(out.type_of(i64), count + last_words), ""));
  for (size_t index = 0; index < types.size(); ++index)
    out.store(word_at(out, words, index), out.reg(LLVMGetParam(function, index)), i64);
  out.call(out.function(), {words});
  LLVMBuildRet(out.builder(), out.load(word_at(out, words, count + status_word), i32));
  LLVMPositionBuilderAtEnd(out.builder(), resumed);
}

}  // namespace

void emit_entry(LLVMModuleRef module, const Machine& machine, const Standalone& program, const ThreadTeam& team,
                LLVMValueRef work, LLVMValueRef weights) {
  const Emitter start(module, machine, "start", "p", false);
  Start(start, program).emit(team, work, weights);
  make_freestanding(module, machine);
  const Features features(machine, module);
  features.grant(module);

  const Emitter out(module, machine, "start_if_cpu_suits", "p", false);
  const Reg words = out.parameter(0), status = word_at(out, words, program.parameters.size() + status_word);
  out.when(
      features.test(out), [&] { out.call(start.function(), {words}); },
      [&] { out.store(status, out.number(static_cast<int64_t>(Status::cpu)), i64); });
  emit_exported(out, program);
}

}  // namespace tegula::cpu
