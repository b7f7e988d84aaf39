#include "graph/ops/tensor.hpp"
#include "kernels/index/tournament.hpp"

namespace tegula::graph::ops {
namespace {

Values values_of(const std::vector<Tensor>& tensors) {
  Values values;
  for (const Tensor& tensor : tensors) values.push_back(tensor.value());
  return values;
}

// On the operands of kernels::Scatter.
Tensor scattered(Tensor table, Tensor indices, Tensor updates, std::optional<Reduction> reduction) {
  if (!is_signed(indices.dtype())) fail(ErrorKind::file, "indices must be signed integers, got {}", indices.dtype());
  if (updates.dtype() != table.dtype())
    fail(ErrorKind::file, "cannot update {} elements with {}", table.dtype(), updates.dtype());
  if (table.dtype() == boolean && reduction == Reduction::sum) reduction = Reduction::max;
  if (table.dtype() == boolean && reduction == Reduction::product) reduction = Reduction::min;
  table.builder().require(maximum(less(0, table.extent(2)), equal(product(indices.shape()), 0)),
                          "no indices into an empty axis");
  return anchor(
      kernels::Scatter{reduction.has_value(), reduction.value_or(Reduction{})},
      {table, indices, updates.reshape({table.extent(0), table.extent(1), indices.extent(1), table.extent(3)})},
      table.dtype(), table.shape());
}

}  // namespace

Integers Tensor::axes_from(size_t first) const {
  Integers axes;
  for (size_t along = first; along < rank(); ++along) axes.push_back(static_cast<int64_t>(along));
  return axes;
}

Tensor Tensor::with_rank(size_t wanted) const {
  Dims extents = shape();
  if (wanted > rank()) extents.resize(wanted, 1);
  return reshape(std::move(extents));
}

Tensor Tensor::regrouped(int64_t first, size_t count, const Dims& extents) const {
  const size_t skipped = first == std::ssize(shape()) ? rank() : axis(first);
  if (skipped + count > rank()) fail(ErrorKind::file, "{} has too few axes", dims_text(shape()));
  Dims all = shape();
  const auto start = all.begin() + skipped;
  all.insert(all.erase(start, start + count), extents.begin(), extents.end());
  return reshape(std::move(all));
}

Tensor Tensor::moved(int64_t from, int64_t to) const {
  Integers order = axes_from(0);
  order.erase(order.begin() + axis(from));
  order.insert(order.begin() + axis(to), static_cast<int64_t>(axis(from)));
  return transpose(order);
}

Tensor Tensor::pad(int64_t along, const Dim& before, const Dim& after, double fill) const {
  Dims starts(rank()), ends(rank());
  starts[axis(along)] = before;
  ends[axis(along)] = after;
  return with(builder_->pad(value_, starts, ends, number(fill).value()));
}

Tensor Tensor::scatter(Tensor indices, Tensor updates, int64_t along, std::optional<Reduction> reduction) const {
  const std::span extents(shape());
  const Tensor table =
      reshape({1, product(extents.first(axis(along))), extent(along), product(extents.subspan(axis(along) + 1))});
  return scattered(table, indices.reshape({1, product(indices.shape())}), updates, reduction).reshape(shape());
}

Tensor Tensor::scatter_each(Tensor indices, Tensor updates, int64_t along, std::optional<Reduction> reduction) const {
  const std::span extents(shape());
  const Tensor table = reshape({extents[0], product(extents.subspan(1, axis(along) - 1)), extent(along),
                                product(extents.subspan(axis(along) + 1))});
  Dims expected = shape();
  expected[axis(along)] = indices.extent(1);
  return scattered(table, indices.broadcast({extents[0], indices.extent(1)}), shaped(updates, expected, "the updates"),
                   reduction)
      .reshape(shape());
}

std::pair<Tensor, Tensor> Tensor::sorted(int64_t along, const Dim& count, bool descending) const {
  const Dim& length = extent(along);
  builder_->require(1 - less(length, count), fmt::format("{} elements, but has {}", count.text(), length.text()));
  const Tensor last = moved(along, -1);
  const Dims others(last.shape().begin(), last.shape().end() - 1);
  const Dim rows = product(others);
  const bool is_whole = count == length;
  const Dims kept = {rows, count};
  const Dims room = is_whole ? Dims{rows, 2, length} : Dims{rows, kernels::Tournament::nodes_for(length)};
  const std::vector<Tensor> operands = {last.reshape({rows, length}), blank(i64, kept),
                                        blank(kernels::sort_key_type(dtype()), room),
                                        blank(is_whole ? i64 : i32, room)};
  const Tensor values = is_whole ? anchor(kernels::Sort{descending}, operands, dtype(), kept)
                                 : anchor(kernels::TopK{descending}, operands, dtype(), kept);
  const auto restored = [&](Tensor x) { return x.regrouped(0, 1, others).moved(-1, along); };
  return {restored(values), restored(values.side_result(0))};
}

Tensor shaped(Tensor x, const Dims& shape, std::string_view name) {
  Dim fits = x.rank() == shape.size() ? 1 : 0;
  for (size_t axis = 0; fits != 0 && axis < shape.size(); ++axis)
    fits = minimum(fits, equal(x.shape()[axis], shape[axis]));
  const std::string need = fmt::format("{} to have the shape {}, not {}", name, dims_text(shape), dims_text(x.shape()));
  if (x.rank() != shape.size()) fail(ErrorKind::file, "it needs {}", need);
  x.builder().require(fits, need);
  for (const int64_t axis : x.axes_from(0)) x = x.slice(axis, 0, shape[axis]);
  return x;
}

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis) {
  return parts.at(0).with(parts[0].builder().concatenate(values_of(parts), axis));
}

Tensor anchor(kernels::Family family, const std::vector<Tensor>& operands, DType type, Dims shape, Dims pads) {
  return operands.at(0).with(
      operands[0].builder().anchor(std::move(family), values_of(operands), type, std::move(shape), std::move(pads)));
}

Tensor elementwise(Opcode code, std::initializer_list<Operand> operands) {
  std::optional<Tensor> last;
  for (const Operand& operand : operands)
    if (operand.tensor) last = operand.tensor;
  Values values;
  for (const Operand& operand : operands)
    values.push_back((operand.tensor ? *operand.tensor : last.value().number(operand.literal)).value());
  return last.value().with(last->builder().elementwise(code, std::move(values)));
}

Tensors iterate(const Dim& count, Tensors values, const std::function<Tensors(Tensor, const Tensors&)>& step) {
  constexpr int64_t most_unrolled = 64;
  Builder& builder = values.front().builder();
  const auto number = [&](int64_t value) { return Tensor(builder, builder.known({value}, {})); };
  if (const std::optional<int64_t> fixed = count.constant(); fixed && *fixed <= most_unrolled) {
    for (int64_t iteration = 0; iteration < *fixed; ++iteration) values = step(number(iteration), values);
    return values;
  }
  const Value head = builder.begin_loop(count);
  values.push_back(number(0));
  for (Tensor& value : values) value = value.with(builder.carry(head, value.value()));
  const Values carried = values_of(values);
  const Tensor iteration = values.back();
  values.pop_back();
  Values next = values_of(step(iteration, values));
  next.push_back((iteration + 1).value());
  const Values last = builder.end_loop(head, builder.known({1}, {}, boolean), carried, next);
  for (size_t index = 0; index < values.size(); ++index) values[index] = iteration.with(last[index]);
  return values;
}

}  // namespace tegula::graph::ops
