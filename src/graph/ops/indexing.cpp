#include "graph/ops/indexing.hpp"

namespace tegula::graph::ops {
namespace {

Tensor index(Builder& builder, const Dim& value) { return {builder, builder.known({value}, {})}; }
Tensor iota(Builder& builder, const Dim& count) { return {builder, builder.iota(count)}; }

// The tensor with the indexed axes merged into one, and where the points lie along that.
std::pair<Tensor, Tensor> flattened(Tensor data, const std::vector<Tensor>& coordinates, int64_t first) {
  if (coordinates.size() == 1) return {data, coordinates[0]};
  Builder& builder = data.builder();
  Tensor offset = index(builder, 0), inside = data.with(builder.scalar(1, boolean));
  Dim count = 1;
  for (int64_t axis = first; const Tensor& given : coordinates) {
    const Dim& length = data.extent(axis++);
    const Tensor extent = index(builder, length), position = select(given < 0, given + extent, given);
    inside = inside & (position >= 0) & (position < extent);
    offset = offset * extent + position;
    count = count * length;
  }
  // A coordinate out of range must be a fault, not an element of the next row.
  return {data.regrouped(first, coordinates.size(), {count}), select(inside, offset, index(builder, count))};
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
  return rows.gather(offsets, first);
}

Tensor scatter_points(Tensor data, const std::vector<Tensor>& coordinates, Tensor updates,
                      std::optional<Reduction> reduction, int64_t first) {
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
  const Tensor position = iota(builder, padded) - index(builder, maximum(before, 0));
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
