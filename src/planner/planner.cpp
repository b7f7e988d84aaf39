// Walks the fused groups in order, giving each value a tensor and each group a step. It plans the copies and the loops
// itself, and leaves the kernels to kernel_steps.cpp.

#include "planner/planner.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/regions.hpp"
#include "graph/passes/pipeline.hpp"
#include "plan/chains.hpp"
#include "planner/footprint.hpp"
#include "planner/kernel_steps.hpp"
#include "planner/literals.hpp"
#include "planner/narrowing.hpp"
#include "planner/row_space.hpp"
#include "planner/updates.hpp"
#include "planner/waves.hpp"

namespace tegula::graph {
namespace {

class Planner {
 public:
  Planner(Graph& graph, Plan& plan, KernelLibrary& kernels, const Options& options, ConstantPool* pool)
      : graph_(graph),
        draft_(graph, plan, kernels, options),
        fusion_(fuse(graph, draft_.usage, options.fuse, options.fuse && draft_.is_on_gpu())),
        operands_(draft_, options, pool) {
    for (const auto& node : graph.nodes) uses_left_.push_back(draft_.usage.count(node.get()));
  }

  void complete(Plan& plan) && {
    for (const Group& group : fusion_.groups) groups_in_[group.loop].push_back(&group);
    plan_groups(nullptr);
    for (const auto& [name, value, any_order, strides] : graph_.outputs) {
      const Tensor made = draft_.tensor_of(value);
      const Tensor& output = draft_.placement.output(plan.outputs.size(), made.layout.order());
      draft_.copy(made, output, value, 1);
      const Order order = any_order ? output.layout.order() : row_major(value->rank());
      plan.outputs.push_back({name, value->dtype, output.layout.transposed(order).shape, order, strides});
    }
    plan.steps = std::move(draft_.steps);
    plan.regions = std::move(regions_);
  }

 private:
  // Those that are directly inside the loop with this head.
  void plan_groups(Value head) {
    for (const Group* group : groups_in_[head]) {
      plan_group(*group);
      for (const Value member : group->members)
        if (!kernels_.is_left_to_readers(member))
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
      case Op::after: draft_.define(node, draft_.tensor_of(node->operands[1])); return;
      case Op::loop:
      case Op::carried: return;  // they are planned with their `repeat`
      default:
        if (!node->traits().updates) return kernels_.plan_kernel(group);
        return kernels_.plan_update(group, may_overwrite(node->operands[0], node));
    }
  }

  void release(Value value) {
    if (--uses_left_[value->id] > 0) return;
    draft_.drop(value);
    operands_.drop(value);
    if (value->is_view() || kernels_.is_left_to_readers(value))
      for (const Value operand : value->operands) release(operand);
  }

  void plan_extension(Value node) {
    const auto axis = static_cast<size_t>(node->as<attr::Extend>().axis);
    const Tensor past = draft_.tensor_of(node->operands[0]), kept = draft_.tensor_of(node->operands[1]);
    const Tensor whole = draft_.placement.choose(node, row_major(node->rank()));
    const Dim &length = past.layout.shape[axis],
              condition = draft_.usage.needed(node) * (1 - draft_.placement.is_in_place(node, 0));
    const Instruction zero{.kind = Instruction::Kind::literal, .dtype = node->dtype};

    Step head{.fused = {}, .space = past.layout.shape, .condition = condition};
    std::vector<size_t> choices = {append_access(head, kept), append_access(head, past), append(head, zero)};
    const size_t chosen =
        append(head, {Instruction::Kind::elementwise, node->dtype, std::move(choices), ir::Opcode::select});
    append_access(head, {whole.storage, whole.layout.narrowed(axis, 0, length)}, {chosen});
    draft_.add_row_wise(std::move(head), node);

    const Layout added = whole.layout.narrowed(axis, length, node->shape[axis] - length);
    Step tail{.fused = {}, .space = added.shape, .condition = condition};
    append_access(tail, {whole.storage, added}, {append(tail, zero)});
    draft_.add_row_wise(std::move(tail), node);
    draft_.define(node, whole);
  }

  void plan_concatenation(Value node) {
    std::vector<Layout> layouts;
    for (const Value part : node->operands) layouts.push_back(draft_.tensor_of(part).layout);
    const Order order = dominant_order(layouts, node->rank());
    for (size_t index = 0; index < layouts.size(); ++index)
      draft_.copy(draft_.tensor_of(node->operands[index]), draft_.placement.part(node, index, order), node,
                  draft_.usage.needed(node) * (1 - draft_.placement.is_in_place(node, index)));
    draft_.define(node, draft_.placement.choose(node, order));
    draft_.placement.forget(node);
  }

  void plan_branch(Value node) {
    const Tensor result = draft_.placement.choose(node, row_major(node->rank()));
    for (size_t arm = 0; arm < 2; ++arm) {
      Tensor to = result;
      to.layout.shape = node->operands[arm]->shape;
      draft_.copy(draft_.tensor_of(node->operands[arm]), to, node, draft_.usage.needed_by(node, arm));
    }
    draft_.define(node, result);
  }

