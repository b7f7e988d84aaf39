// Walks the fused groups in order, giving each value a tensor and each group a step.

#include "planner/planner.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <set>

#include "graph/ir/regions.hpp"
#include "graph/passes/fusion.hpp"
#include "graph/passes/pipeline.hpp"
#include "graph/passes/recomputation.hpp"
#include "kernels/conv/winograd.hpp"
#include "plan/chains.hpp"
#include "plan/constant_pool.hpp"
#include "plan/kernel_library.hpp"
#include "planner/footprint.hpp"
#include "planner/literals.hpp"
#include "planner/narrowing.hpp"
#include "planner/placement.hpp"
#include "planner/rounding.hpp"
#include "planner/row_space.hpp"
#include "planner/split_reductions.hpp"
#include "planner/updates.hpp"
#include "planner/view_chains.hpp"
#include "planner/waves.hpp"
#include "planner/weights.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

using Kind = Instruction::Kind;

// In place of a number for Winograd's method, for weights that are transposed and not packed.
constexpr int64_t by_columns = 1;

bool is_fixed_constant(const Tensor& tensor) {
  const auto& [shape, strides, offset] = tensor.layout;
  return tensor.storage->kind == Storage::Kind::constant && constants(shape) && constants(strides) &&
         offset.is_constant();
}

void note_origins(Step& step, Value node) {
  for (const std::string& origin : node->origins)
    if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
}

// A matmul's operand, copied so that its rows are aligned. In both tensors the contiguous axis is the last.
struct AlignedCopy {
  struct Key {
    Tensor source;
    Dim condition;
    std::optional<size_t> region;

    bool operator==(const Key&) const = default;
  };
  Key key;
  Tensor rows;
};

class Planner {
 public:
  Planner(Graph& graph, Plan& plan, KernelLibrary& kernels, const Options& options, ConstantPool* pool)
      : graph_(graph),
        kernels_(kernels),
        options_(options),
        pool_(pool),
        usage_(graph),
        fusion_(fuse(graph, usage_, options.fuse, options.fuse && is_on_gpu())),
        placement_(graph, usage_, options.fuse, plan) {
    for (const auto& node : graph.nodes) uses_left_.push_back(usage_.count(node.get()));
  }

  void complete(Plan& plan) && {
    for (const Group& group : fusion_.groups) groups_in_[group.loop].push_back(&group);
    plan_groups(nullptr);
    for (const auto& [name, value, any_order, strides] : graph_.outputs) {
      const Tensor made = tensor_of(value);
      const Tensor& output = placement_.output(plan.outputs.size(), made.layout.order());
      copy(made, output, value, 1);
      const Order order = any_order ? output.layout.order() : row_major(value->rank());
      plan.outputs.push_back({name, value->dtype, output.layout.transposed(order).shape, order, strides});
    }
    plan.steps = std::move(steps_);
    plan.regions = std::move(regions_);
  }

 private:
  // Those that are directly inside the loop with this head.
  void plan_groups(Value head) {
    for (const Group* group : groups_in_[head]) {
      plan_group(*group);
      for (const Value member : group->members)
        if (!is_left_to_readers(member))
          for (const Value operand : member->operands) release(operand);
    }
  }

  void plan_group(const Group& group) {
    const Value node = group.members[0];
    switch (node->op) {
      case Op::concatenate: return plan_concatenation(node);
      case Op::branch: return plan_branch(node);
      case Op::call: return plan_call(node);
      case Op::extend: return plan_extension(node);
      case Op::repeat: return plan_loop(node);
      case Op::written:
      case Op::after: tensors_.emplace(node, tensor_of(node->operands[1])); return;
      case Op::loop:
      case Op::carried: return;  // they are planned with their `repeat`
      default: return node->traits().updates ? plan_update(group) : plan_kernel(group);
    }
  }

  // Dropping a constant's last tensor frees its memory.
  void release(Value value) {
    if (--uses_left_[value->id] > 0) return;
    tensors_.erase(value);
    aligned_copies_.erase(value);
    packed_.erase(packed_.lower_bound({value, 0}), packed_.upper_bound({value, std::numeric_limits<int64_t>::max()}));
    if (value->is_view() || is_left_to_readers(value))
      for (const Value operand : value->operands) release(operand);
  }

