// Copies between layouts. Every weight of a model passes through here, many of them transposed.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/shape.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/threads/team.hpp"

namespace tegula::runtime {
namespace {

// A block this wide and high stays in the L1 cache, whichever way each side runs.
constexpr int64_t block_size = 32;
// Fewer elements are not worth a second thread.
constexpr int64_t least_shared = 1 << 15;

// A buffer's last two axes, at one index of the others. Steps count bytes.
class Matrix {
 public:
  explicit Matrix(const BufferState& buffer)
      : buffer_(buffer), strides_(strides_of(buffer)), group_(buffer.panel != 0 ? rows_in_word(buffer.dtype) : 1) {
    while (strides_.size() < 2) strides_.insert(strides_.begin(), 0);
    const int64_t bytes = bytes_of(buffer.dtype);
    for (int64_t& stride : strides_) stride *= bytes;
    row_step = buffer.panel != 0 ? buffer.panel * bytes : strides_[strides_.size() - 2];
    column_step = buffer.panel != 0 ? group_ * bytes : strides_.back();
  }

  // The row is the first of a word.
  std::byte* at(const Shape& leading, int64_t row, int64_t column) const {
    int64_t offset = std::inner_product(leading.begin(), leading.end(), strides_.begin(), row * row_step);
    if (buffer_.panel != 0) {
      offset += column / buffer_.panel * round_up(buffer_.shape[leading.size()], group_) * row_step;
      column %= buffer_.panel;
    }
    return buffer_.data + offset + column * column_step;
  }

  // From such a row to one further down.
  int64_t down(int64_t rows) const {
    const int64_t within = rows & (group_ - 1);
    return (rows - within) * row_step + within * bytes_of(buffer_.dtype);
  }

  int64_t step(size_t axis) const { return strides_[axis]; }

  // How many columns from this one on are evenly spaced, up to `limit`.
  int64_t even_columns(int64_t column, int64_t limit) const {
    return buffer_.panel != 0 ? std::min(limit, buffer_.panel - column % buffer_.panel) : limit;
  }

  int64_t row_step = 0;
  int64_t column_step = 0;

 private:
  const BufferState& buffer_;
  Shape strides_;
  int64_t group_;
};

template <size_t Bytes>
void copy_line(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step, int64_t count) {
  if (to_step == Bytes && from_step == Bytes) {
    std::memcpy(to, from, static_cast<size_t>(count) * Bytes);
    return;
  }
#pragma GCC unroll 8
  for (int64_t index = 0; index < count; ++index) std::memcpy(to + index * to_step, from + index * from_step, Bytes);
}

template <size_t Bytes>
void copy_blocks(const BufferState& to_buffer, const BufferState& from_buffer, int threads) {
  const Matrix to(to_buffer);
  const Matrix from(from_buffer);
  Shape shape = from_buffer.shape;
  while (shape.size() < 2) shape.insert(shape.begin(), 1);
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  // The inner loop follows the source, which then streams from memory.
  const bool down_columns = rows > 1 && from_buffer.panel == 0 && std::abs(from.row_step) < std::abs(from.column_step);
  const int64_t block_rows = down_columns && to_buffer.panel != 0 ? 4 * block_size : block_size;
  const int64_t block_columns = down_columns ? block_size : columns;
  // Leading axes that run within the source's cache lines, as a filter's taps do, are visited block by block.
  size_t outer_axes = shape.size() - 2;
  while (down_columns && outer_axes > 0 && std::abs(from.step(outer_axes - 1)) < std::abs(from.row_step)) --outer_axes;
  const auto outer = std::span(shape).first(outer_axes),
             inner = std::span(shape).subspan(outer_axes, shape.size() - 2 - outer_axes);
  const int64_t bands = ceil_div(rows, block_rows), jobs = element_count(outer) * bands;

  const auto copy_band = [&](int64_t job) {
    // Rows far apart crowd a few sets of the cache, so a block is transposed here.
    std::array<std::byte, 4 * block_size * block_size * Bytes> turned;
    Shape leading(shape.size() - 2), within(inner.size());
    for (int64_t axis = std::ssize(outer), rest = job / bands; axis-- > 0; rest /= outer[axis])
      leading[axis] = rest % outer[axis];
    const int64_t row = job % bands * block_rows, height = std::min(block_rows, rows - row);
    for (int64_t column = 0, width = 0; column < columns; column += width) {
      width = to.even_columns(column, from.even_columns(column, std::min(block_columns, columns - column)));
      do {
        std::ranges::copy(within, leading.begin() + std::ssize(outer));
        std::byte* target = to.at(leading, row, column);
        const std::byte* source = from.at(leading, row, column);
        if (down_columns) {
          for (int64_t j = 0; j < width; ++j)
            copy_line<Bytes>(&turned[j * Bytes], block_size * Bytes, source + j * from.column_step, from.row_step,
                             height);
        }
        for (int64_t i = 0; i < height; ++i) {
          std::byte* line = target + to.down(i);
          if (down_columns) copy_line<Bytes>(line, to.column_step, &turned[i * block_size * Bytes], Bytes, width);
          else copy_line<Bytes>(line, to.column_step, source + from.down(i), from.column_step, width);
        }
      } while (next_index(within, inner));
    }
  };
  in_parallel(jobs, element_count(shape) < least_shared ? 1 : threads, copy_band);
}

}  // namespace

void copy_elements(const BufferState& to, const BufferState& from, int threads) {
  const size_t bytes = size_of(from.dtype);
  const auto count = static_cast<size_t>(element_count(from.shape));
  if (count == 0) return;
  if (is_dense(to) && is_dense(from)) std::memmove(to.data, from.data, count * bytes);
  else if (bytes == 1) copy_blocks<1>(to, from, threads);
  else if (bytes == 2) copy_blocks<2>(to, from, threads);
  else if (bytes == 4) copy_blocks<4>(to, from, threads);
  else copy_blocks<8>(to, from, threads);
}

void copy_despite_overlap(const BufferState& to, const BufferState& from) {
  if (!addresses_of(to).overlaps(addresses_of(from))) return copy_elements(to, from);
  const Buffer snapshot = allocate(from.shape, from.dtype);
  copy_elements(state_of(snapshot), from);
  copy_elements(to, state_of(snapshot));
}

void fill_elements(const BufferState& to, Word word) {
  std::array<std::byte, sizeof word> element{};
  write_word(element.data(), to.dtype, word);
  copy_elements(to, {nullptr, element.data(), to.dtype, to.shape, Shape(to.shape.size())});
}

}  // namespace tegula::runtime