  void plan_call(Value node) {
    if (draft_.has(node)) return;  // with an earlier result of the same call
    const auto& call = node->as<attr::Call>();
    Step step{.fused = {.custom = call.custom}, .space = {}, .condition = 0};
    for (const Value operand : node->operands) append_access(step, draft_.dense_operand(operand, node));
    for (int64_t index = 0; index < call.results; ++index) {
      const Value result = graph_.nodes[node->id - call.result + index].get();
      const Tensor tensor = draft_.dense_place(result);
      append_access(step, tensor, {0});
      draft_.define(result, tensor);
      step.condition = maximum(step.condition, draft_.usage.needed(result));
    }
    note_origins(step, node);
    draft_.steps.push_back(std::move(step));
  }

  // ---- Loops

  // The memory that holds a carried value from one iteration to the next, with the first value in it.
  Tensor start_carrying(Value carried) {
    const Value first = carried->operands[1];
    // An earlier loop's memory can be taken over, unless it would be taken again in a later iteration of an outer one.
    const bool is_spare =
        first->op == Op::after && draft_.usage.count(first) == 1 && loops_.of(first) == loops_.of(carried->operands[0]);
    if (is_spare) return draft_.tensor_of(first);
    Tensor memory = fresh_tensor(carried->dtype, carried->shape, row_major(carried->rank()), false);
    if (first->op != Op::blank) draft_.copy(draft_.tensor_of(first), memory, carried, draft_.usage.needed(carried));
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
            draft_.tensor_of(operand);
      }
  }

  // All the next values take the carried ones' places at once, so one that lies in such a place is put aside first.
  void carry_over(Value repeat) {
    const std::span pairs = std::span(repeat->operands).subspan(repeat_first_pair);
    std::vector<std::pair<Tensor, Tensor>> copies;
    for (size_t index = 0; index < pairs.size(); index += 2)
      if (Tensor next = draft_.tensor_of(pairs[index + 1]); next != draft_.tensor_of(pairs[index]))
        copies.emplace_back(std::move(next), draft_.tensor_of(pairs[index]));
    for (auto& [next, memory] : copies)
      if (std::ranges::any_of(copies,
                              [&storage = next.storage](const auto& other) { return other.second.storage == storage; }))
        next = draft_.dense_copy(next, row_major(next.layout.rank()), repeat);
    for (const auto& [next, memory] : copies) {
      draft_.copy(next, memory, repeat, draft_.usage.needed(repeat));
      draft_.steps.back().stands_alone = true;
    }
  }

  void plan_loop(Value repeat) {
    const Value head = repeat->operands[repeat_head], goes_on = repeat->operands[repeat_goes_on];
    const std::span pairs = std::span(repeat->operands).subspan(repeat_first_pair);
    for (size_t index = 0; index < pairs.size(); index += 2) {
      draft_.define(pairs[index], start_carrying(pairs[index]));
      changing_.insert(pairs[index]);
    }
    // One that never changes is just its first value.
    for (const Value carried : draft_.usage.users(head))
      if (carried->op == Op::carried && !changing_.contains(carried))
        draft_.define(carried, draft_.tensor_of(carried->operands[1]));
    prepare_views(head, head);

    Region region{draft_.region, head->as<attr::Loop>().iterations, nullptr};
    if (uniform_value(goes_on) != 1) {
      region.goes_on = (changing_.contains(goes_on) ? draft_.tensor_of(goes_on) : own_copy(goes_on, repeat)).storage;
      ++region.goes_on->accesses;
    }
    if (region.iterations.bounds().high < 1) return;
    const size_t index = regions_.size(), first_step = draft_.steps.size();
    const std::optional<size_t> outer = std::exchange(draft_.region, index);
    regions_.push_back(std::move(region));
    plan_groups(head);
    carry_over(repeat);
    for (Step& step : std::span(draft_.steps).subspan(first_step)) step.region = step.region.value_or(index);
    draft_.region = outer;
  }

  // In the arena, though the value be constant.
  Tensor own_copy(Value value, Value cause) {
    Tensor to = fresh_tensor(value->dtype, value->shape, row_major(value->rank()), false);
    draft_.copy(draft_.tensor_of(value), to, cause, draft_.usage.needed(cause));
    return to;
  }

  // Whether the value is a loop's own memory, which nothing else reads in this iteration.
  bool may_overwrite(Value value, Value user) const {
    for (; value->op == Op::reshape && draft_.usage.count(value) == 1; value = value->operands[0]) {
    }
    const auto reads = [](Value each) { return each->op != Op::after; };
    // Its `repeat` names it once.
    return changing_.contains(value) && loops_.of(user) == loops_.of(value) &&
           std::ranges::count_if(draft_.usage.users(value), reads) == 2;
  }

  const Graph& graph_;
  Draft draft_;
  Regions loops_{graph_};
  Fusion fusion_;
  AnchorOperands operands_;
  KernelSteps kernels_{draft_, operands_, fusion_};
  std::vector<size_t> uses_left_;
  std::map<Value, std::vector<const Group*>> groups_in_;  // by the head of their loop
  std::set<Value> changing_;                              // the carried values that have memory of their own
  std::vector<Region> regions_;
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
