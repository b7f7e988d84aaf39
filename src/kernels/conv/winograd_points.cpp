#include "kernels/conv/winograd_points.hpp"

#include <array>

namespace tegula::kernels {
namespace {

// For m = 4 the polynomials are evaluated at 0, infinity, and plus and minus these. They round less than 1 and 2 do.
constexpr double near = 0.625, far = 1.5;

std::vector<std::array<double, 3>> filter_rows(int64_t side) {
  if (side == 2) return {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  const auto at = [](double point, double other) {
    const double scale = 1 / (2 * point * point * (point * point - other * other));
    return std::array{scale, scale * point, scale * point * point};
  };
  return {
      {1 / (near * near * far * far), 0, 0}, at(near, far), at(-near, far), at(far, near), at(-far, near), {0, 0, 1}};
}

}  // namespace

Line transformed_inputs(const Line& d) {
  if (d.size() == 4) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  const auto end = [&](size_t first) {
    return fma(near * near * far * far, d[first], fma(-(near * near + far * far), d[first + 2], d[first + 4]));
  };
  const Tile near_even = fma(-far * far, d[2], d[4]), near_odd = fma(-far * far, d[1], d[3]);
  const Tile far_even = fma(-near * near, d[2], d[4]), far_odd = fma(-near * near, d[1], d[3]);
  return {end(0),
          fma(near, near_odd, near_even),
          fma(-near, near_odd, near_even),
          fma(far, far_odd, far_even),
          fma(-far, far_odd, far_even),
          end(1)};
}

Line transformed_sums(const Line& m) {
  if (m.size() == 4) return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  const Tile near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {m[0] + near_even + far_even, fma(near, near_odd, far * far_odd),
          fma(near * near, near_even, far * far * far_even),
          fma(near * near * near, near_odd, fma(far * far * far, far_odd, m[5]))};
}

Line transformed_gradients(const Line& g) {
  const auto even = [&](double point) { return fma(point * point, g[2], g[0]); };
  const auto odd = [&](double point) { return fma(point, g[1], point * point * point * g[3]); };
  const Tile near_even = even(near), near_odd = odd(near), far_even = even(far), far_odd = odd(far);
  return {g[0], near_even + near_odd, near_even - near_odd, far_even + far_odd, far_even - far_odd, g[3]};
}

Line line_of(int64_t count, const std::function<Tile(int64_t)>& element) {
  Line tiles;
  for (int64_t index = 0; index < count; ++index) tiles.push_back(element(index));
  return tiles;
}

std::vector<float> winograd_filter_matrix(int64_t side) {
  std::vector<float> matrix;
  for (const auto& down : filter_rows(side))
    for (const auto& across : filter_rows(side))
      for (const double a : down)
        for (const double b : across) matrix.push_back(static_cast<float>(a * b));
  return matrix;
}

}  // namespace tegula::kernels