  // Like a view, such a member has no memory, and keeps its operands' alive.
  bool is_left_to_readers(Value member) const { return fusion_.left_to_readers[member->id]; }

  Tensor tensor_of(Value value) {
    if (!tensors_.contains(value))
      tensors_.emplace(value, value->is_view() ? view_tensor(value) : source_tensor(value));
    return tensors_.at(value);
  }

  Tensor source_tensor(Value value) {
    if (value->op == Op::blank) {
      const bool takes_strides =
          std::ranges::any_of(usage_.users(value), [](Value user) { return user->traits().strides_side_results; });
      return takes_strides ? placement_.choose(value, row_major(value->rank())) : dense_place(value);
    }
    Layout layout = Layout::dense(value->shape);
    if (value->op == Op::constant) {
      Buffer data = std::exchange(std::get<attr::Constant>(graph_.nodes[value->id]->attributes).data, {}).value();
      for (size_t axis = 0; axis < layout.rank(); ++axis)
        if (layout.shape[axis] != 1) layout.strides[axis] = runtime::state_of(data).strides[axis];
      return constant_tensor(std::move(data), layout);
    }
    if (value->is_constant) return constant_tensor(buffer_of(value->elements(), value->dtype, {}), layout);
    Storage storage{.kind = value->op == Op::input ? Storage::Kind::input : Storage::Kind::known,
                    .dtype = value->dtype};
    if (value->op == Op::input) {
      storage.index = static_cast<size_t>(value->as<attr::Input>().place);
      layout = Layout::strided(value->shape, value->as<attr::Input>().strides);
    } else {
      storage.elements = value->elements();
    }
    return {std::make_shared<Storage>(std::move(storage)), layout};
  }

  // For a result that a kernel writes by itself.
  Tensor dense_place(Value value) {
    const Order order = row_major(value->rank());
    Tensor tensor = placement_.choose(value, order);
    return tensor.layout.is_dense() ? tensor : fresh_tensor(value->dtype, value->shape, order, false);
  }

  Tensor dense_operand(Value operand, Value user) {
    const Tensor tensor = tensor_of(operand);
    return tensor.layout.is_dense() ? tensor : dense_copy(tensor, row_major(operand->rank()), user);
  }

  // Nothing if the view needs a copy.
  std::optional<Tensor> in_place_of_views(Value view) {
    Values views = {view};
    while (views[0]->operands[0]->is_view() && !tensors_.contains(views[0]->operands[0]))
      views.insert(views.begin(), views[0]->operands[0]);
    const Tensor base = tensor_of(views[0]->operands[0]);
    const std::optional<Layout> layout = views.size() > 1 ? through_views(base.layout, views) : std::nullopt;
    return layout ? std::optional(Tensor{base.storage, *layout}) : std::nullopt;
  }

  Tensor view_tensor(Value view) {
    if (std::optional<Tensor> tensor = in_place_of_views(view)) return *tensor;
    Tensor base = tensor_of(view->operands[0]);
    if (const std::optional<Layout> layout = base.layout.viewed(*view)) return {base.storage, *layout};
    // A reshape that strides cannot express. The copy may as well go where the result is wanted.
    const std::optional<Tensor> wished = placement_.wish(view, row_major(view->rank()));
    if (const std::optional<Layout> back = wished ? wished->layout.reshaped(base.layout.shape) : std::nullopt) {
      copy(base, {wished->storage, *back}, view, usage_.needed(view));
      return *wished;
    }
    return {dense_copy(base, row_major(base.layout.rank()), view).storage, Layout::dense(view->shape)};
  }

  Tensor dense_copy(const Tensor& from, const Order& order, Value cause) {
    Tensor to = fresh_tensor(from.storage->dtype, from.layout.shape, order, is_fixed_constant(from));
    copy(from, to, cause, usage_.needed(cause));
    return to;
  }

  void copy(const Tensor& from, const Tensor& to, Value cause, const Dim& condition) {
    if (from == to) return;
    if (is_fixed_constant(to))
      return runtime::copy_elements(runtime::state_of(locate(to)), runtime::state_of(locate(from)),
                                    kernels_.device().threads());
    Step step{.fused = {}, .space = to.layout.shape, .condition = condition};
    append_access(step, to, {append_access(step, from)});
    add_row_wise(std::move(step), cause);
  }

