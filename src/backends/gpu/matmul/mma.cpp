// There are four tiers. The best three read Operands from shared memory: `wgmma` by each group of four warps,
// `mma.sync` by each warp, and blocks of f32 multiply-adds. The last takes any types and shapes, an element at a time.

#include "backends/gpu/matmul/mma.hpp"

#include <algorithm>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/halves.hpp"
#include "backends/gpu/matmul/tiers.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t most_sums = 192 * 192;
// For blocks of multiply-adds.
constexpr int64_t shortest_side = 32;

bool is_power_of_two(int64_t extent) { return extent == power_of_two(extent); }
int64_t rows_of(const Value* tile) { return element_count(tile->shape()) / tile->shape().back(); }

// What keeps it from all the tiers with Operands.
std::string_view shape_obstacle(const Dialect& dialect, const Op& mma) {
  const Type &a = mma.operands[0]->type, &b = mma.operands[1]->type;
  const Shape& shape = mma.result()->shape();
  if (!dialect.has_tensor_cores()) return "this device has none";
  if (shape.size() < 2 || element_count(shape) == 1) return "the result is no matrix";
  if (a.shape.back() * bytes_of(a.dtype) % depth_bytes != 0) return "K is no multiple of 32 bytes";
  if (!std::all_of(shape.begin() + 1, shape.end() - 1, is_power_of_two)) return "a middle axis is no power of two";
  if (covered_extent(rows_of(mma.result())) * covered_extent(shape.back()) > most_sums)
    return "the sums are more than 192 x 192";
  const bool fit = most_operand_bytes(a) + most_operand_bytes(b) <= dialect.shared_bytes / 2;
  return fit ? "" : "the factors need more than half of the shared memory";
}

enum class Tier : std::uint8_t { tensor_cores, multiply_adds, plain };

Tier tier_of(const Tiles& tiles, const Op& mma) {
  const Dialect& dialect = tiles.out.dialect;
  if (tiles.team.jumps || !takes_operands(dialect, mma)) return Tier::plain;
  return suits_tensor_cores(dialect, mma) ? Tier::tensor_cores : Tier::multiply_adds;
}

// As it is stored, if it is not in a slot. It lies the way that it is read from memory, if it may.
Operand operand_for(const Dialect& dialect, const Op& mma, size_t side) {
  const Value* tile = mma.operands[side];
  const bool runs_down = needs_k_major(dialect, mma) ? side == 1 : tile->type.rank() == 2 && contiguous_axis(tile) == 0;
  return {"", tile->dtype(), tile->shape(), runs_down};
}

// The `read` of a slot that the factor is, or null.
const Op* slot_read_of(const Value* tile) {
  const Value* source = Factor(tile).source;
  return source->is(Opcode::read) && is_slot(source->op->operands[0]) ? source->op : nullptr;
}

// Nothing unless it lies there as the mma needs it. Only TMA rounds to TF32 on the way.
std::optional<Operand> in_slot(const Tiles& tiles, const Op& mma, size_t side,
                               const std::function<Operand(const Value*)>& slot_of) {
  const Value* tile = mma.operands[side];
  const Op* read = slot_read_of(tile);
  if (read == nullptr || tiles.uses.is_pinned(read->result())) return std::nullopt;
  Operand slot = slot_of(read->operands[0]);
  if (slot.shape.size() > 2) slot.shape = {element_count(slot.shape) / slot.shape.back(), slot.shape.back()};
  if (Factor(tile).is_transposed) slot = slot.transposed();
  if (element_count(slot.shape) / slot.shape.back() != rows_of(tile)) return std::nullopt;
  if (!needs_k_major(tiles.out.dialect, mma)) return slot;
  const bool is_rounded =
      slot.type != f32 || !tiles.out.dialect.has_warpgroups() || tiles.ring_of.contains(memory_of(read->operands[0]));
  return is_rounded && slot.runs_down == (side == 1) ? std::optional(slot) : std::nullopt;
}

bool runs_down(const Tiles& tiles, const Op& mma, size_t side) {
  const auto form = [&](const Value* window) { return first_slot(tiles, Window(window).memory); };
  return in_slot(tiles, mma, side, form).value_or(operand_for(tiles.out.dialect, mma, side)).runs_down;
}

