// The builder's ops that rearrange elements.

#include <algorithm>
#include <numeric>

#include "base/shape.hpp"
#include "graph/ir/builder.hpp"

namespace tegula::graph {

Value Builder::reshape(Value x, Dims shape) {
  require_extents(shape);
  if (product(shape) != product(x->shape))
    require(equal(product(shape), product(x->shape)),
            fmt::format("as many elements in {} as in {}", dims_text(shape), dims_text(x->shape)));
  if (x->op == Op::reshape) x = x->operands[0];
  if (x->shape == shape) return x;
  return add({.op = Op::reshape, .dtype = x->dtype, .shape = std::move(shape), .operands = {x}});
}

Value Builder::transpose(Value x, const std::vector<int64_t>& order) {
  std::vector<int64_t> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes))
    refuse(ErrorKind::file, "{} is not an order of the axes of {}", shape_text(order), dims_text(x->shape));
  const bool nested = x->op == Op::transpose;
  Dims shape;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    shape.push_back(x->shape[order[axis]]);
    axes[axis] = nested ? x->as<attr::Transpose>().order[order[axis]] : order[axis];
  }
  if (nested) x = x->operands[0];
  if (std::ranges::is_sorted(axes)) return x;
  return add({Op::transpose, x->dtype, shape, {x}, attr::Transpose{axes}});
}

Value Builder::slice(Value x, int64_t axis, const Dim& start, const Dim& count, int64_t step) {
  const size_t along = axis_of(axis, x->rank());
  const Dim& extent = x->shape[along];
  if (count.bounds().high <= 1) step = 1;
  if (start == 0 && count == extent && step == 1) return x;
  require_extents({count});
  const auto inside = [&](const Dim& index) { return minimum(1 - less(index, 0), less(index, extent)); };
  require(maximum(less(count, 1), minimum(inside(start), inside(start + (count - 1) * step))),
          fmt::format("{} elements from index {} of axis {} of {}", count.text(), start.text(), along,
                      dims_text(x->shape)));
  Dims shape = x->shape;
  attr::Slice part{Dims(x->rank()), Shape(x->rank(), 1)};
  shape[along] = count;
  part.starts[along] = start;
  part.steps[along] = step;
  return add({Op::slice, x->dtype, std::move(shape), {x}, std::move(part)});
}

Value Builder::unfold(Value x, const Dim& count, int64_t size, int64_t step) {
  Dims shape = x->shape;
  shape.back() = count;
  shape.emplace_back(size);
  return add({Op::unfold, x->dtype, std::move(shape), {x}, attr::Unfold{step}});
}

Value Builder::with_extent(Value x, size_t axis, const Dim& extent, const std::string& what) {
  unify(x->shape[axis], extent, what);
  return slice(x, static_cast<int64_t>(axis), 0, extent);
}

Value Builder::broadcast(Value x, const Dims& shape) {
  if (x->shape == shape) return x;
  const auto need = [&, from = x] {
    return fmt::format("{} to broadcast to {}", dims_text(from->shape), dims_text(shape));
  };
  if (x->rank() > shape.size()) refuse(ErrorKind::file, "cannot get {}", need());
  require_extents(shape);
  Dims aligned = x->shape;
  aligned.insert(aligned.begin(), shape.size() - x->rank(), 1);
  x = reshape(x, aligned);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& extent = aligned[axis];
    if (extent == shape[axis] || extent == 1) continue;
    require(maximum(equal(extent, shape[axis]), equal(extent, 1)), need());
    // Saying that the extents are the same keeps the stride from depending on them.
    if (!may_stretch(extent, shape[axis])) x = with_extent(x, axis, shape[axis], "extents");
  }
  if (x->shape == shape) return x;
  if (x->op == Op::broadcast) x = x->operands[0];
  return add({.op = Op::broadcast, .dtype = x->dtype, .shape = shape, .operands = {x}});
}

