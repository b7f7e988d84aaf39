#include "exec/program/run.hpp"

#include <algorithm>
#include <limits>

#include "base/internals.hpp"
#include "exec/program/sequences.hpp"
#include "tegula/interrupt.hpp"

namespace tegula::graph::host {
namespace {

template <class Work>
auto naming(const std::string& origin, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (origin.empty()) throw;
    fail(error.kind(), "{}: {}", origin, error.what());
  }
}

}  // namespace

Run::Run(SegmentPlans& plans, const Device& device, const runtime::Turn* turn)
    : plans_(plans),
      tensors_(*detail::Internals::backend(device)),
      launcher_(*detail::Internals::backend(device), device.threads(), turn) {}

ValuePtrs Run::call(const Block& block, ValuePtrs arguments) {
  detail::poll_for_interrupt();
  for (size_t index = 0; index < arguments.size(); ++index)
    store(block.first_register + index, std::move(arguments[index]));
  for (const Instruction& instruction : block.instructions) {
    const auto dispatch = [&](const auto& op) {
      // An arm may hold the nodes that follow the Switch's own, so its errors are left to name their own nodes.
      if constexpr (std::is_same_v<decltype(op), const Switch&>)
        store(op.results, call(*naming(instruction.origin, [&] { return &chosen_arm(op); }), {}));
      else naming(instruction.origin, [&] { execute(op); });
    };
    std::visit(dispatch, instruction.op);
  }
  ValuePtrs results = values_in(block.results);
  registers_.resize(block.first_register);
  return results;
}

ValuePtrs Run::values_in(const Registers& registers) const {
  ValuePtrs values;
  values.reserve(registers.size());
  for (const Register place : registers) values.push_back(registers_[place]);
  return values;
}

void Run::store(Register place, ValuePtr value) {
  if (place >= registers_.size()) registers_.resize(place + 1);
  registers_[place] = std::move(value);
}

void Run::store(const Registers& places, ValuePtrs values) {
  for (size_t index = 0; index < places.size(); ++index) store(places[index], std::move(values[index]));
}

void Run::set(size_t symbol, int64_t value) {
  if (symbol >= symbols_.size()) symbols_.resize(symbol + 1);
  symbols_[symbol] = value;
}

// ---- Straight-line instructions

void Run::execute(const Segment& segment) {
  detail::poll_for_interrupt();
  for (const auto& [a, b, inputs] : segment.agreements)
    if (a.evaluate(symbols_) != b.evaluate(symbols_))
      fail(ErrorKind::argument, "the inputs {} share the extent '{}', but it is {} in one and {} in the other", inputs,
           a.text(), a.evaluate(symbols_), b.evaluate(symbols_));
  PlannedSegment& planned = plans_.at(&segment);
  Executor& executor = planned.executor();
  const Shape symbols = evaluate(segment.symbols, symbols_);
  if (segment.outputs.empty()) return executor.check_guards(symbols);
  std::vector<Buffer> inputs, outputs;
  inputs.reserve(segment.inputs.size());
  for (const Register place : segment.inputs) inputs.push_back(tensors_.buffer(registers_[place]));
  launcher_.note(executor.run(symbols, inputs, outputs, launcher_.turn(), planned.constants()));
  for (size_t index = 0; index < outputs.size(); ++index) store(segment.outputs[index], hold(outputs[index], true));
}

void Run::execute(const Fill& fill) {
  store(fill.to, hold({.dtype = fill.dtype, .shape = fill.shape, .elements = evaluate(fill.elements, symbols_)}));
}

void Run::execute(const Read& read) {
  const std::vector<Word> words = tensors_.read(registers_[read.from]);
  const int64_t least = read.reading == Reading::counts ? 0 : -Dim::symbol_limit;
  for (const auto& [place, symbol] : read.elements) {
    const int64_t value = std::clamp<int64_t>(words[place], least, Dim::symbol_limit);
    if (value != words[place] && read.reading != Reading::bounds)
      fail(ErrorKind::argument, "the inputs do not suit the model: {} cannot be {}", read.name, words[place]);
    set(symbol, std::max<int64_t>(value, 0));
    if (read.reading != Reading::counts) set(symbol + 1, std::max<int64_t>(-value, 0));
  }
}

