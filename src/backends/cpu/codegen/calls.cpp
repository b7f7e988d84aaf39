#include "backends/cpu/codegen/calls.hpp"

#include "backends/cpu/abi.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

// A call's words: whether it came to its end, its result, and its arguments. A tile of several elements goes by
// address.
enum Slot : std::uint8_t { has_ended, result, first_argument };

Reg word_at(const Emitter& out, Reg words, size_t slot) {
  return out.at(words, out.number(static_cast<int64_t>(slot)), i64);
}

}  // namespace

std::string function_symbol(const Module& module, std::string_view name) {
  return fmt::format("function_{}", module.function_named(name) - module.functions.data());
}

void emit_call(Tiles& tiles, const Module& module, const Op& call, Reg task) {
  const Emitter& out = tiles.out;
  const Reg words = out.on_stack(i64, first_argument + std::ssize(call.operands));
  for (size_t index = 0; index < call.operands.size(); ++index) {
    const Value* operand = call.operands[index];
    const Reg word = word_at(out, words, first_argument + index);
    if (!operand->type.is_tile()) out.store(word, tiles.single(memory_of(call.operands[index])), i64);
    else if (is_single(operand)) out.store(word, tiles.single(operand), operand->dtype());
    else out.store(word, tiles.copy_of(operand).address, i64);
  }
  const Memory given = call.results.empty() ? Memory() : tiles.allocate_carried(call.result()->type);
  if (!call.results.empty()) out.store(word_at(out, words, result), given.address, i64);
  out.store(words, out.number(0), i64);
  out.call(out.declare(function_symbol(module, call.text), phase_parameters),
           {words, out.parameter(1), task, task, out.parameter(4)});
  out.return_if(equal(out.load(words, i64), 0), [] {});
  if (!call.results.empty()) tiles.set(call.result(), given);
}

Callee::Callee(const Emitter& out, const Function& function, int64_t area)
    : out_(out),
      function_(function),
      frame_bytes_(out.late_number()),
      count_(out.at(out.parameter(1), out.number(area), u8)) {
  const Reg before = out.load(count_, i64);
  depth_ = before + 1;
  out.store(count_, depth_, i64);
  frame_ = out.at(count_, before * out.load(out.reg(frame_bytes_), i64) + workspace_alignment, u8);
}

void Callee::receive_arguments(Tiles& tiles) const {
  for (size_t index = 0; index < function_.body->arguments.size(); ++index) {
    const Value* parameter = function_.body->argument(index);
    const Reg word = word_at(out_, out_.parameter(0), first_argument + index);
    if (parameter->type.is_tile() && is_single(parameter)) {
      tiles.set(parameter, out_.load(word, parameter->dtype()));
      continue;
    }
    const Reg address = out_.load_pointer(word, out_.number(0));
    if (parameter->type.is_tile())
      tiles.set(parameter, tiles.whole_buffer(address, parameter->dtype(), parameter->shape()));
    else tiles.set(parameter, address);
  }
}

int64_t Callee::finish(const Tiles& tiles) const {
  for (const Value* value : function_.body->terminator().operands) {
    const Reg address = out_.load_pointer(out_.parameter(0), out_.number(result));
    tiles.write(tiles.whole_buffer(address, value->dtype(), value->shape()), value, tiles.numbers(value->shape()));
  }
  out_.store(count_, depth_ - 1, i64);
  out_.store(word_at(out_, out_.parameter(0), has_ended), out_.number(1), i64);
  LLVMSetInitializer(frame_bytes_, out_.number(tiles.workspace_bytes()));
  // The call that is one too many still starts, to report that.
  return workspace_alignment + tiles.workspace_bytes() * (function_.depth + 1);
}

}  // namespace tegula::cpu
