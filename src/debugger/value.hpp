#pragma once

// What the debugger computes with. Elements are fetched only when asked for, since a view may have billions.

#include <functional>
#include <optional>
#include <string>

#include "backends/interp/watcher.hpp"

namespace tegula::debugger {

struct Value {
  DType dtype = i64;
  Shape shape = {};
  std::function<Word(const Shape& index)> at;
  // Only of a view. Null where the element hangs over.
  std::function<std::byte*(const Shape& index)> address = {};
  bool is_literal = false;  // it takes the other operand's floating type

  static Value scalar(DType dtype, Word word);
  // It reads the slot for as long as it lives.
  static Value of(const ir::Type& type, const interp::Slot& slot);
};

// Along one axis. With no end, it takes one position and drops the axis.
struct Subscript {
  int64_t begin = 0;
  std::optional<int64_t> end;
};

Value subscripted(const Value& value, const std::vector<Subscript>& subscripts);
// Of an element-wise op, with NumPy's broadcasting.
Value applied(ir::Opcode code, const Value& a, const Value& b);
Value converted(const Value& value, DType dtype);
// Combines all the elements, by add, min or max.
Value reduced(ir::Opcode code, const Value& value);

// `format` is one of gdb's letters, or empty. Past `most` elements, each long axis shows only its ends.
std::string value_text(const Value& value, std::string_view format, int64_t most);
std::string element_text(Word word, DType dtype, std::string_view format);

}  // namespace tegula::debugger
