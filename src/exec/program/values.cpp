#include "exec/program/values.hpp"

#include "base/shape.hpp"
#include "graph/ir/program.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/memory/host_memory.hpp"

namespace tegula::graph::host {

Sequence Sequence::with_last(ValuePtr item) const {
  Sequence longer = *this;
  // Another sequence has taken the next place.
  if (length_ < shared_->size()) longer.shared_ = std::make_shared<ValuePtrs>(items().begin(), items().end());
  longer.shared_->push_back(std::move(item));
  ++longer.length_;
  return longer;
}

Sequence Sequence::first(size_t count) const {
  Sequence shorter = *this;
  shorter.length_ = count;
  return shorter;
}

std::vector<Word> TensorMover::read(const ValuePtr& tensor) const {
  if (!tensor->buffer) return tensor->elements;
  const Buffer dense = runtime::fetched(backend_, *tensor->buffer);
  std::vector<Word> words;
  for (int64_t index = 0; index < dense.size(); ++index)
    words.push_back(read_word(runtime::state_of(dense).data + index * bytes_of(dense.dtype()), dense.dtype()));
  return words;
}

int64_t TensorMover::number(const ValuePtr& tensor, std::string_view name) const {
  if (tensor->sequence) fail(ErrorKind::argument, "{} must be a tensor, not a sequence", name);
  if (is_float(tensor->dtype) || element_count(tensor->shape) != 1)
    fail(ErrorKind::argument, "{} must be one integer or boolean, not {}{}", name, tensor->dtype,
         shape_text(tensor->shape));
  return read(tensor)[0];
}

Buffer TensorMover::buffer(const ValuePtr& tensor) const {
  if (tensor->buffer) return *tensor->buffer;
  const Buffer buffer = runtime::allocate(tensor->shape, tensor->dtype);
  std::byte* const first = runtime::state_of(buffer).data;
  for (size_t index = 0; index < tensor->elements.size(); ++index)
    write_word(first + index * size_of(tensor->dtype), tensor->dtype, tensor->elements[index]);
  return runtime::sent_to(backend_, buffer);
}

Buffer TensorMover::dense_copy(const Buffer& buffer) const {
  const ValuePtr dense = allocate(buffer.dtype(), buffer.shape());
  copy(dense, hold(buffer, false));
  return dense->buffer.value();
}

ValuePtr TensorMover::part(const ValuePtr& tensor, size_t axis, int64_t start, std::optional<int64_t> count) const {
  Buffer whole = buffer(tensor);
  if (runtime::state_of(whole).panel != 0) whole = dense_copy(whole);
  Shape shape = tensor->shape, at(shape.size());
  shape[axis] = count.value_or(1);
  at[axis] = start;
  runtime::BufferState state = runtime::state_of(whole.slice(at, shape));
  if (!count) {
    state.shape.erase(state.shape.begin() + axis);
    state.strides.erase(state.strides.begin() + axis);
  }
  return hold(runtime::make_buffer(std::move(state)), false);
}

ValuePtr TensorMover::stack(std::span<const ValuePtr> parts, int64_t axis, int64_t extent) const {
  Shape shape = parts[0]->shape;
  const size_t along = axis_in(axis, shape.size() + 1);
  shape.insert(shape.begin() + along, extent);
  ValuePtr whole = extent == std::ssize(parts) ? allocate(parts[0]->dtype, shape) : zeros(parts[0]->dtype, shape);
  for (int64_t index = 0; index < std::ssize(parts); ++index) copy(part(whole, along, index), parts[index]);
  return whole;
}

ValuePtr TensorMover::allocate(DType type, const Shape& shape) const {
  if (std::ssize(shape) > max_rank)
    fail(ErrorKind::unsupported, "a tensor of rank {}; the limit is {}", shape.size(), max_rank);
  const int64_t bytes = (Dim(element_count(shape)) * bytes_of(type)).evaluate({});
  if (backend_.memory() == nullptr) runtime::require_memory(static_cast<double>(bytes), "its result");
  return hold(runtime::allocate_on(backend_, shape, type), true);
}

ValuePtr TensorMover::zeros(DType type, const Shape& shape) const {
  ValuePtr tensor = allocate(type, shape);
  if (element_count(shape) > 0) runtime::fill_on(backend_, runtime::state_of(tensor->buffer.value()), 0);
  return tensor;
}

void TensorMover::copy(const ValuePtr& to, const ValuePtr& from) const {
  if (to->dtype != from->dtype || to->shape != from->shape)
    fail(ErrorKind::argument, "{}{} does not go together with {}{}", from->dtype, shape_text(from->shape), to->dtype,
         shape_text(to->shape));
  if (element_count(to->shape) > 0)
    runtime::copy_on(backend_, runtime::state_of(to->buffer.value()), runtime::state_of(buffer(from)));
}

}  // namespace tegula::graph::host
