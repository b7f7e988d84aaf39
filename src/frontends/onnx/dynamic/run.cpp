#include "frontends/onnx/dynamic/run.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "frontends/onnx/dynamic/flow.hpp"
#include "frontends/onnx/node.hpp"
#include "graph/ir/fold.hpp"
#include "runtime/memory/device_memory.hpp"
#include "runtime/memory/host_memory.hpp"
#include "tegula/interrupt.hpp"

namespace tegula::onnx {
namespace {

// Of a list that an operator asks for.
constexpr int64_t list_limit = 1 << 16;
// Past it a number means "to the end", or the like, and is no extent.
constexpr int64_t extent_limit = (int64_t{1} << 31) - 2;

Shape symbol_values(const Segment& segment, const Signature& signature) {
  Shape values;
  for (const size_t place : segment.symbols) values.push_back(signature.symbols[place].value);
  return values;
}

ValuePtr pinned(RuntimeValue contents) {
  contents.shape = fixed_sizes(values_of(contents.shape));
  contents.elements = fixed_sizes(values_of(contents.elements));
  return hold(std::move(contents));
}

}  // namespace

Run::Run(DynamicModel& model, const runtime::Turn* turn)
    : model_(model),
      backend_(*detail::Internals::backend(model.device())),
      launcher_(backend_, model.device().threads(), turn) {}

Size Run::varying(int64_t value) {
  return {value, value >= -Dim::symbol_limit && value <= Dim::symbol_limit ? ++symbols_ : 0};
}

ValuePtrs Run::finish(const Subgraph& block, Frame frame) {
  const auto move_to = [&](size_t place) {
    std::erase_if(frame, [&](const auto& entry) { return !block.is_live(entry.first, place); });
    return place;
  };
  for (size_t place = 0;;) {
    detail::poll_for_interrupt();
    const Signature signature(frame);
    const std::shared_ptr<const CompiledSegment> segment = model_.segment(block, place, frame, signature);
    Frame made;
    execute(*segment, signature, made, frame);
    // While a node asks, its earlier answers stay.
    if (segment->end != place) place = move_to(segment->end);
    for (auto& [name, held] : made) frame[name] = std::move(held);
    if (!segment->asked.empty()) {
      frame[segment->asked] = answer(frame.at(segment->asked), *segment);
    } else if (segment->pins) {
      for (const std::string& name : block.nodes[place]->inputs)
        if (frame.contains(name)) frame[name] = pinned(*frame[name]);
    } else if (place < block.nodes.size()) {
      run_on_host(*this, *block.nodes[place], frame);
      place = move_to(place + 1);
    } else {
      break;
    }
  }
  ValuePtrs outputs;
  for (const std::string& name : block.source->outputs) outputs.push_back(frame.at(name));
  return outputs;
}

void Run::execute(const CompiledSegment& segment, const Signature& signature, Frame& made, const Frame& frame) {
  const graph::Plan& plan = segment.executor->plan();
  const Shape symbols = symbol_values(segment, signature);
  std::vector<Buffer> inputs, outputs;
  for (const graph::Port& input : plan.inputs) inputs.push_back(frame.at(input.name)->buffer.value());
  std::vector<std::byte*> constants;
  for (const std::shared_ptr<std::byte>& constant : segment.constants) constants.push_back(constant.get());
  if (plan.outputs.empty()) segment.executor->check_guards(symbols);
  else launcher_.note(segment.executor->run(symbols, inputs, outputs, launcher_.turn(), constants));

  std::vector<std::pair<const Dim*, Size>> formulas;
  const auto size_of = [&](const Dim& dim) -> Size {
    if (dim.is_constant()) return {dim.evaluate({})};
    if (const std::optional<size_t> symbol = dim.symbol_index()) return signature.symbols[segment.symbols[*symbol]];
    for (const auto& [formula, size] : formulas)
      if (*formula == dim) return size;
    return formulas.emplace_back(&dim, varying(dim.evaluate(symbols))).second;
  };
  for (const Segment::Result& result : segment.results) {
    if (result.input) {
      made[result.name] = frame.at(plan.inputs[*result.input].name);
      continue;
    }
    RuntimeValue contents{.dtype = result.dtype, .is_own = true};
    std::ranges::transform(result.shape, std::back_inserter(contents.shape), size_of);
    std::ranges::transform(result.elements, std::back_inserter(contents.elements), size_of);
    if (result.output) contents.buffer = outputs[*result.output];
    made[result.name] = hold(std::move(contents));
  }
}

ValuePtr Run::answer(const ValuePtr& asked, const Segment& segment) {
  const Shape shape = values_of(asked->shape);
  if (element_count(shape) > list_limit)
    fail(ErrorKind::unsupported, "'{}' is a list of {} numbers; the limit is {}", segment.asked, element_count(shape),
         list_limit);
  Sizes elements = fixed_sizes(read(asked));
  const bool has_symbols = segment.reading != Reading::values && std::ssize(elements) <= graph::fold_limit;
  for (size_t index = 0; has_symbols && index < elements.size(); ++index) {
    const int64_t value = elements[index].value;
    const bool is_extent = value != 0 && value != -1 && value >= -extent_limit && value <= extent_limit;
    const bool is_constant = index < segment.is_constant.size() && segment.is_constant[index];
    if (!is_constant && (is_extent || segment.reading == Reading::counts)) elements[index] = varying(value);
  }
  return hold({.dtype = asked->dtype, .shape = fixed_sizes(shape), .elements = std::move(elements)});
}

Frame Run::frame_of(const Subgraph& block, const Frame& around, const ValuePtrs& arguments) const {
  const std::vector<TensorInfo>& inputs = block.source->inputs;
  expect(inputs.size() == arguments.size(), "its graph has {} inputs, not {}", inputs.size(), arguments.size());
  Frame frame;
  for (const std::string_view name : block.captured) frame.insert(*around.find(name));
  for (size_t index = 0; index < inputs.size(); ++index)
    if (block.is_live(inputs[index].name, 0)) frame[inputs[index].name] = arguments[index];
  return frame;
}

ValuePtrs Run::call(const GraphSource& graph, const Frame& around, const ValuePtrs& arguments) {
  const Subgraph& block = model_.outline().block(graph);
  return finish(block, frame_of(block, around, arguments));
}

RuntimeValue Run::foresee(const GraphSource& graph, const Frame& around, const ValuePtrs& arguments, size_t output) {
  const Subgraph& block = model_.outline().block(graph);
  const std::string& name = graph.outputs[output];
  const Frame frame = frame_of(block, around, arguments);
  if (frame.contains(name)) return {frame.at(name)->dtype, frame.at(name)->shape};
  const Signature signature(frame);
  const std::shared_ptr<const CompiledSegment> first = model_.segment(block, 0, frame, signature);
  RuntimeValue contents;
  if (const auto made = std::ranges::find(first->results, name, &Segment::Result::name); made != first->results.end()) {
    contents.dtype = made->dtype;
    for (const Dim& extent : made->shape) {
      const int64_t value = std::max<int64_t>(extent.evaluate(symbol_values(*first, signature)), 0);
      contents.shape.push_back(extent.is_constant() ? Size{value} : varying(value));
    }
    return contents;
  }
  const auto& [type, shape] = graph.declared_outputs[output];
  if (!type) fail(ErrorKind::unsupported, "with no trips, the type of '{}' must be declared", name);
  contents.dtype = *type;
  for (const Extent& extent : shape.value_or(std::vector<Extent>()))
    contents.shape.push_back({std::max<int64_t>(extent.value, 0)});
  return contents;
}

// ---- Tensors

std::vector<Word> Run::read(const ValuePtr& tensor) const {
  if (!tensor->buffer) return values_of(tensor->elements);
  const Buffer dense = runtime::fetched(backend_, *tensor->buffer);
  std::vector<Word> words;
  for (int64_t index = 0; index < dense.size(); ++index)
    words.push_back(read_word(runtime::state_of(dense).data + index * bytes_of(dense.dtype()), dense.dtype()));
  return words;
}

Buffer Run::buffer(const ValuePtr& tensor) const {
  if (tensor->buffer) return *tensor->buffer;
  const Buffer buffer = runtime::allocate(values_of(tensor->shape), tensor->dtype);
  std::byte* const first = runtime::state_of(buffer).data;
  for (size_t index = 0; index < tensor->elements.size(); ++index)
    write_word(first + index * size_of(tensor->dtype), tensor->dtype, tensor->elements[index].value);
  return runtime::sent_to(backend_, buffer);
}

Buffer Run::dense_copy(const Buffer& buffer) const {
  const ValuePtr dense = allocate(buffer.dtype(), fixed_sizes(buffer.shape()));
  copy(dense, hold({buffer.dtype(), dense->shape, buffer}));
  return dense->buffer.value();
}

ValuePtr Run::part(const ValuePtr& tensor, size_t axis, int64_t start, std::optional<Size> count) const {
  Buffer whole = buffer(tensor);
  if (runtime::state_of(whole).panel != 0) whole = dense_copy(whole);
  Sizes shape = tensor->shape;
  shape[axis] = count.value_or(Size{1});
  Shape at(shape.size());
  at[axis] = start;
  runtime::BufferState state = runtime::state_of(whole.slice(at, values_of(shape)));
  if (!count) {
    shape.erase(shape.begin() + axis);
    state.shape = values_of(shape);
    state.strides.erase(state.strides.begin() + axis);
  }
  return hold({tensor->dtype, std::move(shape), runtime::make_buffer(std::move(state))});
}

ValuePtr Run::allocate(DType type, Sizes shape) const {
  if (std::ssize(shape) > max_rank)
    fail(ErrorKind::unsupported, "a tensor of rank {}; the limit is {}", shape.size(), max_rank);
  const int64_t bytes = (Dim(element_count(values_of(shape))) * bytes_of(type)).evaluate({});
  if (backend_.memory() == nullptr) runtime::require_memory(static_cast<double>(bytes), "its result");
  Buffer buffer = runtime::allocate_on(backend_, values_of(shape), type);
  return hold({.dtype = type, .shape = std::move(shape), .buffer = std::move(buffer), .is_own = true});
}

ValuePtr Run::zeros(DType type, Sizes shape) const {
  ValuePtr tensor = allocate(type, std::move(shape));
  if (tensor->buffer->size() > 0) runtime::fill_on(backend_, runtime::state_of(*tensor->buffer), 0);
  return tensor;
}

void Run::copy(const ValuePtr& to, const ValuePtr& from) const {
  const Shape shape = values_of(to->shape);
  expect(to->dtype == from->dtype && shape == values_of(from->shape), "{}{} does not go together with {}{}",
         from->dtype, shape_text(values_of(from->shape)), to->dtype, shape_text(shape));
  if (element_count(shape) > 0)
    runtime::copy_on(backend_, runtime::state_of(*to->buffer), runtime::state_of(buffer(from)));
}

}  // namespace tegula::onnx
