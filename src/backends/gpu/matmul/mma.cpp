// Products, in three tiers: multiply-adds, `mma.sync` by each warp, and `wgmma` by each group of four warps.

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/codegen/halves.hpp"
#include "backends/gpu/codegen/ops.hpp"
#include "backends/gpu/matmul/operands.hpp"
#include "backends/gpu/matmul/warp_specialisation.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

constexpr int64_t most_sums = 128 * 256;
// Of one instruction, in bytes.
constexpr int64_t depth_bytes = 32;

int64_t power_of_two(int64_t least) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(least)); }

// The warps stand in a grid, and each has some blocks of 16 x 8 sums.
struct Warps {
  Warps(const Tiles& tiles, const Op& mma) {
    const int64_t columns = mma.result()->shape().back(), count = tiles.team.threads / warp_size;
    const int64_t rows = power_of_two(element_count(mma.result()->shape()) / columns);
    const int64_t side_by_side = std::max<int64_t>(count * 16 / rows, 1);
    in_groups = tiles.out.dialect.has_warpgroups() && is_half(mma.operands[0]->dtype()) && count >= 4 && rows >= 64 &&
                columns <= 256 * side_by_side && (side_by_side == 1 || columns % (64 * side_by_side) == 0);
    down = std::clamp<int64_t>(rows / 16, 1, !in_groups && count >= 4 && columns >= 64 ? count / 2 : count);
    across = std::min(count / down, power_of_two(ceil_div(columns, 8)));
    spare = count / down / across;
    row_blocks = ceil_div(rows, 16 * down);
    column_blocks = ceil_div(columns, 8 * across);
  }

  Layout layout() const {
    return {{{4, 1, 2}, {8, 0, 1}, {down, 0, 16}, {across, 1, 8 * column_blocks}, {spare}},
            {{2, 1, 1}, {2, 0, 8}, {column_blocks, 1, 8}, {row_blocks, 0, 16 * down}}};
  }
  Text first_column() const {
    return across == 1 ? "0" : fmt::format("thread / {} % {} * {}", warp_size * down, across, 8 * column_blocks);
  }

  bool in_groups;
  int64_t down, across, spare, row_blocks, column_blocks;
};

bool uses_tensor_cores(const Tiles& tiles, const Op& mma) {
  return !tiles.team.jumps && suits_tensor_cores(tiles.out.dialect, mma);
}

// The slot that the tile is read from, if it lies there as the tensor cores need it.
std::optional<Operand> in_slot(Tiles& tiles, const Value* tile, bool is_first) {
  const bool is_transposed = tile->is(Opcode::transpose) && tile->type.rank() == 2;
  const Value* read = is_transposed ? tile->op->operands[0] : tile;
  if (!read->is(Opcode::read) || !is_slot(read->op->operands[0]) || tiles.find(read) != nullptr) return std::nullopt;
  const Operand slot = landed_slot(tiles, *read->op), seen = is_transposed ? slot.transposed() : slot;
  return is_half(seen.type) || seen.runs_down != is_first ? std::optional(seen) : std::nullopt;
}

// Only 16-bit operands may lie across the depth.
Operand operand_for(const Value* tile, bool is_first, const Text& pointer = "") {
  const bool runs_down = is_half(tile->dtype()) ? tile->type.rank() == 2 && contiguous_axis(tile) == 0 : !is_first;
  return {pointer, tile->dtype(), tile->shape(), runs_down};
}

Area make_room(Tiles& tiles, const Operand& operand, Memories::Wish wish) {
  return tiles.memories.allocate(name_of(operand.type), operand.bytes(), wish, "operand");
}

