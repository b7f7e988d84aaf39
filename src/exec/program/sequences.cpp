#include "exec/program/sequences.hpp"

#include "base/shape.hpp"

namespace tegula::graph::host {
namespace {

using Items = std::span<const ValuePtr>;
using Kind = SequenceOp::Kind;

constexpr int64_t length_limit = 1'000'000;

void check_length(int64_t length) {
  if (length > length_limit) fail(ErrorKind::unsupported, "a sequence of more than {} tensors", length_limit);
}

ValuePtr extended(Sequence sequence, Items more) {
  check_length(std::ssize(sequence.items()) + std::ssize(more));
  for (const ValuePtr& item : more) {
    sequence = sequence.with_last(item);
    const DType type = sequence.items()[0]->dtype;
    if (item->dtype != type) fail(ErrorKind::argument, "a sequence cannot hold both {} and {}", type, item->dtype);
  }
  return hold({.sequence = std::move(sequence)});
}

ValuePtr joined(Items items, int64_t given_axis, const TensorMover& tensors) {
  Shape shape = items[0]->shape;
  const size_t axis = axis_in(given_axis, shape.size());
  Dim total = 0;
  for (const ValuePtr& item : items) {
    if (item->shape.size() != shape.size())
      fail(ErrorKind::argument, "its tensors have ranks {} and {}", shape.size(), item->shape.size());
    total = total + item->shape[axis];
  }
  shape[axis] = total.evaluate({});
  ValuePtr whole = tensors.allocate(items[0]->dtype, shape);
  int64_t start = 0;
  for (const ValuePtr& item : items) {
    tensors.copy(tensors.part(whole, axis, start, item->shape[axis]), item);
    start += item->shape[axis];
  }
  return whole;
}

// With one size for all the parts, the last may be shorter.
Shape sizes_of_parts(const ValuePtr& given, int64_t extent, const TensorMover& tensors) {
  if (given && !given->shape.empty()) {
    check_length(given->shape[0]);
    return tensors.read(given);
  }
  const int64_t size = given ? tensors.number(given, "the size") : 1;
  if (size <= 0) fail(ErrorKind::argument, "the size of a part must be positive, not {}", size);
  check_length(extent / size);
  Shape sizes(extent / size, size);
  if (extent % size != 0) sizes.push_back(extent % size);
  return sizes;
}

ValuePtr split(const SequenceOp& op, const ValuePtrs& operands, const TensorMover& tensors) {
  const ValuePtr whole = hold(tensors.buffer(operands[0]), false);
  const size_t axis = axis_in(op.axis, whole->shape.size());
  const int64_t extent = whole->shape[axis];
  const Shape sizes = sizes_of_parts(operands.size() > 1 ? operands[1] : nullptr, extent, tensors);
  const auto check = [&](bool holds) {
    if (!holds) fail(ErrorKind::argument, "the sizes {} do not make up the extent {}", shape_text(sizes), extent);
  };
  ValuePtrs items;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    check(size >= 0 && size <= extent - start);
    items.push_back(tensors.part(whole, axis, start, op.kind == Kind::unstack ? std::nullopt : std::optional(size)));
    start += size;
  }
  check(start == extent);
  return extended({}, items);
}

}  // namespace

ValuePtr apply(const SequenceOp& op, const ValuePtrs& operands, const TensorMover& tensors) {
  if (op.kind == Kind::construct) return extended({}, operands);
  if (op.kind == Kind::split || op.kind == Kind::unstack) return split(op, operands, tensors);
  const Sequence& sequence = operands[0]->sequence.value();
  const Items items = sequence.items();
  const int64_t length = std::ssize(items);
  if (op.kind == Kind::join || op.kind == Kind::stack) {
    if (items.empty()) fail(ErrorKind::argument, "the sequence is empty");
    return op.kind == Kind::join ? joined(items, op.axis, tensors) : tensors.stack(items, op.axis, length);
  }

  // A position that is left out is the greatest that is allowed.
  const bool inserts = op.kind == Kind::insert;
  const int64_t last = inserts ? length : length - 1;
  const int64_t given = operands.size() > (inserts ? 2 : 1) ? tensors.number(operands.back(), "the position") : last;
  if (given < -length || given > last)
    fail(ErrorKind::fault, "the position {} is outside a sequence of length {}", given, length);
  const int64_t place = given < 0 ? given + length : given;
  if (op.kind == Kind::at) return items[place];
  ValuePtrs rest(items.begin() + place + (inserts ? 0 : 1), items.end());
  if (inserts) rest.insert(rest.begin(), operands[1]);
  return extended(sequence.first(place), rest);
}

}  // namespace tegula::graph::host