  void add_row_wise(Step step, Value cause) {
    note_origins(step, cause);
    arrange_row_space(step, {});
    note_repeats(step);
    steps_.push_back(std::move(step));
  }

  void plan_extension(Value node) {
    const auto axis = static_cast<size_t>(node->as<attr::Extend>().axis);
    const Tensor past = tensor_of(node->operands[0]), kept = tensor_of(node->operands[1]);
    const Tensor whole = placement_.choose(node, row_major(node->rank()));
    const Dim &length = past.layout.shape[axis],
              condition = usage_.needed(node) * (1 - placement_.is_in_place(node, 0));
    const Instruction zero{.kind = Kind::literal, .dtype = node->dtype};

    Step head{.fused = {}, .space = past.layout.shape, .condition = condition};
    std::vector<size_t> choices = {append_access(head, kept), append_access(head, past), append(head, zero)};
    const size_t chosen = append(head, {Kind::elementwise, node->dtype, std::move(choices), ir::Opcode::select});
    append_access(head, {whole.storage, whole.layout.narrowed(axis, 0, length)}, {chosen});
    add_row_wise(std::move(head), node);

    const Layout added = whole.layout.narrowed(axis, length, node->shape[axis] - length);
    Step tail{.fused = {}, .space = added.shape, .condition = condition};
    append_access(tail, {whole.storage, added}, {append(tail, zero)});
    add_row_wise(std::move(tail), node);
    tensors_.emplace(node, whole);
  }

  void plan_concatenation(Value node) {
    std::vector<Layout> layouts;
    for (const Value part : node->operands) layouts.push_back(tensor_of(part).layout);
    const Order order = dominant_order(layouts, node->rank());
    for (size_t index = 0; index < layouts.size(); ++index)
      copy(tensor_of(node->operands[index]), placement_.part(node, index, order), node,
           usage_.needed(node) * (1 - placement_.is_in_place(node, index)));
    tensors_.emplace(node, placement_.choose(node, order));
    placement_.forget(node);
  }

  void plan_branch(Value node) {
    const Tensor result = placement_.choose(node, row_major(node->rank()));
    for (size_t arm = 0; arm < 2; ++arm) {
      Tensor to = result;
      to.layout.shape = node->operands[arm]->shape;
      copy(tensor_of(node->operands[arm]), to, node, usage_.needed_by(node, arm));
    }
    tensors_.emplace(node, result);
  }

  void plan_call(Value node) {
    if (tensors_.contains(node)) return;  // with an earlier result of the same call
    const auto& call = node->as<attr::Call>();
    Step step{.fused = {.custom = call.custom}, .space = {}, .condition = 0};
    for (const Value operand : node->operands) append_access(step, dense_operand(operand, node));
    for (int64_t index = 0; index < call.results; ++index) {
      const Value result = graph_.nodes[node->id - call.result + index].get();
      const Tensor tensor = dense_place(result);
      append_access(step, tensor, {0});
      tensors_.emplace(result, tensor);
      step.condition = maximum(step.condition, usage_.needed(result));
    }
    note_origins(step, node);
    steps_.push_back(std::move(step));
  }

  // ---- Loops

  // The memory that holds a carried value from one iteration to the next, with the first value in it.
  Tensor start_carrying(Value carried) {
    const Value first = carried->operands[1];
    // An earlier loop's memory can be taken over, unless it would be taken again in a later iteration of an outer one.
    const bool is_spare =
        first->op == Op::after && usage_.count(first) == 1 && loops_.of(first) == loops_.of(carried->operands[0]);
    if (is_spare) return tensor_of(first);
    Tensor memory = fresh_tensor(carried->dtype, carried->shape, row_major(carried->rank()), false);
    if (first->op != Op::blank) copy(tensor_of(first), memory, carried, usage_.needed(carried));
    return memory;
  }

  // A view may need a copy, which is made when it is first used. That must not be inside a loop that it is outside of.
  void prepare_views(Value head, Value outermost) {
    for (const Group* group : groups_in_[head])
      for (const Value member : group->members) {
        if (member->op == Op::loop) prepare_views(member, outermost);
        for (Value operand : member->operands)
          if (const Value own = loops_.of(operand); operand->is_view() && !operand->is_constant &&
                                                    !uniform_value(operand) &&
                                                    (own == nullptr || own->id < outermost->id))
            tensor_of(operand);
      }
  }

