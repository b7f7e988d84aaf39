#include "debugger/value.hpp"

#include <algorithm>
#include <numeric>

#include "ir/scalar.hpp"

namespace tegula::debugger {
namespace {

using ir::Opcode;

constexpr int64_t shown_at_each_end = 3;
constexpr int64_t most_on_one_line = 64;

DType common_type(const Value& a, const Value& b) {
  if (!is_float(a.dtype) && !is_float(b.dtype)) return a.dtype == b.dtype ? a.dtype : i64;
  const auto own = [](const Value& value) { return is_float(value.dtype) && !value.is_literal; };
  if (own(a) != own(b)) return own(a) ? a.dtype : b.dtype;
  return a.dtype == b.dtype ? a.dtype : f64;
}

Word broadcast_at(const Value& value, const Shape& index) {
  Shape own(index.end() - std::ssize(value.shape), index.end());
  for (size_t axis = 0; axis < own.size(); ++axis) own[axis] = std::min(own[axis], value.shape[axis] - 1);
  return value.at(own);
}

struct Printer {
  std::string text(Shape& index) const {
    const size_t axis = index.size();
    if (axis == value.shape.size()) return element_text(value.at(index), value.dtype, format);
    const std::string comma = breaks_rows && axis + 1 < value.shape.size() ? ",\n" + std::string(axis + 1, ' ') : ", ";
    std::string list;
    for (index.push_back(0); index[axis] < value.shape[axis]; ++index[axis]) {
      list += index[axis] > 0 ? comma : "";
      if (is_cut && index[axis] == shown_at_each_end && value.shape[axis] > 2 * shown_at_each_end) {
        list += "..." + comma;
        index[axis] = value.shape[axis] - shown_at_each_end;
      }
      list += text(index);
    }
    index.pop_back();
    return '[' + list + ']';
  }

  const Value& value;
  std::string_view format;
  bool is_cut, breaks_rows;
};

}  // namespace

Value Value::scalar(DType dtype, Word word) {
  return {dtype, {}, [word](const Shape& /*index*/) { return word; }};
}

Value Value::of(const ir::Type& type, const interp::Slot& slot) {
  if (type.is_tile())
    return {type.dtype, type.shape, [&slot, strides = row_major_strides(type.shape)](const Shape& index) {
              return slot.tile.elements.at(std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
            }};
  const auto address = [&slot](const Shape& index) {
    interp::Index wide{};
    std::ranges::copy(index, wide.begin());
    return slot.view.element(wide);
  };
  const auto at = [address, dtype = type.dtype](const Shape& index) {
    const std::byte* const element = address(index);
    return element != nullptr ? read_word(element, dtype) : 0;
  };
  return {type.dtype, slot.view.extents(), at, address};
}

Value subscripted(const Value& value, const std::vector<Subscript>& subscripts) {
  if (subscripts.size() > value.shape.size())
    fail(ErrorKind::argument, "{} has fewer than {} axes", ir::Type::tile(value.dtype, value.shape), subscripts.size());
  Value part{value.dtype, {}, {}};
  Shape first(value.shape.size());
  std::vector<size_t> kept;
  for (size_t axis = 0; axis < first.size(); ++axis) {
    const int64_t extent = value.shape[axis];
    const auto [begin, end] = axis < subscripts.size() ? subscripts[axis] : Subscript{0, extent};
    const auto from_start = [&](int64_t position) { return position < 0 ? position + extent : position; };
    if (!end && (begin < -extent || begin >= extent))
      fail(ErrorKind::argument, "the index {} lies outside axis {}, of extent {}", begin, axis, extent);
    first[axis] = std::clamp<int64_t>(from_start(begin), 0, extent);
    if (!end) continue;
    kept.push_back(axis);
    part.shape.push_back(std::clamp(from_start(*end), first[axis], extent) - first[axis]);
  }
  const auto through = [&](const auto& fetch) {
    return [=](const Shape& index) {
      Shape whole = first;
      for (size_t axis = 0; axis < kept.size(); ++axis) whole[kept[axis]] += index[axis];
      return fetch(whole);
    };
  };
  part.at = through(value.at);
  if (value.address) part.address = through(value.address);
  return part;
}

Value converted(const Value& value, DType dtype) {
  return {dtype, value.shape, [=](const Shape& index) {
            return ir::evaluate(Opcode::cast, value.dtype, dtype, std::array{value.at(index)});
          }};
}

Value applied(Opcode code, const Value& a, const Value& b) {
  const ir::OpInfo& row = ir::info(code);
  const DType common = common_type(a, b), type = common == boolean && !allows(row.types, boolean) ? i64 : common;
  if (!allows(row.types, type)) fail(ErrorKind::argument, "{} cannot take {}", row.name, type);
  const std::optional<Shape> shape = broadcast_shapes(a.shape, b.shape);
  if (!shape)
    fail(ErrorKind::argument, "the shapes {} and {} do not go together", shape_text(a.shape), shape_text(b.shape));
  const bool compares = code == Opcode::eq || code == Opcode::ne || code == Opcode::lt || code == Opcode::le;
  const DType result = compares ? boolean : type;
  const auto at = [code, type, result, left = converted(a, type), right = converted(b, type)](const Shape& index) {
    return ir::evaluate(code, type, result, std::array{broadcast_at(left, index), broadcast_at(right, index)});
  };
  return {result, *shape, at, {}, a.is_literal && b.is_literal};
}

Value reduced(Opcode code, const Value& value) {
  if (element_count(value.shape) == 0) fail(ErrorKind::argument, "the value has no elements");
  const DType type = code != Opcode::add ? value.dtype : is_float(value.dtype) ? f64 : i64;
  const Value wide = converted(value, type);
  Shape index(value.shape.size());
  Word total = wide.at(index);
  while (next_index(index, value.shape)) total = ir::evaluate(code, type, type, std::array{total, wide.at(index)});
  return Value::scalar(type, total);
}

std::string element_text(Word word, DType dtype, std::string_view format) {
  uint64_t bits = 0;
  write_word(reinterpret_cast<std::byte*>(&bits), dtype, word);
  if (format == "x") return fmt::format("{:#x}", bits);
  if (format == "t") return fmt::format("{:b}", bits);
  if (format == "u") return std::to_string(bits);
  if (format == "d") return std::to_string(ir::evaluate(Opcode::cast, dtype, i64, std::array{word}));
  if (!format.empty() && format != "f")
    fail(ErrorKind::argument, "there is no format /{}; the formats are d, u, x, t and f", format);
  return word_text(word, dtype);
}

std::string value_text(const Value& value, std::string_view format, int64_t most) {
  const int64_t count = element_count(value.shape);
  const bool breaks_rows = value.shape.size() > 1 && std::min(count, most) > most_on_one_line;
  Shape index;
  std::string elements = Printer{value, format, count > most, breaks_rows}.text(index);
  if (value.shape.empty()) return elements;
  return fmt::format("{}{}{}", ir::Type::tile(value.dtype, value.shape), breaks_rows ? '\n' : ' ', elements);
}

}  // namespace tegula::debugger