Value Builder::viewed_as(Value x, Value view) {
  if (view->op == Op::reshape) return reshape(x, view->shape);
  if (view->op == Op::transpose) return transpose(x, view->as<attr::Transpose>().order);
  if (view->op == Op::broadcast) return broadcast(x, view->shape);
  return add({view->op, x->dtype, view->shape, {x}, view->attributes});
}

Value Builder::concatenate(Values parts, int64_t axis) {
  if (parts.empty()) refuse(ErrorKind::file, "there is nothing to concatenate");
  const Value first = parts[0];
  const size_t along = axis_of(axis, first->rank());
  std::erase_if(parts, [&](Value part) {
    require_type(part, first->dtype);
    if (part->rank() != first->rank())
      refuse(ErrorKind::file, "cannot concatenate {} and {}", dims_text(first->shape), dims_text(part->shape));
    return part->shape[along] == 0;
  });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  Dims shape = parts[0]->shape;
  shape[along] = 0;
  for (const Value part : parts) shape[along] = shape[along] + part->shape[along];
  for (size_t other = 0; other < shape.size(); ++other) {
    if (other == along) continue;
    const std::string what = fmt::format("extents along axis {}", other);
    for (const Value part : parts) shape[other] = unify(shape[other], part->shape[other], what);
    for (Value& part : parts) part = with_extent(part, other, shape[other], what);
  }
  return add({Op::concatenate, first->dtype, shape, parts, attr::Concatenate{static_cast<int64_t>(along)}});
}

// A concatenation with borders, so that whatever makes `x` can write it in place.
Value Builder::pad(Value x, const Dims& before, const Dims& after, Value fill) {
  if (before.size() != x->rank() || after.size() != x->rank())
    refuse(ErrorKind::file, "cannot pad {} by {} and {}", dims_text(x->shape), dims_text(before), dims_text(after));
  require_type(fill, x->dtype);
  fill = reshape(fill, {});
  for (int64_t axis = 0; axis < std::ssize(before); ++axis) {
    const auto border = [&](const Dim& width) {
      Dims shape = x->shape;
      shape[axis] = maximum(width, 0);
      return broadcast(fill, shape);
    };
    const Dim start = maximum(-before[axis], 0);
    x = slice(x, axis, start, x->shape[axis] - start - maximum(-after[axis], 0));
    x = concatenate({border(before[axis]), x, border(after[axis])}, axis);
  }
  return x;
}

Value Builder::extend(Value past, int64_t axis, const Dim& extent, Value kept, Value only_appends) {
  const size_t along = axis_of(axis, past->rank());
  Dims shape = past->shape;
  shape[along] = extent;
  return add({Op::extend,
              past->dtype,
              shape,
              {past, broadcast(kept, past->shape), reshape(only_appends, {})},
              attr::Extend{static_cast<int64_t>(along)}});
}

Value Builder::gather(Value data, Value indices, int64_t axis) {
  const size_t along = axis_of(axis, data->rank());
  if (!is_signed(indices->dtype)) refuse(ErrorKind::file, "indices must be signed integers, got {}", indices->dtype);
  const std::span<const Dim> outer = std::span(data->shape).first(along);
  const std::span<const Dim> inner = std::span(data->shape).subspan(along + 1);
  const Dim& extent = data->shape[along];
  Dims shape = indices->shape;
  shape.insert(shape.begin(), outer.begin(), outer.end());
  shape.insert(shape.end(), inner.begin(), inner.end());

  if (indices->op == Op::known && indices->elements().size() == 1) {
    const Dim& index = indices->elements()[0];
    require(minimum(1 - less(index, -extent), less(index, extent)),
            fmt::format("the index {} to be in range for an extent of {}", index.text(), extent.text()));
    return reshape(slice(data, axis, index + less(index, 0) * extent, 1), shape);
  }
  Dims table = {product(outer), extent};
  Dims result = indices->shape;
  result.insert(result.begin(), table[0]);
  if (product(inner) != 1) {
    table.push_back(product(inner));
    result.push_back(table[2]);
  }
  return reshape(anchor(kernels::Gather{}, {reshape(data, table), indices}, data->dtype, result), shape);
}

}  // namespace tegula::graph