  // All the next values take the carried ones' places at once, so one that lies in such a place is put aside first.
  void carry_over(Value repeat) {
    const std::span pairs = std::span(repeat->operands).subspan(repeat_first_pair);
    std::vector<std::pair<Tensor, Tensor>> copies;
    for (size_t index = 0; index < pairs.size(); index += 2)
      if (Tensor next = tensor_of(pairs[index + 1]); next != tensor_of(pairs[index]))
        copies.emplace_back(std::move(next), tensor_of(pairs[index]));
    for (auto& [next, memory] : copies)
      if (std::ranges::any_of(copies,
                              [&storage = next.storage](const auto& other) { return other.second.storage == storage; }))
        next = dense_copy(next, row_major(next.layout.rank()), repeat);
    for (const auto& [next, memory] : copies) {
      copy(next, memory, repeat, usage_.needed(repeat));
      steps_.back().stands_alone = true;
    }
  }

  void plan_loop(Value repeat) {
    const Value head = repeat->operands[repeat_head], goes_on = repeat->operands[repeat_goes_on];
    const std::span pairs = std::span(repeat->operands).subspan(repeat_first_pair);
    for (size_t index = 0; index < pairs.size(); index += 2) {
      tensors_.emplace(pairs[index], start_carrying(pairs[index]));
      changing_.insert(pairs[index]);
    }
    // One that never changes is just its first value.
    for (const Value carried : usage_.users(head))
      if (carried->op == Op::carried && !changing_.contains(carried))
        tensors_.emplace(carried, tensor_of(carried->operands[1]));
    prepare_views(head, head);

    Region region{region_, head->as<attr::Loop>().iterations, nullptr};
    if (uniform_value(goes_on) != 1) {
      region.goes_on = (changing_.contains(goes_on) ? tensor_of(goes_on) : own_copy(goes_on, repeat)).storage;
      ++region.goes_on->accesses;
    }
    if (region.iterations.bounds().high < 1) return;
    const size_t index = regions_.size(), first_step = steps_.size();
    const std::optional<size_t> outer = std::exchange(region_, index);
    regions_.push_back(std::move(region));
    plan_groups(head);
    carry_over(repeat);
    for (Step& step : std::span(steps_).subspan(first_step)) step.region = step.region.value_or(index);
    region_ = outer;
  }

  // In the arena, though the value be constant.
  Tensor own_copy(Value value, Value cause) {
    Tensor to = fresh_tensor(value->dtype, value->shape, row_major(value->rank()), false);
    copy(tensor_of(value), to, cause, usage_.needed(cause));
    return to;
  }

  // Whether the value is a loop's own memory, which nothing else reads in this iteration.
  bool may_overwrite(Value value, Value user) const {
    for (; value->op == Op::reshape && usage_.count(value) == 1; value = value->operands[0]) {
    }
    const auto reads = [](Value each) { return each->op != Op::after; };
    // Its `repeat` names it once.
    return changing_.contains(value) && loops_.of(user) == loops_.of(value) &&
           std::ranges::count_if(usage_.users(value), reads) == 2;
  }

  // ---- Kernels

  // Filters that change from run to run are transformed in each.
  Tensor transformed(Value anchor, const kernels::Convolution& window) {
    const Value filters = anchor->operands[1];
    Tensor given = tensor_of(filters->op == Op::reshape ? filters->operands[0] : filters);
    Dims apart = given.layout.shape;
    if (apart.back() != window.outputs) apart = (given = tensor_of(filters)).layout.shape;
    const int64_t columns = kernels::winograd_columns(window), panels = window.outputs / columns;
    apart.back() = panels;
    apart.emplace_back(columns);
    Order order = row_major(apart.size());
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
    const Tensor dense = dense_copy({given.storage, given.layout.reshaped(apart).value()}, order, anchor);
    auto [step, result] = winograd_step({dense.storage, Layout::dense({panels, filters->shape[1], columns})}, window);
    step.condition = usage_.needed(anchor);
    note_origins(step, anchor);
    steps_.push_back(std::move(step));
    return result;
  }

