// Walks the ops of a phase or a function in order, and emits its control flow and reports.

#include "backends/cpu/codegen/phase.hpp"

#include <map>

#include "backends/cpu/abi.hpp"
#include "backends/cpu/codegen/arithmetic.hpp"
#include "backends/cpu/codegen/calls.hpp"
#include "backends/cpu/codegen/ops.hpp"
#include "backends/cpu/matmul/mma.hpp"
#include "backends/cpu/matmul/prefetch_queue.hpp"
#include "backends/cpu/matmul/scaled_mma.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

class BodyEmitter {
 public:
  // The first `taken` bytes of the workspace are not its own.
  BodyEmitter(const Emitter& out, const Module& module, const Block& body, Reg workspace, int64_t taken)
      : out_(out),
        module_(module),
        body_(body),
        placement_(module, body),
        demand_(body, placement_, out.machine()),
        tiles_(out, placement_, demand_, workspace, taken) {
    bool multiplies = false, prefetches = false;
    walk(body, [&](const Op& op) {
      multiplies |= op.code == Opcode::mma;
      prefetches |= op.code == Opcode::touch;
    });
    if (!multiplies || !prefetches) return;
    tiles_.prefetches = tiles_.allocate(i64, {PrefetchQueue::words}).address;
    PrefetchQueue(out, tiles_.prefetches).clear();
  }

  int64_t emit_phase() {
    const Op& phase = *body_.parent;
    emit_top_level();
    out_.loop(out_.parameter(2), out_.parameter(3), 1, [&](Reg task) {
      task_ = task;
      for (size_t axis = phase.operands.size(); axis-- > 0;) {
        const Reg count = tiles_.single(phase.operands[axis]);
        tiles_.set(body_.argument(axis), axis == 0 ? task : task % count);
        task = task / count;
      }
      emit(body_);
    });
    return tiles_.workspace_bytes();
  }

  int64_t emit_function(const Callee& callee) {
    task_ = out_.parameter(2);
    depth_ = callee.depth();
    callee.receive_arguments(tiles_);
    emit(body_);
    return callee.finish(tiles_);
  }

  Counts emit_counts() {
    emit_top_level();
    Counts counts{out_.truth(true), {}};
    const auto insist = [&](Reg holds) { counts.are_accepted = both(counts.are_accepted, holds); };
    for (const auto& op : body_.ops) {
      if (op->code == Opcode::require) insist(tiles_.single(op->operands[0]));
      if (op->code != Opcode::phase) continue;
      Reg tasks = out_.number(1);
      for (const Value* count : op->operands) {
        const Reg product =
            out_.intrinsic("llvm.smul.with.overflow", {tasks.type()}, {tasks, greatest(tiles_.single(count), 0)});
        tasks = out_.reg(LLVMBuildExtractValue(out_.builder(), product, 0, ""));
        insist(!out_.reg(LLVMBuildExtractValue(out_.builder(), product, 1, "")));
      }
      counts.tasks.push_back(tasks);
    }
    return counts;
  }

 private:
  void emit_top_level() {
    for (const auto& parameter : module_.kernel.body->arguments) receive(parameter.get());
    for (const auto& op : module_.kernel.body->ops)
      if (op->info().effect == Effect::none && op->code != Opcode::yield) emit(*op);
  }

  Reg word_address(const Value* parameter, int64_t offset) const {
    return out_.at(out_.parameter(0), out_.number(offset) + runtime::first_word(module_, argument_index(parameter)),
                   i64);
  }

  void receive(const Value* parameter) {
    const Reg address = word_address(parameter, 0);
    if (parameter->type.is_view()) return tiles_.set(parameter, out_.load_pointer(address, out_.number(0)));
    const DType held = is_float(parameter->dtype()) ? f64 : i64;
    tiles_.set(parameter, cast(out_, out_.load(address, held), held, parameter->dtype(), 1));
  }

  void emit(const Block& block) {
    for (const auto& op : block.ops) emit(*op);
  }

  void emit(const Op& op) {
    const Location outer = out_.locate(op.location);
    emit_located(op);
    out_.locate(outer);
  }