Warps warps_of(const Tiles& tiles, const Op& mma) {
  return {tiles.out.dialect, tiles.team.threads, mma, runs_down(tiles, mma, 1)};
}

Area store_operand(Tiles& tiles, const Op& mma, size_t side, Memories::Wish wish) {
  const Value* tile = mma.operands[side];
  Source& out = tiles.out;
  Operand operand = operand_for(out.dialect, mma, side);
  Area area = tiles.memories.allocate(name_of(operand.type), operand.bytes(), wish, "operand");
  operand.pointer = area.pointer;
  Registers registers = tiles.in_layout(tile, tiles.layout_of(tile));
  if (operand.type == f32 && suits_tensor_cores(out.dialect, mma)) {
    const Text exact = std::exchange(registers, tiles.declare(f32, registers.layout, "rounded")).array;
    out.loop(registers.layout.slot_count(), true, [&](const Text& slot) {
      out.line("{0}[{2}] = f32_of_bits(tf32_of(bits_of_f32({1}[{2}])));", registers.array, exact, slot);
    });
  }
  out.accessing({{area, true}}, [&] { fill(tiles, operand, registers); });
  if (out.dialect.has_warpgroups()) out.line("show_to_async_proxy();");
  return area;
}

// The sums of one product lie just as the first operand of the next must. Empty if these do not.
Text in_registers(Tiles& tiles, const Op& mma) {
  const Value* tile = mma.operands[0];
  if (!is_half(tile->dtype())) return "";
  Warps warps = warps_of(tiles, mma);
  warps.column_blocks = tile->shape().back() / 8;
  if (warps.across > 1 || tiles.own_layout(tile) != warps.layout().unflattened(tile->shape())) return "";
  const Registers halves = tiles.in_layout(tile, tiles.layout_of(tile));
  Text pairs = declare_pairs(tiles.out, halves.layout);
  pack(tiles.out, halves, pairs);
  return pairs;
}

// The factors where the instructions can read them.
struct Fetched {
  Factors factors;
  Accesses reads = {};
  bool are_in_slots = true;  // which stay as they are through the next iteration
};

Fetched fetch_factors(Tiles& tiles, const Op& mma) {
  Fetched fetched{{operand_for(tiles.out.dialect, mma, 0), operand_for(tiles.out.dialect, mma, 1)}};
  Factors& factors = fetched.factors;
  for (const size_t side : {0, 1}) {
    const Value* tile = mma.operands[side];
    Operand& operand = side == 0 ? factors.a : factors.b;
    if (const std::optional<Operand> slot =
            in_slot(tiles, mma, side, [&](const Value* window) { return slot_at(tiles, window); })) {
      const Value* scratch = memory_of(slot_read_of(tile)->operands[0]);
      operand = *slot;
      fetched.reads.push_back({tiles.areas.at(scratch), false});
      fetched.are_in_slots &= scratch->shape()[0] > 1 || !mma.block->encloses(scratch->block);
      continue;
    }
    fetched.are_in_slots = false;
    const auto kept = tiles.kept_operands.find(tile);
    if (kept == tiles.kept_operands.end() && side == 0 && !(factors.a_registers = in_registers(tiles, mma)).empty())
      continue;
    const Area area =
        kept != tiles.kept_operands.end() ? kept->second : store_operand(tiles, mma, side, Memories::Wish::operand);
    operand.pointer = area.pointer;
    operand.start = std::to_string(area.begin);
    fetched.reads.push_back({area, false});
  }
  return fetched;
}

void multiply_plainly(Tiles& tiles, const Op& mma, const Registers& sums) {
  Source& out = tiles.out;
  const Value *left = mma.operands[0], *right = mma.operands[1];
  const DType type = mma.result()->dtype();
  const Staged a = tiles.stage(left), b = tiles.stage(right);
  out.loop(right->shape()[0], right->shape()[0] * sums.layout.slot_count() <= 1024, [&](const Text& k) {
    tiles.each(sums.layout, mma.result()->shape(), [&](const Point& point) {
      tiles.reads(a.area);
      tiles.reads(b.area);
      Point in_a = point;
      in_a.index.back() = k;
      const Text x = cast(a.at(in_a), left->dtype(), type),
                 y = cast(b.at({{k, point.index.back()}}), right->dtype(), type);
      out.line("{} = {};", sums.at(point),
               is_float(type) ? arithmetic(Opcode::fma, type, {x, y, sums.at(point)})
                              : arithmetic(Opcode::add, type, {sums.at(point), arithmetic(Opcode::mul, type, {x, y})}));
    });
  });
}

}  // namespace