  Tensor pooled(Tensor weights) const {
    if (std::optional<Buffer>& data = weights.storage->data; data && pool_ != nullptr) data = pool_->shared(*data);
    return weights;
  }

  // A matmul with few rows waits for its weights, and a processor widens 16-bit ones as it multiplies. Those that were
  // trained in 16 bits are often saved in 32, and so are the scales of quantised ones.
  Tensor compact(Value anchor, const Tensor& weights) const {
    constexpr double fewest_weights = 1 << 16;
    const Device& device = kernels_.device();
    if (device.target().kind != DeviceKind::cpu || !options_.rewrite || options_.dtype != f32) return weights;
    if (anchor->op == Op::block_scaled_matmul) return without_spare_bits(weights, {f16}, device.threads());
    const bool may_wait = anchor->op == Op::matmul && anchor->dtype == f32 && less(1, anchor->shape.end()[-2]) != 1 &&
                          product(weights.layout.shape).estimate() >= fewest_weights;
    return may_wait ? without_spare_bits(weights, {bf16, f16}, device.threads()) : weights;
  }

  // A later operand of a product, packed once if it is constant.
  Tensor weights_of(Value anchor, Value value, kernels::Convolution& window) {
    const bool may_transform = anchor->op == Op::convolution && options_.winograd && options_.rewrite;
    if (may_transform && !value->is_constant) {
      window.winograd = winograd_for(anchor, window, kernels_.device().target());
      if (window.winograd != 0) return transformed(anchor, window);
    }
    const Tensor tensor = tensor_of(value);
    const Layout& layout = tensor.layout;
    // A GPU multiplies one or two rows by whole columns, so each column of constant weights should be one run.
    if (is_on_gpu() && anchor->op == Op::matmul && value->is_constant && !anchor->is_constant && layout.rank() == 2 &&
        less(2, anchor->shape.end()[-2]) != 1 && is_fixed_constant(tensor)) {
      if (!packed_.contains({value, by_columns}))
        packed_.emplace(std::pair(value, by_columns), pooled(dense_copy(tensor, {1, 0}, anchor)));
      return packed_.at({value, by_columns});
    }
    const bool repeats = std::ranges::count(layout.strides, 0) > std::ranges::count(layout.shape, 1);
    const bool is_depthwise = anchor->op == Op::convolution && window.depthwise();
    if (value->is_constant && !anchor->is_constant && !repeats && !is_depthwise) {
      if (may_transform) window.winograd = winograd_for(anchor, window, kernels_.device().target());
      const std::pair key(value, window.winograd);
      if (!packed_.contains(key))
        packed_.emplace(key, pooled(window.winograd != 0 ? winograd_weights(tensor, window, kernels_)
                                                         : packed_weights(compact(anchor, tensor), kernels_.device())));
      return packed_.at(key);
    }
    // A GPU multiplies K-major filters, as channels-last ones are, just as fast.
    const bool suits_gpu = is_on_gpu() && !is_depthwise && layout.strides.end()[-2] == 1;
    return anchor->op != Op::convolution || layout.is_dense() || suits_gpu
               ? tensor
               : dense_copy(tensor, row_major(layout.rank()), anchor);
  }

  bool is_on_gpu() const { return kernels_.device().target().kind == DeviceKind::gpu; }

  // A GPU's fast copies need contiguous rows, each on a 16-byte boundary. A large matmul reads its operands many times,
  // which pays for one copy with padded rows. Both gradients of a linear layer share theirs.
  Tensor with_aligned_rows(Value matmul, Value operand, const Tensor& from) {
    constexpr double shortest_side = 128;
    const auto& [shape, strides, offset] = from.layout;
    const int64_t run = runtime::buffer_alignment / bytes_of(from.storage->dtype);
    const size_t last = shape.size() - 1, inner = strides[last] != 1 && strides[last - 1] == 1 ? last - 1 : last;
    const std::optional<int64_t> pitch = strides[2 * last - 1 - inner].constant(), length = shape[inner].constant();
    const bool pays = std::ranges::all_of(std::array{matmul->shape.back(), matmul->shape.end()[-2], shape[inner]},
                                          [](const Dim& side) { return side.estimate() >= shortest_side; });
    const bool has_runs = strides[inner] == 1 && pitch.value_or(0) % run == 0;
    if (!pays || matmul->is_constant || !length || has_runs || std::ranges::count(strides, 0) > 0) return from;
    Order order = row_major(shape.size());
    std::swap(order[inner], order[last]);
    while (operand->is_view()) operand = operand->operands[0];
    const AlignedCopy::Key key = {{from.storage, from.layout.transposed(order)}, usage_.needed(matmul), region_};
    std::vector<AlignedCopy>& made = aligned_copies_[operand];
    if (const auto same = std::ranges::find(made, key, &AlignedCopy::key); same != made.end())
      return {same->rows.storage, same->rows.layout.transposed(order)};
    Tensor to = with_padded_rows(from.storage->dtype, shape, order, is_fixed_constant(from));
    copy(from, to, matmul, key.condition);
    made.push_back({key, {to.storage, to.layout.transposed(order)}});
    return to;
  }