  void emit_located(const Op& op) {
    switch (op.code) {
      case Opcode::yield:
      case Opcode::window: return;
      case Opcode::scratch:
        return tiles_.set(op.result(), op.operands.empty() ? place_scratch(op) : reserve_scratch(op));
      case Opcode::barrier: return emit_barrier(op);
      case Opcode::extent:
      case Opcode::stride: {
        const int64_t skipped = op.code == Opcode::stride ? std::ssize(op.operands[0]->shape()) : 0;
        return tiles_.set(op.result(), out_.load(word_address(op.operands[0], 1 + skipped + op.attributes[0]), i64));
      }
      case Opcode::mma: return emit_mma(op);
      case Opcode::scaled_mma: return emit_scaled_mma(tiles_, op);
      case Opcode::write:
        if (!waiting_.contains(&op)) break;
        return emit_write(tiles_, op, std::bind_front(&Batch::finish_into, waiting_.at(&op)));
      case Opcode::loop: return emit_loop(op);
      case Opcode::loop_while: return emit_while(op);
      case Opcode::branch: return emit_branch(op);
      case Opcode::call: return emit_call(tiles_, module_, op, task_);
      case Opcode::depth: return tiles_.set(op.result(), depth_);
      case Opcode::check: return emit_check(op);
      case Opcode::print: return emit_print(op);
      default: break;
    }
    switch (op.info().family) {
      case Family::source:
      case Family::elementwise: return emit_elementwise(op);
      case Family::rearrange: return emit_rearrangement(tiles_, op);
      case Family::reduce: return emit_reduction(tiles_, op);
      case Family::lowered: return emit_access(tiles_, op);
      default: fail(ErrorKind::internal, op.location, "{} reached the cpu back end", op.info().name);
    }
  }

  void emit_elementwise(const Op& op) {
    const Value* result = op.result();
    if (op.code == Opcode::constant && op.attributes.size() > 1)
      tiles_.set(result,
                 tiles_.whole_buffer(out_.table_of(op.attributes, result->dtype()), result->dtype(), result->shape()));
    else if (is_single(result))
      tiles_.set(result, tiles_.evaluate(result, tiles_.numbers(Shape(result->type.rank(), 0)), 1));
    else if (!op.operands.empty() && !placement_.is_fused(result)) tiles_.set(result, tiles_.copy_of(result));
  }

  void emit_mma(const Op& op) {
    const auto [batch, is_new] = batches_.try_emplace(&op, tiles_, module_, op, op, op.operands[2], op.result());
    batch->second.add();
    if (is_new) finish(batch->second);
    tiles_.set(op.result(), batch->second.accumulator());
  }

  void finish(const Batch& batch) {
    if (batch.later_write() == nullptr || !waiting_.try_emplace(batch.later_write(), &batch).second) batch.finish();
  }

  // ---- Control. Each value that a region carries has one buffer, which every yield overwrites.

  Memory start_carrying(const Op& op, const Value* initial, const Value* result) {
    if (const Memory* spare = tiles_.spare_buffer(initial, op)) return *spare;
    Memory buffer = tiles_.allocate_carried(result->type);
    tiles_.write(buffer, initial, extents_for(op, result));
    return buffer;
  }

  // Demand does not see through a loop_while.
  Regs extents_for(const Op& op, const Value* result) const {
    return op.code == Opcode::loop_while ? tiles_.numbers(result->shape()) : tiles_.extents_of(result);
  }

  // The buffers belong to the last of the values.
  void receive(const std::vector<std::unique_ptr<Value>>& values, const std::vector<Memory>& buffers) {
    for (size_t index = 0; index < buffers.size(); ++index)
      tiles_.set(values[values.size() - buffers.size() + index].get(), buffers[index]);
  }

