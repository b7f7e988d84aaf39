// The product of rows, of bytes or floats, and quantised weights. For one block, with zero point z,
//
//   sum a (w - z) = sum a w - z sum a,
//
// so the weights are multiplied as they lie, without signs, and each row's sum is found once for all the columns.
//
// A dot product takes four bytes from each 32-bit lane. One shift and one mask make such bytes of a word of weights,
// which we call a *plane* of it: the low halves of its bytes, say, or the high ones. So a plane of 4-bit weights has
// every other one, and the rows are first copied into that order.
//
// AVX2 adds pairs of products in 16 bits. A run of 32 products of a byte and 4 bits cannot overflow two such sums, so
// they are widened only once for each run. There 8-bit weights count as two *digits* of 4 bits, each with a pass of its
// own.
//
// For rows of floats, a plane is one weight of each word, as a float. It is masked but not shifted down, and the rows'
// copy is divided by that power of two instead.

#include "backends/cpu/matmul/scaled_mma.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/codegen/arithmetic.hpp"
#include "backends/cpu/matmul/dots.hpp"
#include "backends/cpu/matmul/mma.hpp"
#include "base/block_scaling.hpp"

namespace tegula::cpu {
namespace {

using namespace ir;

constexpr int64_t longest_run = 32, digit_bits = 4;
// More rows than this share planes that are made once, in memory.
constexpr int64_t most_unpacking_rows = 4;
// How far ahead the weights, and their scales, are fetched.
constexpr int64_t weights_ahead = 4096;
constexpr int64_t line_bytes = 64;

// All that the code for a block of rows depends on.
struct Form {
  int64_t most_rows, depth, columns, blocks, bits;
  DType rows, scales;
  std::optional<DType> zeros;  // unless there is just one
  int64_t digits = 1;
  // Arm multiplies bytes of one kind, so 8-bit weights are moved down by this to have signs.
  int64_t shift = 0;

  Form(const Op& op, const Machine& machine)
      : most_rows(op.result()->shape()[0]),
        depth(op.operands[0]->shape()[1]),
        columns(op.result()->shape()[1]),
        blocks(op.operands[3]->shape()[0]),
        bits(op.attributes[0]),
        rows(op.operands[0]->dtype()),
        scales(op.operands[3]->dtype()) {
    if (!op.operands[4]->type.is_scalar()) zeros = op.operands[4]->dtype();
    if (rows == f32 || bits != 8) return;
    if (machine.dots == Dots::avx2) digits = 2;
    if (machine.dots == Dots::arm) shift = 128;
  }

  int64_t block() const { return depth / blocks; }
  int64_t run() const { return std::min(block(), longest_run); }
  int64_t in_word() const { return 32 / bits; }
  // Of each row: a step takes 32 bits.
  int64_t in_step() const { return rows_in_word(rows); }
  int64_t planes() const { return in_word() / in_step() * digits; }
  // Where a weight lies in its half of a word. The upper half is moved down, since its last bit would be taken for a
  // sign.
  int64_t bit_in_half(int64_t index) const { return index % in_word() * bits % 16; }
  int64_t ahead_bytes() const { return weights_ahead * bits / 8; }
  bool stores_planes() const { return most_rows > most_unpacking_rows && planes() > 1; }

  Reg plane_of(const Emitter& out, Reg words, int64_t plane) const {
    if (rows == f32) {
      const Reg half = binary(LLVMLShr, words, plane * bits / 16 * 16);
      const Reg weight = binary(LLVMAnd, half, ((int64_t{1} << bits) - 1) << bit_in_half(plane));
      return convert(LLVMBitCast, cast(out, weight, i32, f32, out.machine().lanes), words.type());
    }
    const int64_t width = 8 / planes();
    if (width == 8) return shift != 0 ? binary(LLVMXor, words, 0x80808080) : words;
    return binary(LLVMAnd, binary(LLVMLShr, words, plane * width), 0x01010101 * ((int64_t{1} << width) - 1));
  }
};

// One panel of a matrix. The stride counts elements.
struct Panel {
  Reg address, row_stride;
};

// The parameters of a function that multiplies a block of rows by one panel.
struct RowsCall {
  static constexpr std::string_view kinds = "ppippipipi";

