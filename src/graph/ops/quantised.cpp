// Activations are kept without signs, and weights with them, which is what x86 multiplies. Flipping a byte's top bit
// turns one kind into the other, and moves its zero point by 128.

#include "graph/ops/quantised.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "graph/passes/fusion.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

// So many products of two differences of bytes fit in an i32.
constexpr int64_t depth_limit = 33025;
// How many ops deep a division by a scale is moved into constants.
constexpr int folding_limit = 4;

Value unbroadcast(Value value) { return value->op == Op::broadcast ? value->operands[0] : value; }
bool is_single(Value value) { return product(value->shape) == 1; }
bool is_zero(Value value) { return uniform_value(value) == 0; }
bool is_cast(Value value, DType to) { return value->is(Opcode::cast) && value->dtype == to; }

std::optional<double> positive_number(Value scale) {
  const std::optional<Word> word = is_single(scale) ? uniform_value(scale) : std::nullopt;
  return word && std::isnormal(float(to_double(*word))) && to_double(*word) > 0 ? std::optional(to_double(*word))
                                                                                : std::nullopt;
}

// Whether each of these i32 elements is one that the type has.
bool is_within(Value value, DType type) {
  value = root_of(value);
  if (value->op != Op::known) return is_cast(value, i32) && value->operands[0]->dtype == type;
  return std::ranges::all_of(value->dims, [&](const Dim& element) {
    return element.is_constant() && integer_word(*element.constant(), type) == element;
  });
}

// The zero point, an i32, and the scale have the bytes' rank. An i32 has no scale.
struct Affine {
  Value bytes, zero, scale;
};

class Quantiser {
 public:
  explicit Quantiser(Builder& graph) : graph_(graph) {}

  Value centred(Value integers, Value zero) const {
    zero = as_scalar_if_uniform(zero);
    if (const Value plain = integers->dtype == i8 ? unflipped(integers) : nullptr) return centred(plain, flipped(zero));
    return minus(wide(integers), wide(zero));
  }

  Value quantise(Value x, Value scale, Value zero) const {
    const DType type = zero->dtype;
    if (type == i8) return flipped(quantise(x, scale, flipped(zero)));
    const bool folds = graph_.rewrites() && positive_number(scale);
    if (const std::optional<Affine> same = folds ? affine(x) : std::nullopt;
        same && same->bytes->dtype == type && positive_number(same->scale) == positive_number(scale) &&
        uniform_value(zero) && uniform_value(same->zero) == uniform_value(zero))
      return same->bytes;
    Value steps = folds && !x->is_constant ? over(x, graph_.reshape(scale, {}), folding_limit) : nullptr;
    steps = graph_.elementwise(Opcode::round, {steps != nullptr ? steps : op(Opcode::div, x, scale)});
    return graph_.cast(is_zero(zero) ? steps : op(Opcode::add, steps, graph_.cast(zero, f32)), type);
  }

  // (a - p)(b - q) = a b - p (b - q) - a q, summed along the depth.
  Value matmul(Value left, Value right) const {
    const std::optional<Affine> a = left->rank() > 1 && right->rank() > 1 ? affine(left) : std::nullopt;
    std::optional<Affine> b = a ? affine(right) : std::nullopt;
    if (!b || varies(*a, -1) || varies(*b, -2) || !fits(*a, left->shape.back())) return nullptr;
    b = with_signs(*b);
    Value sums = graph_.matmul(a->bytes, b->bytes, true);
    if (!is_zero(a->zero)) sums = minus(sums, op(Opcode::mul, a->zero, sum(minus(wide(b->bytes), b->zero), {-2})));
    if (!is_zero(b->zero)) sums = minus(sums, op(Opcode::mul, sum(wide(a->bytes), {-1}), b->zero));
    return scaled(sums, a->scale, b->scale);
  }

  Value convolution(Value image, Value filters, int64_t groups, std::vector<WindowAxis> window) const {
    std::optional<Affine> x = affine(image), w = x ? affine(filters) : std::nullopt;
    if (!w || !is_uniform(*x)) return nullptr;
    std::vector<int64_t> inner(filters->rank() - 1);
    std::iota(inner.begin(), inner.end(), 1);
    if (std::ranges::any_of(inner, [&](int64_t axis) { return varies(*w, axis); }) ||
        !fits(*x, product(std::span(filters->shape).subspan(1))))
      return nullptr;
    w = with_signs(*w);
    if (!is_zero(x->zero)) x->bytes = padded(*x, window);
    const auto by_channel = [&](Value each) {
      Dims shape(each->rank(), 1);
      shape[1] = each->shape[0];
      return graph_.reshape(each, shape);
    };
    Value sums = graph_.convolution(x->bytes, w->bytes, groups, window, true);
    if (!is_zero(x->zero))
      sums = minus(sums, op(Opcode::mul, x->zero, by_channel(sum(minus(wide(w->bytes), w->zero), inner))));
    if (!is_zero(w->zero)) {
      Dims shape = filters->shape;
      shape[0] = groups;
      const Value ones = graph_.broadcast(graph_.scalar(1, i8), shape);
      const Value totals = repeated(graph_.convolution(x->bytes, ones, groups, window, true), sums->shape[1]);
      sums = minus(sums, op(Opcode::mul, totals, by_channel(w->zero)));
    }
    return scaled(sums, x->scale, w->scale != nullptr ? by_channel(w->scale) : nullptr);
  }

