#include "backends/cpu/matmul/amx.hpp"

#include "backends/cpu/codegen/arithmetic.hpp"
#include "backends/cpu/matmul/dots.hpp"

namespace tegula::cpu::amx {
namespace {

constexpr int64_t side = 16, row_bytes = 64, tile_bytes = side * row_bytes, panel = 4 * side;
// The tile registers: four of sums, then two of each operand.
constexpr int64_t first_left = 4, first_right = 6, registers = 8;
// The spare memory: emulated registers, the block's sums, then its rows of `a`.
constexpr int64_t sums_start = registers * tile_bytes, rows_start = sums_start + block_rows * panel * 4;

int64_t depth_bytes(const Microkernel& kernel) { return kernel.depth * bytes_of(kernel.a); }

// The words of depth that one instruction takes.
int64_t tile_depth(const Microkernel& kernel) {
  int64_t words = side;
  while (depth_bytes(kernel) / 4 % words != 0) --words;
  return words;
}

// An odd number of cache lines, so that a tile's rows fall in different sets.
int64_t row_stride(const Microkernel& kernel) {
  return (ceil_div(kernel.most_products * depth_bytes(kernel), row_bytes) | 1) * row_bytes;
}

struct TileShape {
  int64_t rows, words;

  TileShape(const Microkernel& kernel, int64_t tile)
      : rows(tile >= first_right ? tile_depth(kernel) : side),
        words(tile >= first_left && tile < first_right ? tile_depth(kernel) : side) {}
};

// The instructions, or loops that do the same to tiles in memory.
class Unit {
 public:
  Unit(const Emitter& out, const Microkernel& kernel, Reg spare) : out_(out), kernel_(kernel), spare_(spare) {}

  void clear(int64_t tile) const {
    if (is_real()) return run("tilezero", {name(tile)});
    out_.loop(out_.number(side), [&](Reg row) { out_.store(row_of(tile, row), out_.constant(0, u32, side), u32); });
  }

  void load(int64_t tile, Reg address, Reg stride) const {
    if (is_real()) return run("tileloadd64", {name(tile), address, stride});
    const TileShape shape(kernel_, tile);
    out_.loop(out_.number(shape.rows), [&](Reg row) {
      out_.store(row_of(tile, row), out_.load(out_.at(address, row * stride, u8), u32, shape.words), u32);
    });
  }

  void store(int64_t tile, Reg address, Reg stride) const {
    if (is_real()) return run("tilestored64", {name(tile), address, stride});
    out_.loop(out_.number(side), [&](Reg row) {
      out_.store(out_.at(address, row * stride, u8), out_.load(row_of(tile, row), u32, side), u32);
    });
  }

  void multiply(int64_t sums, int64_t a, int64_t b) const {
    const auto sign = [](DType type) { return type == i8 ? 's' : 'u'; };
    if (is_real())
      return run(kernel_.a == bf16 ? "tdpbf16ps" : fmt::format("tdpb{}{}d", sign(kernel_.a), sign(kernel_.b)),
                 {name(sums), name(a), name(b)});
    out_.loop(out_.number(side), [&](Reg row) {
      out_.loop(out_.number(tile_depth(kernel_)), [&](Reg step) {
        const Reg left = out_.splat(out_.load(out_.at(row_of(a, row), step, u32), u32), side);
        const Reg sum = emulated_dot(out_, out_.load(row_of(sums, row), kernel_.c, side), left, kernel_.a,
                                     out_.load(row_of(b, step), u32, side), kernel_.b, side);
        out_.store(row_of(sums, row), sum, kernel_.c);
      });
    });
  }

 private:
  bool is_real() const { return !out_.machine().emulates_dots; }
  Reg name(int64_t tile) const { return out_.constant(tile, u8); }
  Reg row_of(int64_t tile, Reg row) const { return out_.at(spare_, row * row_bytes + tile * tile_bytes, u8); }
  void run(const std::string& instruction, const Regs& operands) const {
    out_.intrinsic("llvm.x86." + instruction, {}, operands);
  }