  Reg rows;     // as the planes want them
  Reg factors;  // for each row and block: its scale, and minus its sum, times the zero point if all share one
  Reg height, accumulator;
  Panel words, scales, zeros;  // the words are planes, if those are stored
};

Reg as_float(const Emitter& out, Reg value, DType type, int64_t lanes) { return cast(out, value, type, f32, lanes); }

// The lanes of each vector in a row of a panel.
Shape vectors_of(int64_t width, const Machine& machine) {
  Shape lanes(ceil_div(width, machine.lanes), machine.lanes);
  lanes.back() = (width - 1) % machine.lanes + 1;
  return lanes;
}

// Loads one vector of a panel's row, and fetches what lies `ahead` bytes past it. Packed panels follow each other in
// memory, so that runs on into the next one.
Reg load_part(const Emitter& out, const Panel& panel, Reg row, size_t part, int64_t lanes, DType type, int64_t ahead) {
  const int64_t vector = out.machine().lanes, first = vector * static_cast<int64_t>(part);
  const Reg address = out.at(panel.address, row * panel.row_stride + first, type);
  if (ahead != 0 && first * bytes_of(type) % line_bytes == 0) out.prefetch(out.at(address, out.number(ahead), u8), 1);
  return out.resized(out.load(address, type, lanes), vector);
}

class RowsGenerator {
 public:
  RowsGenerator(const Emitter& out, const Form& form, const RowsCall& call, int64_t width)
      : out_(out), form_(form), call_(call), vector_(out.machine().lanes), lanes_(vectors_of(width, out.machine())) {}

  void emit(int64_t tallest) const {
    const auto run = [&] { out_.loop(out_.number(form_.blocks), [&](Reg block) { add_block(tallest, block); }); };
    if (tallest == 1) return run();
    out_.when(equal(call_.height, tallest), run, [&] { emit(tallest - 1); });
  }

 private:
  // For each row, a register for each vector of the panel.
  using Sums = std::vector<std::vector<Variable>>;
  using Add = std::function<Reg(Reg sum, Reg left, Reg right)>;

  Sums zero_sums(size_t rows, DType type) const {
    Sums sums(rows);
    for (auto& row : sums)
      while (row.size() < lanes_.size())
        row.push_back(out_.variable(out_.constant(0, type, vector_ * 4 / bytes_of(type))));
    return sums;
  }

  void add_block(int64_t rows, Reg block) const {
    const Sums sums = zero_sums(rows, accumulator_for(form_.rows));
    const int64_t runs = form_.block() / form_.run();
    if (runs == 1) add_run(sums, block);
    else out_.loop(block * runs, (block + 1) * runs, 1, [&](Reg run) { add_run(sums, run); });
    scale(sums, block);
  }

  void add_run(const Sums& sums, Reg run) const {
    const Dots dots = out_.machine().dots;
    if (form_.rows == f32)
      return multiply(sums, run, 0, [&](Reg sum, Reg left, Reg right) {
        const auto floats = [&](Reg words) { return convert(LLVMBitCast, words, sum.type()); };
        return arithmetic(out_, Opcode::fma, f32, {floats(left), floats(right), sum});
      });
    if (dots != Dots::avx2) {
      const Step step(out_.machine(), i8, dots == Dots::arm ? i8 : u8, i32, true);
      return multiply(sums, run, 0, [&](Reg sum, Reg left, Reg right) {
        return dots == Dots::none ? emulated_dot(out_, sum, left, i8, right, u8, vector_)
                                  : step.add(out_, sum, left, right, vector_);
      });
    }
    for (int64_t digit = 0; digit < form_.digits; ++digit) {
      const Sums pairs = zero_sums(sums.size(), i16);
      multiply(pairs, run, digit,
               [&](Reg sum, Reg left, Reg right) { return sum + pair_sums(out_, right, left, vector_); });
      for (size_t row = 0; row < sums.size(); ++row)
        for (size_t part = 0; part < lanes_.size(); ++part)
          sums[row][part].set(add_pairs(out_, sums[row][part].get(), pairs[row][part].get(), vector_,
                                        int64_t{1} << (digit * digit_bits)));
    }
  }