  Value pool(Value image, const std::vector<WindowAxis>& window) const {
    const std::optional<Affine> x = image->dtype == f32 ? affine(image) : std::nullopt;
    // A window that lies wholly in the padding gives -inf, which no byte stands for.
    const auto always_meets = [&, axis = size_t{2}](const WindowAxis& moves) mutable {
      const Dim last = (moves.extent - 1) * moves.stride - moves.pad;
      return moves.dilation == 1 && less(moves.pad, moves.size) == 1 && less(last, image->shape[axis++]) == 1;
    };
    if (!x || !is_uniform(*x) || !positive_number(x->scale) || image->rank() != window.size() + 2 ||
        !std::ranges::all_of(window, always_meets))
      return nullptr;
    const Value largest = graph_.pool(Reduction::max, x->bytes, window);
    return op(Opcode::mul, graph_.cast(minus(wide(largest), x->zero), f32), x->scale);
  }

 private:
  Value op(Opcode code, Value a, Value b) const { return graph_.elementwise(code, {a, b}); }
  Value minus(Value a, Value b) const { return is_zero(b) ? a : op(Opcode::sub, a, b); }
  Value wide(Value bytes) const { return graph_.cast(bytes, i32); }
  Value sum(Value x, const std::vector<int64_t>& axes) const { return graph_.reduce(Reduction::sum, x, axes, true); }
  Value single(Value parameter, size_t rank) const { return graph_.reshape(parameter, Dims(rank, 1)); }

  // Files list a zero point for each channel even where all are the same.
  Value as_scalar_if_uniform(Value zero) const {
    const std::vector<Word> words = Builder::words_of(root_of(zero)).value_or(std::vector<Word>());
    const bool are_same = !words.empty() && std::ranges::count(words, words[0]) == std::ssize(words);
    return are_same ? graph_.known({words[0]}, {}, zero->dtype) : zero;
  }

  Value scaled(Value sums, Value a, Value b) const {
    return a == nullptr ? sums : op(Opcode::mul, graph_.cast(sums, f32), op(Opcode::mul, a, b));
  }

  // The same view of another tensor.
  Value viewed(Value x, Value view) const {
    if (view->op == Op::reshape) return graph_.reshape(x, view->shape);
    if (view->op == Op::transpose) return graph_.transpose(x, view->numbers);
    if (view->op == Op::broadcast) return graph_.broadcast(x, view->shape);
    for (int64_t axis = 0; axis < std::ssize(view->shape); ++axis)
      x = graph_.slice(x, axis, view->dims[axis], view->shape[axis], view->numbers[axis]);
    return x;
  }

  Value flipped(Value bytes) const {
    const bool has_signs = bytes->dtype == i8;
    return graph_.cast(op(Opcode::bit_xor, bytes, graph_.scalar(has_signs ? -128 : 128, bytes->dtype)),
                       has_signs ? u8 : i8);
  }

  // The u8 that was flipped, or null.
  Value unflipped(Value bytes) const {
    if (bytes->is_view()) {
      const Value plain = unflipped(bytes->operands[0]);
      return plain != nullptr ? viewed(plain, bytes) : nullptr;
    }
    if (!is_cast(bytes, i8)) return nullptr;
    const Value flip = bytes->operands[0];
    const bool is_flip = flip->dtype == u8 && flip->is(Opcode::bit_xor) && uniform_value(flip->operands[1]) == 128;
    return is_flip ? flip->operands[0] : nullptr;
  }

  // Only where that costs nothing, or makes the zero point 0.
  Affine with_signs(Affine x) const {
    if (x.bytes->dtype == i8 || (!x.bytes->is_constant && uniform_value(x.zero) != 128)) return x;
    return {flipped(x.bytes), op(Opcode::sub, x.zero, graph_.scalar(128, i32)), x.scale};
  }

  static bool is_uniform(const Affine& x) { return is_single(x.zero) && (x.scale == nullptr || is_single(x.scale)); }

  bool varies(const Affine& x, int64_t axis) const {
    const size_t along = graph_.axis_of(axis, x.bytes->rank());
    return x.zero->shape[along] != 1 || (x.scale != nullptr && x.scale->shape[along] != 1);
  }

  // Integer sums wrap either way, but floats would not.
  bool fits(const Affine& x, const Dim& depth) const {
    if (x.scale == nullptr) return true;
    if (less(depth_limit, depth) == 1) return false;
    graph_.require(1 - less(depth_limit, depth), fmt::format("at most {} quantised products in a sum", depth_limit));
    return true;
  }