void store_operand(Tiles& tiles, const Value* tile, bool is_first, const Area& area) {
  const Registers registers = tiles.in_layout(tile, tiles.layout_of(tile));
  tiles.memories.order(area, true);
  fill(tiles, operand_for(tile, is_first, area.pointer), registers);
  if (tiles.out.dialect.has_warpgroups())
    tiles.out.line(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
}

struct Factors {
  Operand a, b;
  Text a_registers = {};  // if it is there and not in memory: pairs of elements, four for each instruction
  bool are_in_slots = true;
};

// The sums of one product lie just as the first operand of the next must.
Text in_registers(Tiles& tiles, const Op& mma, Warps warps) {
  const Value* tile = mma.operands[0];
  warps.column_blocks = tile->shape().back() / 8;
  if (!is_half(tile->dtype()) || warps.across > 1 ||
      tiles.own_layout(tile) != warps.layout().unflattened(tile->shape()))
    return "";
  const Registers halves = tiles.in_layout(tile, tiles.layout_of(tile));
  Text pairs = declare_pairs(tiles.out, halves.layout);
  pack(tiles.out, halves, pairs);
  return pairs;
}

Factors fetch_factors(Tiles& tiles, const Op& mma, const Warps& warps) {
  Factors factors{operand_for(mma.operands[0], true), operand_for(mma.operands[1], false)};
  std::vector<std::pair<size_t, Area>> staged;
  for (const size_t side : {0, 1}) {
    const Value* tile = mma.operands[side];
    Operand& operand = side == 0 ? factors.a : factors.b;
    if (const std::optional<Operand> slot = in_slot(tiles, tile, side == 0)) {
      operand = *slot;
      continue;
    }
    factors.are_in_slots = false;
    if (const auto kept = tiles.kept_operands.find(tile); kept != tiles.kept_operands.end())
      operand.pointer = kept->second.pointer;
    else if (side == 1 || (factors.a_registers = in_registers(tiles, mma, warps)).empty())
      operand.pointer = staged.emplace_back(side, make_room(tiles, operand, Memories::Wish::operand)).second.pointer;
  }
  Memories::Accesses reads;
  for (const auto& [side, area] : staged) {
    store_operand(tiles, mma.operands[side], side == 0, area);
    reads.push_back({area, false});
  }
  tiles.memories.order(reads);
  return factors;
}

std::string_view ptx_name(DType type) { return type == i8 ? "s8" : type == f32 ? "tf32" : name_of(type); }

// The operands %first to %(first + count - 1) of an asm statement, and their constraints.
Text numbered(int64_t first, int64_t count) {
  Texts operands;
  for (int64_t index = 0; index < count; ++index) operands.push_back(fmt::format("%{}", first + index));
  return fmt::format("{{{}}}", fmt::join(operands, ", "));
}

Text constraints(std::string_view kind, std::string_view array, int64_t count) {
  Texts operands;
  for (int64_t index = 0; index < count; ++index) operands.push_back(fmt::format("\"{}\"({}[{}])", kind, array, index));
  return fmt::format("{}", fmt::join(operands, ", "));
}

Text load_blocks(Source& out, int64_t count, bool transposes) {
  Text name = fmt::format("load_{}_blocks{}", count, transposes ? "_transposed" : "");
  out.define(
      name,
      fmt::format(
          "FUNCTION void {}(u32* to, const void* row) {{\n  asm volatile(\"ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 "
          "{}, [%{}];\" : {} : \"r\"(shared_address(row)) : \"memory\");\n}}\n",
          name, count, transposes ? ".trans" : "", numbered(0, count), count, constraints("=r", "to", count)));
  return name;
}

void multiply_by_warps(Source& out, const Warps& warps, const Factors& factors, const Text& sums) {
  const Operand &a = factors.a, &b = factors.b;
  const int64_t step = depth_bytes / bytes_of(a.type);
  const bool floats = is_float(a.type);
  const Text name = fmt::format("mma_{}_{}", a.type, b.type);
  out.define(name,
             fmt::format("FUNCTION void {0}({1}* sums, const u32* a, const u32* b) {{\n  "
                         "asm(\"mma.sync.aligned.m16n8k{2}.row.col.{3}.{4}.{5}.{3} "
                         "{6}, {7}, {8}, {6};\" : {9} : {10}, {11});\n}}\n",
                         name, floats ? f32 : i32, step, floats ? "f32" : "s32", ptx_name(a.type), ptx_name(b.type),
                         numbered(0, 4), numbered(4, 4), numbered(8, 2), constraints(floats ? "+f" : "+r", "sums", 4),
                         constraints("r", "a", 4), constraints("r", "b", 2)));
  const auto round_to_tf32 = [&](const Text& words, int64_t count) {
    if (a.type == f32)
      out.loop(count, true, [&](const Text& word) { out.line("{0}[{1}] = tf32_of({0}[{1}]);", words, word); });
  };
  // Each lane names one row of one of the 8 x 8 blocks, as it lies in memory.
  out.loop(a.shape.back() / step, true, [&](const Text& trip) {
    const Text k = times(trip, step), left = out.variable("u32", "a", 4 * warps.row_blocks);
    out.loop(warps.row_blocks, true, [&](const Text& block) {
      if (!factors.a_registers.empty())
        return out.loop(4, true, [&](const Text& pair) {
          out.line("{0}[4 * {1} + {2}] = {3}[4 * ({1} * {4} + {5}) + {2}];", left, block, pair, factors.a_registers,
                   a.shape.back() / step, trip);
        });
      const Text row = fmt::format("({} * {} + thread / 32 % {}) * 16 + {}", block, warps.down, warps.down,
                                   a.runs_down ? "thread / 8 % 2 * 8" : "thread % 16");
      const Text depth = fmt::format("{} + thread / 16 % 2 * {}{}", k, step / 2, a.runs_down ? " + thread % 8" : "");
      out.line("{}({} + 4 * {}, {} + ({}));", load_blocks(out, 4, a.runs_down), left, block, a.pointer,
               a.offset(row, depth));
    });
    round_to_tf32(left, 4 * warps.row_blocks);
    out.loop(warps.column_blocks, true, [&](const Text& block) {
      const Text right = out.variable("u32", "b", 2);
      const Text column = fmt::format("{} + {} * 8{}", warps.first_column(), block, b.runs_down ? " + thread % 8" : "");
      const Text depth = plus(k, b.runs_down ? fmt::format("thread / 8 % 2 * {}", step / 2) : "thread % 16");
      out.line("{}({}, {} + ({}));", load_blocks(out, 2, !b.runs_down), right, b.pointer, b.offset(depth, column));
      round_to_tf32(right, 2);
      out.loop(warps.row_blocks, true, [&](const Text& row) {
        out.line("{}({} + 4 * ({} * {} + {}), {} + 4 * {}, {});", name, sums, row, warps.column_blocks, block, left,
                 row, right);
      });
    });
  });
}

// Keeps the compiler from moving the sums while the tensor cores have them.
void pin(Source& out, const Registers& sums) {
  out.loop(sums.layout.slot_count(), true,
           [&](const Text& slot) { out.line(R"(asm volatile("" : "+f"({}[{}]) :: "memory");)", sums.array, slot); });
}

void wait_for_groups(Source& out, int still_running) {
  out.line(R"(asm volatile("wgmma.wait_group.sync.aligned {};" ::: "memory");)", still_running);
}

void multiply_by_groups(Source& out, const Warps& warps, const Factors& factors, const Registers& sums) {
  const Operand &a = factors.a, &b = factors.b;
  const int64_t count = 4 * warps.column_blocks, steps = a.shape.back() / 16;
  const bool from_memory = factors.a_registers.empty();
  const Text name = fmt::format("wgmma_{}_{}_{}{:d}", a.type, 2 * count,
                                !from_memory  ? "r"
                                : a.runs_down ? "1"
                                              : "0",
                                !b.runs_down);
  // A descriptor's high half is the stride between groups of 8 rows, and the kind of swizzle.
  out.define("descriptor", fmt::format("FUNCTION u64 descriptor(u32 low) {{ u64 all; asm(\"mov.b64 %0, {{%1, "
                                       "{:#x}}};\" : \"=l\"(all) : \"r\"(low)); return all; }}\n",
                                       1 << 30 | 8 * panel_bytes / 16));
  out.define(name, fmt::format("FUNCTION void {0}(f32* sums, {1} a, u64 b) {{\n  asm "
                               "volatile(\"wgmma.mma_async.sync.aligned.m64n{2}k16.f32.{3}.{3} "
                               "{4}, {5}, %{6}, 1, 1, 1, {7}{8:d};\" : {9} : \"l\"(b), {10});\n}}\n",
                               name, from_memory ? "u64" : "const u32*", 2 * count, a.type, numbered(0, count),
                               from_memory ? fmt::format("%{}", count + 1) : numbered(count + 1, 4), count,
                               from_memory ? fmt::format("{:d}, ", a.runs_down) : "", !b.runs_down,
                               constraints("+f", "sums", count), from_memory ? R"("l"(a))" : constraints("r", "a", 4)));
  // Its low half is the stride between panels, and the address, in units of 16 bytes.
  const auto corner = [&](const Operand& operand, const Text& row, const Text& column) {
    return out.let(u32,
                   fmt::format("{:#x} + shared_address({}) / 16 % 16384 + ({}) / 8", operand.panel_stride() / 16 << 16,
                               operand.pointer, operand.offset(row, column)),
                   "corner");
  };
  const auto describe = [&](const Operand& operand, const Text& first, const Text& row, const Text& column) {
    return fmt::format("descriptor({} + ({}) / 8)", first, operand.offset(row, column));
  };
  const int64_t groups_down = warps.down / 4;
  const Text of_a = from_memory ? corner(a, fmt::format("(u32)warpgroup % {} * 64", groups_down), "0") : "";
  const Text of_b =
      corner(b, "0", fmt::format("(u32)warpgroup / {} % {} * {}", groups_down, warps.across, 8 * warps.column_blocks));
  pin(out, sums);
  out.line(R"(asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)");
  out.loop(steps, true, [&](const Text& trip) {
    out.loop(warps.row_blocks, true, [&](const Text& block) {
      out.line("{}({} + {} * {}, {}, {});", name, sums.array, block, count,
               from_memory ? describe(a, of_a, times(block, 16 * warps.down), times(trip, 16))
                           : fmt::format("{} + 4 * ({} * {} + {})", factors.a_registers, block, steps, trip),
               describe(b, of_b, times(trip, 16), "0"));
    });
  });
  out.line(R"(asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)");
}

void multiply_plainly(Tiles& tiles, const Op& mma, const Registers& sums) {
  Source& out = tiles.out;
  const Value *left = mma.operands[0], *right = mma.operands[1];
  const DType type = mma.result()->dtype();
  const Staged a = tiles.stage(left), b = tiles.stage(right);
  tiles.memories.order({{a.area, false}, {b.area, false}});
  out.loop(right->shape()[0], right->shape()[0] * sums.layout.slot_count() <= 1024, [&](const Text& k) {
    tiles.each(sums.layout, mma.result()->shape(), [&](const Point& point) {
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

std::vector<Ring*> rings_of(Tiles& tiles, const Op& mma) {
  std::vector<Ring*> rings;
  for (const Value* tile : std::span(mma.operands).first(2)) {
    const Value* read = tile->is(Opcode::transpose) ? tile->op->operands[0] : tile;
    if (!read->is(Opcode::read)) continue;
    if (const auto found = tiles.rings.find(Window(read->op->operands[0]).memory); found != tiles.rings.end())
      rings.push_back(&found->second);
  }
  return rings;
}

// Whether nothing else touches the sums from one trip to the next.
bool only_accumulates(const Tiles& tiles, const Op& mma) {
  const Value* sums = mma.operands[2];
  const Op& yield = mma.block->terminator();
  return mma.block->parent->code == Opcode::loop && sums->op == nullptr && tiles.uses.ends_at(sums, mma) &&
         tiles.uses.ends_at(mma.result(), yield) && yield.operands[argument_index(sums) - 1] == mma.result();
}

}  // namespace

bool suits_tensor_cores(const Dialect& dialect, const Op& mma) {
  const Type &a = mma.operands[0]->type, &b = mma.operands[1]->type;
  const Shape& shape = mma.result()->shape();
  const bool has_types = is_half(a.dtype) || (a.dtype == f32 && dialect.uses_tf32) ||
                         (size_of(a.dtype) == 1 && mma.result()->dtype() == i32);
  const auto is_power_of_two = [](int64_t extent) { return extent == power_of_two(extent); };
  return dialect.has_tensor_cores() && has_types && shape.size() >= 2 && element_count(shape) > 1 &&
         a.shape.back() * bytes_of(a.dtype) % depth_bytes == 0 &&
         std::all_of(shape.begin() + 1, shape.end() - 1, is_power_of_two) &&
         power_of_two(std::max<int64_t>(element_count(shape) / shape.back(), 16)) *
                 power_of_two(std::max<int64_t>(shape.back(), 8)) <=
             most_sums &&
         most_operand_bytes(a) + most_operand_bytes(b) <= dialect.shared_bytes / 2;
}

Layout product_layout(const Tiles& tiles, const Op& mma) {
  const Shape& shape = mma.result()->shape();
  if (uses_tensor_cores(tiles, mma)) return Warps(tiles, mma).layout().unflattened(shape);
  return Layout::blocked(shape, tiles.team.threads, 4, last_long_axis(shape), 16);
}

bool keep_as_operand(Tiles& tiles, const Value* tile) {
  const std::vector<const Op*>& users = tiles.uses.users_of(tile);
  if (users.size() != 1 || users[0]->code != Opcode::mma || !uses_tensor_cores(tiles, *users[0]) ||
      users[0]->operands[2] == tile || !tiles.kept_operands.empty())
    return false;
  const bool is_first = users[0]->operands[0] == tile;
  const Area area = make_room(tiles, operand_for(tile, is_first), Memories::Wish::slots);
  store_operand(tiles, tile, is_first, area);
  tiles.memories.order(area, false);
  tiles.kept_operands.emplace(tile, area);
  return true;
}

void emit_mma(Tiles& tiles, const Op& mma) {
  const Value* initial = mma.operands[2];
  const Layout layout = product_layout(tiles, mma);
  const Registers* own = tiles.find(initial);
  const bool in_place = own != nullptr && own->layout == layout && tiles.uses.ends_at(initial, mma);
  const Registers sums = in_place ? *own : tiles.copy_of(initial, layout);
  tiles.end_op();
  tiles.set(mma.result(), sums);
  if (!uses_tensor_cores(tiles, mma)) return multiply_plainly(tiles, mma, sums);

  const Warps warps(tiles, mma);
  const Factors factors = fetch_factors(tiles, mma, warps);
  std::ranges::copy(rings_of(tiles, mma), std::back_inserter(tiles.running_rings));
  if (!warps.in_groups) {
    multiply_by_warps(tiles.out, warps, factors, sums.array);
    return finish_products(tiles);
  }
  multiply_by_groups(tiles.out, warps, factors, sums);
  tiles.running_sums.push_back(sums);
  if (!factors.are_in_slots || !in_place || !only_accumulates(tiles, mma) || tiles.running_sums.size() > 1)
    return finish_products(tiles);
  // This trip's products run on while the copies start, into the slots that those of the trip before have now left.
  wait_for_groups(tiles.out, 1);
  for (Ring* ring : tiles.running_rings) release_slot(tiles, *ring, 1);
  if (tiles.running_rings.empty()) tiles.memories.barrier();
}

void finish_products(Tiles& tiles) {
  if (!tiles.running_sums.empty()) wait_for_groups(tiles.out, 0);
  for (const Registers& sums : std::exchange(tiles.running_sums, {})) pin(tiles.out, sums);
  for (Ring* ring : std::exchange(tiles.running_rings, {})) release_slot(tiles, *ring, 0);
}

}  // namespace tegula::gpu