  // All the yielded values are taken at once, so one that reads another's buffer goes through a copy.
  void emit_region(const Block& block, const std::vector<Memory>& buffers) {
    emit(block);
    const auto yielded = std::span(block.terminator().operands).last(buffers.size());
    std::vector<size_t> direct;
    std::map<size_t, Memory> copies;
    for (size_t index = 0; index < buffers.size(); ++index) {
      const Memory* held = tiles_.find(yielded[index]);
      if (held != nullptr && held->whole && held->buffer == buffers[index].buffer) continue;
      bool conflicts = false;
      tiles_.visit_sources(yielded[index], [&](const Memory& source) {
        for (size_t other = 0; other < buffers.size(); ++other)
          conflicts = conflicts || (source.buffer == buffers[other].buffer && (other != index || !source.whole));
      });
      if (!conflicts) direct.push_back(index);
      else write(copies[index] = tiles_.allocate_carried(yielded[index]->type), block, yielded[index], index);
    }
    for (const size_t index : direct) write(buffers[index], block, yielded[index], index);
    for (const auto& [index, copy] : copies) {
      const Shape& shape = yielded[index]->shape();
      tiles_.each_vector(shape, extents_for(*block.parent, block.parent->result(index)),
                         [&](const Regs& at, int64_t lanes) {
                           tiles_.store(buffers[index], at, tiles_.load(copy, shape, at, lanes));
                         });
    }
  }

  void write(const Memory& target, const Block& block, const Value* yielded, size_t index) const {
    tiles_.write(target, yielded, extents_for(*block.parent, block.parent->result(index)));
  }

  void emit_loop(const Op& op) {
    std::vector<Memory> buffers;
    std::vector<const Batch*> own_batches;
    for (size_t index = 0; index < op.results.size(); ++index) {
      const Value* initial = op.operands[3 + index];
      const Op* mma = accumulating_mma(placement_, op, index);
      if (mma == nullptr) {
        buffers.push_back(start_carrying(op, initial, op.result(index)));
        continue;
      }
      const auto [batch, is_new] = batches_.try_emplace(mma, tiles_, module_, *mma, op, initial, op.result(index));
      if (is_new) own_batches.push_back(&batch->second);
      buffers.push_back(batch->second.accumulator());
    }

    // Counting trips, unsigned, is right even where the index would overflow.
    const Reg begin = tiles_.single(op.operands[0]), end = tiles_.single(op.operands[1]),
              step = tiles_.single(op.operands[2]);
    const Reg upwards = step > 0, runs = select(upwards, begin < end, both(step<0, begin> end));
    out_.when(runs, [&] {
      const Reg last = (select(upwards, end - begin, begin - end) - 1) / select(upwards, step, out_.number(0) - step);
      const Variable trip = out_.variable(out_.number(0));
      const auto run_trip = [&] {
        const Reg now = trip.get();
        tiles_.set(op.region().argument(0), begin + now * step);
        receive(op.region().arguments, buffers);
        emit_region(op.region(), buffers);
        trip.set(now + 1);
        return !equal(now, last);
      };
      out_.loop_while(run_trip, [] {});
    });
    for (const Batch* batch : own_batches) finish(*batch);
    receive(op.results, buffers);
  }

  void emit_while(const Op& op) {
    std::vector<Memory> buffers;
    for (size_t index = 0; index < op.results.size(); ++index)
      buffers.push_back(start_carrying(op, op.operands[index], op.result(index)));
    const auto run = [&](const Block& region) {
      receive(region.arguments, buffers);
      emit_region(region, buffers);
    };
    const auto test = [&] {
      run(op.region(0));
      return tiles_.single(op.region(0).terminator().operands[0]);
    };
    out_.loop_while(test, [&] { run(op.region(1)); });
    receive(op.results, buffers);
  }

  void emit_branch(const Op& op) {
    std::vector<Memory> buffers;
    for (const auto& result : op.results) buffers.push_back(tiles_.allocate_carried(result->type));
    out_.when(
        tiles_.single(op.operands[0]), [&] { emit_region(op.region(0), buffers); },
        [&] { emit_region(op.region(1), buffers); });
    receive(op.results, buffers);
  }

  // ---- What the host does for a phase

  Reg host() const { return out_.parameter(4); }
  Reg host_pointer(HostWord word) const { return out_.load_pointer(host(), out_.number(static_cast<int64_t>(word))); }
  Reg is_null(Reg pointer) const { return equal(pointer, out_.reg(LLVMConstNull(out_.pointer_type()))); }

