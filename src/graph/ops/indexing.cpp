#include "graph/ops/indexing.hpp"

#include <algorithm>
#include <limits>

namespace tegula::graph::ops {
namespace {

Tensor index(Builder& builder, const Dim& value) { return {builder, builder.known({value}, {})}; }
Tensor iota(Builder& builder, const Dim& count) { return {builder, builder.iota(count)}; }

// Whether the coordinate is each point's own position along this axis of the points.
bool is_own_position(Tensor coordinate, size_t axis, size_t rank) {
  return axis < rank && coordinate.rank() == rank - axis &&
         coordinate.value() == iota(coordinate.builder(), coordinate.extent(0)).with_rank(rank - axis).value();
}

// The tensor with the indexed axes merged into one, and where the points lie along that.
std::pair<Tensor, Tensor> flattened(Tensor data, const std::vector<Tensor>& coordinates, int64_t first) {
  if (coordinates.size() == 1) return {data, coordinates[0]};
  Builder& builder = data.builder();
  Tensor offset = index(builder, 0);
  std::optional<Tensor> inside;
  Dim count = 1;
  for (int64_t axis = first; const Tensor& given : coordinates) {
    const Dim& length = data.extent(axis++);
    const Tensor extent = index(builder, length);
    Tensor position = given;
    if (!is_own_position(given, 0, given.rank()) || less(length, given.extent(0)) != 0) {
      position = select(given < 0, given + extent, given);
      const Tensor is_inside = (position >= 0) & (position < extent);
      inside = inside ? *inside & is_inside : is_inside;
    }
    offset = offset * extent + position;
    count = count * length;
  }
  // A coordinate out of range must be a fault, not an element of the next row.
  return {data.regrouped(first, coordinates.size(), {count}),
          inside ? select(*inside, offset, index(builder, count)) : offset};
}

// Along how many of its first axes the data has each point just where that is among the points. One coordinate remains.
size_t own_axes(Tensor data, const std::vector<Tensor>& coordinates) {
  Dims points;
  for (const Tensor& coordinate : coordinates) points = data.builder().broadcast_shapes(points, coordinate.shape());
  size_t own = 0;
  while (own + 1 < coordinates.size() && is_own_position(coordinates[own], own, points.size()) &&
         coordinates[own].extent(0) == data.shape()[own] && points[own] == data.shape()[own])
    ++own;
  // The other coordinates must tell the items' points apart by themselves.
  const auto has_all_points = [&](const Tensor& coordinate) { return coordinate.shape() == points; };
  return std::any_of(coordinates.begin() + static_cast<int64_t>(own), coordinates.end(), has_all_points) ? own : 0;
}

// No update of one item of the first axes can meet another item's, so each is a scatter of its own, and so a task.
Tensor scatter_in_each_item(Tensor data, const std::vector<Tensor>& coordinates, Tensor updates,
                            std::optional<Reduction> reduction, size_t axes) {
  const auto [rows, offsets] = flattened(data, coordinates, static_cast<int64_t>(axes));
  const Dim items = product(std::span(data.shape()).first(axes)),
            points = product(std::span(offsets.shape()).subspan(axes));
  Dims shape = offsets.shape();
  shape.insert(shape.end(), rows.shape().begin() + static_cast<int64_t>(axes) + 1, rows.shape().end());
  const Tensor each = shaped(updates, shape, "the updates").regrouped(0, offsets.rank(), {items, points});
  return rows.regrouped(0, axes, {items})
      .scatter_each(offsets.reshape({items, points}), each, 1, reduction)
      .reshape(data.shape());
}

// What `pad_with_copies` puts before or after `x`, which is long enough to have that as one run.
Tensor margin(Tensor x, int64_t axis, const Dim& length, std::string_view mode, bool is_before) {
  const Dim& count = x.extent(axis);
  if (mode == "wrap") return x.slice(axis, is_before ? count - length : 0, length);
  if (mode == "reflect") return x.slice(axis, is_before ? length : count - 2, length, -1);
  Dims shape = x.shape();
  shape[x.axis(axis)] = length;
  return x.slice(axis, is_before ? 0 : count - 1, 1).broadcast(shape);
}

}  // namespace

std::vector<Tensor> own_positions(Builder& builder, const Dims& shape, size_t axes) {
  std::vector<Tensor> positions;
  for (size_t axis = 0; axis < axes; ++axis)
    positions.push_back(iota(builder, shape[axis]).with_rank(shape.size() - axis));
  return positions;
}

std::vector<Tensor> points_along(Tensor data, Tensor indices, int64_t axis) {
  if (data.rank() != indices.rank())
    fail(ErrorKind::file, "the data has rank {}, but the indices {}", data.rank(), indices.rank());
  std::vector<Tensor> coordinates = own_positions(data.builder(), indices.shape(), indices.rank());
  coordinates[data.axis(axis)] = indices;
  return coordinates;
}

Tensor gather_points(Tensor data, const std::vector<Tensor>& coordinates, int64_t first) {
  const auto [rows, offsets] = flattened(data, coordinates, first);
  // Offsets that were worked out are mostly stored, and may well take more memory than the elements.
  const bool are_short =
      coordinates.size() > 1 && rows.extent(first).bounds().high <= std::numeric_limits<std::int32_t>::max();
  return rows.gather(are_short ? offsets.cast(i32) : offsets, first);
}

Tensor scatter_points(Tensor data, const std::vector<Tensor>& coordinates, Tensor updates,
                      std::optional<Reduction> reduction, int64_t first) {
  if (const size_t own = first == 0 ? own_axes(data, coordinates) : 0; own > 0)
    return scatter_in_each_item(data, {coordinates.begin() + static_cast<int64_t>(own), coordinates.end()}, updates,
                                reduction, own);
  const auto [rows, offsets] = flattened(data, coordinates, first);
  Dims shape = rows.shape();
  shape.insert(shape.erase(shape.begin() + rows.axis(first)), offsets.shape().begin(), offsets.shape().end());
  return rows.scatter(offsets, shaped(updates, shape, "the updates"), first, reduction).reshape(data.shape());
}

Dim clamped_bound(const Dim& bound, const Dim& extent, const Dim& low, const Dim& high) {
  if (const std::optional<int64_t> value = bound.constant()) {
    if (*value >= unreachable) return high;
    if (*value <= -unreachable) return minimum(low, high);
  }
  return minimum(maximum(select(less(bound, 0), bound + extent, bound), low), high);
}

Tensor pad_with_copies(Tensor x, int64_t axis, const Dim& before, const Dim& after, std::string_view mode) {
  Builder& builder = x.builder();
  const Dim count = x.extent(axis) + minimum(before, 0) + minimum(after, 0);
  const Dim padded = x.extent(axis) + before + after;
  builder.require(less(equal(count, padded) * -1, count), "something left to copy after cropping");
  const Tensor kept = x.slice(axis, maximum(-before, 0), count);
  if (count == padded) return kept;
  const Dim left = maximum(before, 0), right = maximum(after, 0);
  // If each margin is one run of the elements, it is copied as that, with no look-up.
  const Dim longest_margin = maximum(maximum(left, right), 1);
  if (less(count, mode == "edge" ? 1 : mode == "wrap" ? longest_margin : longest_margin + 1) == 0) {
    std::vector<Tensor> parts = {kept};
    if (left != 0) parts.insert(parts.begin(), margin(kept, axis, left, mode, true));
    if (right != 0) parts.push_back(margin(kept, axis, right, mode, false));
    return concatenate(parts, axis);
  }
  const Tensor position = iota(builder, padded) - index(builder, left);
  if (mode == "edge") return kept.gather(minimum(maximum(position, 0), index(builder, count - 1)), axis);
  if (mode == "wrap") return kept.gather(position % index(builder, count), axis);
  const Tensor period = index(builder, (count - 1) * 2), phase = abs(position) % period;
  return kept.gather(minimum(phase, period - phase), axis);
}

Tensor tiled(Tensor x, const Dims& repeats) {
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    Dims shape = x.shape();
    const Dim outer = product(std::span(shape).first(axis));
    const Dim inner = product(std::span(shape).subspan(axis));
    shape[axis] = shape[axis] * repeats[axis];
    if (x.shape()[axis] == 1) x = x.broadcast(shape);
    else x = x.reshape({outer, 1, inner}).broadcast({outer, repeats[axis], inner}).reshape(shape);
  }
  return x;
}

Tensor triangle(Tensor x, Tensor diagonal, bool is_upper) {
  const Tensor distance = iota(x.builder(), x.extent(-1)) - iota(x.builder(), x.extent(-2)).with_rank(2);
  return select(is_upper ? distance >= diagonal : distance <= diagonal, x, 0);
}

}  // namespace tegula::graph::ops