void Run::execute(const Measure& measure) {
  const RuntimeValue& value = *registers_[measure.from];
  for (const auto& [axis, symbol] : measure.axes)
    set(symbol, value.sequence ? std::ssize(value.sequence->items()) : value.shape[axis]);
}

void Run::execute(const Release& release) {
  for (const Register place : release.registers) store(place, nullptr);
}

void Run::execute(const SequenceOp& op) { store(op.result, apply(op, values_in(op.operands), tensors_)); }

void Run::execute(const Refuse& refuse) { fail(refuse.kind, "{}", refuse.message); }

// ---- Control flow

const Block& Run::chosen_arm(const Switch& choice) const {
  const ValuePtr& selector = registers_[choice.selector];
  const bool is_on_type = !choice.cases.empty() && choice.cases[0].dtype;
  const int64_t number = is_on_type ? std::ssize(selector->shape) : tensors_.number(selector, "the condition");
  const auto fits = [&](const Switch::Case& each) {
    return each.number == number && (!is_on_type || each.dtype == selector->dtype);
  };
  return choice.arms[std::ranges::find_if(choice.cases, fits) - choice.cases.begin()];
}

std::optional<int64_t> Run::sliced_length(const Loop& loop) const {
  std::optional<int64_t> length;
  for (const Loop::Sliced& sliced : loop.sliced) {
    const int64_t own = registers_[sliced.whole]->shape[sliced.axis];
    if (length && own != *length)
      fail(ErrorKind::argument, "the scanned inputs have the lengths {} and {}", *length, own);
    length = own;
  }
  return length;
}

ValuePtr Run::stack(const Loop::Stacked& stacked, ValuePtrs parts, int64_t extent) const {
  if (std::ranges::any_of(parts, [](const ValuePtr& part) { return part->sequence.has_value(); }))
    fail(ErrorKind::argument, "a scan output is a sequence");
  if (stacked.is_reversed) std::ranges::reverse(parts);
  if (!parts.empty()) return tensors_.stack(parts, stacked.axis, extent);
  if (!stacked.dtype) fail(ErrorKind::unsupported, "with no iterations, the type of a scan output must be declared");
  Shape shape = evaluate(stacked.shape, symbols_);
  shape.insert(shape.begin() + axis_in(stacked.axis, shape.size() + 1), extent);
  return tensors_.zeros(*stacked.dtype, shape);
}

void Run::execute(const Loop& loop) {
  const std::optional<int64_t> length = sliced_length(loop);
  const int64_t limit = loop.limit ? tensors_.number(registers_[*loop.limit], "the trip count")
                                   : length.value_or(std::numeric_limits<int64_t>::max());
  if (length && (limit < 0 || limit > *length))
    fail(ErrorKind::argument, "a sequence of length {} does not fit in {}", limit, *length);

  ValuePtrs carried = values_in(loop.initial);
  std::vector<ValuePtrs> parts(loop.stacked.size());
  ValuePtr goes_on = loop.starts ? registers_[*loop.starts] : nullptr;
  int64_t count = 0;
  for (; count < limit && (!goes_on || tensors_.number(goes_on, "the condition") != 0); ++count) {
    ValuePtrs arguments;
    if (loop.counts) arguments.push_back(hold({.dtype = i64, .shape = *loop.counts, .elements = {count}}));
    std::ranges::move(carried, std::back_inserter(arguments));
    for (const auto& [whole, axis, is_reversed] : loop.sliced)
      arguments.push_back(tensors_.part(registers_[whole], axis, is_reversed ? limit - 1 - count : count));
    ValuePtrs results = call(loop.body, std::move(arguments));
    auto result = std::make_move_iterator(results.begin());
    if (loop.counts) goes_on = *result++;
    for (ValuePtr& value : carried) value = *result++;
    for (ValuePtrs& own : parts) own.push_back(*result++);
  }
  for (size_t index = 0; index < parts.size(); ++index)
    carried.push_back(stack(loop.stacked[index], std::move(parts[index]), length.value_or(count)));
  store(loop.results, std::move(carried));
}

}  // namespace tegula::graph::host
