#include "backends/interp/tiles.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/scalar.hpp"

namespace tegula::interp {
namespace {

using ir::Op;
using ir::Opcode;
using Operands = std::span<const Elements* const>;

size_t count_of(std::span<const int64_t> shape) { return static_cast<size_t>(element_count(shape)); }
size_t attribute(const Op& op, size_t index) { return static_cast<size_t>(op.attributes[index]); }
DType accumulator_of(DType type) { return is_half(type) ? f32 : type; }
Word convert(Word word, DType from, DType to) { return ir::evaluate(Opcode::cast, from, to, {&word, 1}); }

// Element i of the result is element(i).
Elements generate(const Shape& shape, const auto& element) {
  Elements result(count_of(shape));
  Shape index(shape.size());
  for (Word& word : result) {
    word = element(index);
    tegula::advance(index, shape);
  }
  return result;
}

Elements elementwise(const Op& op, Operands operands) {
  Elements result(operands[0]->size());
  const DType operand_type = op.operands.back()->dtype();
  const DType result_type = op.result()->dtype();
  std::array<Word, 3> words{};
  for (size_t at = 0; at < result.size(); ++at) {
    for (size_t operand = 0; operand < operands.size(); ++operand) words[operand] = (*operands[operand])[at];
    result[at] = ir::evaluate(op.code, operand_type, result_type, std::span(words).first(operands.size()));
  }
  return result;
}

// Broadcast, transpose and extract all read the operand at start + index . steps.
Elements rearrange(const Op& op, const Elements& operand) {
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
  return generate(to, [&](const Shape& index) {
    return operand[static_cast<size_t>(std::inner_product(index.begin(), index.end(), steps.begin(), start))];
  });
}

Elements concat(const Op& op, Operands operands) {
  const size_t outer = count_of(std::span(op.result()->shape()).first(attribute(op, 0)));
  Elements result;
  for (size_t part = 0; part < outer; ++part) {
    for (const Elements* operand : operands) {
      const size_t length = operand->size() / outer;
      const auto piece = std::span(*operand).subspan(part * length, length);
      result.insert(result.end(), piece.begin(), piece.end());
    }
  }
  return result;
}

Elements running(Opcode code, DType type, Elements line) {
  std::partial_sum(line.begin(), line.end(), line.begin(),
                   [&](Word total, Word next) { return combine(code, accumulator_of(type), total, next); });
  for (Word& word : line) word = convert(word, accumulator_of(type), type);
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

Elements along_axis(const Op& op, const Elements& operand) {
  const std::span shape(op.operands[0]->shape());
  const size_t axis = attribute(op, 0);
  const size_t outer = count_of(shape.first(axis));
  const size_t inner = count_of(shape.subspan(axis + 1));
  Elements result(count_of(op.result()->shape()));
  Elements line(static_cast<size_t>(shape[axis]));
  for (size_t i = 0; i < outer; ++i) {
    for (size_t j = 0; j < inner; ++j) {
      for (size_t k = 0; k < line.size(); ++k) line[k] = operand[(i * line.size() + k) * inner + j];
      const Elements reduced = reduce_line(op.code, op.operands[0]->dtype(), line);
      for (size_t k = 0; k < reduced.size(); ++k) result[(i * reduced.size() + k) * inner + j] = reduced[k];
    }
  }
  return result;
}

// `Sum` is float, double, or uint64_t for every integer type, since those wrap.
template <class Sum>
Elements mma(const Op& op, Operands operands) {
  const auto numbers = [](const Elements& words) {
    std::vector<Sum> result(words.size());
    std::ranges::transform(words, result.begin(), [](Word word) {
      if constexpr (std::floating_point<Sum>) return static_cast<Sum>(to_double(word));
      else return static_cast<Sum>(word);
    });
    return result;
  };
  const std::vector<Sum> a = numbers(*operands[0]);
  const std::vector<Sum> b = numbers(*operands[1]);
  std::vector<Sum> sums = numbers(*operands[2]);
  const auto depth = static_cast<size_t>(op.operands[1]->shape()[0]);
  const auto columns = static_cast<size_t>(op.operands[1]->shape()[1]);
  for (size_t i = 0; i < sums.size() / columns; ++i) {
    for (size_t k = 0; k < depth; ++k) {
#pragma omp simd
      for (size_t j = 0; j < columns; ++j) sums[i * columns + j] += a[i * depth + k] * b[k * columns + j];
    }
  }
  Elements result(sums.size());
  std::ranges::transform(sums, result.begin(), [type = op.result()->dtype()](Sum sum) {
    if constexpr (std::floating_point<Sum>) return float_word(sum, type);
    else return integer_word(static_cast<int64_t>(sum), type);
  });
  return result;
}

}  // namespace

Word combine(Opcode code, DType type, Word a, Word b) { return ir::evaluate(code, type, type, {{a, b}}); }

Elements compute(const Op& op, Operands operands) {
  if (ir::is_elementwise(op.code)) return elementwise(op, operands);
  if (op.info().family == ir::Family::reduce) return along_axis(op, *operands[0]);
  const ir::Type& type = op.result()->type;
  switch (op.code) {
    case Opcode::constant:
      return op.attributes.size() == 1 ? Elements(count_of(type.shape), op.attributes[0]) : op.attributes;
    case Opcode::iota:
      return generate(type.shape,
                      [&](const Shape& index) { return integer_word(index[attribute(op, 0)], type.dtype); });
    case Opcode::reshape: return *operands[0];
    case Opcode::broadcast:
    case Opcode::transpose:
    case Opcode::extract: return rearrange(op, *operands[0]);
    case Opcode::concat: return concat(op, operands);
    case Opcode::mma:
      if (!is_float(type.dtype)) return mma<uint64_t>(op, operands);
      return type.dtype == f64 ? mma<double>(op, operands) : mma<float>(op, operands);
    default: fail(ErrorKind::internal, op.location, "the interpreter has no rule for {}", op.info().name);
  }
}

}  // namespace tegula::interp