  Tensor anchor_operand(Value anchor, size_t index, kernels::Convolution& window) {
    const Value operand = anchor->operands[index];
    const kernels::Traits traits = anchor->traits();
    // A GPU fetches any image whose channels are contiguous.
    if (anchor->op == Op::weight_gradient_sums && is_on_gpu() && tensor_of(operand).layout.strides.back() == 1)
      return tensor_of(operand);
    if (traits.wants_dense_operands) return dense_operand(operand, anchor);
    if (index > 0 && traits.packs_weights) return weights_of(anchor, operand, window);
    const Tensor tensor = tensor_of(operand);
    // A window reads every pixel many times, so one copy is cheaper than strided loads.
    const bool is_image = index == 0 && anchor->op != Op::zero_pad && !anchor->as<attr::Anchor>().pads.empty();
    return is_image && tensor.layout.shape[3] != 1 && tensor.layout.strides[3] != 1
               ? dense_copy(tensor, row_major(4), anchor)
               : tensor;
  }

  // The step may have its first argument already.
  void begin_anchor(Step& step, Value anchor) {
    const auto& [family, pads] = anchor->as<attr::Anchor>();
    step.fused.family = family;
    step.fused.allows_tf32 = anchor->allows_tf32 && anchor->operands[0]->dtype == f32 && is_on_gpu();
    for (const Dim& extent : step.space) step.axes.push_back({.fixed = extent.is_constant()});
    step.depth_is_fixed = anchor->operands[0]->shape.back().is_constant();
    if (!pads.empty()) step.pads = pads;
    kernels::Convolution window = step.fused.window();
    for (size_t index = step.arguments.size(); index < anchor->operands.size(); ++index)
      step.arguments.push_back(anchor_operand(anchor, index, window));
    if (anchor->op == Op::matmul && is_on_gpu())
      for (size_t index = 0; index < step.arguments.size(); ++index)
        step.arguments[index] = with_aligned_rows(anchor, anchor->operands[index], step.arguments[index]);
    if (window.winograd != 0) step.fused.family = window;
    note_origins(step, anchor);
    append(step, {Kind::anchor, anchor->dtype});
  }

  void finish_kernel(Step step, const Group& group) {
    note_repeats(step);
    keep_telling_roundings(step.fused);
    if (group.members[0]->is_constant) kernels_.run_now(step);
    else std::ranges::move(split_reduction(std::move(step), is_on_gpu()), std::back_inserter(steps_));
  }

  void plan_update(const Group& group) {
    const Value node = group.leader, data = node->operands[0];
    Tensor result = placement_.choose(node, row_major(node->rank()));
    placement_.forget(node);
    if (data->op == Op::blank || may_overwrite(data, node)) result = tensor_of(data);
    else copy(tensor_of(data), result, node, usage_.needed(node));
    Step step{.fused = {},
              .space = node->shape,
              .arguments = {result},
              .condition = usage_.needed(node),
              .declined = group.declined};
    begin_anchor(step, node);
    tensors_.emplace(node, result);
    finish_kernel(std::move(step), group);
  }

  Instruction instruction_for(Value member) const {
    if (member->op == Op::iota) return {Kind::iota, member->dtype};
    if (member->op == Op::reduce)
      return {.kind = Kind::reduce, .dtype = member->dtype, .reduction = member->as<attr::Reduce>().reduction};
    const auto& [code, custom, is_loose] = member->as<attr::Elementwise>();
    return {.kind = Kind::elementwise,
            .dtype = member->dtype,
            .code = code,
            .custom = custom,
            .skips_rounding = is_loose && is_on_gpu()};
  }