  Reg place_scratch(const Op& op) {
    const int64_t offset = tiles_.workspace_bytes();
    const Reg own = tiles_.allocate(op.result()->dtype(), op.result()->shape()).address;
    const bool is_shared = static_cast<Space>(op.attributes[0]) == Space::cluster && !body_.parent->attributes.empty();
    return is_shared ? out_.at(host_pointer(HostWord::cluster_workspace), out_.number(offset), u8) : own;
  }

  Reg reserve_scratch(const Op& op) const {
    const int64_t rank = std::ssize(op.operands);
    const Reg extents = out_.on_stack(i64, rank), dtype = out_.number(static_cast<int64_t>(op.result()->dtype()));
    for (int64_t axis = 0; axis < rank; ++axis)
      out_.store(out_.at(extents, out_.number(axis), i64), greatest(tiles_.single(op.operands[axis]), 0), i64);
    const Variable memory = out_.variable(host());
    out_.call(host_pointer(HostWord::reserve), {host(), dtype, out_.number(rank), extents, memory.address});
    out_.return_if(is_null(memory.get()), [] {});
    return memory.get();
  }

  void emit_barrier(const Op& op) const {
    out_.call(host_pointer(HostWord::barrier), {host(), out_.number(op.attributes[0]), out_.number(op.attributes[1])});
    out_.return_if(!is_null(host_pointer(HostWord::abandoned)), [] {});
  }

  void report(const Op& op, Reg values) const {
    out_.call(host_pointer(HostWord::report), {host(), out_.number(op.attributes[0]), task_, values});
  }

  void emit_check(const Op& op) const {
    const Value* mask = op.operands[0];
    const Variable holds = out_.variable(out_.truth(true));
    tiles_.each_vector(mask->shape(), tiles_.numbers(mask->shape()), [&](const Regs& index, int64_t lanes) {
      const Reg part = tiles_.evaluate(mask, index, lanes);
      holds.set(both(holds.get(), lanes == 1 ? part : out_.intrinsic("llvm.vector.reduce.and", {part.type()}, {part})));
    });
    out_.return_if(!holds.get(), [&] { report(op, out_.reg(LLVMConstNull(out_.pointer_type()))); });
  }

  void emit_print(const Op& op) {
    const Memory table = tiles_.allocate(i64, {std::ssize(op.operands) + 1});
    for (int64_t index = 0; index < std::ssize(op.operands); ++index)
      tiles_.store(table, {out_.number(index)}, tiles_.copy_of(op.operands[index]).address);
    report(op, table.address);
  }

  const Emitter& out_;
  const Module& module_;
  const Block& body_;
  Placement placement_;
  Demand demand_;
  Tiles tiles_;
  Reg task_, depth_;
  std::map<const Op*, Batch> batches_;         // by their mma
  std::map<const Op*, const Batch*> waiting_;  // by the write that finishes them
};

}  // namespace

Shape emit_functions(LLVMModuleRef target, const Machine& machine, const Module& module) {
  Shape areas = {0};
  for (const ir::Function& function : module.functions) {
    Emitter out(target, machine, function_symbol(module, function.name), phase_parameters, false);
    out.describe(function.name, function.body->ops.front()->location);
    const Callee callee(out, function, areas.back());
    areas.push_back(areas.back() + BodyEmitter(out, module, *function.body, callee.frame(), 0).emit_function(callee));
  }
  return areas;
}

int64_t emit_phase(LLVMModuleRef target, const Machine& machine, const Module& module, const Op& phase,
                   const std::string& name, const Shape& areas) {
  Emitter out(target, machine, name, phase_parameters, true);
  out.describe(module.kernel.name, phase.location);
  for (const int64_t area : std::span(areas).first(areas.size() - 1))
    out.store(out.at(out.parameter(1), out.number(area), u8), out.number(0), i64);  // no call is in progress
  return BodyEmitter(out, module, phase.region(), out.parameter(1), areas.back()).emit_phase();
}

Counts emit_counts(const Emitter& out, const Module& module) {
  return BodyEmitter(out, module, *module.kernel.body, out.parameter(1), 0).emit_counts();
}

}  // namespace tegula::cpu