  std::optional<Affine> affine(Value value) const {
    if (!graph_.rewrites() || (value->dtype != f32 && value->dtype != i32)) return std::nullopt;
    if (value->is_view()) return affine_view(value);
    const auto number = [&](double literal, DType type) { return single(graph_.scalar(literal, type), value->rank()); };
    Value zero = nullptr, scale = nullptr;
    const bool is_real = value->dtype == f32;
    if (is_real) {
      if (value->is(Opcode::mul)) scale = unbroadcast(std::exchange(value, value->operands[0])->operands[1]);
      if (!is_cast(value, f32)) return std::nullopt;
      value = value->operands[0];
    }
    if (value->is(Opcode::sub)) zero = unbroadcast(std::exchange(value, value->operands[0])->operands[1]);
    if (!is_cast(value, i32) || !is_byte(value->operands[0]->dtype)) return std::nullopt;
    if (zero != nullptr && !is_within(zero, value->operands[0]->dtype)) return std::nullopt;
    return Affine{value->operands[0], zero != nullptr ? zero : number(0, i32),
                  is_real && scale == nullptr ? number(1, f32) : scale};
  }

  std::optional<Affine> affine_view(Value view) const {
    const std::optional<Affine> x = affine(view->operands[0]);
    if (!x || (view->op != Op::transpose && !is_uniform(*x))) return std::nullopt;
    const auto follow = [&](Value parameter) {
      if (parameter == nullptr) return parameter;
      return view->op == Op::transpose ? viewed(parameter, view) : single(parameter, view->rank());
    };
    return Affine{viewed(x->bytes, view), follow(x->zero), follow(x->scale)};
  }

  // x / scale with no division left for the run, where x is made of integers times constants. Otherwise null.
  Value over(Value x, Value scale, int depth) const {
    if (unbroadcast(x)->is_constant) return graph_.broadcast(op(Opcode::div, unbroadcast(x), scale), x->shape);
    if (x->is_view()) {
      const Value inner = over(x->operands[0], scale, depth);
      return inner != nullptr ? viewed(inner, x) : nullptr;
    }
    const Values& parts = x->operands;
    if (x->is(Opcode::mul) && is_cast(parts[0], f32) && parts[0]->operands[0]->dtype == i32 &&
        unbroadcast(parts[1])->is_constant)
      return op(Opcode::mul, parts[0], over(parts[1], scale, depth));
    if (depth == 0 || !(x->is(Opcode::add) || x->is(Opcode::max) || x->is(Opcode::min))) return nullptr;
    const Value first = over(parts[0], scale, depth - 1);
    const Value second = first != nullptr ? over(parts[1], scale, depth - 1) : nullptr;
    return second != nullptr ? op(x->code, first, second) : nullptr;
  }

  // A window pads with the byte 0, which does not stand for 0. So the zero point is written out, channels last.
  Value padded(const Affine& x, std::vector<WindowAxis>& window) const {
    const size_t rank = x.bytes->rank();
    std::vector<int64_t> order = {0}, back = {0, std::ssize(window) + 1};
    Dims before(rank), after(rank);
    for (size_t axis = 1; axis + 1 < rank; ++axis) {
      WindowAxis& moves = window[axis - 1];
      const Dim reach = (moves.extent - 1) * moves.stride + (moves.size - 1) * moves.dilation + 1;
      after[axis] = maximum(reach - moves.pad - x.bytes->shape[axis + 1], 0);
      before[axis] = std::exchange(moves.pad, 0);
      order.push_back(static_cast<int64_t>(axis) + 1);
      back.push_back(static_cast<int64_t>(axis));
    }
    order.push_back(1);
    const Value fill = graph_.cast(x.zero, x.bytes->dtype);
    return graph_.transpose(graph_.pad(graph_.transpose(x.bytes, order), before, after, fill), back);
  }

  // Each channel several times in a row, so that there are this many.
  Value repeated(Value x, const Dim& channels) const {
    if (x->shape[1] == 1) return x;
    Dims apart = x->shape, shape = x->shape;
    apart.insert(apart.begin() + 2, 1);
    x = graph_.reshape(x, apart);
    apart[2] = floor_div(channels, apart[1]);
    shape[1] = channels;
    return graph_.reshape(graph_.broadcast(x, apart), shape);
  }

  Builder& graph_;
};

}  // namespace

Value quantise(Builder& graph, Value x, Value scale, Value zero) { return Quantiser(graph).quantise(x, scale, zero); }
Value centred(Builder& graph, Value integers, Value zero) { return Quantiser(graph).centred(integers, zero); }

Value dequantise(Builder& graph, Value integers, Value scale, Value zero) {
  return graph.elementwise(Opcode::mul, {graph.cast(centred(graph, integers, zero), f32), scale});
}

Value quantised_matmul(Builder& graph, Value a, Value b) { return Quantiser(graph).matmul(a, b); }

Value quantised_convolution(Builder& graph, Value x, Value weights, int64_t groups, std::vector<WindowAxis> window) {
  return Quantiser(graph).convolution(x, weights, groups, std::move(window));
}

Value quantised_pool(Builder& graph, Value x, const std::vector<WindowAxis>& window) {
  return Quantiser(graph).pool(x, window);
}

}  // namespace tegula::graph
