// Resize and Upsample, one axis after another.

#include <algorithm>
#include <cmath>

#include "base/shape.hpp"
#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "frontends/onnx/operators/interpolation.hpp"
#include "graph/ops/layouts.hpp"

namespace tegula::onnx::operators {
namespace {

constexpr int f32_digits = 24;
// The features between convolutions, which lie channels-last, come in multiples of this. Colours and classes seldom do.
constexpr int64_t feature_group = 8;

constexpr double least_scale = 1e-6, greatest_scale = 1e6;

struct Axis {
  Dim from, to;
  Dim numerator = 1, denominator = 1;                    // of the scale
  std::optional<std::pair<Tensor, Tensor>> region = {};  // the start and the end of what is kept, unless that is all
  bool has_scale_from_data = false;

  bool is_unchanged() const { return numerator == denominator && from == to && !region; }
};

// The new extent is the floor of a product in f32, where 0.7 times 10 rounds up to 7.
void set_scale(Axis& axis, double scale) {
  expect(scale > 0, "a scale must be positive, not {}", scale);
  if (scale < least_scale || scale > greatest_scale) fail(ErrorKind::unsupported, "a scale of {}", scale);
  int64_t denominator = 1;
  while (scale != std::floor(scale) && scale < (1 << f32_digits)) {
    scale *= 2;
    denominator *= 2;
  }
  axis.numerator = static_cast<int64_t>(scale);
  axis.denominator = denominator;
  const Dim product = axis.from * axis.numerator;
  // Half of the product's last place. Extents have at most 16 bits where that matters, and a short scale needs none.
  Dim rounding = 0;
  for (int bit = 0; scale > (1 << 8) && bit < 16; ++bit)
    rounding = rounding + less((int64_t{1} << (f32_digits + bit)) - 1, product) * std::max((1 << bit) / 2, 1);
  axis.to = floor_div(product + minimum(rounding, denominator / 2), denominator);
}

// An f32 of the allowed sizes is a whole multiple of 2^-44, and from 1 upwards of 2^-24. So the host can read a scale
// from data as an exact fraction. This gives its numerator and denominator, after the new extent.
Tensors numbers_of_scale(const Node& node, const Axis& axis, Tensor scale) {
  const Tensor allowed = select((scale >= least_scale) & (scale <= greatest_scale), scale, 0);
  const Tensor denominator = select(scale < 1, scale.number(0x1p44), 0x1p24);
  return {floor(number_of(node, axis.from, f32) * allowed), allowed * denominator, denominator};
}

// The constant scales go through `counts` too, which keeps them constants in the next segment.
void set_scales(Node& node, const std::vector<Axis*>& axes, const std::vector<Real>& scales) {
  Tensors asked;
  for (size_t index = 0; Axis * axis : axes) {
    const auto& [scale, constant] = scales[index++];
    if (constant) set_scale(*axis, *constant);
    const Tensors own = constant
                            ? Tensors{node.index(axis->to), node.index(axis->numerator), node.index(axis->denominator)}
                            : numbers_of_scale(node, *axis, scale.cast(f32));
    asked.insert(asked.end(), own.begin(), own.end());
  }
  const Dims numbers = node.counts(asked, "scales");
  for (auto next = numbers.begin(); Axis * axis : axes) {
    *axis = {axis->from, next[0], next[1], next[2], std::nullopt, !next[1].is_constant()};
    next += 3;
    node.graph.require(less(0, axis->numerator), fmt::format("scales from {} to {}", least_scale, greatest_scale));
  }
}

// Gives all the chosen axes the least or the greatest of their scales.
void keep_aspect_ratio(const std::vector<Axis*>& chosen, bool takes_least) {
  Axis best = *chosen.front();
  for (const Axis* axis : std::span(chosen).subspan(1)) {
    const Dim ours = axis->numerator * best.denominator, theirs = best.numerator * axis->denominator;
    const Dim is_better = takes_least ? less(ours, theirs) : less(theirs, ours);
    best.numerator = select(is_better, axis->numerator, best.numerator);
    best.denominator = select(is_better, axis->denominator, best.denominator);
  }
  for (Axis* axis : chosen)
    *axis = {axis->from, floor_div(2 * axis->from * best.numerator + best.denominator, 2 * best.denominator),
             best.numerator, best.denominator};
}

// A condition: the result is as long as the input along this axis, as it may be with a scale a little over 1.
Dim keeps_extent(const Axis& axis) {
  if (axis.is_unchanged()) return 1;
  if (axis.has_scale_from_data) return equal(axis.from, axis.to);
  // Any other scale that varies comes from 'sizes'. It is 1 wherever the extent stays, and so needs no rule of its own.
  const bool may_keep = less(axis.denominator, axis.numerator) == 1 && less(axis.numerator, 2 * axis.denominator) == 1;
  return may_keep ? equal(axis.from, axis.to) : 0;
}

class Resizer {
 public:
  explicit Resizer(Node& node)
      : node_(node),
        input_(node.input(0)),
        real_(input_.dtype() == f64 || (is_integer(input_.dtype()) && size_of(input_.dtype()) >= 4) ? f64 : f32),
        transformation_(is_early()
                            ? "asymmetric"
                            : node.choice("coordinate_transformation_mode",
                                          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                           "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})) {
    for (const Dim& extent : input_.shape()) axes_.push_back({extent, extent});
    read_operands();
  }

  Tensor result() {
    Tensor x = input_;
    const bool moves_channels = x.rank() > 2 && axes_[1].is_unchanged() &&
                                x.extent(1).constant().value_or(0) % feature_group == 0 &&
                                !graph::ops::will_be_row_major(x.value());
    if (moves_channels) {
      x = x.moved(1, -1);
      std::rotate(axes_.begin() + 1, axes_.begin() + 2, axes_.end());
    }
    Integers changed = x.axes_from(0);
    std::erase_if(changed, [&](int64_t axis) { return axes_[axis].is_unchanged(); });
    if (changed.empty()) return input_;
    const std::string_view mode = node_.choice("mode", {"nearest", "linear", "cubic"});
    if (mode != "nearest") x = interpolated(x, changed, mode == "cubic");
    else if (!moves_channels && x.rank() + changed.size() <= max_rank &&
             std::ranges::all_of(axes_, [&](const Axis& axis) { return copies_of_each(axis) > 0; }))
      x = repeated(x);
    else x = picked(x, changed.front(), changed.back());
    for (const int64_t axis : crops() ? changed : Integers()) {
      const Tensor at = positions(axes_[axis]).with_rank(x.rank() - axis);
      x = select((at < 0) | (at > real(axes_[axis].from - 1)), node_.real("extrapolation_value", 0), x);
    }
    return moves_channels ? x.moved(-1, 1) : x;
  }

 private:
  // Upsample, and Resize in opset 10.
  bool is_early() const { return node_.opset < 11; }
  bool crops() const { return transformation_ == "tf_crop_and_resize"; }
  Tensor real(const Dim& value) const { return number_of(node_, value, real_); }
  Tensor scale_of(const Axis& axis) const { return real(axis.numerator) / real(axis.denominator); }

  void read_operands() {
    const Integers named = node_.attribute("axes", input_.axes_from(0));
    node_.distinct_axes(named, input_.rank());
    std::vector<Axis*> chosen;
    for (const int64_t axis : named) chosen.push_back(&axes_[input_.axis(axis)]);
    const auto check_count = [&](size_t count, size_t wanted, std::string_view name) {
      expect(count == wanted && count > 0, "'{}' must have {} elements, not {}", name, wanted, count);
    };
    const auto is_given = [&](size_t index) {
      return node_.optional_input(index) && graph::product(node_.input(index).shape()) != 0;
    };
    if (!is_early() && is_given(3)) {
      expect(!is_given(2), "it has both 'scales' and 'sizes'");
      const Dims sizes = node_.dims(3, "sizes");
      check_count(sizes.size(), chosen.size(), "sizes");
      for (size_t index = 0; Axis * axis : chosen) {
        axis->to = axis->numerator = sizes[index++];
        axis->denominator = axis->from;
      }
      const std::string_view policy =
          node_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
      if (policy != "stretch") keep_aspect_ratio(chosen, policy == "not_larger");
    } else {
      const std::vector<Real> scales = node_.reals(is_early() ? 1 : 2, "scales");
      check_count(scales.size(), chosen.size(), "scales");
      set_scales(node_, chosen, scales);
      leave_unscaled_axes();
    }
    if (!crops()) return;
    const std::vector<Real> region = node_.reals(1, "roi");
    check_count(region.size(), 2 * chosen.size(), "roi");
    set_regions(chosen, region);
  }

  // Interpolating along an axis that keeps its scale would cost time, and spread a NaN to its neighbours.
  void leave_unscaled_axes() {
    Dims are_unscaled;
    for (const Axis& axis : axes_)
      are_unscaled.push_back(axis.has_scale_from_data ? equal(axis.numerator, axis.denominator) : 0);
    for (const int64_t axis : node_.choose_those(are_unscaled, "axes that keep their scale"))
      axes_[axis] = {axes_[axis].from, axes_[axis].from};
  }

  // The starts come first, and then the ends.
  void set_regions(const std::vector<Axis*>& chosen, const std::vector<Real>& bounds) {
    Tensors are_cropped;
    for (size_t index = 0; index < chosen.size(); ++index) {
      const Real &start = bounds[index], &end = bounds[chosen.size() + index];
      are_cropped.push_back(start.constant && end.constant
                                ? node_.index(start.constant != 0 || end.constant != 1 ? 1 : 0)
                                : differs(start.value, 0) | differs(end.value, 1));
    }
    for (const int64_t index : node_.choose_those(node_.counts(are_cropped, "roi"), "axes that are cropped"))
      chosen[index]->region.emplace(bounds[index].value.cast(real_), bounds[chosen.size() + index].value.cast(real_));
  }

  // Where each element of the result lies in the input.
  Tensor positions(const Axis& axis) const {
    const Tensor index = node_.iota(axis.to).cast(real_);
    if (axis.is_unchanged()) return index;
    const Tensor at = transformed(axis, index);
    const Dim copied = is_copied(axis);
    return copied == 0 ? at : select(node_.index(copied) > 0, index, at);
  }

  // A condition. ONNX Runtime and PyTorch ignore scales that leave the whole shape as it was. With antialiasing they
  // judge each axis by itself.
  Dim is_copied(const Axis& axis) const {
    if (crops()) return 0;
    if (node_.flag("antialias")) return keeps_extent(axis);
    Dim keeps_shape = 1;
    for (const Axis& each : axes_) keeps_shape = minimum(keeps_shape, keeps_extent(each));
    return keeps_shape;
  }

  Tensor transformed(const Axis& axis, Tensor index) const {
    const Tensor scale = scale_of(axis), last = real(axis.from - 1), steps = real(axis.to - 1);
    const Tensor is_single = node_.index(axis.to) <= 1, centred = (index + 0.5) / scale - 0.5;
    if (transformation_ == "half_pixel") return centred;
    if (transformation_ == "half_pixel_symmetric") {
      const Tensor unrounded =
          axis.numerator == axis.to && axis.denominator == axis.from ? real(axis.to) : scale * real(axis.from);
      return real(axis.from) / 2 * (1 - real(axis.to) / unrounded) + centred;
    }
    if (transformation_ == "pytorch_half_pixel") return select(is_single, 0, centred);
    if (transformation_ == "asymmetric") return index / scale;
    if (transformation_ == "tf_half_pixel_for_nn") return (index + 0.5) / scale;
    // These two put the result's first and last elements on the corners, whatever scale gave its extent.
    if (transformation_ == "align_corners") return select(is_single, 0, index * last / steps);
    const auto [start, end] = axis.region.value_or(std::pair(real(0), real(1)));
    return select(is_single, 0.5 * (start + end) * last, start * last + index * (end - start) * last / steps);
  }

  std::string_view nearest_mode() const {
    return node_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }

  Tensor nearest(const Axis& axis) const {
    const Tensor at = positions(axis), below = floor(at);
    if (is_early()) return select(scale_of(axis) < 1, ceil(at), below);
    const std::string_view rounding = nearest_mode();
    if (rounding == "floor" || rounding == "ceil") return rounding == "floor" ? below : ceil(at);
    return select(rounding == "round_prefer_floor" ? at - below > 0.5 : at - below >= 0.5, below + 1, below);
  }

  // How often the nearest elements repeat each one along the axis, or 0 unless that is the same for all.
  int64_t copies_of_each(const Axis& axis) const {
    if (axis.is_unchanged()) return 1;
    const std::optional<Dim> scale = exact_div(axis.numerator, axis.denominator);
    const int64_t count = scale ? scale->constant().value_or(0) : 0;
    const std::string_view rounding = is_early() ? "floor" : nearest_mode();
    const bool starts_together =
        (transformation_ == "asymmetric" || transformation_ == "tf_half_pixel_for_nn") && rounding == "floor";
    const bool is_centred = (transformation_.starts_with("half_pixel") || transformation_ == "pytorch_half_pixel") &&
                            rounding.starts_with("round");
    return (starts_together || is_centred) && axis.to == axis.from * count ? count : 0;
  }

  // A broadcast, which needs no look-up of single elements.
  Tensor repeated(Tensor x) const {
    Dims apart, copies, joined;
    for (const Axis& axis : axes_) {
      apart.push_back(axis.from);
      copies.push_back(axis.from);
      joined.push_back(axis.to);
      if (axis.is_unchanged()) continue;
      apart.emplace_back(1);
      copies.emplace_back(copies_of_each(axis));
    }
    return x.reshape(apart).broadcast(copies).reshape(joined);
  }

  // One look-up serves all the axes from `first` to `last`.
  Tensor picked(Tensor x, int64_t first, int64_t last) const {
    Tensor offsets = node_.index(0);
    Dim count = 1;
    for (const Axis& axis : std::span(axes_).subspan(first, last + 1 - first)) {
      const Tensor indices = clamp(nearest(axis).cast(i64), 0, node_.index(axis.from - 1));
      offsets = offsets.with_rank(offsets.rank() + 1) * node_.index(axis.from) + indices;
      count = count * axis.from;
    }
    return x.regrouped(first, last + 1 - first, {count}).gather(offsets, first);
  }

  Taps taps_of(const Axis& axis, bool is_cubic) const {
    Filter filter = is_cubic ? cubic_filter(node_.real("cubic_coeff_a", -0.75F)) : linear_filter;
    Dim reach = is_cubic ? 2 : 1;
    const bool smooths = node_.flag("antialias"), excludes = node_.flag("exclude_outside");
    if (smooths) {
      reach = maximum(ceil_div(reach * axis.denominator, maximum(axis.numerator, 1)), reach);
      filter = [&, narrow = filter](Tensor distance) { return narrow(distance * minimum(scale_of(axis), 1)); };
    }
    Taps taps =
        (excludes ? zero_outside : repeat_edges)(node_, taps_around(node_, positions(axis), filter, reach), axis.from);
    if (smooths || excludes) taps.weights = taps.weights / taps.weights.reduce(Reduction::sum, {0});
    return taps;
  }

  // The long rows of an outer axis are cheaper to gather than single elements. So the outer axes are done where the
  // tensor is largest: first if they shrink it, and else last.
  Tensor interpolated(Tensor x, Integers changed, bool is_cubic) const {
    const Axis& outer = axes_[changed.front()];
    if (outer.to.estimate() >= outer.from.estimate()) std::ranges::reverse(changed);
    x = x.cast(real_);
    for (const int64_t axis : changed)
      x = interpolate(taps_of(axes_[axis], is_cubic), axis, [&](Tensor indices) { return x.gather(indices, axis); });
    return (is_float(input_.dtype()) ? x : round(x)).cast(input_.dtype());
  }

  Node& node_;
  Tensor input_;
  DType real_;
  std::string_view transformation_;
  std::vector<Axis> axes_;
};

}  // namespace

Results Resize(Node& node) { return Resizer(node).result(); }

Results Upsample(Node& node) {
  expect(node.opset <= 10, "opset {} has Resize in its place", node.opset);
  return Resize(node);
}

}  // namespace tegula::onnx::operators