  // Only one row gets straight code. With more, LLVM would reorder it until it ran out of registers.
  void multiply(const Sums& sums, Reg run, int64_t digit, const Add& add) const {
    const auto each = [&](int64_t count, const std::function<void(Reg)>& visit) {
      if (sums.size() > 1) return out_.loop(out_.number(count), [&](Reg index) { visit(run * count + index); });
      for (int64_t index = 0; index < count; ++index) visit(run * count + index);
    };
    const auto row_of = [&](Reg row, int64_t ahead) {
      Regs parts;
      for (size_t part = 0; part < lanes_.size(); ++part)
        parts.push_back(load_part(out_, call_.words, row, part, lanes_[part], u32, ahead));
      return parts;
    };
    if (form_.stores_planes())
      return each(form_.run() / form_.in_step(),
                  [&](Reg step) { add_step(sums, step, row_of(step * form_.digits + digit, 0), add); });
    const int64_t steps = form_.in_word() / form_.in_step();
    each(form_.run() / form_.in_word(), [&](Reg word) {
      const Regs words = row_of(word, digit == 0 ? form_.ahead_bytes() : 0);
      for (int64_t step = 0; step < steps; ++step) {
        Regs plane;
        for (const Reg part : words) plane.push_back(form_.plane_of(out_, part, step + digit));
        add_step(sums, word * steps + step, plane, add);
      }
    });
  }

  void add_step(const Sums& sums, Reg step, const Regs& plane, const Add& add) const {
    const Reg first = out_.at(call_.rows, step, u32);
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      const Reg left = out_.splat(out_.load(out_.at(first, out_.number(row * form_.depth), form_.rows), u32), vector_);
      for (size_t part = 0; part < plane.size(); ++part)
        sums[row][part].set(add(sums[row][part].get(), left, plane[part]));
    }
  }

  // The registers are full of integer sums, so the floating ones stay in memory.
  void scale(const Sums& sums, Reg block) const {
    const auto of_block = [&](const Panel& panel, DType type, size_t part) {
      const int64_t ahead = weights_ahead * bytes_of(type) / form_.block();
      return as_float(out_, load_part(out_, panel, block, part, lanes_[part], type, ahead), type, vector_);
    };
    const auto op = [&](Opcode code, const Regs& operands) { return arithmetic(out_, code, f32, operands); };
    Regs scales, zeros;
    for (size_t part = 0; part < lanes_.size(); ++part) {
      scales.push_back(of_block(call_.scales, form_.scales, part));
      if (!form_.zeros) continue;
      const Reg shift = out_.constant(float_word(double(form_.shift), f32), f32, vector_);
      zeros.push_back(op(Opcode::sub, {of_block(call_.zeros, *form_.zeros, part), shift}));
    }
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      const auto factor = [&](int64_t which) {
        return out_.splat(out_.load(out_.at(call_.factors, (block + row * form_.blocks) * 2 + which, f32), f32),
                          vector_);
      };
      const Reg own_scale = factor(0), correction = factor(1);
      for (size_t part = 0; part < lanes_.size(); ++part) {
        const Reg products = as_float(out_, sums[row][part].get(), accumulator_for(form_.rows), vector_);
        const Reg centred = form_.zeros ? op(Opcode::fma, {zeros[part], correction, products})
                                        : op(Opcode::add, {products, correction});
        const Reg at = out_.at(call_.accumulator, out_.number(row * form_.columns + vector_ * int64_t(part)), f32);
        const Reg before = out_.load(at, f32, lanes_[part]);
        // Or LLVM would keep a second copy of each on the stack.
        LLVMSetVolatile(before, sums.size() > 1 ? 1 : 0);
        const Reg total =
            op(Opcode::fma, {centred, op(Opcode::mul, {own_scale, scales[part]}), out_.resized(before, vector_)});
        out_.store(at, out_.resized(total, lanes_[part]), f32);
      }
    }
  }

  const Emitter& out_;
  const Form& form_;
  const RowsCall& call_;
  int64_t vector_;
  Shape lanes_;
};

class Product {
 public:
  Product(Tiles& tiles, const Op& op)
      : tiles_(tiles),
        out_(tiles.out),
        op_(op),
        form_(op, out_.machine()),
        width_(out_.machine().panel_of(f32)),
        extents_(tiles.needed(tiles.demand.of(op.result()), op.result()->shape())),
        rows_(tiles.allocate(form_.rows, {form_.most_rows, form_.depth})),
        factors_(tiles.allocate(f32, {form_.most_rows, form_.blocks, 2})) {}

