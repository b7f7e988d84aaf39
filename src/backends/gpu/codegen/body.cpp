#include "backends/gpu/codegen/body.hpp"

#include <algorithm>
#include <limits>

#include "backends/gpu/codegen/halves.hpp"
#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/matmul/mma.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/scaled_mma.hpp"
#include "backends/gpu/reports.hpp"

namespace tegula::gpu {

using namespace ir;
using Wish = Memories::Wish;

void Body::emit(const Block& block) {
  if (copies_.empty() && passes::holds(block, [](const Op& op) { return op.code == Opcode::wait; })) {
    copies_ = out_.variable("i32", "copies");
    out_.line("{} = 0;", copies_);
  }
  std::vector<const Op*> scratches;
  for (const auto& op : block.ops) {
    if (of_producer_ != nullptr && !of_producer_->contains(op.get())) continue;
    if (op->code == Opcode::scratch && !tiles_.ring_of.contains(op->result())) scratches.push_back(op.get());
    for (const Op* scratch : scratches)
      if (tiles_.uses.starts(*op, scratch->result())) place(*scratch);
    emit(*op);
    tiles_.end_op();
    for (const Op* scratch : scratches) {
      if (!tiles_.areas.contains(scratch->result()) || !tiles_.uses.ends(*op, scratch->result())) continue;
      const Area& area = tiles_.areas.at(scratch->result());
      std::erase(slots_, Access{area, true});
      // What the yield computes may still read it.
      if (op->code != Opcode::yield && scratch->operands.empty()) memories_.release(area);
    }
  }
}

void Body::emit(const Op& op) {
  switch (op.code) {
    case Opcode::yield:
    case Opcode::window:
    case Opcode::scratch:
    case Opcode::extent:
    case Opcode::stride: return;
    case Opcode::read: return emit_value(op);
    case Opcode::write: return emit_write(tiles_, op);
    case Opcode::touch: return emit_touch(tiles_, op);
    case Opcode::fetch: return of_producer_ != nullptr ? start_tma_load(tiles_, op) : await_tma_load(tiles_, op);
    case Opcode::concat: return emit_concat(op);
    case Opcode::mma: return emit_mma(tiles_, op);
    case Opcode::scaled_mma: return emit_scaled_mma(tiles_, op);
    case Opcode::loop: return emit_loop(op);
    case Opcode::loop_while: return emit_while(op);
    case Opcode::branch: return emit_branch(op);
    case Opcode::barrier: return jumps_.emit_barrier(op);
    case Opcode::call: return jumps_.emit_call(tiles_, op);
    case Opcode::depth: return tiles_.set(op.result(), jumps_.depth());
    case Opcode::check: return fail_when(check_fails(tiles_, op), op.attributes[0]);
    case Opcode::print: return emit_print(tiles_, op);
    case Opcode::async:
      emit(op.region());
      out_.line("commit_copies();");
      return tiles_.set(op.result(), out_.let(i32, "++" + copies_, "token"));
    case Opcode::wait: return emit_wait(op);
    default: break;
  }
  switch (op.info().family) {
    case Family::source:
    case Family::elementwise:
    case Family::maths:
    case Family::rearrange: return emit_value(op);
    case Family::reduce: return emit_reduction(tiles_, op);
    case Family::lowered: return emit_scattered(tiles_, op);
    default: fail(ErrorKind::internal, op.location, "{} reached the gpu back end", op.info().name);
  }
}

void Body::emit_value(const Op& op) {
  const Value* value = op.result();
  if (tiles_.uses.is_pinned(value) && keep_as_operand(tiles_, value)) return;
  if (tiles_.uses.is_pinned(value)) {
    const std::optional<Layout> as_weights = layout_as_scaled_weights(tiles_, value);
    return tiles_.set(value, tiles_.copy_of(value, as_weights ? *as_weights : tiles_.layout_of(value)));
  }
  if (!is_single(value)) return;
  tiles_.reading([&] {
    const Text text = tiles_.element(value, {Texts(value->type.rank(), "0")});
    tiles_.set(value, op.info().family == Family::rearrange ? out_.let(value->dtype(), text, value->name) : text);
  });
}

void Body::emit_wait(const Op& op) {
  for (const Value* token : op.operands)
    out_.add({.kind = Statement::Kind::await_copies,
              .text = fmt::format("{} - {}", copies_, tiles_.single(token)),
              .accesses = slots_});
}

void Body::emit_concat(const Op& op) {
  const Staged joined = tiles_.make_room(op.result()->dtype(), op.result()->shape());
  const int64_t axis = op.attributes[0];
  int64_t start = 0;
  for (const Value* operand : op.operands) {
    tiles_.store(operand, joined.area, [&](Point point) {
      point.index[axis] = plus(point.index[axis], std::to_string(start));
      return joined.at(point);
    });
    start += operand->shape()[axis];
  }
  tiles_.set(op.result(), tiles_.load(joined, op.result(), tiles_.layout_of(op.result())));
}

void Body::place(const Op& scratch) {
  const Value* view = scratch.result();
  const auto space = static_cast<Space>(scratch.attributes[0]);
  const std::string_view type = name_of(view->dtype()),
                         hint = view->name.empty() ? "scratch" : std::string_view(view->name);
  if (is_slot(view)) {
    tiles_.areas[view] =
        memories_.allocate(type, view->shape()[0] * first_slot(tiles_, view).bytes(), Wish::slots, "slots");
    slots_.push_back({tiles_.areas[view], true});
  } else if (scratch.operands.empty()) {
    const Wish wish = space == Space::spill                             ? Wish::far
                      : space == Space::cluster && memories_.calls == 1 ? Wish::cluster
                                                                        : Wish::scratch;
    tiles_.areas[view] = memories_.allocate(type, element_count(view->shape()) * bytes_of(view->dtype()), wish, hint);
  } else {
    Text bytes = fmt::format("{}.0f", bytes_of(view->dtype()));
    for (const Value* extent : scratch.operands) bytes = times(bytes, tiles_.single(extent));
    fail_when(fmt::format("{} > {}", bytes, staging_bytes), staging_site);
    tiles_.areas[view] = memories_.allocate(type, staging_bytes + 1024, Wish::far, hint);
  }
}

void Body::fail_when(const Text& condition, int64_t site) {
  define_fault(out_);
  out_.when_all(condition, [&] {
    out_.when(tiles_.is_first_thread(), [&] { out_.line("fault(report, step, {}, task);", site); });
    jumps_.leave();
  });
}

// ---- Control. Each value that a region carries has its own registers, which every yield overwrites.

Body::Carried Body::declare_results(const Op& op) {
  Carried carried;
  if (of_producer_ != nullptr) return carried;
  for (const auto& result : op.results) {
    if (is_single(result.get())) {
      carried.push_back({{out_.variable(name_of(result->dtype()), result->name), {}}});
      continue;
    }
    const Layout layout = tiles_.layout_of(result.get());
    if (is_half(result->dtype()) && suits_pairs(out_.dialect, layout))
      carried.push_back({{declare_pairs(out_, layout), layout}, true});
    else carried.push_back({tiles_.declare(result->dtype(), layout, result->name)});
  }
  return carried;
}

// All the values are taken before any is overwritten.
void Body::assign(const Carried& carried, std::span<Value* const> values) {
  Texts taken;
  for (size_t index = 0; index < carried.size(); ++index) {
    const Value* value = values[index];
    const Registers *own = tiles_.find(value), &registers = carried[index].registers;
    if (is_single(value))
      taken.push_back(carried.size() == 1 ? tiles_.single(value)
                                          : out_.let(value->dtype(), tiles_.single(value), "next"));
    else if (own != nullptr && own->array == registers.array) taken.emplace_back();
    else taken.push_back(tiles_.copy_of(value, registers.layout).array);
  }
  for (size_t index = 0; index < carried.size(); ++index) {
    const auto& [array, layout] = carried[index].registers;
    if (is_single(values[index])) out_.line("{} = {};", array, taken[index]);
    else if (carried[index].is_in_pairs) pack(out_, {taken[index], layout}, array);
    else if (!taken[index].empty())
      out_.loop(layout.slot_count(), layout.slot_count() <= most_slots,
                [&](const Text& slot) { out_.line("{0}[{2}] = {1}[{2}];", array, taken[index], slot); });
  }
  tiles_.end_op();
}

// The variables belong to the last of the values.
void Body::receive(const std::vector<std::unique_ptr<Value>>& values, const Carried& carried) {
  for (size_t index = 0; index < carried.size(); ++index) {
    const Value* value = values[values.size() - carried.size() + index].get();
    Registers registers = carried[index].registers;
    if (carried[index].is_in_pairs) {
      const Text pairs = std::exchange(registers, tiles_.declare(value->dtype(), registers.layout, value->name)).array;
      unpack(out_, pairs, registers, value->dtype());
    }
    if (is_single(value)) tiles_.set(value, registers.array);
    else tiles_.set(value, registers);
  }
}

void Body::emit_region(const Block& block, const Carried& carried, const std::function<void()>& before_yield) {
  tiles_.in_region([&] {
    if (block.parent->code != Opcode::branch) receive(block.arguments, carried);
    emit(block);
    if (before_yield) before_yield();
    assign(carried, std::span(block.terminator().operands).last(carried.size()));
  });
}

void Body::emit_loop(const Op& op) {
  const Carried carried = declare_results(op);
  assign(carried, std::span(op.operands).subspan(3));
  const Text begin = tiles_.single(op.operands[0]), end = tiles_.single(op.operands[1]),
             step = tiles_.single(op.operands[2]);
  const Value* counter = op.region().argument(0);
  const bool is_short = known(step) > 0 && tiles_.fits_in_i32(op.operands[0]) && tiles_.fits_in_i32(op.operands[1]) &&
                        tiles_.facts(op.operands[1]).greatest <= std::numeric_limits<int32_t>::max() - *known(step);
  const Text index = out_.variable(is_short ? "i32" : "i64", counter->name.empty() ? "index" : counter->name);
  Text head =
      fmt::format("for ({0} = {1}; {0} < {4}{2}; {0} += {3})", index, begin, end, step, is_short ? "(i32)" : "");
  // Counting trips, unsigned, is right even where the index would overflow.
  if (!(known(step) > 0) ||
      tiles_.facts(op.operands[1]).greatest > std::numeric_limits<int64_t>::max() - known(step).value()) {
    const Text trips = out_.variable("u64", "trips");
    const Text stride = known(step) == 0 ? "1" : step;
    out_.line(
        "{0} = {3} > 0 && {1} < {2} ? ((u64){2} - {1} - 1) / {4} + 1 : {3} < 0 && {1} > {2} ? ((u64){1} - {2} - 1) / "
        "(0 - (u64){4}) + 1 : 0;",
        trips, begin, end, step, stride);
    head = fmt::format("for ({0} = {1}; {2} > 0; --{2}, {0} = (u64){0} + {3})", index, begin, trips, step);
  }
  out_.all_loop(head, [&] {
    tiles_.set(counter, is_short ? out_.let(i64, index, "index") : index);
    emit_region(op.region(), carried);
  });
  receive(op.results, carried);
}

void Body::emit_while(const Op& op) {
  const Carried carried = declare_results(op);
  assign(carried, op.operands);
  out_.all_loop("for (;;)", [&] {
    Text goes_on;
    emit_region(op.region(0), carried,
                [&] { goes_on = out_.let(boolean, tiles_.single(op.region(0).terminator().operands[0]), "goesOn"); });
    out_.exit(fmt::format("if (!{}) break;", goes_on));
    emit_region(op.region(1), carried);
  });
  receive(op.results, carried);
}

void Body::emit_branch(const Op& op) {
  const Carried carried = declare_results(op);
  const Text condition = tiles_.single(op.operands[0]);
  out_.when_all(condition, [&] { emit_region(op.region(0), carried); }, [&] { emit_region(op.region(1), carried); });
  receive(op.results, carried);
}

}  // namespace tegula::gpu
