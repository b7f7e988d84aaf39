// The PTX manual gives the layouts of the fragments, and of wgmma's descriptors.

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "backends/gpu/matmul/tiers.hpp"

namespace tegula::gpu {
namespace {

constexpr int64_t most_chains = 4;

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

// Gives its name. It takes the sums, `a`, `b`, and whether to add to the sums.
Text define_wgmma(Source& out, const Factors& factors, int64_t count) {
  const Operand &a = factors.a, &b = factors.b;
  const bool from_memory = factors.a_registers.empty(), floats = is_float(a.type);
  Text name = fmt::format("wgmma_{}_{}_{}_{}{:d}", a.type, b.type, 2 * count,
                          !from_memory  ? "r"
                          : a.runs_down ? "1"
                                        : "0",
                          !b.runs_down);
  // Floats can be negated, and those of 16 bits transposed.
  Text options = floats ? ", 1, 1" : "";
  if (is_half(a.type))
    options += fmt::format("{}, {:d}", from_memory ? fmt::format(", {:d}", a.runs_down) : "", !b.runs_down);
  out.define(
      name,
      fmt::format("template <int adds>\nFUNCTION void {0}({1}* sums, {2} a, u64 b) {{\n  asm "
                  "volatile(\"wgmma.mma_async.sync.aligned.m64n{3}k{4}.{5}.{6}.{7} {8}, {9}, %{10}, %{11}{12};\" : "
                  "{13} : \"l\"(b), \"n\"(adds), {14});\n}}\n",
                  name, floats ? f32 : i32, from_memory ? "u64" : "const u32*", 2 * count,
                  depth_bytes / bytes_of(a.type), floats ? "f32" : "s32", ptx_name(a.type), ptx_name(b.type),
                  numbered(0, count), from_memory ? fmt::format("%{}", count + 2) : numbered(count + 2, 4), count,
                  count + 1, options, constraints(floats ? "+f" : "+r", "sums", count),
                  from_memory ? R"("l"(a))" : constraints("r", "a", 4)));
  return name;
}

}  // namespace

Warps::Warps(const Dialect& dialect, int64_t threads, const ir::Op& mma, bool b_is_k_major) {
  const int64_t columns = mma.result()->shape().back(), count = threads / warp_size;
  const int64_t rows = covered_extent(element_count(mma.result()->shape()) / columns);
  const int64_t side_by_side = count / std::gcd(rows / 16, count);
  // Of bytes, wgmma takes only these widths.
  const bool has_width = size_of(mma.operands[0]->dtype()) > 1 || columns <= 32 || round_up(columns, 8) % 16 == 0;
  // A warpgroup's share of `b` must start on a panel, unless the panels run along K.
  in_groups = dialect.has_warpgroups() && has_width && count >= 4 && rows >= 64 && columns <= 256 * side_by_side &&
              (side_by_side == 1 || columns % ((b_is_k_major ? 16 : 64) * side_by_side) == 0);
  down = std::gcd(rows / 16, !in_groups && count >= 4 && columns >= 64 ? count / 2 : count);
  across = std::min(count / down, power_of_two(ceil_div(columns, 8)));
  spare = count / down / across;
  row_blocks = ceil_div(rows, 16 * down);
  column_blocks = ceil_div(columns, 8 * across);
}

Layout Warps::layout() const {
  return {{{4, 1, 2}, {8, 0, 1}, {down, 0, 16}, {across, 1, 8 * column_blocks}, {spare}},
          {{2, 1, 1}, {2, 0, 8}, {column_blocks, 1, 8}, {row_blocks, 0, 16 * down}}};
}

Text define_mma(Source& out, DType a, DType b) {
  const bool floats = is_float(a);
  Text name = fmt::format("mma_{}_{}", a, b);
  out.define(name, fmt::format("FUNCTION void {0}({1}* sums, const u32* a, const u32* b) {{\n  "
                               "asm(\"mma.sync.aligned.m16n8k{2}.row.col.{3}.{4}.{5}.{3} "
                               "{6}, {7}, {8}, {6};\" : {9} : {10}, {11});\n}}\n",
                               name, floats ? f32 : i32, depth_bytes / bytes_of(a), floats ? "f32" : "s32", ptx_name(a),
                               ptx_name(b), numbered(0, 4), numbered(4, 4), numbered(8, 2),
                               constraints(floats ? "+f" : "+r", "sums", 4), constraints("r", "a", 4),
                               constraints("r", "b", 2)));
  return name;
}

void multiply_by_warps(Source& out, const Warps& warps, const Factors& factors, const Text& sums) {
  const Operand &a = factors.a, &b = factors.b;
  const int64_t step = depth_bytes / bytes_of(a.type);
  const bool floats = is_float(a.type);
  const Text name = define_mma(out, a.type, b.type);
  const auto round_to_tf32 = [&](const Text& words, int64_t count) {
    if (a.type == f32)
      out.loop(count, true, [&](const Text& word) { out.line("{0}[{1}] = tf32_of({0}[{1}]);", words, word); });
  };
  const Text first_column = warps.across == 1 ? "0"
                                              : fmt::format("thread / {} % {} * {}", warp_size * warps.down,
                                                            warps.across, 8 * warps.column_blocks);
  // An mma waits for the one before on the same sums. So a warp with few sums keeps several sets, which take turns.
  const int64_t trips = a.shape.back() / step, count = 4 * warps.row_blocks * warps.column_blocks;
  const int64_t chains = trips >= 2 * most_chains ? std::max<int64_t>(4 * most_chains / count, 1) : 1;
  const Text sets = chains > 1 ? out.variable(floats ? "f32" : "i32", "sums", chains * count) : sums;
  if (chains > 1)
    out.loop(chains * count, true, [&](const Text& slot) {
      out.line("{0}[{1}] = {1} < {2} ? {3}[{1} % {2}] : 0;", sets, slot, count, sums);
    });
  // Each lane names one row of one of the 8 x 8 blocks, as it lies in memory.
  out.loop(trips, true, [&](const Text& trip) {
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
      const Text column = fmt::format("{} + {} * 8{}", first_column, block, b.runs_down ? " + thread % 8" : "");
      const Text depth = plus(k, b.runs_down ? fmt::format("thread / 8 % 2 * {}", step / 2) : "thread % 16");
      out.line("{}({}, {} + ({}));", load_blocks(out, 2, !b.runs_down), right, b.pointer, b.offset(depth, column));
      round_to_tf32(right, 2);
      out.loop(warps.row_blocks, true, [&](const Text& row) {
        out.line("{}({} + {} % {} * {} + 4 * ({} * {} + {}), {} + 4 * {}, {});", name, sets, trip, chains, count, row,
                 warps.column_blocks, block, left, row, right);
      });
    });
  });
  if (chains > 1)
    out.loop(chains * count, true, [&](const Text& slot) {
      out.line("{0}[{1} % {2}] = {1} < {2} ? {3}[{1}] : {0}[{1} % {2}] + {3}[{1}];", sums, slot, count, sets);
    });
}

