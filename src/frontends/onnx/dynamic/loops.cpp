// If, Loop and Scan, on the host.

#include <algorithm>

#include "frontends/onnx/dynamic/flow.hpp"

namespace tegula::onnx::on_host {
namespace {

const GraphSource& subgraph(const Call& call, std::string_view name) {
  const auto graph = call.attribute<std::shared_ptr<const GraphSource>>(name, nullptr);
  expect(graph != nullptr, "the attribute '{}' is missing", name);
  return *graph;
}

// The trips through a body, whose outputs are `skipped` of its own, then the carried values, then the scanned ones.
class Trips {
 public:
  Trips(const Call& call, const ValuePtrs& initial, size_t skipped)
      : call_(call), body_(subgraph(call, "body")), skipped_(skipped) {
    expect(body_.outputs.size() >= skipped + initial.size(), "its graph has {} outputs, but needs {} at least",
           body_.outputs.size(), skipped + initial.size());
    scanned_.resize(body_.outputs.size() - skipped - initial.size());
    for (const ValuePtr& value : initial) carried_.push_back(loosened(value, value));
  }

  const ValuePtrs& carried() const { return carried_; }
  size_t scanned_count() const { return scanned_.size(); }
  int64_t count() const { return count_; }

  // The carried values go between the two lists. Gives all the body's outputs.
  ValuePtrs make(const ValuePtrs& before, const ValuePtrs& after) {
    ValuePtrs results = call_.run.call(body_, call_.frame, arguments(before, after));
    auto result = results.begin() + skipped_;
    for (ValuePtr& value : carried_) value = loosened(*result++, value);
    for (ValuePtrs& parts : scanned_) expect(!parts.emplace_back(*result++)->sequence, "a scan output is a sequence");
    ++count_;
    return results;
  }

  // `extent` may be more than the number of trips, and zeros then follow. The lists are a trip's, in case there was
  // none.
  ValuePtr stacked(size_t index, int64_t axis, bool reverses, Size extent, const ValuePtrs& before,
                   const ValuePtrs& after) {
    ValuePtrs parts = std::move(scanned_[index]);
    if (reverses) std::ranges::reverse(parts);
    if (!parts.empty()) return call_.stack(parts, axis, extent);
    RuntimeValue part =
        call_.run.foresee(body_, call_.frame, arguments(before, after), skipped_ + carried_.size() + index);
    part.shape.insert(part.shape.begin() + call_.axis(axis, part.shape.size() + 1), extent);
    return call_.run.zeros(part.dtype, part.shape);
  }

 private:
  ValuePtrs arguments(ValuePtrs before, const ValuePtrs& after) const {
    before.insert(before.end(), carried_.begin(), carried_.end());
    before.insert(before.end(), after.begin(), after.end());
    return before;
  }

  // So that all trips can share a few segments, none is compiled for a carried element, nor for an extent that has
  // changed.
  ValuePtr loosened(const ValuePtr& next, const ValuePtr& last) const {
    if (next->sequence) return next;
    RuntimeValue contents{next->dtype, next->shape, call_.run.buffer(next), {}, {}, next->is_own};
    for (size_t axis = 0; axis < std::min(contents.shape.size(), last->shape.size()); ++axis) {
      Size& extent = contents.shape[axis];
      if (extent.is_fixed() && (!last->shape[axis].is_fixed() || last->shape[axis].value != extent.value))
        extent = call_.run.varying(extent.value);
    }
    return hold(std::move(contents));
  }

