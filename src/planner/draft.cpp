#include "planner/draft.hpp"

#include <algorithm>

#include "planner/row_space.hpp"
#include "planner/view_chains.hpp"
#include "planner/weights.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {

bool is_fixed_constant(const Tensor& tensor) {
  const auto& [shape, strides, offset] = tensor.layout;
  return tensor.storage->kind == Storage::Kind::constant && constants(shape) && constants(strides) &&
         offset.is_constant();
}

void note_origins(Step& step, Value node) {
  for (const std::string& origin : node->origins)
    if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
}

Tensor Draft::tensor_of(Value value) {
  if (!tensors_.contains(value)) tensors_.emplace(value, value->is_view() ? view_tensor(value) : source_tensor(value));
  return tensors_.at(value);
}

Tensor Draft::source_tensor(Value value) {
  if (value->op == Op::blank) {
    const bool takes_strides =
        std::ranges::any_of(usage.users(value), [](Value user) { return user->traits().strides_side_results; });
    return takes_strides ? placement.choose(value, row_major(value->rank())) : dense_place(value);
  }
  Layout layout = Layout::dense(value->shape);
  if (value->op == Op::constant) {
    Buffer data = std::exchange(std::get<attr::Constant>(graph_.nodes[value->id]->attributes).data, {}).value();
    for (size_t axis = 0; axis < layout.rank(); ++axis)
      if (layout.shape[axis] != 1) layout.strides[axis] = runtime::state_of(data).strides[axis];
    return constant_tensor(std::move(data), layout);
  }
  if (value->is_constant) return constant_tensor(buffer_of(value->elements(), value->dtype, {}), layout);
  Storage storage{.kind = value->op == Op::input ? Storage::Kind::input : Storage::Kind::known, .dtype = value->dtype};
  if (value->op == Op::input) {
    storage.index = static_cast<size_t>(value->as<attr::Input>().place);
    layout = Layout::strided(value->shape, value->as<attr::Input>().strides);
  } else {
    storage.elements = value->elements();
  }
  return {std::make_shared<Storage>(std::move(storage)), layout};
}

Tensor Draft::dense_place(Value value) {
  const Order order = row_major(value->rank());
  Tensor tensor = placement.choose(value, order);
  return tensor.layout.is_dense() ? tensor : fresh_tensor(value->dtype, value->shape, order, false);
}

Tensor Draft::dense_operand(Value operand, Value user) {
  const Tensor tensor = tensor_of(operand);
  return tensor.layout.is_dense() ? tensor : dense_copy(tensor, row_major(operand->rank()), user);
}

std::optional<Tensor> Draft::in_place_of_views(Value view) {
  Values views = {view};
  while (views[0]->operands[0]->is_view() && !tensors_.contains(views[0]->operands[0]))
    views.insert(views.begin(), views[0]->operands[0]);
  const Tensor base = tensor_of(views[0]->operands[0]);
  const std::optional<Layout> layout = views.size() > 1 ? through_views(base.layout, views) : std::nullopt;
  return layout ? std::optional(Tensor{base.storage, *layout}) : std::nullopt;
}

Tensor Draft::view_tensor(Value view) {
  if (std::optional<Tensor> tensor = in_place_of_views(view)) return *tensor;
  Tensor base = tensor_of(view->operands[0]);
  if (const std::optional<Layout> layout = base.layout.viewed(*view)) return {base.storage, *layout};
  // A reshape that strides cannot express. The copy may as well go where the result is wanted.
  const std::optional<Tensor> wished = placement.wish(view, row_major(view->rank()));
  if (const std::optional<Layout> back = wished ? wished->layout.reshaped(base.layout.shape) : std::nullopt) {
    copy(base, {wished->storage, *back}, view, usage.needed(view));
    return *wished;
  }
  return {dense_copy(base, row_major(base.layout.rank()), view).storage, Layout::dense(view->shape)};
}

Tensor Draft::dense_copy(const Tensor& from, const Order& order, Value cause) {
  Tensor to = fresh_tensor(from.storage->dtype, from.layout.shape, order, is_fixed_constant(from));
  copy(from, to, cause, usage.needed(cause));
  return to;
}

void Draft::copy(const Tensor& from, const Tensor& to, Value cause, const Dim& condition) {
  if (from == to) return;
  if (is_fixed_constant(to))
    return runtime::copy_elements(runtime::state_of(locate(to)), runtime::state_of(locate(from)),
                                  kernels.device().threads());
  Step step{.fused = {}, .space = to.layout.shape, .condition = condition};
  append_access(step, to, {append_access(step, from)});
  add_row_wise(std::move(step), cause);
}

void Draft::add_row_wise(Step step, Value cause) {
  note_origins(step, cause);
  arrange_row_space(step, {}, is_on_cpu());
  note_repeats(step);
  steps.push_back(std::move(step));
}

}  // namespace tegula::graph