void multiply_by_groups(Source& out, const Warps& warps, const Factors& factors, const Text& sums, bool are_set) {
  const Operand &a = factors.a, &b = factors.b;
  const int64_t count = 4 * warps.column_blocks, step = depth_bytes / bytes_of(a.type), steps = a.shape.back() / step;
  const int64_t in_unit = vector_bytes / bytes_of(a.type);
  const bool from_memory = factors.a_registers.empty();
  // A descriptor's high half is the stride between groups of 8 rows, and the kind of swizzle.
  out.define("descriptor", fmt::format("FUNCTION u64 descriptor(u32 low) {{ u64 all; asm(\"mov.b64 %0, {{%1, "
                                       "{:#x}}};\" : \"=l\"(all) : \"r\"(low)); return all; }}\n",
                                       1 << 30 | 8 * panel_bytes / 16));
  const Text name = define_wgmma(out, factors, count);

  // Its low half is the stride between panels, and the address, in units of 16 bytes.
  const auto corner = [&](const Operand& operand, const Text& row, const Text& column) {
    return out.let(u32,
                   fmt::format("{:#x} + shared_start / 16 % 16384 + (u32){} / 16 + ({}) / {}",
                               operand.panel_stride() / 16 << 16, operand.start, operand.offset(row, column), in_unit),
                   "corner");
  };
  const auto describe = [&](const Operand& operand, const Text& first, int64_t row, int64_t column) {
    return fmt::format("descriptor({} + ({}) / {})", first, operand.offset(std::to_string(row), std::to_string(column)),
                       in_unit);
  };
  const int64_t groups_down = warps.down / 4;
  const Text of_a = from_memory ? corner(a, fmt::format("(u32)warpgroup % {} * 64", groups_down), "0") : "";
  const Text of_b =
      corner(b, "0", fmt::format("(u32)warpgroup / {} % {} * {}", groups_down, warps.across, 8 * warps.column_blocks));
  for (int64_t k = 0; k < steps; ++k)
    for (int64_t block = 0; block < warps.row_blocks; ++block)
      out.line("{}<{:d}>({} + {}, {}, {});", name, are_set || k > 0, sums, block * count,
               from_memory ? describe(a, of_a, block * 16 * warps.down, k * step)
                           : fmt::format("{} + {}", factors.a_registers, 4 * (block * steps + k)),
               describe(b, of_b, k * step, 0));
}

}  // namespace tegula::gpu
