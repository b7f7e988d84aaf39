#include "backends/cpu/matmul/mma.hpp"

#include <algorithm>

#include "backends/cpu/codegen/ops.hpp"
#include "backends/cpu/matmul/dots.hpp"

namespace tegula::cpu {

using namespace ir;

namespace {

// A batch runs once it is about this many words deep, while its operands are still in cache.
constexpr int64_t batch_depth = 512;
// Rows of `b` further apart than this crowd a few sets of the cache, so it is copied if enough rows of `a` share it.
constexpr int64_t widest_row_bytes = 512;
constexpr int64_t rows_worth_a_copy = 16;

const Value* behind_views(const Value* value) {
  while (value->op != nullptr && is_view_op(*value->op)) value = value->op->operands[0];
  return value;
}

bool is_packed(const Module& module, const Value* b) {
  const Value* source = behind_views(b);
  if (!source->is(Opcode::read)) return false;
  const Parameter* parameter = parameter_of(module, memory_of(source->op->operands[0]));
  return parameter != nullptr && parameter->layout == Layout::panels;
}

bool is_compact(std::optional<int64_t> row_stride, DType type) {
  return row_stride && std::abs(*row_stride) * bytes_of(type) <= widest_row_bytes;
}

// Packed 16-bit weights are widened in the microkernel's registers, and not in memory.
bool widens_weights(const Placement& placement, const Value* b) {
  return b->is(Opcode::cast) && b->dtype() == f32 && is_half(b->op->operands[0]->dtype()) && placement.is_fused(b) &&
         is_packed(placement.module(), b->op->operands[0]);
}

}  // namespace

const Op* accumulating_mma(const Placement& placement, const Op& loop, size_t index) {
  const Block& body = loop.region();
  const Value *carried = body.argument(index + 1), *next = body.terminator().operands[index];
  if (is_single(carried) || next->op == nullptr || !placement.ends_at(carried, *next->op) ||
      !placement.ends_at(next, body.terminator()))
    return nullptr;
  bool writes = false;
  walk(body,
       [&](const Op& op) { writes = writes || op.info().effect == Effect::writes || op.code == Opcode::barrier; });
  if (writes) return nullptr;
  const Op& user = *next->op;
  if (user.code == Opcode::mma) return user.operands[2] == carried ? &user : nullptr;
  for (size_t inner = 0; user.code == Opcode::loop && inner < user.results.size(); ++inner)
    if (user.result(inner) == next && user.operands[3 + inner] == carried)
      return accumulating_mma(placement, user, inner);
  return nullptr;
}

bool only_joins_panels(const Tiles& tiles, const Op& join) {
  const Value *panels = join.operands[0], *joined = join.result();
  const Memory* memory = tiles.find(panels);
  if (panels->type.rank() != 3 || joined->type.rank() != 2 || memory == nullptr || memory->strides[2].known() != 1)
    return false;
  const int64_t group = panels->shape()[1] * panels->shape()[2] / joined->shape()[1];
  const std::function<bool(const Value*)> is_only_multiplied = [&](const Value* value) {
    return std::ranges::all_of(tiles.placement.users_of(value), [&](const Op* user) {
      if (user->code == Opcode::cast)
        return widens_weights(tiles.placement, user->result()) && is_only_multiplied(user->result());
      const bool is_right = user->code == Opcode::mma && user->operands[0] != value && user->operands[2] != value;
      const bool is_quantised = user->code == Opcode::scaled_mma && group == 1 && user->operands[0] != value &&
                                user->operands[1] != value && user->operands[5] != value;
      if (!is_right && !is_quantised) return false;
      const DType sums = user->result()->dtype();
      return (is_quantised || step_depth(joined->dtype(), sums) == group) &&
             (panels->shape()[1] == 1 || tiles.out.machine().panel_of(sums) * group == panels->shape()[2]);
    });
  };
  const bool keeps_rows = join.code == Opcode::reshape && !kept_axes(join) && panels->shape()[0] == joined->shape()[0];
  return (join.code == Opcode::unpack || keeps_rows) && is_only_multiplied(joined);
}

bool is_only_repacked(const Tiles& tiles, const Value* b, std::optional<int64_t> row_stride) {
  const auto& users = tiles.placement.users_of(b);
  if (users.size() != 1 || users[0]->code != Opcode::mma || users[0]->block != b->block) return false;
  const Op& mma = *users[0];
  return mma.operands[0] != b && mma.operands[2] != b && step_depth(b->dtype(), mma.result()->dtype()) == 1 &&
         b->shape()[1] > 1 && !is_packed(tiles.placement.module(), b) && !is_compact(row_stride, b->dtype()) &&
         element_count(mma.result()->shape()) / b->shape()[1] >= rows_worth_a_copy;
}

Batch::Batch(Tiles& tiles, const Module& module, const Op& mma, const Op& owner, const Value* initial,
             const Value* result)
    : tiles_(tiles), out_(tiles.out), mma_(mma), owner_(owner), right_(mma.operands[1]) {
  if (widens_weights(tiles.placement, right_)) right_ = right_->op->operands[0];
  const Value *a = mma.operands[0], *b = right_;
  const int64_t depth = b->shape()[0], columns = b->shape()[1], rows = element_count(result->shape()) / columns;
  // What a trip prefetches must arrive before the next one copies it.
  bool prefetches = false;
  if (&owner != &mma) walk(owner.region(), [&](const Op& op) { prefetches |= op.code == Opcode::touch; });
  const int64_t capacity =
      &owner == &mma || prefetches ? 1 : batch_depth * step_depth(b->dtype(), result->dtype()) / depth;
  kernel_ = {a->dtype(),
             b->dtype(),
             result->dtype(),
             rows,
             depth,
             columns,
             is_packed(module, b),
             std::max<int64_t>(capacity, 1),
             tiles.prefetches.value != nullptr};
  extents_ = tiles.needed(tiles.demand.of(result), result->shape());

  const bool is_zero = uniform_constant(initial) == 0;
  const Memory* spare = tiles.spare_buffer(initial, owner);
  accumulator_ = spare != nullptr ? *spare : tiles.allocate(result->dtype(), result->shape());
  if (const Op* write = is_zero && !is_single(result) ? tiles.placement.direct_write(result, owner) : nullptr) {
    Regs written = extents_;
    const int64_t panel = out_.machine().panel_of(kernel_.c);
    written.back() = least(divide_up(written.back(), panel) * panel, columns);
    accumulator_ = destination(tiles, *write, accumulator_, result->shape(), written);
  } else if (rows > out_.machine().rows_for(1) && out_.machine().panel_of(kernel_.c) % out_.machine().lanes == 0) {
    later_write_ = tiles.placement.epilogue_write(result, owner, {behind_views(a), behind_views(b)});
  }
  if (spare == nullptr && !is_zero) tiles.write(accumulator_, initial, tiles.extents_of(result));
  pairs_ = tiles.allocate(i64, {kernel_.most_products, 2}).address;
  row_offsets_ = tiles.allocate(i64, {rows, 2}).address;
  spare_ = tiles.allocate(u8, {kernel_.spare_bytes(out_.machine())}).address;
  count_ = out_.variable(out_.number(0));
  is_zero_ = out_.variable(out_.number(is_zero ? 1 : 0));
  b_row_stride_ = out_.variable(out_.number(0));
  b_panel_stride_ = out_.variable(out_.number(0));
}

// The table lists only the rows that are needed, so a ragged box of them runs as one run of rows.
void Batch::list_rows(const Memory& a) const {
  const Variable next = out_.variable(row_offsets_);
  tiles_.each_element({extents_.begin(), extents_.end() - 1}, [&](const Regs& index) {
    for (const Memory* memory : {&a, &accumulator_}) {
      Reg offset = out_.number(0);
      for (size_t axis = 0; axis < index.size(); ++axis) offset = offset + index[axis] * memory->strides[axis];
      out_.store(next.get(), offset, i64);
      next.set(out_.at(next.get(), out_.number(1), i64));
    }
  });
}

Batch::Operand Batch::operand(const Value* value) {
  const Memory* memory = tiles_.find(value);
  if (memory == nullptr || (value->shape().back() > 1 && memory->strides.back().known() != 1))
    return {tiles_.copy_of(value), out_.truth(false)};
  const Value* source = behind_views(value);
  const Memory* base = tiles_.find(source);
  if (base != nullptr && base->buffer == memory->buffer && tiles_.placement.precedes(source, owner_))
    return {*memory, out_.truth(true)};
  return {*memory, memory->in_place.value != nullptr ? memory->in_place : out_.truth(false)};
}

void Batch::write_words(const Memory& words, const Value* b) const {
  const int64_t group = rows_in_word(kernel_.b), whole = kernel_.depth / group;
  const Reg columns = tiles_.extents_of(b)[1];
  const auto write_row = [&](Reg row, int64_t rows) {
    tiles_.each_vector(
        {kernel_.columns}, {columns},
        [&](const Regs& column, int64_t lanes) {
          Reg word = out_.constant(0, u32, lanes);
          for (int64_t index = 0; index < rows; ++index) {
            const Reg part =
                convert(LLVMZExt, tiles_.evaluate(b, {row * group + index, column[0]}, lanes), word.type());
            word = binary(LLVMOr, word, binary(LLVMShl, part, 32 / group * index));
          }
          out_.store(tiles_.address(words, {row, column[0] * group}), word, u32);
        },
        false);
  };
  out_.loop(out_.number(whole), [&](Reg row) { write_row(row, group); });
  if (kernel_.depth % group != 0) write_row(out_.number(whole), kernel_.depth % group);
}

// Each product of the batch has a slot of its own.
Batch::Operand Batch::repacked(const Value* b) {
  const int64_t line = 64 / bytes_of(kernel_.b), group = step_depth(kernel_.b, kernel_.c);
  int64_t stride = round_up(kernel_.columns * group, line);
  if (stride * bytes_of(kernel_.b) > widest_row_bytes) stride = (stride / line | 1) * line;
  Memory slot = tiles_.allocate(kernel_.b, {kernel_.most_products, ceil_div(kernel_.depth, group), stride});
  slot.address = out_.at(slot.address, count_.get() * slot.strides[0], kernel_.b);
  slot.strides.erase(slot.strides.begin());
  if (group > 1) write_words(slot, b);
  else if (b->is(Opcode::read) && tiles_.find(b) == nullptr) read_into(tiles_, *b->op, slot);
  else tiles_.write(slot, b, tiles_.extents_of(b));
  return {slot, out_.truth(true)};
}

bool Batch::needs_repacking(const Value* b) const {
  if (step_depth(kernel_.b, kernel_.c) > 1) return true;
  if (kernel_.columns == 1) return false;
  const Memory* memory = tiles_.find(b);
  if (memory == nullptr || memory->strides[1].known() != 1) return true;
  const bool compact = kernel_.streams || is_compact(memory->strides[0].known(), kernel_.b);
  return !compact && kernel_.most_rows >= rows_worth_a_copy;
}

void Batch::add() {
  const Value* right = right_;
  const bool in_panels =
      (right->is(Opcode::reshape) || right->is(Opcode::unpack)) && only_joins_panels(tiles_, *right->op);
  const Operand a = operand(mma_.operands[0]);
  const bool repacks = !in_panels && needs_repacking(right);
  Operand b = repacks ? Operand{{}, out_.truth(true)} : operand(in_panels ? right->op->operands[0] : right);
  const Reg lasts = both(a.lasts, b.lasts);
  const bool is_looped = &owner_ != &mma_;
  if (is_looped) out_.when(count_.get() >= select(lasts, out_.number(kernel_.most_products), 1), [&] { flush(); });
  if (repacks) b = repacked(right);

  const Reg count = kernel_.most_products > 1 ? count_.get() : out_.number(0);
  out_.when(equal(count, 0), [&] {
    list_rows(a.memory);
    b_row_stride_.set(b.memory.strides[0]);
    const int64_t panel = out_.machine().panel_of(kernel_.c) * step_depth(kernel_.b, kernel_.c);
    b_panel_stride_.set(in_panels && right->op->operands[0]->shape()[1] > 1 ? b.memory.strides[1] : out_.number(panel));
  });
  out_.store(out_.at(pairs_, count * 2, i64), a.memory.address, i64);
  out_.store(out_.at(pairs_, count * 2 + 1, i64), b.memory.address, i64);
  count_.set(count + 1);
  if (is_looped) out_.when(!lasts, [&] { flush(); });
}

void Batch::flush(const Microkernel::Finish& finish) const {
  Reg rows = out_.number(1);
  for (size_t axis = 0; axis + 1 < extents_.size(); ++axis) rows = rows * extents_[axis];
  const Reg panels = divide_up(extents_.back(), out_.machine().panel_of(kernel_.c));
  kernel_.emit(out_,
               {pairs_, count_.get(), row_offsets_, rows, b_row_stride_.get(), b_panel_stride_.get(), panels,
                accumulator_.address, is_zero_.get(), tiles_.prefetches, spare_},
               finish);
  count_.set(out_.number(0));
  is_zero_.set(out_.number(0));
}

// After no trips at all, the microkernel still has the zeros to write.
void Batch::finish() const {
  out_.when(count_.get() + is_zero_.get() > 0, [&] {
    if (&owner_ != &mma_) out_.when(equal(count_.get(), 0), [&] { list_rows(accumulator_); });
    flush();
  });
}

void Batch::finish_into(const Memory& target, const Regs& extents) const {
  const Value* value = later_write_->operands[1];
  const Shape& shape = value->shape();
  const int64_t lanes = out_.machine().lanes, panel = out_.machine().panel_of(kernel_.c);
  const int64_t tail = shape.back() % lanes, body = shape.back() - tail;
  if (&owner_ != &mma_) out_.when(equal(count_.get(), 0), [&] { list_rows(accumulator_); });
  flush([&](const Microkernel::FinishedSums& block) {
    tiles_.moved = {accumulator_.buffer, block.shift};
    const Reg end = least(block.first_column + panel, extents.back());
    out_.loop(block.rows, [&](Reg listed) {
      Reg row = out_.load(out_.at(block.row_offsets, listed * 2 + 1, i64), i64) / kernel_.columns;
      Reg is_needed = out_.truth(true);
      Regs index(shape.size());
      for (size_t axis = shape.size() - 1; axis-- > 0; row = row / shape[axis]) {
        const bool is_first = element_count(std::span(shape).first(axis)) == 1;
        index[axis] = shape[axis] == 1 ? out_.number(0) : is_first ? row : row % shape[axis];
        is_needed = both(is_needed, index[axis] < extents[axis]);
      }
      const auto store = [&](Reg column, int64_t count) {
        index.back() = column;
        tiles_.store(target, index, tiles_.evaluate(value, index, count));
      };
      out_.when(is_needed, [&] {
        if (body > 0) out_.loop(block.first_column, least(end, body), lanes, [&](Reg column) { store(column, lanes); });
        if (tail > 0)
          out_.when(both(end > body, block.first_column < body + 1), [&] { store(out_.number(body), tail); });
      });
    });
    tiles_.moved = {};
  });
}

}  // namespace tegula::cpu