  const Emitter& out_;
  const Microkernel& kernel_;
  Reg spare_;
};

// A tile's rows must be evenly spaced, and those of `a` need not be. Rows past the height keep whatever was there.
void gather_rows(const Emitter& out, const Microkernel& kernel, const BlockCall& call) {
  const int64_t bytes = depth_bytes(kernel), tail = bytes % row_bytes;
  out.loop(call.height, [&](Reg row) {
    const Reg offset = out.load(out.at(call.row_offsets, row * 2, i64), i64);
    out.loop(call.count, [&](Reg pair) {
      const Reg from = out.at(out.load_pointer(call.pairs, pair * 2), offset, kernel.a);
      const Reg to = out.at(call.spare, row * row_stride(kernel) + pair * bytes + rows_start, u8);
      const auto copy = [&](Reg at, int64_t count) {
        out.store(out.at(to, at, u8), out.load(out.at(from, at, u8), u8, count), u8);
      };
      out.loop(out.number(0), out.number(bytes - tail), row_bytes, [&](Reg at) { copy(at, row_bytes); });
      if (tail > 0) copy(out.number(bytes - tail), tail);
    });
  });
}

void multiply_tiles(const Emitter& out, const Microkernel& kernel, const BlockCall& call, int64_t down, int64_t column,
                    int64_t across) {
  const Unit unit(out, kernel, call.spare);
  const auto each_tile = [&](const auto& visit) {
    for (int64_t i = 0; i < down; ++i)
      for (int64_t j = 0; j < across; ++j) visit(i, j);
  };
  const int64_t stride = row_stride(kernel);
  const Reg b_stride = call.b_row_stride * bytes_of(kernel.b);
  each_tile([&](int64_t i, int64_t j) { unit.clear(2 * i + j); });
  out.loop(call.count, [&](Reg pair) {
    const Reg a = out.at(call.spare, pair * depth_bytes(kernel) + rows_start, u8);
    const Reg b = out.at(out.load_pointer(call.pairs, pair * 2 + 1), call.b_offset, kernel.b);
    out.loop(out.number(0), out.number(depth_bytes(kernel) / 4), tile_depth(kernel), [&](Reg word) {
      each_tile([&](int64_t i, int64_t j) {
        if (j == 0) unit.load(first_left + i, out.at(a, word * 4 + i * side * stride, u8), out.number(stride));
        if (i == 0) unit.load(first_right + j, out.at(b, word * b_stride + 4 * (column + j * side), u8), b_stride);
        unit.multiply(2 * i + j, first_left + i, first_right + j);
      });
    });
  });
  each_tile([&](int64_t i, int64_t j) {
    const int64_t first = sums_start + 4 * (i * side * panel + column + j * side);
    unit.store(2 * i + j, out.at(call.spare, out.number(first), u8), out.number(4 * panel));
  });
}

}  // namespace

// With only a few words to an instruction, the vector unit is faster.
bool suits(const Machine& machine, const Microkernel& kernel) {
  return machine.dots == Dots::amx && machine.panel_of(kernel.c) == panel && step_depth(kernel.a, kernel.c) > 1 &&
         kernel.columns % side == 0 && depth_bytes(kernel) % 4 == 0 && tile_depth(kernel) >= 4;
}

int64_t spare_bytes(const Microkernel& kernel) { return rows_start + block_rows * row_stride(kernel); }

// Palette 1, then from byte 16 each tile's bytes in a row, and from byte 48 its rows.
void configure(const Emitter& out, const Microkernel& kernel) {
  if (out.machine().emulates_dots) return;
  std::vector<Word> bytes(64);
  bytes[0] = 1;
  for (int64_t tile = 0; tile < registers; ++tile) {
    bytes[16 + 2 * tile] = 4 * TileShape(kernel, tile).words;
    bytes[48 + tile] = TileShape(kernel, tile).rows;
  }
  out.intrinsic("llvm.x86.ldtilecfg", {}, {out.table_of(bytes, u8)});
}

void release(const Emitter& out) {
  if (!out.machine().emulates_dots) out.intrinsic("llvm.x86.tilerelease", {}, {});
}

void emit_block(const Emitter& out, const Microkernel& kernel, const BlockCall& call, int64_t width) {
  gather_rows(out, kernel, call);
  for (int64_t column = 0; column < width; column += 2 * side) {
    const auto multiply = [&](int64_t down) {
      multiply_tiles(out, kernel, call, down, column, std::min<int64_t>((width - column) / side, 2));
    };
    out.when(call.height > side, [&] { multiply(2); }, [&] { multiply(1); });
  }
  out.loop(call.height, [&](Reg row) {
    const Reg to = out.at(call.accumulator, out.load(out.at(call.row_offsets, row * 2 + 1, i64), i64), kernel.c);
    const auto finish = [&](bool adds) {
      for (int64_t column = 0; column < width; column += side) {
        const Reg place = out.at(to, out.number(column), kernel.c);
        Reg sum = out.load(out.at(call.spare, (row * panel + column) * 4 + sums_start, u8), kernel.c, side);
        if (adds) sum = arithmetic(out, ir::Opcode::add, kernel.c, {out.load(place, kernel.c, side), sum});
        out.store(place, sum, kernel.c);
      }
    };
    out.when(equal(call.is_zero, 0), [&] { finish(true); }, [&] { finish(false); });
  });
}

}  // namespace tegula::cpu::amx
