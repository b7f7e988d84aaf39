#include "backends/interp/loops.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

// A second copy for processors with AVX2. Such a function must not throw. Clang refuses the two attributes together,
// and the choice between the copies is made before ThreadSanitizer has started.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define TEGULA_VECTORISED __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
#else
#define TEGULA_VECTORISED
#endif

namespace tegula::interp {
namespace {

using ir::Opcode;

template <class T>
constexpr bool is_real = !std::integral<T>;

template <class T>
Word word_of(T value) {
  if constexpr (std::same_as<T, _Float16>) return word_of(static_cast<float>(value));
  else if constexpr (is_real<T>) return std::bit_cast<Word>(static_cast<double>(value));
  else return static_cast<Word>(+value);
}

template <class T>
T value_of(Word word) {
  if constexpr (std::same_as<T, _Float16>) {
    // Left to itself the compiler merges the steps into a conversion that only a library has.
    volatile const auto single = value_of<float>(word);
    return static_cast<T>(single);
  } else if constexpr (is_real<T>) {
    return static_cast<T>(to_double(word));
  } else {
    return static_cast<T>(word);
  }
}

// Calls `use` with a zero of the C++ type, if it is one of the common ones.
bool with_type(DType type, const auto& use) {
  switch (type) {
    case i8: use(std::int8_t{}); return true;
    case u8: use(std::uint8_t{}); return true;
    case i32: use(std::int32_t{}); return true;
    case i64: use(int64_t{}); return true;
    case f16: use(_Float16{}); return true;
    case f32: use(float{}); return true;
    default: return false;
  }
}

void for_each_index(size_t count, const auto& visit) {
#pragma omp simd
  for (size_t at = 0; at < count; ++at) visit(at);
}

// Rounds doubles, or wraps integers, to the type.
TEGULA_VECTORISED void narrow(DType type, std::span<Word> words) {
  if (type == i64 || type == f64) return;
  const auto typed = [&]<class T>(T) {
    for_each_index(words.size(), [=](size_t at) { words[at] = word_of(value_of<T>(words[at])); });
  };
  if (with_type(type, typed)) return;
  for (Word& word : words) word = is_float(type) ? float_word(to_double(word), type) : integer_word(word, type);
}

// `Number` is double or int64_t, and holds every value of the operands' type.
template <class Number>
bool evaluate_as(Opcode code, const Word* a, const Word* b, std::span<Word> result) {
  using Wrapping = std::conditional_t<is_real<Number>, Number, uint64_t>;
  const auto apply = [=]<class T>(T, auto function) {
    for_each_index(result.size(),
                   [=](size_t at) { result[at] = word_of(function(value_of<T>(a[at]), value_of<T>(b[at]))); });
    return true;
  };
  switch (code) {
    case Opcode::add: return apply(Wrapping{}, std::plus());
    case Opcode::sub: return apply(Wrapping{}, std::minus());
    case Opcode::mul: return apply(Wrapping{}, std::multiplies());
    case Opcode::lt: return apply(Number{}, std::less());
    case Opcode::max: return apply(Number{}, [](Number x, Number y) { return std::isnan(y) || x < y ? y : x; });
    default: return false;
  }
}

constexpr size_t block_rows = 4;
constexpr size_t vector_bytes = 32;
template <class Sum>
constexpr size_t block_columns = 2 * vector_bytes / sizeof(Sum);

// Row-major, and made of whole blocks.
template <class Sum>
struct Product {
  const Sum *a, *b;
  Sum* sums;
  size_t rows, depth, columns;
};

template <class Sum>
void accumulate_blocks(const Product<Sum>& product) {
  using Vector __attribute__((vector_size(vector_bytes), aligned(sizeof(Sum)), may_alias)) = Sum;
  const auto [a, b, sums, rows, depth, columns] = product;
  for (size_t column = 0; column < columns; column += block_columns<Sum>) {
    for (size_t row = 0; row < rows; row += block_rows) {
      Vector block[block_rows][2] = {};
#pragma GCC unroll 4
      for (size_t i = 0; i < block_rows; ++i) {
        const auto* const line = reinterpret_cast<const Vector*>(sums + (row + i) * columns + column);
        block[i][0] = line[0];
        block[i][1] = line[1];
      }
      for (size_t k = 0; k < depth; ++k) {
        const auto* const right = reinterpret_cast<const Vector*>(b + k * columns + column);
#pragma GCC unroll 4
        for (size_t i = 0; i < block_rows; ++i) {
          block[i][0] += a[(row + i) * depth + k] * right[0];
          block[i][1] += a[(row + i) * depth + k] * right[1];
        }
      }
#pragma GCC unroll 4
      for (size_t i = 0; i < block_rows; ++i) {
        auto* const line = reinterpret_cast<Vector*>(sums + (row + i) * columns + column);
        line[0] = block[i][0];
        line[1] = block[i][1];
      }
    }
  }
}

TEGULA_VECTORISED void accumulate(const Product<float>& product) { accumulate_blocks(product); }
TEGULA_VECTORISED void accumulate(const Product<std::uint32_t>& product) { accumulate_blocks(product); }
void accumulate(const auto& product) { accumulate_blocks(product); }

// `type` is that of `Sum`, but for the sign.
template <class Sum>
void multiply_as(DType type, const ir::Op& op, Operands operands, std::span<Word> result) {
  const auto depth = static_cast<size_t>(op.operands[1]->shape()[0]);
  const auto columns = static_cast<size_t>(op.operands[1]->shape()[1]);
  const size_t rows = result.size() / columns;
  const auto height = static_cast<size_t>(round_up(static_cast<int64_t>(rows), block_rows));
  const auto width = static_cast<size_t>(round_up(static_cast<int64_t>(columns), block_columns<Sum>));
  std::vector<Sum> numbers((height + width) * depth + height * width);
  Sum* const a = numbers.data();
  Sum* const b = a + height * depth;
  Sum* const sums = b + depth * width;
  const auto put = [&](Sum* to, std::span<const Word> words, size_t length, size_t pitch) {
    if (length == pitch) length = words.size();
    for (size_t first = 0; first < words.size(); first += length, to += pitch)
      write_words(reinterpret_cast<std::byte*>(to), sizeof(Sum), type, words.subspan(first, length));
  };
  put(a, *operands[0], depth, depth);
  put(b, *operands[1], columns, width);
  put(sums, *operands[2], columns, width);
  accumulate(Product<Sum>{a, b, sums, height, depth, width});
  for (size_t row = 0; row < rows; ++row)
    read_words(reinterpret_cast<std::byte*>(sums + row * width), sizeof(Sum), type,
               result.subspan(row * columns, columns));
  if (op.result()->dtype() != type) narrow(op.result()->dtype(), result);
}

// The stride is a constant where the elements lie side by side, so that the loop becomes vector code.
template <class T>
void for_each_offset(size_t count, int64_t stride, const auto& visit) {
  if (stride == sizeof(T)) for_each_index(count, [&](size_t at) { visit(at, static_cast<int64_t>(at * sizeof(T))); });
  else
    for (size_t at = 0; at < count; ++at) visit(at, static_cast<int64_t>(at) * stride);
}

TEGULA_VECTORISED void read_vectorised(const std::byte* first, int64_t stride, DType type, std::span<Word> words) {
  const auto typed = [=]<class T>(T) {
    for_each_offset<T>(words.size(), stride, [=](size_t at, int64_t offset) {
      T value;
      std::memcpy(&value, first + offset, sizeof value);
      words[at] = word_of(value);
    });
  };
  if (with_type(type, typed)) return;
  for (int64_t at = 0; at < std::ssize(words); ++at) words[at] = read_word(first + at * stride, type);
}

TEGULA_VECTORISED void write_vectorised(std::byte* first, int64_t stride, DType type, std::span<const Word> words) {
  const auto typed = [=]<class T>(T) {
    for_each_offset<T>(words.size(), stride, [=](size_t at, int64_t offset) {
      const T value = value_of<T>(words[at]);
      std::memcpy(first + offset, &value, sizeof value);
    });
  };
  if (with_type(type, typed)) return;
  for (int64_t at = 0; at < std::ssize(words); ++at) write_word(first + at * stride, type, words[at]);
}

TEGULA_VECTORISED bool evaluate_vectorised(const ir::Op& op, Operands operands, std::span<Word> result) {
  const DType from = op.operands.back()->dtype(), to = op.result()->dtype();
  const Word *const a = operands.front()->data(), *const b = operands.back()->data();
  if (op.code == Opcode::select) {
    const Word* const chosen = operands[1]->data();
    for_each_index(result.size(), [=](size_t at) { result[at] = a[at] != 0 ? chosen[at] : b[at]; });
    return true;
  }
  if (op.code != Opcode::cast) {
    const bool is_done = is_float(from) ? evaluate_as<double>(op.code, a, b, result)
                                        : from != u64 && evaluate_as<int64_t>(op.code, a, b, result);
    if (!is_done) return false;
  } else if (to != boolean && is_float(from) == is_float(to)) {
    std::copy_n(a, result.size(), result.begin());
  } else if (is_float(to) && is_signed(from) && from != i64) {
    for_each_index(result.size(), [=](size_t at) { result[at] = word_of<double>(value_of<std::int32_t>(a[at])); });
  } else {
    return false;
  }
  if (to != boolean) narrow(to, result);
  return true;
}

}  // namespace

void read_words(const std::byte* first, int64_t stride, DType type, std::span<Word> words) {
  read_vectorised(first, stride, type, words);
}

void write_words(std::byte* first, int64_t stride, DType type, std::span<const Word> words) {
  write_vectorised(first, stride, type, words);
}

bool evaluate_all(const ir::Op& op, Operands operands, std::span<Word> result) {
  return evaluate_vectorised(op, operands, result);
}

// Integers wrap, so their sign does not matter.
void multiply(const ir::Op& op, Operands operands, std::span<Word> result) {
  const DType type = op.result()->dtype();
  if (type == f64) multiply_as<double>(f64, op, operands, result);
  else if (is_float(type)) multiply_as<float>(f32, op, operands, result);
  else if (size_of(type) == sizeof(uint64_t)) multiply_as<uint64_t>(i64, op, operands, result);
  else multiply_as<std::uint32_t>(i32, op, operands, result);
}

}  // namespace tegula::interp
