// Sequences are lists that the host keeps. Only joining one copies any tensor.

#include <algorithm>

#include "base/shape.hpp"
#include "frontends/onnx/dynamic/flow.hpp"

namespace tegula::onnx::on_host {
namespace {

constexpr int64_t length_limit = 1'000'000;

const Sequence& sequence_in(const Call& call) {
  const std::optional<Sequence>& sequence = call.input(0)->sequence;
  if (!sequence) fail(ErrorKind::file, "input 0 must be a sequence");
  return *sequence;
}

std::span<const ValuePtr> items_of(const Call& call) { return sequence_in(call).items(); }

void check_length(int64_t length) {
  if (length > length_limit) fail(ErrorKind::unsupported, "a sequence of more than {} tensors", length_limit);
}

ValuePtrs extended(Sequence sequence, const ValuePtrs& more) {
  check_length(std::ssize(sequence.items()) + std::ssize(more));
  for (const ValuePtr& item : more) {
    sequence = sequence.with_last(item);
    const DType type = sequence.items()[0]->dtype;
    expect(item->dtype == type, "a sequence cannot hold both {} and {}", type, item->dtype);
  }
  return {hold({.sequence = std::move(sequence)})};
}

// One that is left out is `last`, the greatest that is allowed.
int64_t position(const Call& call, size_t input, int64_t last) {
  const int64_t length = std::ssize(items_of(call));
  const int64_t given = call.optional_input(input) ? call.number(call.input(input), "the position") : last;
  if (given < -length || given > last)
    fail(ErrorKind::fault, "the position {} is outside a sequence of length {}", given, length);
  return given < 0 ? given + length : given;
}

bool is_fixed(const ValuePtr& tensor) {
  return !tensor->buffer && std::ranges::all_of(tensor->elements, &Size::is_fixed);
}

}  // namespace

ValuePtrs SequenceEmpty(const Call& /*call*/) { return extended({}, {}); }

ValuePtrs SequenceConstruct(const Call& call) {
  ValuePtrs items;
  for (size_t index = 0; index < call.node.inputs.size(); ++index) items.push_back(call.tensor(index));
  return extended({}, items);
}

ValuePtrs SequenceInsert(const Call& call) {
  const std::span items = items_of(call);
  const int64_t place = position(call, 2, std::ssize(items));
  ValuePtrs rest = {call.tensor(1)};
  rest.insert(rest.end(), items.begin() + place, items.end());
  return extended(sequence_in(call).first(place), rest);
}

ValuePtrs SequenceErase(const Call& call) {
  const std::span items = items_of(call);
  const int64_t place = position(call, 1, std::ssize(items) - 1);
  return extended(sequence_in(call).first(place), {items.begin() + place + 1, items.end()});
}

ValuePtrs SequenceLength(const Call& call) {
  return {hold({.dtype = i64, .elements = {call.run.varying(std::ssize(items_of(call)))}})};
}

// What follows is compiled for nothing in which the items differ, since a loop may take each in turn.
ValuePtrs SequenceAt(const Call& call) {
  const std::span items = items_of(call);
  const ValuePtr& item = items[position(call, 1, std::ssize(items) - 1)];
  RuntimeValue contents{item->dtype, item->shape, call.run.buffer(item)};
  for (size_t axis = 0; axis < contents.shape.size(); ++axis) {
    Size& extent = contents.shape[axis];
    if (extent.is_fixed() && sequence_in(call).is_uneven_along(axis)) extent = call.run.varying(extent.value);
  }
  return {hold(std::move(contents))};
}

ValuePtrs ConcatFromSequence(const Call& call) {
  const ValuePtrs items(items_of(call).begin(), items_of(call).end());
  expect(!items.empty(), "the sequence is empty");
  expect(call.node.attributes.contains("axis"), "the attribute 'axis' is missing");
  const auto given = call.attribute<int64_t>("axis", 0);
  if (call.attribute<int64_t>("new_axis", 0) != 0)
    return {call.stack(items, given, call.run.varying(std::ssize(items)))};
  Sizes shape = items[0]->shape;
  const size_t axis = call.axis(given, shape.size());
  Dim total = 0;
  for (const ValuePtr& item : items) {
    expect(item->shape.size() == shape.size(), "its tensors have ranks {} and {}", shape.size(), item->shape.size());
    total = total + item->shape[axis].value;
  }
  shape[axis] = call.run.varying(total.evaluate({}));
  const ValuePtr whole = call.run.allocate(items[0]->dtype, shape);
  int64_t start = 0;
  for (const ValuePtr& item : items) {
    call.run.copy(call.run.part(whole, axis, start, item->shape[axis]), item);
    start += item->shape[axis].value;
  }
  return {whole};
}

ValuePtrs SplitToSequence(const Call& call) {
  const ValuePtr x = call.tensor(0), split = call.optional_input(1) ? call.tensor(1) : nullptr;
  const size_t axis = call.axis(call.attribute<int64_t>("axis", 0), x->shape.size());
  const Size extent = x->shape[axis];
  expect(!split || (is_integer(split->dtype) && split->shape.size() <= 1), "'split' must be a list of integers");
  Integers sizes;
  if (split && !split->shape.empty()) {
    check_length(split->shape[0].value);
    sizes = call.run.read(split);
  } else {
    const int64_t size = split ? call.number(split, "'split'") : 1;
    expect(size > 0, "'split' must be positive, not {}", size);
    check_length(extent.value / size);
    sizes.assign(extent.value / size, size);
    if (extent.value % size != 0) sizes.push_back(extent.value % size);
  }
  const bool are_fixed = !split || (is_fixed(split) && (extent.is_fixed() || !split->shape.empty()));
  const bool drops_axis = !split && call.attribute<int64_t>("keepdims", 1) == 0;
  const auto check = [&](bool holds) {
    expect(holds, "the sizes {} do not make up the extent {}", shape_text(sizes), extent.value);
  };
  ValuePtrs items;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    check(size >= 0 && size <= extent.value - start);
    const Size count = are_fixed ? Size{size} : call.run.varying(size);
    items.push_back(call.run.part(x, axis, start, drops_axis ? std::nullopt : std::optional(count)));
    start += size;
  }
  check(start == extent.value);
  return extended({}, items);
}

}  // namespace tegula::onnx::on_host