Factor::Factor(const Value* tile) : source(tile) {
  is_transposed = source->is(Opcode::transpose) && source->type.rank() == 2;
  if (is_transposed) source = source->op->operands[0];
  if (source->is(Opcode::reshape) && keeps_rows(*source->op)) source = source->op->operands[0];
}

std::string_view tensor_core_obstacle(const Dialect& dialect, const Op& mma) {
  const DType type = mma.operands[0]->dtype();
  if (type == f32 && !dialect.uses_tf32) return "f32 keeps its bits unless TF32 is allowed";
  if (type != f32 && !is_half(type) && (size_of(type) != 1 || mma.result()->dtype() != i32))
    return "they do not take this type";
  return shape_obstacle(dialect, mma);
}

bool takes_operands(const Dialect& dialect, const Op& mma) {
  if (suits_tensor_cores(dialect, mma)) return true;
  const auto suits = [](int64_t side) { return side >= shortest_side && is_power_of_two(side); };
  return mma.operands[0]->dtype() == f32 && shape_obstacle(dialect, mma).empty() && suits(rows_of(mma.result())) &&
         suits(mma.result()->shape().back());
}

bool needs_k_major(const Dialect& dialect, const Op& mma) {
  return suits_tensor_cores(dialect, mma) && !is_half(mma.operands[0]->dtype());
}

Layout product_layout(const Tiles& tiles, const Op& mma) {
  const Shape& shape = mma.result()->shape();
  const int64_t threads = tiles.team.threads;
  switch (tier_of(tiles, mma)) {
    case Tier::tensor_cores: return warps_of(tiles, mma).layout().unflattened(shape);
    case Tier::multiply_adds:
      return fma_layout({rows_of(mma.result()), shape.back()}, threads, runs_down(tiles, mma, 0),
                        runs_down(tiles, mma, 1))
          .unflattened(shape);
    default: return Layout::blocked(shape, threads, 4, last_long_axis(shape), 16);
  }
}

bool keep_as_operand(Tiles& tiles, const Value* tile) {
  const std::vector<const Op*>& users = tiles.uses.users_of(tile);
  if (users.size() != 1 || users[0]->code != Opcode::mma || tier_of(tiles, *users[0]) == Tier::plain ||
      users[0]->operands[2] == tile || !tiles.kept_operands.empty())
    return false;
  tiles.kept_operands.emplace(
      tile, store_operand(tiles, *users[0], users[0]->operands[0] == tile ? 0 : 1, Memories::Wish::slots));
  return true;
}

void emit_mma(Tiles& tiles, const Op& mma) {
  Source& out = tiles.out;
  const Value* initial = mma.operands[2];
  const Tier tier = tier_of(tiles, mma);
  const bool in_groups = tier == Tier::tensor_cores && warps_of(tiles, mma).in_groups;
  const bool are_set = !in_groups || uniform_constant(initial) != 0;

  const Layout layout = product_layout(tiles, mma);
  const Registers* own = tiles.find(initial);
  const bool in_place = own != nullptr && own->layout == layout && tiles.uses.ends_at(initial, mma);
  const Registers sums = in_place  ? *own
                         : are_set ? tiles.copy_of(initial, layout)
                                   : tiles.declare(initial->dtype(), layout, "sums");
  tiles.end_op();
  tiles.set(mma.result(), sums);
  if (tier == Tier::plain) return multiply_plainly(tiles, mma, sums);

  const Fetched fetched = fetch_factors(tiles, mma);
  if (tier == Tier::multiply_adds)
    return out.accessing(fetched.reads, [&] { multiply_by_threads(out, fetched.factors, sums, tiles.team.threads); });
  const Warps warps = warps_of(tiles, mma);
  if (!in_groups)
    return out.accessing(fetched.reads, [&] { multiply_by_warps(out, warps, fetched.factors, sums.array); });
  out.add({.kind = Statement::Kind::mma,
           .accesses = fetched.reads,
           .sums = {sums},
           .outlasts_iteration = fetched.are_in_slots},
          [&] { multiply_by_groups(out, warps, fetched.factors, sums.array, are_set); });
}

}  // namespace tegula::gpu
