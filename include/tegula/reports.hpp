#pragma once

// Ways to check a kernel, to end it, and to look inside it. They work on every device.

#include <string_view>

#include "tegula/view.hpp"

namespace tegula {

namespace detail {

struct Format {
  template <std::convertible_to<std::string_view> Text>
  Format(const Text& format, Where line = Where::current()) : text(format), where(line) {}
  std::string_view text;
  Where where;
};

TEGULA_API void print(Format format, const Operands& values);
TEGULA_API void abort(Format why, const Operands& values);
TEGULA_API void check(Operand condition, Format why, const Operands& values);

}  // namespace detail

// Writes a line to standard output, after the task's number. Each {} stands for the next value, and {:.3f} or {:4x}
// formats its elements as std::format would. Values left over follow the text.
template <class... Values>
void print(detail::Format format, const Values&... values) {
  detail::print(format, {Operand(values, format.where)...});
}

inline void print(Operand value, detail::Where where = detail::Where::current()) {
  detail::print({"", where}, {value});
}

// Checked at submit, so the condition may depend only on extents and Scalar arguments.
TEGULA_API void require(Operand condition, std::string_view why);
// Checked as the kernel runs. If any element is false, whoever waits for the kernel gets an Error.
TEGULA_API void check(Operand condition, std::string_view why);
// The same, with values in the message, as for `print`.
template <class First, class... Values>
void check(Operand condition, detail::Format why, const First& first, const Values&... values) {
  detail::check(condition, why, {Operand(first, why.where), Operand(values, why.where)...});
}

// These two end the kernel as a failed check does. Error::status gives the integer.
template <class... Values>
void abort(detail::Format why, const Values&... values) {
  detail::abort(why, {Operand(values, why.where)...});
}
TEGULA_API void exit(Operand status);

// If TEGULA_DUMP_DIR names a folder, these write a .npy file there each time that they run. If not, they are nothing.
TEGULA_API void dump(std::string_view name, Operand tile);
TEGULA_API void dump(std::string_view name, const View& view, detail::Where where = detail::Where::current());

}  // namespace tegula
