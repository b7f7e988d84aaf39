// Accesses with an offset and a mask for each element. Where the offsets run on by 1 they are masked vector loads and
// stores. Any others touch memory one element at a time: the order of writes matters, and many processors' gathers are
// no faster. But their addresses are worked out in vectors.

#include "backends/cpu/codegen/arithmetic.hpp"
#include "backends/cpu/codegen/ops.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

// How much each element exceeds the one before it along the axis, if that is 0 or 1 throughout. `budget` bounds the
// search.
std::optional<int64_t> rise_along(const Value* value, size_t axis, int& budget) {
  if (value->shape()[axis] == 1 || uniform_constant(value)) return 0;
  if (value->op == nullptr || --budget < 0) return std::nullopt;
  const Op& op = *value->op;
  if (op.code == Opcode::iota) return static_cast<size_t>(op.attributes[0]) == axis ? 1 : 0;
  if (op.code == Opcode::broadcast) {
    const size_t added = value->type.rank() - op.operands[0]->type.rank();
    return axis < added ? 0 : rise_along(op.operands[0], axis - added, budget);
  }
  if (const std::optional<Shape> kept = kept_axes(op)) return rise_along(op.operands[0], (*kept)[axis], budget);
  if (op.code != Opcode::add && op.code != Opcode::sub && op.code != Opcode::mul) return std::nullopt;
  const auto a = rise_along(op.operands[0], axis, budget), b = rise_along(op.operands[1], axis, budget);
  if (!a || !b) return std::nullopt;
  const int most = op.code == Opcode::mul ? 0 : 1;
  return *a + *b <= most && (op.code == Opcode::add || *b == 0) ? std::optional(*a + *b) : std::nullopt;
}

bool is_contiguous(const Op& op) {
  const Value* offsets = op.operands[1];
  int budget = 200;
  return op.code != Opcode::atomic_at && !is_single(offsets) && op.operands[0]->dtype() != boolean &&
         rise_along(offsets, vector_axis(offsets->shape()), budget) == 1;
}

Reg update_atomically(const Emitter& out, Opcode combiner, Reg address, Reg value, DType dtype) {
  constexpr LLVMAtomicOrdering relaxed = LLVMAtomicOrderingMonotonic;
  if (!is_float(dtype) && combiner == Opcode::add)
    return out.reg(LLVMBuildAtomicRMW(out.builder(), LLVMAtomicRMWBinOpAdd, address, value, relaxed, 0));
  const DType wide = is_half(dtype) ? f32 : dtype;
  const Reg first = out.load(address, bits_type(dtype));
  LLVMSetOrdering(first, relaxed);
  const Variable seen = out.variable(first);
  const auto before = [&] { return convert(LLVMBitCast, seen.get(), value.type()); };
  const auto fails = [&] {
    const Reg both =
        arithmetic(out, combiner, wide, {cast(out, before(), dtype, wide, 1), cast(out, value, dtype, wide, 1)});
    const Reg after = convert(LLVMBitCast, cast(out, both, wide, dtype, 1), seen.type);
    LLVMValueRef exchange = LLVMBuildAtomicCmpXchg(out.builder(), address, seen.get(), after, relaxed, relaxed, 0);
    seen.set(out.reg(LLVMBuildExtractValue(out.builder(), exchange, 0, "")));
    return !out.reg(LLVMBuildExtractValue(out.builder(), exchange, 1, ""));
  };
  out.loop_while(fails, [] {});
  return before();
}

void access(const Tiles& tiles, const Op& op, const Memory& result, const Regs& index, int64_t lanes) {
  const Emitter& out = tiles.out;
  const DType dtype = op.operands[0]->dtype();
  const Reg address = out.at(tiles.single(op.operands[0]), tiles.evaluate(op.operands[1], index, 1), dtype);
  const Reg mask = tiles.evaluate(op.operands[2], index, lanes), last = tiles.evaluate(op.operands[3], index, lanes);
  if (op.code == Opcode::read_at) return tiles.store(result, index, out.load_if(mask, address, dtype, last));
  if (op.code == Opcode::write_at) return out.store_if(mask, address, dtype, last);
  out.when(
      mask, [&] { tiles.store(result, index, update_atomically(out, *combiner_of(op), address, last, dtype)); },
      [&] { tiles.store(result, index, out.constant(0, dtype)); });
}

// `own` gets the pad of a read, or the values of a write. An element that is masked off has its place there as its
// address, and is copied onto itself. So no element needs a branch.
void access_through_addresses(Tiles& tiles, const Op& op, const Memory& own) {
  const Emitter& out = tiles.out;
  const Shape& shape = op.operands[1]->shape();
  const Memory addresses = tiles.allocate(i64, shape);
  const int64_t bytes = bytes_of(own.dtype);
  const auto as_numbers = [&](Reg address, int64_t lanes) {
    return out.splat(convert(LLVMPtrToInt, address, out.type_of(i64)), lanes);
  };
  const auto locate = [&](const Regs& index, int64_t lanes) {
    Regs steps;
    for (int64_t lane = 0; lane < lanes; ++lane) steps.push_back(out.number(lane * bytes));
    const Reg wanted =
        as_numbers(tiles.single(op.operands[0]), lanes) + tiles.evaluate(op.operands[1], index, lanes) * bytes;
    const Reg in_own = as_numbers(tiles.address(own, index), lanes) + out.vector_of(steps);
    tiles.store(addresses, index, select(tiles.evaluate(op.operands[2], index, lanes), wanted, in_own));
    tiles.store(own, index, tiles.evaluate(op.operands[3], index, lanes));
  };
  const auto copy = [&](const Regs& index, int64_t lanes) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      Reg from = out.load_pointer(tiles.address(addresses, index), out.number(lane));
      Reg to = out.at(tiles.address(own, index), out.number(lane), own.dtype);
      if (op.code == Opcode::write_at) std::swap(from, to);
      out.store(to, out.load(from, own.dtype), own.dtype);
    }
  };
  tiles.each_vector(shape, tiles.numbers(shape), locate, false);
  tiles.each_vector(shape, tiles.numbers(shape), copy, false);
}

}  // namespace

void emit_scattered(Tiles& tiles, const Op& op) {
  const Shape& shape = op.operands[1]->shape();
  const Memory result = op.results.empty()       ? Memory()
                        : is_single(op.result()) ? tiles.allocate_carried(op.result()->type)
                                                 : tiles.allocate(op.result()->dtype(), shape);
  if (is_contiguous(op))
    tiles.each_vector(shape, tiles.numbers(shape),
                      [&](const Regs& index, int64_t lanes) { access(tiles, op, result, index, lanes); });
  else if (op.code != Opcode::atomic_at && !tiles.fits_registers(shape))
    access_through_addresses(tiles, op, op.results.empty() ? tiles.allocate(op.operands[0]->dtype(), shape) : result);
  else tiles.each_element(tiles.numbers(shape), [&](const Regs& index) { access(tiles, op, result, index, 1); });
  if (!op.results.empty()) tiles.set(op.result(), result);
}

}  // namespace tegula::cpu
