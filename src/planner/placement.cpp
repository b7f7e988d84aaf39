#include "planner/placement.hpp"

#include <algorithm>

#include "runtime/memory/buffer.hpp"

namespace tegula::graph {
namespace {

// How many users deep a wish is followed. Past it, a chain of concatenations costs one more copy.
constexpr int lookahead_limit = 256;

// Whether the output is an input of varying length that nothing else reads, and then more.
bool is_appended_to(Value output, const Usage& usage) {
  if (output->op != Op::concatenate || usage.outputs(output).size() != 1) return false;
  const Value past = output->operands[0];
  return past->op == Op::input && usage.count(past) == 1 &&
         !past->shape[output->as<attr::Concatenate>().axis].is_constant();
}

}  // namespace

Tensor fresh_tensor(DType type, const Dims& shape, const Order& order, bool is_constant) {
  Storage storage{.kind = is_constant ? Storage::Kind::constant : Storage::Kind::arena, .dtype = type};
  if (is_constant) storage.data = runtime::allocate({product(shape).evaluate({})}, type);
  else storage.bytes = product(shape) * bytes_of(type);
  return {std::make_shared<Storage>(std::move(storage)), Layout::dense(shape, order)};
}

Placement::Placement(const Graph& graph, const Usage& usage, bool grows) : usage_(usage) {
  for (const auto& [name, value, any_order] : graph.outputs) {
    const Storage storage{.kind = Storage::Kind::output, .dtype = value->dtype, .index = outputs_.size()};
    Layout layout = any_order ? Layout{value->shape, {}} : Layout::dense(value->shape);
    if (grows && !any_order && is_appended_to(value, usage)) {
      const auto axis = static_cast<size_t>(value->as<attr::Concatenate>().axis);
      const size_t symbol = graph.symbols.size() + 2 * kv_caches_.size();
      Dims with_capacity = value->shape;
      with_capacity[axis] = Dim::symbol(symbol, "capacity");
      layout.strides = Layout::dense(with_capacity).strides;
      appended_in_place_.emplace(value, Dim::symbol(symbol + 1, "in_place"));
      kv_caches_.push_back({static_cast<size_t>(value->operands[0]->as<attr::Input>().place), outputs_.size(), axis});
    }
    outputs_.push_back({std::make_shared<Storage>(storage), layout});
  }
}

const Tensor& Placement::output(size_t index, const Order& natural) {
  Layout& layout = outputs_[index].layout;
  if (layout.strides.size() != layout.rank()) layout = Layout::dense(layout.shape, natural);
  return outputs_[index];
}

Dim Placement::is_in_place(Value concatenation, size_t operand) const {
  return operand == 0 && appended_in_place_.contains(concatenation) ? appended_in_place_.at(concatenation) : 0;
}

std::optional<Tensor> Placement::wish(Value value, const Order& natural) {
  if (value->is_constant || lookahead_ >= lookahead_limit) return std::nullopt;
  if (!usage_.outputs(value).empty()) return output(usage_.outputs(value)[0], natural);
  for (const Value user : usage_.users(value)) {
    if (usage_.needed(user) != usage_.needed(value)) continue;
    ++lookahead_;
    std::optional<Tensor> tensor = wish_of(user, value, natural);
    --lookahead_;
    if (tensor) return tensor;
  }
  return std::nullopt;
}

std::optional<Tensor> Placement::wish_of(Value user, Value value, const Order& natural) {
  if (user->op == Op::concatenate)
    return part(user, static_cast<size_t>(std::ranges::find(user->operands, value) - user->operands.begin()), natural);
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
  if (concatenations_.contains(value)) return concatenations_.at(value);
  std::optional<Tensor> tensor = wish(value, natural);
  if (!tensor) tensor = fresh_tensor(value->dtype, value->shape, natural, value->is_constant);
  if (value->op == Op::concatenate) concatenations_.emplace(value, *tensor);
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
