// Edge tiles and strided tiles pass through these copies, so that no other loop needs masks or gathers.

#include "backends/cpu/codegen/copies.hpp"

#include <algorithm>
#include <numeric>

namespace tegula::cpu {
namespace {

constexpr int64_t small_side = 8, shuffled_bytes = 16;
// Pairs, colours, and colours with alpha.
constexpr int64_t most_channels = 4;

// One side of a copy of rows and columns.
struct Plane {
  Reg address, row_stride, column_stride;
};

// Transposes squares of units, each `unit` lanes long. A square has one unit from each of these rows, and the same
// number side by side in each. A round interleaves the first half of the rows with the second, and log2(n) rounds
// transpose them.
Regs with_squares_transposed(const Emitter& out, Regs rows, int64_t lanes, int64_t unit) {
  const auto count = std::ssize(rows);
  for (int64_t round = 1; round < count; round *= 2) {
    Regs next;
    for (int64_t row = 0; row < count; ++row) {
      Shape order;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const int64_t start = lane - lane % (count * unit), place = lane / unit % count;
        order.push_back(start + (row % 2 * count / 2 + place / 2) * unit + lane % unit + place % 2 * lanes);
      }
      next.push_back(out.shuffle(rows[row / 2], rows[row / 2 + count / 2], order));
    }
    rows = next;
  }
  return rows;
}

// A shuffle is cheap if it stays within each 128 bits, or moves them whole. So the small squares are turned first, and
// then the square that they make up.
Regs transposed(const Emitter& out, Regs rows, DType type) {
  const int64_t count = std::ssize(rows), side = std::min(count, shuffled_bytes / bytes_of(type));
  for (auto first = rows.begin(); first != rows.end(); first += side)
    std::ranges::copy(with_squares_transposed(out, {first, first + side}, count, 1), first);
  for (int64_t first = 0; first < side; ++first) {
    Regs apart;
    for (int64_t row = first; row < count; row += side) apart.push_back(rows[row]);
    apart = with_squares_transposed(out, apart, count, side);
    for (int64_t row = first; row < count; row += side) rows[row] = apart[row / side];
  }
  return rows;
}

// Lane i of each of these in turn, for each i.
Reg interleaved(const Emitter& out, const Regs& channels, int64_t lanes) {
  Shape both(2 * lanes), order;
  std::iota(both.begin(), both.end(), 0);
  for (int64_t lane = 0; lane < lanes; ++lane)
    for (int64_t channel = 0; channel < std::ssize(channels); ++channel) order.push_back(channel * lanes + lane);
  if (channels.size() == 2) return out.shuffle(channels[0], channels[1], order);
  return out.shuffle(out.shuffle(channels[0], channels[1], both), out.shuffle(channels[2], channels.back(), both),
                     order);
}

// How a copy's two sides lie, as far as the compiler can tell.
struct CopyKind {
  bool has_whole_rows = false;
  // If one side may have so many channels interleaved, as in RGBRGB, and the other has a contiguous row for each.
  int64_t channels = 0;
  bool splits = false;  // whether the source is the interleaved one
};

class PlaneCopier {
 public:
  PlaneCopier(const Emitter& out, DType dtype)
      : out_(out),
        dtype_(dtype),
        to_{out.parameter(0), out.parameter(1), out.parameter(2)},
        from_{out.parameter(3), out.parameter(4), out.parameter(5)},
        rows_(out.parameter(6)),
        columns_(out.parameter(7)) {}

  void copy_rows() const {
    const Reg joined = both(equal(to_.row_stride, columns_), equal(from_.row_stride, columns_));
    const Reg bytes = select(joined, rows_ * columns_, columns_) * bytes_of(dtype_), zero = out_.number(0);
    out_.loop(select(joined, out_.number(1), rows_),
              [&](Reg row) { LLVMBuildMemCpy(out_.builder(), at(to_, row, zero), 1, at(from_, row, zero), 1, bytes); });
  }

  void copy_any() {
    out_.when(
        both(equal(to_.column_stride, 1), equal(from_.column_stride, 1)), [&] { copy_rows(); },
        [&] {
          turn_if(equal(to_.row_stride, 1));
          const int64_t side = out_.machine().vector_of(dtype_);
          turn_if(both(columns_ < side, columns_ < rows_));  // no square fits, so make the inner loop the long one
          const Reg halves_rows =
              both(both(equal(to_.column_stride, 1), equal(from_.column_stride, 2)), columns_ >= side);
          out_.return_if(both(halves_rows, !equal(from_.row_stride, 1)), [&] { copy_every(2); });
          const Reg crosswise = both(equal(to_.column_stride, 1), equal(from_.row_stride, 1));
          const Reg shortest = select(crosswise, least(rows_, columns_), 0);
          out_.when(
              shortest >= side, [&] { copy_squares(side); },
              [&] {
                // The nine taps of a filter.
                if (side <= small_side) copy_elements();
                else out_.when(shortest >= small_side, [&] { copy_squares(small_side); }, [&] { copy_elements(); });
              });
        });
  }

