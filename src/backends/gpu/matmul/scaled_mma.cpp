// A few rows times quantised weights, which go from global memory to the tensor cores by way of registers alone.
//
// The product is made transposed. The weights are the first factor of `mma.sync`, 16 columns at a time, and up to 8
// rows are its second. A sum may take its terms in any order, so a thread unpacks its own word where it lies, and pairs
// the elements of a row in the same way. Four neighbouring threads have four neighbouring words, all of one block.
//
// Each warp takes every nth block. At the end the warps add up their sums through shared memory.

#include "backends/gpu/matmul/scaled_mma.hpp"

#include <algorithm>

#include "backends/gpu/codegen/arithmetic.hpp"
#include "backends/gpu/matmul/tiers.hpp"
#include "base/block_scaling.hpp"
#include "ir/scalar.hpp"

namespace tegula::gpu {

using namespace ir;

namespace {

enum Place : std::uint8_t { of_rows, of_row_scales, of_words, of_scales, of_zeros, of_sums };

constexpr int64_t in_quad = 4, quads = warp_size / in_quad;
// Of a field that fits in the fraction of any 16-bit float. A byte is taken as two.
constexpr int64_t most_field_bits = 4;

class Product {
 public:
  Product(Tiles& tiles, const Op& op)
      : tiles_(tiles),
        out_(tiles.out),
        op_(op),
        type_(op.operands[of_rows]->dtype()),
        bits_(op.attributes[0]),
        pairs_(16 / bits_),
        warps_(tiles.team.threads / warp_size),
        blocks_(op.operands[of_scales]->shape()[0]),
        columns_(op.result()->shape()[1]),
        run_(columns_ % (4 * quads) == 0 ? 4 : 2),
        own_columns_(columns_ / quads),
        own_words_(op.operands[of_words]->shape()[0] / blocks_ / in_quad),
        own_blocks_(ceil_div(blocks_, warps_)),
        row_groups_(ceil_div(op.result()->shape()[0], quads)),
        has_zeros_(uniform_constant(op.operands[of_zeros]) != float_word(double(middle()), f32)) {}

  Layout layout_of(const Value* weights) const {
    return weights == op_.operands[of_words] ? layout_of_words() : layout_of_scales();
  }

  // The weights are asked for first, since they need not wait for the kernel before.
  void emit() {
    words_ = tiles_.in_layout(op_.operands[of_words], layout_of_words()).array;
    scales_ = tiles_.in_layout(op_.operands[of_scales], layout_of_scales()).array;
    if (has_zeros_ && !is_single(op_.operands[of_zeros]))
      zeros_ = tiles_.in_layout(op_.operands[of_zeros], layout_of_scales()).array;
    rows_ = tiles_.stage(op_.operands[of_rows]);
    const Text totals = zeroed("totals", 2 * own_columns_ * row_groups_);
    out_.accessing({{rows_.area, false}}, [&] {
      out_.loop(own_blocks_, true, [&](const Text& block) {
        const Text exists = fmt::format("{} < {}", among_all(block), blocks_);
        out_.when(blocks_ % warps_ == 0 ? "" : exists, [&] { add_block(block, totals); });
      });
    });
    add_up_warps(totals);
  }

 private:
  int64_t middle() const { return int64_t{1} << (bits_ - 1); }
  int64_t words_in_block() const { return own_words_ * in_quad; }

  Text among_all(const Text& own_block) const {
    return fmt::format("({} * {} + thread / {})", own_block, warps_, warp_size);
  }