  const Call& call_;
  const GraphSource& body_;
  size_t skipped_;
  ValuePtrs carried_;
  std::vector<ValuePtrs> scanned_;
  int64_t count_ = 0;
};

// An input of a loop's body, which may have declared it as a list of one.
ValuePtr loop_scalar(const GraphSource& body, size_t input, DType type, int64_t value) {
  const bool is_list = input < body.declared_inputs.size() && body.declared_inputs[input].shape &&
                       body.declared_inputs[input].shape->size() == 1;
  return hold({.dtype = type, .shape = Sizes(is_list ? 1 : 0, {1}), .elements = {{value}}});
}

Integers one_for_each(const Call& call, std::string_view name, size_t count) {
  Integers values = call.attribute(name, Integers(count));
  expect(values.size() == count, "'{}' has {} values, not {}", name, values.size(), count);
  return values;
}

// With a length, only that many elements of each input count.
ValuePtrs scan(const Call& call, const ValuePtrs& states, const ValuePtrs& inputs, std::string_view directions_name,
               std::optional<int64_t> length) {
  const Integers directions = one_for_each(call, directions_name, inputs.size());
  std::vector<size_t> axes;
  for (const int64_t axis : one_for_each(call, "scan_input_axes", inputs.size()))
    axes.push_back(call.axis(axis, inputs[axes.size()]->shape.size()));
  const Size extent = inputs[0]->shape[axes[0]];
  for (size_t index = 0; index < inputs.size(); ++index)
    expect(inputs[index]->shape[axes[index]].value == extent.value, "the scanned inputs have the lengths {} and {}",
           extent.value, inputs[index]->shape[axes[index]].value);
  const int64_t count = length.value_or(extent.value);
  expect(count >= 0 && count <= extent.value, "a sequence of length {} does not fit in {}", count, extent.value);

  Trips trips(call, states, 0);
  ValuePtrs slices(inputs.size());
  while (trips.count() < count) {
    for (size_t index = 0; index < inputs.size(); ++index)
      slices[index] =
          call.run.part(inputs[index], axes[index], directions[index] != 0 ? count - 1 - trips.count() : trips.count());
    trips.make({}, slices);
  }
  for (size_t index = 0; count == 0 && index < inputs.size(); ++index) {
    Sizes shape = inputs[index]->shape;
    shape.erase(shape.begin() + axes[index]);
    slices[index] = call.run.allocate(inputs[index]->dtype, shape);
  }
  const Integers output_axes = one_for_each(call, "scan_output_axes", trips.scanned_count());
  const Integers output_directions = one_for_each(call, "scan_output_directions", trips.scanned_count());
  ValuePtrs results = trips.carried();
  for (size_t index = 0; index < trips.scanned_count(); ++index)
    results.push_back(trips.stacked(index, output_axes[index], output_directions[index] != 0, extent, {}, slices));
  return results;
}

// Opset 8 scans each item of a batch by itself.
ValuePtrs scan_batch(const Call& call, const ValuePtrs& operands, size_t states) {
  const Size batch = operands[0]->shape.empty() ? Size() : operands[0]->shape[0];
  for (const ValuePtr& operand : operands)
    expect(!operand->shape.empty() && operand->shape[0].value == batch.value, "its inputs must share a batch axis");
  if (batch.value == 0) fail(ErrorKind::unsupported, "Scan of opset 8 over an empty batch");
  const ValuePtr given = call.optional_input(0) ? call.tensor(0) : nullptr;
  expect(!given || (given->dtype == i64 && values_of(given->shape) == Shape{batch.value}),
         "'sequence_lens' must be {} integers", batch.value);
  const Integers lengths = given ? call.run.read(given) : Integers();
  std::vector<ValuePtrs> parts;
  for (int64_t item = 0; item < batch.value; ++item) {
    ValuePtrs own;
    for (const ValuePtr& operand : operands) own.push_back(call.run.part(operand, 0, item));
    const ValuePtrs results = scan(call, {own.begin(), own.begin() + states}, {own.begin() + states, own.end()},
                                   "directions", given ? std::optional(lengths[item]) : std::nullopt);
    parts.resize(results.size());
    for (size_t index = 0; index < results.size(); ++index) {
      expect(!results[index]->sequence, "output {} is a sequence", index);
      parts[index].push_back(results[index]);
    }
  }
  ValuePtrs results;
  for (const ValuePtrs& items : parts) results.push_back(call.stack(items, 0, batch));
  return results;
}

}  // namespace

ValuePtrs If(const Call& call) {
  const bool holds = call.number(call.input(0), "the condition") != 0;
  return call.run.call(subgraph(call, holds ? "then_branch" : "else_branch"), call.frame, {});
}

ValuePtrs Loop(const Call& call) {
  const GraphSource& body = subgraph(call, "body");
  const ValuePtr limit = call.optional_input(0), condition = call.optional_input(1);
  const int64_t most = limit ? call.number(limit, "the trip count") : std::numeric_limits<int64_t>::max();
  ValuePtrs initial;
  for (size_t index = 2; index < call.node.inputs.size(); ++index) initial.push_back(call.input(index));
  Trips trips(call, initial, 1);
  // The trip's number is data like any other, so that a trip binds no new extents.
  const auto leading = [&] {
    const ValuePtr number = loop_scalar(body, 0, i64, trips.count());
    return ValuePtrs{hold({i64, number->shape, call.run.buffer(number)}), loop_scalar(body, 1, boolean, 1)};
  };
  for (ValuePtr goes_on = condition; trips.count() < most && (!goes_on || call.number(goes_on, "the condition") != 0);)
    goes_on = trips.make(leading(), {})[0];
  ValuePtrs results = trips.carried();
  const Size extent = call.run.varying(trips.count());
  for (size_t index = 0; index < trips.scanned_count(); ++index)
    results.push_back(trips.stacked(index, 0, false, extent, leading(), {}));
  return results;
}

ValuePtrs Scan(const Call& call) {
  const bool is_batched = call.run.source().opset_of(call.node) < 9;
  ValuePtrs operands;
  for (size_t index = is_batched ? 1 : 0; index < call.node.inputs.size(); ++index)
    operands.push_back(call.tensor(index));
  const auto scanned = call.attribute<int64_t>("num_scan_inputs", 0);
  expect(scanned > 0 && scanned <= std::ssize(operands), "it cannot scan {} of {} inputs", scanned, operands.size());
  if (is_batched) return scan_batch(call, operands, operands.size() - scanned);
  return scan(call, {operands.begin(), operands.end() - scanned}, {operands.end() - scanned, operands.end()},
              "scan_input_directions", std::nullopt);
}

}  // namespace tegula::onnx::on_host