  // A tensor of a member's shape, as the group's kernel sees it. Nothing if no strides express that.
  std::optional<Tensor> in_space(const Group& group, Value member, const Tensor& tensor) const {
    if (group.leader == nullptr) return tensor;
    const auto layout = tensor.layout.transposed(fusion_.positions[member->id].order()).reshaped(group.space);
    return layout ? std::optional(Tensor{tensor.storage, *layout}) : std::nullopt;
  }

  // The member sees `operand` through these further views, the innermost last.
  size_t append_operand(Step& step, const Group& group, Value member, Value operand, Values views = {}) {
    if (const std::optional<Word> word = uniform_value(operand))
      return append(step, {.kind = Kind::literal, .dtype = operand->dtype, .literal = *word});
    if (const Value root = root_of(operand); fusion_.recomputed[root->id] > 0 || is_left_to_readers(root))
      return append_recomputed(step, group, member, operand, std::move(views));
    Tensor tensor = tensor_of(operand);
    for (const Value view : views | std::views::reverse) {
      if (!tensor.layout.viewed(*view)) tensor = dense_copy(tensor, row_major(tensor.layout.rank()), member);
      tensor.layout = tensor.layout.viewed(*view).value();
    }
    std::optional<Tensor> seen = in_space(group, member, tensor);
    if (!seen) seen = in_space(group, member, dense_copy(tensor, fusion_.positions[member->id].order(), member));
    const auto same = std::ranges::find_if(step.fused.instructions, [&](const Instruction& instruction) {
      return instruction.kind == Kind::load && step.arguments[instruction.argument - 1] == seen;
    });
    if (same != step.fused.instructions.end()) return static_cast<size_t>(same - step.fused.instructions.begin());
    return append_access(step, seen.value());
  }

  // A view of an element-wise op's result is that op on the same view of each operand.
  size_t append_recomputed(Step& step, const Group& group, Value member, Value value, Values views) {
    for (; value->is_view(); value = value->operands[0]) views.push_back(value);
    Instruction instruction = instruction_for(value);
    for (const Value operand : value->operands)
      instruction.operands.push_back(append_operand(step, group, member, operand, views));
    note_origins(step, value);
    const std::vector<Instruction>& all = step.fused.instructions;
    const auto same = std::ranges::find(all, instruction);
    return same != all.end() ? static_cast<size_t>(same - all.begin()) : append(step, std::move(instruction));
  }

  bool is_read_outside(const Group& group, Value value) const {
    return !usage_.outputs(value).empty() || std::ranges::any_of(usage_.users(value), [&](Value user) {
      if (user->is_view()) return is_read_outside(group, user);
      return std::ranges::count(group.members, user) == 0 || (is_left_to_readers(user) && is_read_outside(group, user));
    });
  }

  // A GPU reads and writes 16 bytes at once only in rows that start on such a boundary. A matmul gains so much from
  // that, that it pays even if the result must then be copied to where it is wanted.
  Tensor place_for(const Group& group, Value member, const Order& natural) {
    constexpr int64_t shortest_row = 256, fewest_rows = 128;
    const int64_t row = member->rank() > 1 ? member->shape[natural.back()].constant().value_or(0) : 0;
    const int64_t run = runtime::buffer_alignment / bytes_of(member->dtype);
    if (!is_on_gpu() || member->is_constant || row < shortest_row || row % run == 0 ||
        product(member->shape).estimate() < double(fewest_rows * row))
      return placement_.choose(member, natural);
    const std::optional<Tensor> wished = placement_.wish(member, natural);
    const auto is_aligned = [&](const Dim& stride) { return stride == 1 || exact_div(stride, run); };
    const bool is_matmul = group.leader != nullptr && group.leader->op == Op::matmul;
    if (wished && (!is_matmul || std::ranges::all_of(wished->layout.strides, is_aligned))) return *wished;
    return with_padded_rows(member->dtype, member->shape, natural, false);
  }