  Layout with_columns(std::vector<Digit> threads, std::vector<Digit> slots, int64_t axis) const {
    threads.insert(threads.begin() + 1, {quads, axis, run_});
    slots.insert(slots.begin(), {{run_, axis, 1}, {own_columns_ / run_, axis, quads * run_}});
    return Layout{threads, slots}.tidied();
  }
  Layout layout_of_words() const {
    return with_columns({{in_quad, 0, 1}, {warps_, 0, words_in_block()}},
                        {{own_words_, 0, in_quad}, {own_blocks_, 0, warps_ * words_in_block()}}, 1);
  }
  Layout layout_of_scales() const { return with_columns({{in_quad}, {warps_, 0, 1}}, {{own_blocks_, 0, warps_}}, 1); }

  Text zeroed(std::string_view hint, int64_t count) {
    Text array = out_.variable("f32", hint, count);
    out_.loop(count, true, [&](const Text& slot) { out_.line("{}[{}] = 0;", array, slot); });
    return array;
  }

  Text twice(double number) const {
    uint32_t bits = 0;
    write_word(reinterpret_cast<std::byte*>(&bits), type_, float_word(number, type_));
    return fmt::format("{:#x}U", bits * 0x10001);
  }

  // A field from each half of the word, less the middle of its range. It is put in the last bits of a float whose last
  // bit is worth just what the field's is, and that float is taken away again.
  Text unpacked(const Text& word, int64_t pair, int64_t piece) {
    const int64_t field_bits = std::min(bits_, most_field_bits), worth = int64_t{1} << (piece * field_bits);
    const int64_t base = worth << (type_ == f16 ? 10 : 7), offset = (piece + 1) * field_bits == bits_ ? middle() : 0;
    const Text name = fmt::format("unpack_{}", type_);
    out_.define(name, fmt::format(R"(FUNCTION u32 {0}(u32 fields, u32 mask, u32 base, u32 less) {{
  u32 pair;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(pair) : "r"(fields), "r"(mask), "r"(base));
  asm("fma.rn.{1}x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(pair), "r"({2}), "r"(less));
  return pair;
}}
)",
                                  name, type_, twice(1)));
    return fmt::format("{}({} >> {}, {:#x}, {}, {})", name, word, pair * bits_ + piece * field_bits,
                       ((1 << field_bits) - 1) * 0x10001, twice(double(base)), twice(double(-base - offset)));
  }

  // For each group of 8 rows, the elements that meet one of the thread's words. Past the last row, that one serves.
  Texts read_rows(const Text& block, const Text& index) {
    const int64_t in_word = 2 * pairs_;
    const Text k = fmt::format("({} * {} + {} * {} + thread % {}) * {}", among_all(block), words_in_block(), index,
                               in_quad, in_quad, in_word);
    Texts groups;
    for (int64_t group = 0; group < row_groups_; ++group) {
      const Text row =
          fmt::format("min(thread / {} % {} + {}, {})", in_quad, quads, group * quads, op_.result()->shape()[0] - 1);
      const Text type = out_.vector_type(u32, std::min<int64_t>(pairs_, 4));
      const Text run = groups.emplace_back(out_.variable(type, "row", ceil_div(pairs_, 4)));
      for (int64_t part = 0; 4 * part < pairs_; ++part)
        out_.line("{0}[{1}] = ((const {2}*)&{3})[{1}];", run, part, type, rows_.at({{row, k}}));
    }
    return groups;
  }

  // Two pairs of the fields in each of the thread's words, and the same elements of the rows.
  void multiply_pairs(const Text& word, const Texts& rows, int64_t first_pair, const Text& sums, const Text& row_sums) {
    const Text mma = define_mma(out_, type_, type_);
    const Text right = out_.variable("u32", "b", 2 * row_groups_);
    for (int64_t slot = 0; slot < 2 * row_groups_; ++slot) {
      const auto two_at = [&](int64_t at) { return fmt::format("{}[{}].e[{}]", rows[slot / 2], at / 8, at / 2 % 4); };
      out_.line("{}[{}] = __byte_perm({}, {}, {});", right, slot, two_at(first_pair), two_at(first_pair + pairs_),
                slot % 2 == 0 ? "0x5410" : "0x7632");
    }
    const auto multiply = [&](const Text& first_sum, const std::function<Text(int64_t)>& factor) {
      const Text left = out_.variable("u32", "a", 4);
      for (int64_t slot = 0; slot < 4; ++slot) out_.line("{}[{}] = {};", left, slot, factor(slot));
      for (int64_t group = 0; group < row_groups_; ++group)
        out_.line("{}({} + {}, {}, {} + {});", mma, first_sum, 4 * group, left, right, 2 * group);
    };
    for (int64_t column = 0; column < own_columns_; column += 2)
      for (int64_t piece = 0; piece * most_field_bits < bits_; ++piece)
        multiply(fmt::format("{} + {}", sums, 2 * column * row_groups_), [&](int64_t slot) {
          return unpacked(fmt::format("{}[{} * {} + {}]", words_, word, own_columns_, column + slot % 2),
                          first_pair + slot / 2, piece);
        });
    if (has_zeros_) multiply(row_sums, [&](int64_t /*slot*/) { return twice(1); });
  }

  // A zero point other than the middle is made up for with the sum of the block's part of each row.
  void add_block(const Text& block, const Text& totals) {
    const Text sums = zeroed("sums", 2 * own_columns_ * row_groups_), row_sums = zeroed("rowSums", 4 * row_groups_);
    out_.loop(own_words_, true, [&](const Text& index) {
      const Texts rows = read_rows(block, index);
      for (int64_t pair = 0; pair < pairs_; pair += 2)
        multiply_pairs(fmt::format("({} * {} + {})", block, own_words_, index), rows, pair, sums, row_sums);
    });
    for (int64_t slot = 0; slot < 2 * own_columns_ * row_groups_; ++slot) {
      const Text place =
          fmt::format("[{} * {} + {}]", block, own_columns_, slot / (4 * row_groups_) * 2 + slot / 2 % 2);
      const auto widened = [&](Place operand, const Text& array) {
        const Value* value = op_.operands[operand];
        return cast(array.empty() ? tiles_.single(value) : array + place, value->dtype(), f32);
      };
      Text sum = fmt::format("{}[{}]", sums, slot);
      if (has_zeros_)
        sum = fmt::format("fma({} - {}, {}[{}], {})", middle(), widened(of_zeros, zeros_), row_sums,
                          slot % (4 * row_groups_), sum);
      out_.line("{0}[{1}] = fma({2}, {3}, {0}[{1}]);", totals, slot, sum, widened(of_scales, scales_));
    }
  }

  void add_up_warps(const Text& totals) {
    const Shape &result = op_.result()->shape(), shape = {warps_, result[0], result[1]};
    const Layout apart =
        Layout{
            {{in_quad, 1, 2}, {quads, 2, run_}, {warps_, 0, 1}},
            {{2, 1, 1}, {2, 2, 1}, {row_groups_, 1, quads}, {run_ / 2, 2, 2}, {own_columns_ / run_, 2, quads * run_}}}
            .tidied();
    const Staged room = tiles_.make_room(f32, shape);
    out_.accessing({{room.area, true}}, [&] {
      tiles_.each(apart, shape,
                  [&](const Point& point) { out_.line("{} = {}[{}];", room.at(point), totals, point.slot()); });
    });
    const Registers sums = tiles_.copy_of(op_.operands[of_sums], tiles_.layout_of(op_.result()));
    tiles_.each(sums.layout, result, [&](const Point& point) {
      tiles_.reads(room.area);
      out_.loop(warps_, true, [&](const Text& warp) {
        out_.line("{} += {};", sums.at(point), room.at({{warp, point.index[0], point.index[1]}}));
      });
    });
    tiles_.set(op_.result(), sums);
  }

  Tiles& tiles_;
  Source& out_;
  const Op& op_;
  DType type_;
  int64_t bits_, pairs_;  // of a weight, and of weights in a word
  int64_t warps_, blocks_, columns_;
  int64_t run_;                                   // of a thread's columns
  int64_t own_columns_, own_words_, own_blocks_;  // of a thread; the words are those of one column in one block
  int64_t row_groups_;
  bool has_zeros_;
  Text words_, scales_, zeros_;
  Staged rows_;
};

