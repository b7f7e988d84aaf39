#include "backends/interp/views.hpp"

#include <algorithm>

namespace tegula::interp {

using ir::Opcode;

Memory::Memory(std::byte* first, DType type, const Shape& extents, Shape element_strides, int64_t panel_width)
    : data(first), dtype(type), strides(std::move(element_strides)), panel(panel_width), element_bytes(bytes_of(type)) {
  for (size_t axis = 0; axis < extents.size(); ++axis)
    (strides[axis] < 0 ? least_offset : greatest_offset) += (extents[axis] - 1) * strides[axis];
  if (panel != 0) greatest_offset += extents[extents.size() - 2] * round_up(extents.back(), panel) - 1;
  if (element_count(extents) == 0) greatest_offset = least_offset - 1;
}

std::byte* Memory::at(int64_t offset) const {
  if (offset < least_offset || offset > greatest_offset)
    fail(ErrorKind::internal, "lowered code reached offset {} of memory that spans {} to {}", offset, least_offset,
         greatest_offset);
  return data + offset * element_bytes;
}

View::View(const ir::Type& type, const ir::Parameter& parameter, std::span<const Word> words) {
  const auto extents = words.subspan(1, type.rank());
  const auto strides = words.subspan(1 + type.rank(), type.rank());
  extents_.assign(extents.begin(), extents.end());
  memory_ = {std::bit_cast<std::byte*>(words[0]), type.dtype, extents_, Shape(strides.begin(), strides.end()),
             parameter.panel};
}

// All ones is a NaN in every float type, so a read before a write shows.
View::View(const ir::Type& scratch)
    : extents_(scratch.shape),
      scratch_(static_cast<size_t>(element_count(scratch.shape)) * size_of(scratch.dtype), std::byte{0xff}) {
  memory_ = {scratch_.data(), scratch.dtype, extents_, row_major_strides(extents_), 0};
}

View::View(const ir::Op& op, const View& parent, std::vector<Word> scalars)
    : extents_(parent.extents_), op_(&op), parent_(&parent), scalars_(std::move(scalars)) {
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

std::byte* View::locate(Index& index) const {
  if (!holds(index)) return nullptr;
  if (parent_ == nullptr) return locate_in_memory(index);
  if (op_->code == Opcode::window) return locate_in_window(index);
  to_parent(index);
  return parent_->locate(index);
}

bool View::holds(const Index& index) const {
  for (size_t axis = 0; axis < extents_.size(); ++axis)
    if (index[axis] < 0 || index[axis] >= extents_[axis]) return false;
  return true;
}

void View::to_parent(Index& index) const {
  const std::vector<int64_t>& attributes = op_->attributes;
  const size_t rank = extents_.size();
  const auto drop = [&](size_t dropped) {
    for (size_t axis = dropped; axis + 1 < rank; ++axis) index[axis] = index[axis + 1];
  };
  switch (op_->code) {
    case Opcode::slice:
      for (size_t axis = 0; axis < rank; ++axis) index[axis] = scalars_[axis] + index[axis] * attributes[axis];
      break;
    case Opcode::index:
      for (size_t axis = rank; axis > 0; --axis) index[axis] = index[axis - 1];
      index[0] = scalars_[0];
      break;
    case Opcode::permute: {
      const Index own = index;
      for (size_t axis = 0; axis < rank; ++axis) index[static_cast<size_t>(attributes[axis])] = own[axis];
      break;
    }
    case Opcode::split: {
      const auto axis = static_cast<size_t>(attributes[0]);
      index[axis] = index[axis] * attributes[1] + index[axis + 1];
      drop(axis + 1);
      break;
    }
    default: drop(static_cast<size_t>(attributes[0]));
  }
}

std::byte* View::locate_in_memory(const Index& index) const {
  const size_t rank = extents_.size();
  int64_t offset = 0;
  for (size_t axis = 0; axis < rank; ++axis) offset += static_cast<int64_t>(index[axis]) * memory_.strides[axis];
  if (const int64_t panel = memory_.panel; panel != 0) {
    const auto row = static_cast<int64_t>(index[rank - 2]);
    const auto column = static_cast<int64_t>(index[rank - 1]);
    offset += (column / panel * extents_[rank - 2] + row) * panel + column % panel;
  }
  return memory_.at(offset);
}

// The scalars are inside, offset, strides..., begins..., ends...
std::byte* View::locate_in_window(const Index& index) const {
  if (scalars_[0] == 0) return nullptr;
  const size_t rank = extents_.size();
  auto offset = static_cast<uint64_t>(scalars_[1]);  // wraps, as the arithmetic that made it did
  for (size_t axis = 0; axis < rank; ++axis) {
    if (index[axis] < scalars_[2 + rank + axis] || index[axis] >= scalars_[2 + 2 * rank + axis]) return nullptr;
    offset += static_cast<uint64_t>(index[axis] * scalars_[2 + axis]);
  }
  return memory().at(static_cast<int64_t>(offset));
}

}  // namespace tegula::interp
