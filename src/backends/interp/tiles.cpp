#include "backends/interp/tiles.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/interp/loops.hpp"
#include "ir/scalar.hpp"

namespace tegula::interp {
namespace {

using ir::Op;
using ir::Opcode;

size_t count_of(std::span<const int64_t> shape) { return static_cast<size_t>(element_count(shape)); }
size_t attribute(const Op& op, size_t index) { return static_cast<size_t>(op.attributes[index]); }
DType accumulator_of(DType type) { return is_half(type) ? f32 : type; }

// Element i of the result is element(start + i . steps).
void generate(const Shape& shape, int64_t start, const Shape& steps, Elements& result, const auto& element) {
  if (shape.empty()) return void(result[0] = element(start));
  const int64_t length = shape.back(), step = steps.back();
  Shape row(shape.size() - 1);
  for (auto next = result.begin(); next != result.end(); next_index(row, std::span(shape).first(row.size()))) {
    const int64_t first = std::inner_product(row.begin(), row.end(), steps.begin(), start);
    for (int64_t at = 0; at < length; ++at) *next++ = element(first + at * step);
  }
}

void iota(const Op& op, Elements& result) {
  const ir::Type& type = op.result()->type;
  Shape steps(type.rank());
  steps[attribute(op, 0)] = 1;
  generate(type.shape, 0, steps, result, [&](int64_t index) { return integer_word(index, type.dtype); });
}

void elementwise(const Op& op, Operands operands, Elements& result) {
  if (evaluate_all(op, operands, result)) return;
  const DType operand_type = op.operands.back()->dtype();
  const DType result_type = op.result()->dtype();
  std::array<Word, 3> words{};
  for (size_t at = 0; at < result.size(); ++at) {
    for (size_t operand = 0; operand < operands.size(); ++operand) words[operand] = (*operands[operand])[at];
    result[at] = ir::evaluate(op.code, operand_type, result_type, std::span(words).first(operands.size()));
  }
}

// Broadcast, transpose and extract all read the operand at start + index . steps.
void rearrange(const Op& op, const Elements& operand, Elements& result) {
  const Shape& from = op.operands[0]->shape();
  const Shape& to = op.result()->shape();
  const Shape strides = row_major_strides(from);
  int64_t start = 0;
  Shape steps(to.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (op.code == Opcode::broadcast) {
      steps[axis + to.size() - from.size()] = from[axis] == 1 ? 0 : strides[axis];
    } else if (op.code == Opcode::transpose) {
      steps[axis] = strides[attribute(op, axis)];
    } else {
      start += op.attributes[axis] * strides[axis];
      steps[axis] = to[axis] == 1 ? 0 : op.attributes[from.size() + axis] * strides[axis];
    }
  }
  generate(to, start, steps, result, [&](int64_t at) { return operand[static_cast<size_t>(at)]; });
}

void unpack(const Op& op, const Elements& words, Elements& result) {
  const auto group = static_cast<size_t>(rows_in_word(op.result()->dtype()));
  const auto columns = static_cast<size_t>(op.result()->shape()[1]);
  for (size_t at = 0; at < result.size(); ++at)
    result[at] = words[(at / columns / group * columns + at % columns) * group + at / columns % group];
}

void concat(const Op& op, Operands operands, Elements& result) {
  const size_t outer = count_of(std::span(op.result()->shape()).first(attribute(op, 0)));
  result.clear();
  for (size_t part = 0; part < outer; ++part) {
    for (const Elements* operand : operands) {
      const size_t length = operand->size() / outer;
      const auto piece = std::span(*operand).subspan(part * length, length);
      result.insert(result.end(), piece.begin(), piece.end());
    }
  }
}

Elements running(Opcode code, DType type, Elements line) {
  std::partial_sum(line.begin(), line.end(), line.begin(),
                   [&](Word total, Word next) { return combine(code, accumulator_of(type), total, next); });
  if (is_half(type))
    for (Word& word : line) word = float_word(to_double(word), type);
  return line;
}

Word argmax(DType type, const Elements& line) {
  const auto holds = [&](Opcode code, Word a, Word b) { return ir::evaluate(code, type, boolean, {{a, b}}) != 0; };
  size_t best = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    if (holds(Opcode::ne, line[at], line[at])) return static_cast<Word>(at);
    if (holds(Opcode::lt, line[best], line[at])) best = at;
  }
  return static_cast<Word>(best);
}

Elements reduce_line(Opcode code, DType type, const Elements& line) {
  switch (code) {
    case Opcode::reduce_sum: return {running(Opcode::add, type, line).back()};
    case Opcode::reduce_max: return {running(Opcode::max, type, line).back()};
    case Opcode::reduce_min: return {running(Opcode::min, type, line).back()};
    case Opcode::argmax: return {argmax(type, line)};
    default: return running(Opcode::add, type, line);
  }
}

void along_axis(const Op& op, const Elements& operand, Elements& result) {
  const std::span shape(op.operands[0]->shape());
  const size_t axis = attribute(op, 0);
  const size_t outer = count_of(shape.first(axis));
  const size_t inner = count_of(shape.subspan(axis + 1));
  Elements line(static_cast<size_t>(shape[axis]));
  for (size_t i = 0; i < outer; ++i) {
    for (size_t j = 0; j < inner; ++j) {
      for (size_t k = 0; k < line.size(); ++k) line[k] = operand[(i * line.size() + k) * inner + j];
      const Elements reduced = reduce_line(op.code, op.operands[0]->dtype(), line);
      for (size_t k = 0; k < reduced.size(); ++k) result[(i * reduced.size() + k) * inner + j] = reduced[k];
    }
  }
}

// Each block's products are summed in a double, which is exact for bytes, and then scaled and added in f32.
void multiply_scaled(const Op& op, Operands operands, Elements& result) {
  const int64_t bits = op.attributes[0], in_word = 32 / bits, depth = op.operands[0]->shape()[1];
  const int64_t blocks = op.operands[3]->shape()[0], columns = op.operands[3]->shape()[1], length = depth / blocks;
  const auto number = [&](size_t operand, int64_t place) {
    const Word word = (*operands[operand])[op.operands[operand]->type.is_scalar() ? 0 : place];
    return is_float(op.operands[operand]->dtype()) ? to_double(word) : double(word);
  };
  for (int64_t at = 0; at < std::ssize(result); ++at) {
    const int64_t row = at / columns, column = at % columns;
    auto total = float(number(5, at));
    for (int64_t block = 0; block < blocks; ++block) {
      const double zero = number(4, block * columns + column);
      double products = 0;
      for (int64_t k = block * length; k < (block + 1) * length; ++k) {
        const Word word = (*operands[2])[k / in_word * columns + column];
        products += number(0, row * depth + k) * (double(word >> (k % in_word * bits) & ((1 << bits) - 1)) - zero);
      }
      total = std::fma(float(products), float(number(1, row * blocks + block) * number(3, block * columns + column)),
                       total);
    }
    result[at] = float_word(total, f32);
  }
}

}  // namespace

Word combine(Opcode code, DType type, Word a, Word b) { return ir::evaluate(code, type, type, {{a, b}}); }

void compute(const Op& op, Operands operands, Elements& result) {
  const ir::Family family = op.info().family;
  if (family == ir::Family::elementwise || family == ir::Family::maths) return elementwise(op, operands, result);
  if (family == ir::Family::reduce) return along_axis(op, *operands[0], result);
  switch (op.code) {
    case Opcode::constant:
      if (op.attributes.size() == 1) std::ranges::fill(result, op.attributes[0]);
      else result = op.attributes;
      return;
    case Opcode::iota: return iota(op, result);
    case Opcode::reshape: result = *operands[0]; return;
    case Opcode::broadcast:
    case Opcode::transpose:
    case Opcode::extract: return rearrange(op, *operands[0], result);
    case Opcode::unpack: return unpack(op, *operands[0], result);
    case Opcode::concat: return concat(op, operands, result);
    case Opcode::mma: return multiply(op, operands, result);
    case Opcode::scaled_mma: return multiply_scaled(op, operands, result);
    default: fail(ErrorKind::internal, op.location, "the interpreter has no rule for {}", op.info().name);
  }
}

}  // namespace tegula::interp