  void emit() {
    const Value* initial = op_.operands[5];
    const Memory* spare = tiles_.spare_buffer(initial, op_);
    const Memory sums = spare != nullptr ? *spare : tiles_.allocate(f32, op_.result()->shape());
    if (spare == nullptr) tiles_.write(sums, initial, tiles_.extents_of(op_.result()));
    prepare_rows();
    const Matrix words = matrix(op_.operands[2]), scales = matrix(op_.operands[3]);
    const Matrix zeros = form_.zeros ? matrix(op_.operands[4]) : scales;
    const Shape planes_shape = {form_.stores_planes() ? form_.depth / form_.in_word() * form_.planes() : 0, width_};
    const Panel planes = {tiles_.allocate(u32, planes_shape).address, out_.number(width_)};

    const auto multiply = [&](Reg panel, int64_t width) {
      if (form_.stores_planes()) store_planes(planes, words.panel(out_, panel), width);
      const Panel right = form_.stores_planes() ? planes : words.panel(out_, panel);
      const Panel own_scales = scales.panel(out_, panel), own_zeros = zeros.panel(out_, panel);
      const Reg blocks = divide_up(extents_[0], tallest_for(width));
      each_block_of_rows(out_, extents_[0], blocks, [&](Reg /*block*/, Reg row, Reg height) {
        out_.call(rows_function(width),
                  {tiles_.address(rows_, {row}), tiles_.address(factors_, {row}), height,
                   tiles_.address(sums, {row, panel * width_}), right.address, right.row_stride, own_scales.address,
                   own_scales.row_stride, own_zeros.address, own_zeros.row_stride});
      });
    };
    const int64_t whole = form_.columns / width_, tail = form_.columns % width_;
    const Reg panels = divide_up(extents_[1], width_);
    if (whole > 0) out_.loop(least(panels, whole), [&](Reg panel) { multiply(panel, width_); });
    if (tail > 0) out_.when(panels > whole, [&] { multiply(out_.number(whole), tail); });
    tiles_.set(op_.result(), sums);
  }

 private:
  struct Matrix {
    Memory memory;
    Reg panel_stride;

    Panel panel(const Emitter& out, Reg index) const {
      return {out.at(memory.address, index * panel_stride, memory.dtype), memory.strides[0]};
    }
  };

  Matrix matrix(const Value* value) {
    const bool in_panels = value->is(Opcode::reshape) && only_joins_panels(tiles_, *value->op);
    if (in_panels) value = value->op->operands[0];
    const Memory* found = tiles_.find(value);
    const bool has_runs = found != nullptr && (value->shape().back() == 1 || found->strides.back().known() == 1);
    const Memory memory = has_runs ? *found : tiles_.copy_of(value);
    return {memory, in_panels && value->shape()[1] > 1 ? memory.strides[1] : out_.number(width_)};
  }

  // Each of these two copies one block of a row into `rows_`, and gives its sum as an f32.
  Reg copy_bytes(const Memory& given, Reg row, Reg first) const {
    const int64_t run = form_.run(), in_word = form_.in_word();
    Shape order;
    for (int64_t place = 0; place < run; ++place)
      order.push_back(place - place % in_word + place % 4 * (in_word / 4) + place % in_word / 4);
    // Processors sum bytes without signs fastest, so each is first moved up by 128.
    const Variable sum = out_.variable(out_.constant(-128 * form_.block(), i32));
    out_.loop(first, first + form_.block(), run, [&](Reg k) {
      const Reg bytes = tiles_.load(given, op_.operands[0]->shape(), {row, k}, run);
      tiles_.store(rows_, {row, k}, out_.shuffle(bytes, bytes, order));
      const Reg moved = convert(LLVMZExt, binary(LLVMXor, bytes, 0x80), out_.type_of(i32, run));
      sum.set(sum.get() + out_.intrinsic("llvm.vector.reduce.add", {moved.type()}, {moved}));
    });
    return as_float(out_, sum.get(), i32, 1);
  }

