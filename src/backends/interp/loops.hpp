#pragma once

// The inner loops in which the interpreter spends its time. Each gives what the functions on one Word would.

#include <span>

#include "backends/interp/tiles.hpp"

namespace tegula::interp {

// `read_word` and `write_word`, for elements `stride` bytes apart.
void read_words(const std::byte* first, int64_t stride, DType type, std::span<Word> words);
void write_words(std::byte* first, int64_t stride, DType type, std::span<const Word> words);

// `ir::evaluate`, for the commonest element-wise ops. Returns false, having done nothing, for the others.
bool evaluate_all(const ir::Op& op, Operands operands, std::span<Word> result);

// An mma. Each sum takes its products in order, and rounds each.
void multiply(const ir::Op& op, Operands operands, std::span<Word> result);

}  // namespace tegula::interp
