#include "backends/interp/views.hpp"

#include <algorithm>

namespace tegula::interp {

using ir::Opcode;

Memory::Memory(const ir::Value* origin, std::byte* first, const Shape& extents, Shape element_strides,
               int64_t panel_width)
    : value(origin),
      data(first),
      strides(std::move(element_strides)),
      panel(panel_width),
      element_bytes(bytes_of(origin->dtype())) {
  for (size_t axis = 0; axis < extents.size(); ++axis)
    (strides[axis] < 0 ? least_offset : greatest_offset) += (extents[axis] - 1) * strides[axis];
  if (panel != 0)
    greatest_offset += round_up(extents.end()[-2], rows_in_word(origin->dtype())) * round_up(extents.back(), panel) - 1;
  if (element_count(extents) == 0) greatest_offset = least_offset - 1;
}

std::byte* Memory::at(int64_t offset) const {
  if (offset < least_offset || offset > greatest_offset)
    fail(ErrorKind::internal, "lowered code reached offset {} of memory that spans {} to {}", offset, least_offset,
         greatest_offset);
  return data + offset * element_bytes;
}

View::View(const ir::Value* value, const ir::Parameter& parameter, std::span<const Word> words) {
  const size_t rank = value->type.rank();
  const auto extents = words.subspan(1, rank);
  const auto strides = words.subspan(1 + rank, rank);
  extents_.assign(extents.begin(), extents.end());
  memory_ = {value, std::bit_cast<std::byte*>(words[0]), extents_, Shape(strides.begin(), strides.end()),
             parameter.panel};
}

View::View(const ir::Value* scratch, Shape extents, std::byte* first)
    : extents_(std::move(extents)), memory_(scratch, first, extents_, row_major_strides(extents_), 0) {}

void View::derive(const ir::Op& op, const View& parent, std::span<const Word> scalars) {
  extents_ = parent.extents_;
  op_ = &op;
  parent_ = &parent;
  scalars_.assign(scalars.begin(), scalars.end());
  const std::vector<int64_t>& attributes = op.attributes;
  switch (op.code) {
    case Opcode::slice:
      for (size_t axis = 0; axis < extents_.size(); ++axis)
        extents_[axis] = std::max<int64_t>(scalars_[extents_.size() + axis], 0);
      break;
    case Opcode::index: extents_.erase(extents_.begin()); break;
    case Opcode::permute:
      for (size_t axis = 0; axis < extents_.size(); ++axis)
        extents_[axis] = parent.extents_[static_cast<size_t>(attributes[axis])];
      break;
    case Opcode::split: {
      int64_t& outer = extents_[static_cast<size_t>(attributes[0])];
      outer = static_cast<int64_t>((Wide{outer} + attributes[1] - 1) / attributes[1]);
      extents_.insert(extents_.begin() + attributes[0] + 1, attributes[1]);
      break;
    }
    case Opcode::repeat: extents_.insert(extents_.begin() + attributes[0], std::max<int64_t>(scalars_[0], 0)); break;
    default: extents_ = op.result()->shape();
  }
}

// Rows run along the last axis that is longer than 1.
void View::for_each_row(const Index& at, const Shape& shape, const auto& visit) const {
  if (std::ranges::count(shape, 0) > 0) return;
  size_t rank = shape.size();
  while (rank > 0 && shape[rank - 1] == 1) --rank;
  if (rank == 0) return visit(Line{at});
  const size_t first_axis = extents_.size() - shape.size();
  Line row = {at, first_axis + rank - 1, 1, shape[rank - 1]};
  Shape position(rank - 1);
  do {
    for (size_t axis = 0; axis < position.size(); ++axis)
      row.start[first_axis + axis] = at[first_axis + axis] + position[axis];
    visit(row);
  } while (next_index(position, std::span(shape).first(position.size())));
}

// Calls visit(piece, the part of the line that it is).
void View::for_each_piece(Line line, const auto& visit) const {
  for (int64_t left = line.count; left > 0; left -= line.count) {
    line.count = left;
    const Piece piece = locate(line);
    line.count = piece.count;
    visit(piece, line);
    line.start[line.axis] += piece.count;
  }
}

int64_t View::origin() const {
  Line line;
  const View* view = this;
  for (; view->parent_ != nullptr; view = view->parent_) view->to_parent(line);
  Wide offset = 0;
  for (size_t axis = 0; axis < view->extents_.size(); ++axis) offset += line.start[axis] * view->memory_.strides[axis];
  return static_cast<int64_t>(offset * view->memory_.element_bytes);
}

void View::block(const Index& at, const Shape& shape, Pieces& pieces) const {
  const int64_t size = memory().element_bytes;
  for_each_row(at, shape, [&](const Line& row) {
    for_each_piece(row, [&](const Piece& piece, const Line&) { append(pieces, piece, size); });
  });
}

void View::beside(const View& other, Pieces& own, Pieces& others) const {
  const int64_t size = memory().element_bytes;
  for_each_row({}, extents_, [&](const Line& row) {
    for_each_piece(row, [&](const Piece& piece, const Line& part) {
      if (piece.first == nullptr) return;
      append(own, piece, size);
      other.for_each_piece(part, [&](const Piece& facing, const Line&) { append(others, facing, size); });
    });
  });
}

Piece View::locate(Line line) const {
  for (const View* view = this;; view = view->parent_) {
    for (size_t axis = 0; axis < view->extents_.size(); ++axis)
      if (!clip(line, axis, 0, view->extents_[axis])) return {nullptr, 0, line.count};
    if (line.count == 1) line.step = 0;
    if (view->parent_ == nullptr) return view->locate_in_memory(line);
    if (view->op_->code == Opcode::window) return view->locate_in_window(line);
    view->to_parent(line);
  }
}

// Whether the line starts between `begin` and `end` along the axis. Cuts it short where that changes.
bool View::clip(Line& line, size_t axis, int64_t begin, int64_t end) {
  const Wide start = line.start[axis];
  const bool inside = begin <= start && start < end;
  if (axis != line.axis || line.step == 0) return inside;
  const Wide ahead = line.step > 0 ? (inside ? end : begin) - start : start - (inside ? begin : end) + 1;
  const Wide pace = line.step > 0 ? Wide{line.step} : -Wide{line.step};
  if (ahead > 0 && ahead <= (line.count - 1) * pace) line.count = static_cast<int64_t>((ahead + pace - 1) / pace);
  return inside;
}

void View::to_parent(Line& line) const {
  const std::vector<int64_t>& attributes = op_->attributes;
  const size_t rank = extents_.size();
  Index& index = line.start;
  const auto drop = [&](size_t dropped) {
    for (size_t axis = dropped; axis + 1 < rank; ++axis) index[axis] = index[axis + 1];
    if (line.axis >= dropped && line.axis > 0) --line.axis;
  };
  const auto stretch = [&](int64_t factor) {
    if (__builtin_mul_overflow(line.step, factor, &line.step)) line = {index};
  };
  switch (op_->code) {
    case Opcode::slice:
      for (size_t axis = 0; axis < rank; ++axis) index[axis] = scalars_[axis] + index[axis] * attributes[axis];
      if (line.step != 0) stretch(attributes[line.axis]);
      break;
    case Opcode::index:
      for (size_t axis = rank; axis > 0; --axis) index[axis] = index[axis - 1];
      index[0] = scalars_[0];
      ++line.axis;
      break;
    case Opcode::permute: {
      const Index own = index;
      for (size_t axis = 0; axis < rank; ++axis) index[static_cast<size_t>(attributes[axis])] = own[axis];
      if (line.step != 0) line.axis = static_cast<size_t>(attributes[line.axis]);
      break;
    }
    case Opcode::split: {
      const auto axis = static_cast<size_t>(attributes[0]);
      index[axis] = index[axis] * attributes[1] + index[axis + 1];
      if (line.axis == axis) stretch(attributes[1]);
      drop(axis + 1);
      break;
    }
    default:
      if (line.axis == static_cast<size_t>(attributes[0])) line.step = 0;
      drop(static_cast<size_t>(attributes[0]));
  }
}

Piece View::locate_in_memory(const Line& line) const {
  const size_t rank = extents_.size();
  int64_t offset = 0;
  for (size_t axis = 0; axis < rank; ++axis) offset += static_cast<int64_t>(line.start[axis]) * memory_.strides[axis];
  if (const int64_t panel = memory_.panel; panel != 0) {
    const auto row = static_cast<int64_t>(line.start[rank - 2]);
    const auto column = static_cast<int64_t>(line.start[rank - 1]);
    const int64_t group = rows_in_word(memory_.value->dtype()), words = ceil_div(extents_[rank - 2], group);
    offset += ((column / panel * words + row / group) * panel + column % panel) * group + row % group;
    const bool along_panel = line.axis == rank - 1 && line.step == 1;
    return {memory_.at(offset), memory_.element_bytes * group,
            along_panel ? std::min(line.count, panel - column % panel) : 1};
  }
  const int64_t stride = line.step != 0 ? line.step * memory_.strides[line.axis] : 0;
  return {memory_.at(offset), stride * memory_.element_bytes, line.count};
}

// The scalars are inside, offset, strides..., begins..., ends... Offsets wrap, as the arithmetic that made them did.
Piece View::locate_in_window(Line& line) const {
  if (scalars_[0] == 0) return {nullptr, 0, line.count};
  const size_t rank = extents_.size();
  auto offset = static_cast<uint64_t>(scalars_[1]);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!clip(line, axis, scalars_[2 + rank + axis], scalars_[2 + 2 * rank + axis])) return {nullptr, 0, line.count};
    offset += static_cast<uint64_t>(line.start[axis] * scalars_[2 + axis]);
  }
  std::byte* const first = memory().at(static_cast<int64_t>(offset));
  if (line.count == 1) return {first};
  offset += static_cast<uint64_t>(Wide{line.count - 1} * scalars_[2 + line.axis]);
  return {first, (memory().at(static_cast<int64_t>(offset)) - first) / (line.count - 1), line.count};
}

Elements View::contents() const {
  Pieces pieces;
  Elements elements(static_cast<size_t>(element_count(extents_)));
  if (!elements.empty()) block({}, extents_, pieces);
  read(pieces, memory().value->dtype(), 0, elements);
  return elements;
}

}  // namespace tegula::interp