  // Each row is a channel. The last vectors overlap their neighbours.
  void copy_channels(int64_t channels, bool splits) const {
    const int64_t lanes = out_.machine().vector_of(dtype_);
    const auto copy_vectors = [&](Reg left) {
      const Reg column = least(left, columns_ - lanes), first = out_.number(0);
      const Reg mixed = splits ? out_.load(at(from_, first, column), dtype_, channels * lanes) : Reg();
      Regs rows;
      for (int64_t row = 0; row < channels; ++row) {
        Shape own;
        for (int64_t lane = 0; lane < lanes; ++lane) own.push_back(lane * channels + row);
        if (splits) out_.store(at(to_, first + row, column), out_.shuffle(mixed, mixed, own), dtype_);
        else rows.push_back(out_.load(at(from_, first + row, column), dtype_, lanes));
      }
      if (!splits) out_.store(at(to_, first, column), interleaved(out_, rows, lanes), dtype_);
    };
    const Reg is_dense = both(equal(rows_, channels), equal((splits ? from_ : to_).column_stride, channels));
    out_.when(
        both(is_dense, columns_ >= lanes), [&] { out_.loop(out_.number(0), columns_, lanes, copy_vectors); },
        [&] { copy_elements(); });
  }

 private:
  Reg at(const Plane& plane, Reg row, Reg column) const {
    return out_.at(plane.address, row * plane.row_stride + column * plane.column_stride, dtype_);
  }

  void turn_if(Reg condition) {
    const auto swap = [&](Reg& a, Reg& b) { a = select(condition, std::exchange(b, select(condition, a, b)), a); };
    swap(rows_, columns_);
    swap(to_.row_stride, to_.column_stride);
    swap(from_.row_stride, from_.column_stride);
  }

  void copy_elements() const {
    out_.loop(rows_, [&](Reg row) {
      out_.loop(columns_, [&](Reg column) {
        out_.store(at(to_, row, column), out_.load(at(from_, row, column), dtype_), dtype_);
      });
    });
  }

  // Of each row. The last vectors overlap their neighbours.
  void copy_every(int64_t stride) const {
    const int64_t lanes = out_.machine().vector_of(dtype_);
    out_.loop(rows_, [&](Reg row) {
      out_.loop(out_.number(0), columns_, lanes, [&](Reg left) {
        const Reg column = least(left, columns_ - lanes);
        out_.store(at(to_, row, column), out_.load_every(at(from_, row, column), stride, dtype_, lanes), dtype_);
      });
    });
  }

  // The last squares overlap their neighbours.
  void copy_squares(int64_t side) const {
    out_.loop(out_.number(0), columns_, side, [&](Reg left) {
      out_.loop(out_.number(0), rows_, side, [&](Reg top) {
        const Reg row = least(top, rows_ - side), column = least(left, columns_ - side);
        Regs lines;
        for (int64_t line = 0; line < side; ++line)
          lines.push_back(out_.load(at(from_, row, column + line), dtype_, side));
        lines = transposed(out_, lines, dtype_);
        for (int64_t line = 0; line < side; ++line) out_.store(at(to_, row + line, column), lines[line], dtype_);
      });
    });
  }

  const Emitter& out_;
  DType dtype_;
  Plane to_, from_;
  Reg rows_, columns_;
};

LLVMValueRef plane_copier(const Emitter& caller, DType dtype, const CopyKind& kind) {
  const DType bits = size_of(dtype) == 1 ? u8 : size_of(dtype) == 2 ? u16 : size_of(dtype) == 4 ? f32 : f64;
  const std::string name =
      kind.channels > 0
          ? fmt::format("{}_{}_channels_{}", kind.splits ? "split" : "merge", kind.channels, size_of(dtype))
          : fmt::format("copy_{}_{}", kind.has_whole_rows ? "rows" : "any", size_of(dtype));
  if (LLVMValueRef function = caller.function_named(name)) return function;
  const Emitter out(caller, name, "piipiiii");
  PlaneCopier copier(out, bits);
  if (kind.channels > 0) copier.copy_channels(kind.channels, kind.splits);
  else if (kind.has_whole_rows) copier.copy_rows();
  else copier.copy_any();
  return out.function();
}

}  // namespace

void copy_box(const Tiles& tiles, const Memory& to, const Memory& from, const Shape& shape, const Regs& begins,
              const Regs& ends) {
  const Emitter& out = tiles.out;
  Regs counts;
  Reg any = out.truth(true);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    counts.push_back(ends[axis] - begins[axis]);
    any = both(any, counts.back() > 0);
  }
  size_t columns = vector_axis(shape);
  const bool whole_rows = to.strides[columns].known() == 1 && from.strides[columns].known() == 1;
  size_t rows = vector_axis(Shape(shape.begin(), shape.begin() + static_cast<int64_t>(columns)));
  for (size_t axis = 0; axis < columns && !whole_rows; ++axis)
    if (shape[axis] > 1 && (from.strides[axis].known() == 1 || to.strides[axis].known() == 1)) rows = axis;

  CopyKind kind{whole_rows};
  for (const auto& [channels, along] : {std::pair(rows, columns), std::pair(columns, rows)})
    for (const auto& [mixed, plain] : {std::pair(&from, &to), std::pair(&to, &from)})
      if (shape[channels] > 1 && shape[channels] <= most_channels && mixed->strides[channels].known() == 1 &&
          shape[along] > most_channels && mixed->strides[along].known().value_or(shape[channels]) == shape[channels] &&
          plain->strides[along].known() == 1) {
        kind = {false, shape[channels], mixed == &from};
        std::tie(rows, columns) = std::pair(channels, along);
      }

  const Reg column_count = std::exchange(counts[columns], out.number(1));
  const Reg row_count = std::exchange(counts[rows], out.number(1));
  out.when(any, [&] {
    tiles.each_element(counts, [&](Regs index) {
      for (size_t axis = 0; axis < shape.size(); ++axis) index[axis] = index[axis] + begins[axis];
      out.call(plane_copier(out, to.dtype, kind),
               {tiles.address(to, index), to.strides[rows], to.strides[columns], tiles.address(from, index),
                from.strides[rows], from.strides[columns], row_count, column_count});
    });
  });
}

}  // namespace tegula::cpu