  Reg copy_floats(const Memory& given, Reg row, Reg first) const {
    const int64_t lanes = std::min(out_.machine().lanes, shortest_scaled_block);
    const Variable sums = out_.variable(out_.constant(0, f32, lanes));
    out_.loop(first, first + form_.block(), shortest_scaled_block, [&](Reg start) {
      for (int64_t offset = 0; offset < shortest_scaled_block; offset += lanes) {
        Regs factors;
        for (int64_t lane = 0; lane < lanes; ++lane)
          factors.push_back(number(1.0 / (1 << form_.bit_in_half(offset + lane))));
        const Reg floats = tiles_.load(given, op_.operands[0]->shape(), {row, start + offset}, lanes);
        tiles_.store(rows_, {row, start + offset}, op(Opcode::mul, {floats, out_.vector_of(factors)}));
        sums.set(op(Opcode::add, {sums.get(), floats}));
      }
    });
    Reg total = sums.get();
    for (int64_t half = lanes / 2; half >= 1; half /= 2) {
      Shape upper(half);
      std::iota(upper.begin(), upper.end(), half);
      total = op(Opcode::add, {out_.resized(total, half), out_.shuffle(total, total, upper)});
    }
    return total;
  }

  Reg number(double value) const { return out_.constant(float_word(value, f32), f32); }
  Reg op(Opcode code, const Regs& operands) const { return arithmetic(out_, code, f32, operands); }

  // Fills `rows_` and `factors_`.
  void prepare_rows() {
    const Memory given = tiles_.memory_of(op_.operands[0]);
    const Value* zeros = op_.operands[4];
    const Reg minus_zero =
        form_.zeros
            ? number(-1)
            : op(Opcode::sub, {number(double(form_.shift)), as_float(out_, tiles_.single(zeros), zeros->dtype(), 1)});
    tiles_.each_element({extents_[0], out_.number(form_.blocks)}, [&](const Regs& at) {
      const Reg first = at[1] * form_.block();
      const Reg sum = form_.rows == f32 ? copy_floats(given, at[0], first) : copy_bytes(given, at[0], first);
      tiles_.store(factors_, {at[0], at[1], out_.number(0)}, tiles_.evaluate(op_.operands[1], at, 1));
      tiles_.store(factors_, {at[0], at[1], out_.number(1)}, op(Opcode::mul, {sum, minus_zero}));
    });
  }

  void store_planes(const Panel& planes, const Panel& words, int64_t width) const {
    const Shape lanes = vectors_of(width, out_.machine());
    out_.loop(out_.number(form_.depth / form_.in_word()), [&](Reg row) {
      for (size_t part = 0; part < lanes.size(); ++part) {
        const Reg loaded = load_part(out_, words, row, part, lanes[part], u32, form_.ahead_bytes());
        for (int64_t plane = 0; plane < form_.planes(); ++plane) {
          const Reg place = (row * form_.planes() + plane) * planes.row_stride + out_.machine().lanes * part;
          out_.store(out_.at(planes.address, place, u32), form_.plane_of(out_, loaded, plane), u32);
        }
      }
    });
  }

  // Beside the sums and the operands, AVX2 needs a register for each product.
  int64_t tallest_for(int64_t width) const {
    const Machine& machine = out_.machine();
    return std::min(
        machine.rows_for(ceil_div(width, machine.lanes), machine.dots == Dots::avx2 && form_.rows == i8 ? 1 : 0),
        form_.most_rows);
  }

  LLVMValueRef rows_function(int64_t width) const {
    const std::string name = fmt::format("scaled_mma_{}_{}x{}x{}_of_{}_{}_{}_{}_{}_{}", form_.rows, tallest_for(width),
                                         width, form_.depth, form_.columns, form_.blocks, form_.bits, form_.scales,
                                         form_.zeros ? name_of(*form_.zeros) : "one", form_.stores_planes());
    if (out_.function_named(name) == nullptr) {
      const Emitter out(out_, name, RowsCall::kinds);
      const auto at = [&](unsigned index) { return out.parameter(index); };
      const Reg word_stride = form_.stores_planes() ? out.number(width_) : at(5);
      const RowsCall call{at(0), at(1), at(2), at(3), {at(4), word_stride}, {at(6), at(7)}, {at(8), at(9)}};
      RowsGenerator(out, form_, call, width).emit(tallest_for(width));
    }
    return out_.function_named(name);
  }

  Tiles& tiles_;
  const Emitter& out_;
  const Op& op_;
  Form form_;
  int64_t width_;  // of a whole panel
  Regs extents_;
  Memory rows_, factors_;
};

}  // namespace

void emit_scaled_mma(Tiles& tiles, const Op& op) { Product(tiles, op).emit(); }

}  // namespace tegula::cpu
