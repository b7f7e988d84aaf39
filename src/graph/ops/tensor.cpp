#include "graph/ops/tensor.hpp"

#include <map>
#include <mutex>

#include "kernels/index/scatter.hpp"
#include "kernels/index/sort.hpp"
#include "kernels/reduce/rows.hpp"

namespace tegula::graph::ops {
namespace {

constexpr int64_t widest_scatter = 256, varying_scatter = 64;

Values values_of(const std::vector<Tensor>& tensors) {
  Values values;
  for (const Tensor& tensor : tensors) values.push_back(tensor.value());
  return values;
}

// A kernel lives as long as some model has it.
std::shared_ptr<const Custom> shared_kernel(const std::string& variant, const std::function<Kernel()>& make) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<const Custom>> kernels;
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Custom> found = kernels[variant].lock();
  if (found) return found;
  const Kernel kernel = make();
  kernels[variant] = found = std::make_shared<Custom>(Custom{.name = kernel.name(), .kernel = kernel});
  return found;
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
  if (!is_signed(indices.dtype())) fail(ErrorKind::file, "indices must be signed integers, got {}", indices.dtype());
  if (updates.dtype() != dtype()) fail(ErrorKind::file, "cannot update {} elements with {}", dtype(), updates.dtype());
  if (dtype() == boolean && reduction == Reduction::sum) reduction = Reduction::max;
  if (dtype() == boolean && reduction == Reduction::product) reduction = Reduction::min;
  const std::span extents(shape());
  const Dim outer = product(extents.first(axis(along))), count = product(indices.shape());
  const Dim inner = product(extents.subspan(axis(along) + 1));
  builder_->require(maximum(less(0, extent(along)), equal(count, 0)), "no indices into an empty axis");
  const int64_t width = inner.constant() ? kernels::tile_width(*inner.constant(), widest_scatter) : varying_scatter;
  const Tensor table = reshape({outer, extent(along), inner});
  const std::vector<Tensor> results =
      launch(fmt::format("scatter {} {}", reduction ? static_cast<int>(*reduction) : -1, width),
             [&] { return kernels::scatter_kernel(reduction, width); },
             {table, indices.reshape({count}), updates.reshape({outer, count, inner})}, {{dtype(), table.shape()}});
  return results[0].reshape(shape());
}

std::pair<Tensor, Tensor> Tensor::sorted(int64_t along, const Dim& count, bool descending) const {
  const Dim& length = extent(along);
  builder_->require(1 - less(length, count), fmt::format("{} elements, but has {}", count.text(), length.text()));
  const Tensor last = moved(along, -1);
  const Dims others(last.shape().begin(), last.shape().end() - 1);
  const Dim rows = product(others);
  const Dims kept = {rows, count}, room = {rows, 2, length};
  const std::vector<Tensor> results =
      launch(fmt::format("sort {}", descending), [&] { return kernels::sort_kernel(descending); },
             {last.reshape({rows, length})},
             {{dtype(), kept}, {i64, kept}, {kernels::sort_key_type(dtype()), room}, {i64, room}});
  const auto restored = [&](Tensor x) { return x.regrouped(0, 1, others).moved(-1, along); };
  return {restored(results[0]), restored(results[1])};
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

std::vector<Tensor> launch(const std::string& variant, const std::function<Kernel()>& make,
                           const std::vector<Tensor>& operands, const std::vector<std::pair<DType, Dims>>& results) {
  std::vector<Tensor> tensors;
  for (const Value value : operands.at(0).builder().custom(shared_kernel(variant, make), values_of(operands), results))
    tensors.push_back(operands[0].with(value));
  return tensors;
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

}  // namespace tegula::graph::ops
