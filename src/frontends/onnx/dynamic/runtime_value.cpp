#include "frontends/onnx/dynamic/runtime_value.hpp"

namespace tegula::onnx {

void Sequence::Shared::add(ValuePtr item) {
  for (size_t axis = 0; axis < item->shape.size(); ++axis) {
    if (axis == extents.size()) extents.emplace_back(item->shape[axis].value);
    else if (extents[axis] != item->shape[axis].value) extents[axis].reset();
  }
  items.push_back(std::move(item));
}

Sequence Sequence::with_last(ValuePtr item) const {
  Sequence longer = *this;
  // Another sequence has taken the next place.
  if (length_ < shared_->items.size()) {
    longer.shared_ = std::make_shared<Shared>();
    for (const ValuePtr& own : items()) longer.shared_->add(own);
  }
  longer.shared_->add(std::move(item));
  ++longer.length_;
  return longer;
}

Sequence Sequence::first(size_t count) const {
  Sequence shorter = *this;
  shorter.length_ = count;
  return shorter;
}

}  // namespace tegula::onnx