bool uses_tensor_cores(const Tiles& tiles, const Op& op) {
  const int64_t block = op.operands[of_rows]->shape()[1] / op.operands[of_scales]->shape()[0];
  const bool has_warps = tiles.out.dialect.has_tensor_cores() && !tiles.team.jumps && tiles.team.threads >= warp_size;
  return has_warps && is_half(op.operands[of_rows]->dtype()) &&
         suits_gpu_registers(op.result()->shape(), op.attributes[0], block);
}

// For a task that has no whole warps, as in a gang.
void multiply_plainly(Tiles& tiles, const Op& op) {
  Source& out = tiles.out;
  const int64_t bits = op.attributes[0], in_word = 32 / bits, blocks = op.operands[of_scales]->shape()[0];
  const int64_t length = op.operands[of_rows]->shape()[1] / blocks;
  for (const Value* operand : std::span(op.operands).first(of_sums))
    if (!is_single(operand)) tiles.stage(operand);
  const auto at = [&](Place place, const Text& row, const Text& column) {
    const Value* operand = op.operands[place];
    if (!is_single(operand)) tiles.reads(tiles.stage(operand).area);
    const Text element = is_single(operand) ? tiles.single(operand) : tiles.stage(operand).at({{row, column}});
    return place == of_words ? element : cast(element, operand->dtype(), f32);
  };
  const Registers sums = tiles.copy_of(op.operands[of_sums], tiles.layout_of(op.result()));
  tiles.each(sums.layout, op.result()->shape(), [&](const Point& point) {
    const Text &row = point.index[0], &column = point.index[1];
    out.loop(blocks, false, [&](const Text& block) {
      const Text sum = out.variable("f32", "sum");
      out.line("{} = 0;", sum);
      out.loop(length, false, [&](const Text& step) {
        const Text k = out.let(i32, plus(times(block, length), step), "k");
        out.line("{0} = fma({1}, ({2} >> {3} % {4} * {5} & {6}) - {7}, {0});", sum, at(of_rows, row, k),
                 at(of_words, fmt::format("({} / {})", k, in_word), column), k, in_word, bits, (1 << bits) - 1,
                 at(of_zeros, block, column));
      });
      out.line("{0} = fma({1}, {2} * {3}, {0});", sums.at(point), sum, at(of_row_scales, row, block),
               at(of_scales, block, column));
    });
  });
  tiles.set(op.result(), sums);
}

}  // namespace

// A warp takes whole blocks, and a thread's words should all be on their way at once.
int64_t threads_for_scaled_mma(const Op& op) {
  constexpr int64_t words_in_thread = 16, most_warps = 16;
  const int64_t warps = ceil_div(element_count(op.operands[of_words]->shape()), words_in_thread * warp_size);
  return warp_size * power_of_two(std::min({warps, op.operands[of_scales]->shape()[0], most_warps}));
}

std::optional<Layout> layout_as_scaled_weights(Tiles& tiles, const Value* value) {
  const auto& users = tiles.uses.users_of(value);
  if (users.size() != 1 || users[0]->code != Opcode::scaled_mma || !uses_tensor_cores(tiles, *users[0]) ||
      std::ranges::count(std::span(users[0]->operands).first(of_sums).subspan(of_words), value) != 1)
    return std::nullopt;
  return Product(tiles, *users[0]).layout_of(value);
}

void emit_scaled_mma(Tiles& tiles, const Op& op) {
  if (uses_tensor_cores(tiles, op)) Product(tiles, op).emit();
  else multiply_plainly(tiles, op);
}

}  // namespace tegula::gpu