  void append_store(Step& step, const Group& group, Value member, size_t instruction, const Order& natural) {
    Tensor tensor = place_for(group, member, natural);
    const std::optional<Tensor> seen = in_space(group, member, tensor);
    const bool stores_runs = group.leader != nullptr && group.leader->traits().stores_runs;
    if (!seen || (stores_runs && seen->layout.strides.back() != 1 && group.space.back() != 1))
      tensor = fresh_tensor(member->dtype, member->shape, natural, false);
    append_access(step, in_space(group, member, tensor).value(), {instruction});
    tensors_.emplace(member, tensor);
  }

  // All but those that only other kernels' readers need.
  Values members_to_compute(const Group& group) const {
    Values members;
    const auto reads = [&](Value member) {
      return std::ranges::any_of(members,
                                 [&](Value user) { return std::ranges::count(user->operands, member, root_of) > 0; });
    };
    for (const Value member : group.members | std::views::reverse)
      if (!is_left_to_readers(member) || reads(member)) members.insert(members.begin(), member);
    return members;
  }

  void plan_kernel(const Group& group) {
    const Values members = members_to_compute(group);
    if (members.empty()) return;
    Step step{
        .fused = {}, .space = group.space, .condition = usage_.needed(group.members[0]), .declined = group.declined};
    std::map<Value, size_t> instructions;
    if (group.leader != nullptr) {
      begin_anchor(step, group.leader);
      instructions[group.leader] = 0;
    }
    for (const Value member : members) {
      if (member == group.leader) continue;
      Instruction instruction = instruction_for(member);
      for (const Value operand : member->operands) {
        const auto made_here = instructions.find(root_of(operand));
        instruction.operands.push_back(made_here != instructions.end() ? made_here->second
                                                                       : append_operand(step, group, member, operand));
      }
      instructions[member] = append(step, std::move(instruction));
      note_origins(step, member);
    }

    std::vector<Layout> operands;
    for (const Tensor& tensor : step.arguments) operands.push_back(tensor.layout);
    for (const Value member : group.members) {
      if (is_left_to_readers(member) || !is_read_outside(group, member)) continue;
      append_store(
          step, group, member, instructions[member],
          group.leader != nullptr ? fusion_.positions[member->id].order() : dominant_order(operands, member->rank()));
    }
    if (group.leader == nullptr) arrange_row_space(step, group.reduced);
    finish_kernel(std::move(step), group);
  }

  Graph& graph_;
  KernelLibrary& kernels_;
  Options options_;
  ConstantPool* pool_;
  Usage usage_;
  Regions loops_{graph_};
  Fusion fusion_;
  Placement placement_;
  std::vector<size_t> uses_left_;
  std::map<Value, Tensor> tensors_;
  std::map<std::pair<Value, int64_t>, Tensor> packed_;        // by the weights and Convolution::winograd
  std::map<Value, std::vector<AlignedCopy>> aligned_copies_;  // by what their operands are views of
  std::vector<Step> steps_;
  std::map<Value, std::vector<const Group*>> groups_in_;  // by the head of their loop
  std::set<Value> changing_;                              // the carried values that have memory of their own
  std::vector<Region> regions_;
  std::optional<size_t> region_;  // that is being planned
};

}  // namespace

Plan make_plan(Graph graph, KernelLibrary& kernels, const Options& options, ConstantPool* pool) {
  run_pipeline(graph, options, kernels.device().target().kind);
  check_folding(graph);
  Plan plan{{}, {}, graph.symbols, graph.guards};
  for (const NamedValue& input : graph.inputs)
    plan.inputs.push_back({input.name, input.value->dtype, input.value->shape, row_major(input.value->rank()),
                           input.value->as<attr::Input>().strides});
  Planner(graph, plan, kernels, options, pool).complete(plan);
  pass_varying_literals(plan.steps);
  if (options.rewrite) widen_activations(plan.steps, kernels.device().target());
  if (options.dtype != f32) narrow(plan.steps, options.dtype, kernels.device());
  for (const Step& step : plan.steps)
    for (const Tensor& tensor : step.arguments) ++tensor.storage->accesses;
  const bool is_on_gpu = kernels.device().target().kind == DeviceKind::gpu;
  if (options.fuse && !is_on_gpu) gather_chains(plan.steps);
  find_updates(plan);
  if (options.fuse && is_on_gpu) form_waves(plan);
  return plan;
}

}  // namespace tegula::graph
