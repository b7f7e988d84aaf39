#include "planner/placement.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

// How many users deep a wish is followed. Past it, a chain of concatenations costs one more copy.
constexpr int lookahead_limit = 256;

// The concatenation or the `extend` by which an output continues an input that nothing else reads. Null if there is
// none.
Value continuation_in(Value output, const Usage& usage) {
  if (usage.outputs(output).size() != 1) return nullptr;
  const bool is_update = output->traits().updates && usage.count(output->operands[0]) == 1;
  const Value node = is_update ? output->operands[0] : output;
  if (node->op != (is_update ? Op::extend : Op::concatenate)) return nullptr;
  const Value past = node->operands[0];
  const bool is_dense_input = past->op == Op::input && past->as<attr::Input>().strides.empty();
  return is_dense_input && usage.count(past) == 1 && usage.needed(node) == 1 ? node : nullptr;
}

// A state that may grow has its axis. A concatenation onto a fixed extent is no state at all.
void add_state(Plan& plan, Value node, size_t output, Layout& layout, std::map<Value, Dim>& in_place) {
  const Value past = node->operands[0];
  const auto axis =
      static_cast<size_t>(node->op == Op::extend ? node->as<attr::Extend>().axis : node->as<attr::Concatenate>().axis);
  const bool grows = !past->shape[axis].is_constant();
  if (!grows && node->op != Op::extend) return;
  const State& state = plan.add_state({static_cast<size_t>(past->as<attr::Input>().place), output,
                                       grows ? std::optional(axis) : std::nullopt, node->shape[axis]});
  in_place.emplace(node, state.is_in_place());
  if (!grows) return;
  Dims with_capacity = node->shape;
  with_capacity[axis] = state.capacity();
  layout.strides = Layout::dense(with_capacity).strides;
}

}  // namespace

Tensor fresh_tensor(DType type, const Dims& shape, const Order& order, bool is_constant) {
  Storage storage{.kind = is_constant ? Storage::Kind::constant : Storage::Kind::arena, .dtype = type};
  if (is_constant) storage.data = runtime::allocate({product(shape).evaluate({})}, type);
  else storage.bytes = product(shape) * bytes_of(type);
  return {std::make_shared<Storage>(std::move(storage)), Layout::dense(shape, order)};
}

Tensor with_padded_rows(DType type, const Dims& shape, const Order& order, bool is_constant) {
  constexpr int64_t cache_line_bytes = 128;  // a TMA load of a line that straddles two fetches both
  Dims padded = shape;
  padded[order.back()] = tegula::round_up(shape[order.back()].evaluate({}), cache_line_bytes / bytes_of(type));
  Tensor tensor = fresh_tensor(type, padded, order, is_constant);
  tensor.layout.shape = shape;
  return tensor;
}

Placement::Placement(const Graph& graph, const Usage& usage, bool grows, Plan& plan) : usage_(usage), loops_(graph) {
  for (const auto& [name, value, any_order, strides] : graph.outputs) {
    const Storage storage{.kind = Storage::Kind::output, .dtype = value->dtype, .index = outputs_.size()};
    Layout layout = any_order ? Layout{value->shape, {}} : Layout::strided(value->shape, strides);
    if (const Value node = grows && !any_order && strides.empty() ? continuation_in(value, usage) : nullptr)
      add_state(plan, node, outputs_.size(), layout, appended_in_place_);
    outputs_.push_back({std::make_shared<Storage>(storage), layout});
  }
}

const Tensor& Placement::output(size_t index, const Order& natural) {
  Layout& layout = outputs_[index].layout;
  if (layout.strides.size() != layout.rank()) layout = Layout::dense(layout.shape, natural);
  return outputs_[index];
}

Dim Placement::is_in_place(Value node, size_t operand) const {
  return operand == 0 && appended_in_place_.contains(node) ? appended_in_place_.at(node) : 0;
}

std::optional<Tensor> Placement::wish(Value value, const Order& natural) {
  if (value->is_constant || lookahead_ >= lookahead_limit) return std::nullopt;
  if (!usage_.outputs(value).empty()) return output(usage_.outputs(value)[0], natural);
  for (const Value user : usage_.users(value)) {
    if (usage_.needed(user) != usage_.needed(value) || loops_.of(user) != loops_.of(value)) continue;
    ++lookahead_;
    std::optional<Tensor> tensor = wish_of(user, value, natural);
    --lookahead_;
    // What an update overwrites must have no other reader.
    if (tensor && (usage_.count(value) == 1 || !overwritten_.contains(tensor->storage))) return tensor;
  }
  return std::nullopt;
}

std::optional<Tensor> Placement::wish_of(Value user, Value value, const Order& natural) {
  if (user->op == Op::concatenate)
    return part(user, static_cast<size_t>(std::ranges::find(user->operands, value) - user->operands.begin()), natural);
  if (user->traits().updates && user->operands[0] == value) return choose(user, row_major(user->rank()));
  if (user->op == Op::written && user->operands[1] == value) return wish(user, natural);
  if (user->op != Op::transpose && user->op != Op::reshape) return std::nullopt;

  const std::optional<Layout> view = Layout::dense(value->shape, natural).viewed(*user);
  if (const std::optional<Tensor> wished = wish(user, view ? view->order() : row_major(user->rank()))) {
    const std::optional<Layout> back = user->op == Op::transpose
                                           ? wished->layout.transposed(inverse(user->as<attr::Transpose>().order))
                                           : wished->layout.reshaped(value->shape);
    if (back) return Tensor{wished->storage, *back};
  }
  if (view || usage_.count(value) > 1) return std::nullopt;
  return fresh_tensor(value->dtype, value->shape, row_major(value->rank()), false);
}

Tensor Placement::choose(Value value, const Order& natural) {
  if (settled_.contains(value)) return settled_.at(value);
  std::optional<Tensor> tensor = wish(value, natural);
  if (!tensor) tensor = fresh_tensor(value->dtype, value->shape, natural, value->is_constant);
  if (value->op == Op::concatenate || value->traits().updates) settled_.emplace(value, *tensor);
  if (value->traits().updates && !value->is_constant) overwritten_.insert(tensor->storage);
  return *tensor;
}

Tensor Placement::part(Value concatenation, size_t operand, const Order& natural) {
  const auto axis = static_cast<size_t>(concatenation->as<attr::Concatenate>().axis);
  Dim start = 0;
  for (size_t earlier = 0; earlier < operand; ++earlier) start = start + concatenation->operands[earlier]->shape[axis];
  const Tensor whole = choose(concatenation, natural);
  return {whole.storage, whole.layout.narrowed(axis, start, concatenation->operands[operand]->shape[axis])};
}

}  // namespace tegula::graph
