// If, Loop and Scan as loops of the graph IR. That needs every shape in them to follow from the model's inputs, and to
// be the same in each iteration. Any other is handed over to the host: see program/control_flow.cpp.

#include "frontends/onnx/operators/regions.hpp"

#include "frontends/onnx/operators.hpp"

namespace tegula::onnx::operators {
namespace {

using graph::Value;
using graph::Values;

bool are_alike(Value a, Value b) { return a->dtype == b->dtype && a->shape == b->shape; }

// One loop, while its body is being built.
class LoopBuilder {
 public:
  LoopBuilder(Node& node, const Dim& iterations)
      : node_(node), iterations_(iterations), head_(node.graph.begin_loop(iterations)) {}

  // Gives its place among the results.
  size_t carry(Tensor first) {
    carried_.push_back(node_.graph.carry(head_, first.value()));
    next_.push_back(carried_.back());
    return carried_.size() - 1;
  }
  Tensor operator[](size_t place) const { return node_.wrap(carried_[place]); }
  void set_next(size_t place, Value next) {
    if (!are_alike(next, carried_[place])) Node::hand_over("a loop whose values change their shapes");
    next_[place] = next;
  }

  // Counts from 0.
  Tensor iteration() {
    if (!counter_) {
      counter_ = carry(node_.index(0));
      set_next(*counter_, ((*this)[*counter_] + 1).value());
    }
    return (*this)[*counter_];
  }
  Tensor position(bool is_reversed) { return is_reversed ? node_.index(iterations_ - 1) - iteration() : iteration(); }

  // Collects a value of each iteration along a new axis. Gives the place of the whole.
  size_t stack(Tensor part, int64_t new_axis, bool is_reversed) {
    const auto axis = static_cast<int64_t>(node_.graph.axis_of(new_axis, part.rank() + 1));
    Dims shape = part.shape();
    shape.insert(shape.begin() + axis, iterations_);
    const size_t place = carry(part.blank(part.dtype(), shape));
    set_next(place, (*this)[place].scatter(position(is_reversed), part, axis).value());
    return place;
  }

  // For a body that might never run. What it computes from data then stays inside it, where it cannot fail too early.
  Node::Capture keeping_inside(bool may_be_skipped) const {
    return [this, may_be_skipped](Value outer) {
      // A caller may pass an empty stand-in for an input that goes unused. One plan would refuse its extents.
      if (may_be_skipped && node_.graph.shares_a_symbol(outer))
        Node::hand_over("a subgraph that data may skip, which reads an input with named extents");
      return outer->is_constant || outer->op == graph::Op::known ? outer : node_.graph.carry(head_, outer);
    };
  }

  Values finish(Tensor goes_on) { return node_.graph.end_loop(head_, goes_on.value(), carried_, next_); }

 private:
  Node& node_;
  Dim iterations_;
  Value head_;
  Values carried_, next_;
  std::optional<size_t> counter_;
};

// A guard is checked before the run. So if data decides whether the body runs at all, it may have none, and whatever is
// wrong in it is left for the host to find if it does run.
Values as_region(Node& node, bool may_be_skipped, const std::function<Values()>& build) {
  const size_t guards = node.graph.guard_count();
  Values results;
  const auto attempt = [&] {
    try {
      results = build();
    } catch (const Error& error) {
      if (may_be_skipped && error.kind() == ErrorKind::file) return false;
      throw;
    }
    return !may_be_skipped || node.graph.guard_count() == guards;
  };
  if (!node.graph.attempt(attempt)) Node::hand_over("a subgraph that suits only some shapes, and that data may skip");
  return results;
}

Tensor truth(const Node& node) { return node.wrap(node.graph.known({1}, {}, boolean)); }

// An input of a loop's body, which may have declared it as a list of one.
Value as_declared(const GraphSource& body, size_t input, Tensor scalar) {
  const bool is_list = input < body.declared_inputs.size() && body.declared_inputs[input].shape &&
                       body.declared_inputs[input].shape->size() == 1;
  return scalar.with_rank(is_list ? 1 : 0).value();
}

void expect_outputs(const Values& outputs, size_t least) {
  expect(outputs.size() >= least, "its graph has {} outputs, but needs {} at least", outputs.size(), least);
}

Values chosen(const Values& results, const std::vector<size_t>& places) {
  Values values;
  for (const size_t place : places) values.push_back(results[place]);
  return values;
}

// `most` is the limit on the iterations if data decides it. Otherwise that is `iterations`.
Values loop_as_region(Node& node, const Dim& iterations, std::optional<Tensor> most, Tensor starts) {
  const GraphSource& source = node.subgraph_source("body");
  LoopBuilder loop(node, iterations);
  std::vector<size_t> places;
  Values arguments = {as_declared(source, 0, loop.iteration()), as_declared(source, 1, truth(node))};
  for (size_t index = 2; index < node.input_count(); ++index) {
    places.push_back(loop.carry(node.input(index)));
    arguments.push_back(loop[places.back()].value());
  }
  const Values outputs = node.body("body", arguments, loop.keeping_inside(uniform_value(starts.value()) != 1));
  expect_outputs(outputs, 1 + places.size());
  for (size_t index = 0; index < places.size(); ++index) loop.set_next(places[index], outputs[1 + index]);

  const Tensor wishes = node.wrap(outputs[0]);
  if (is_float(wishes.dtype()) || graph::product(wishes.shape()) != 1) Node::hand_over("a condition of another shape");
  Tensor goes_on = wishes.reshape({}).cast(boolean);
  if (most) goes_on = goes_on & (loop.iteration() + 1 < *most);
  const bool is_counted = uniform_value(starts.value()) == 1 && uniform_value(goes_on.value()) == 1;
  for (const Value scanned : std::span(outputs).subspan(1 + places.size())) {
    if (!is_counted || iterations.bounds().low > Dim::symbol_limit)
      Node::hand_over("a loop whose outputs' length depends on data");
    places.push_back(loop.stack(node.wrap(scanned), 0, false));
  }
  if (is_counted) return chosen(loop.finish(starts), places);
  const size_t flag = loop.carry(starts);
  loop.set_next(flag, goes_on.value());
  return chosen(loop.finish(loop[flag]), places);
}

Integers one_for_each(const Node& node, std::string_view name, size_t count) {
  Integers values = node.attribute(name, Integers(count));
  expect(values.size() == count, "'{}' has {} values, not {}", name, values.size(), count);
  return values;
}

Values scan_as_region(Node& node, std::span<const Tensor> states, std::span<const Tensor> inputs) {
  const Integers axes = one_for_each(node, "scan_input_axes", inputs.size());
  const Integers directions = one_for_each(node, "scan_input_directions", inputs.size());
  Dim length = inputs[0].extent(axes[0]);
  for (size_t index = 1; index < inputs.size(); ++index)
    length = node.graph.unify(length, inputs[index].extent(axes[index]), "lengths of the scanned inputs");

  LoopBuilder loop(node, length);
  std::vector<size_t> places;
  Values arguments;
  for (const Tensor& state : states) {
    places.push_back(loop.carry(state));
    arguments.push_back(loop[places.back()].value());
  }
  for (size_t index = 0; index < inputs.size(); ++index)
    arguments.push_back(inputs[index].gather(loop.position(directions[index] != 0), axes[index]).value());
  const Values outputs = node.body("body", arguments, std::identity());
  expect_outputs(outputs, states.size());
  for (size_t index = 0; index < states.size(); ++index) loop.set_next(places[index], outputs[index]);

  const std::span scanned = std::span(outputs).subspan(states.size());
  const Integers output_axes = one_for_each(node, "scan_output_axes", scanned.size());
  const Integers output_directions = one_for_each(node, "scan_output_directions", scanned.size());
  for (size_t index = 0; index < scanned.size(); ++index)
    places.push_back(loop.stack(node.wrap(scanned[index]), output_axes[index], output_directions[index] != 0));
  return chosen(loop.finish(truth(node)), places);
}

}  // namespace

// The second branch's loop carries on from the first's, so both write to the same memory.
Results if_as_regions(Node& node) {
  const Tensor holds = node.scalar_input(0).cast(boolean);
  return as_region(node, true, [&] {
    Values results;
    for (const bool is_first : {true, false}) {
      const std::string_view name = is_first ? "then_branch" : "else_branch";
      LoopBuilder arm(node, 1);
      const Values outputs = node.body(name, {}, arm.keeping_inside(true));
      expect(outputs.size() == node.output_count(), "'{}' has {} outputs, not {}", name, outputs.size(),
             node.output_count());
      for (size_t index = 0; index < outputs.size(); ++index) {
        const Value output = outputs[index];
        arm.set_next(arm.carry(is_first ? holds.blank(output->dtype, output->shape) : node.wrap(results[index])),
                     output);
      }
      results = arm.finish(is_first ? holds : ~holds);
    }
    return results;
  });
}

Results Loop(Node& node) {
  if (!node.has("body")) fail(ErrorKind::unsupported, "Loop without its body");  // as an op of a tg::Graph
  const auto number = [&](size_t index, DType type) -> std::optional<Tensor> {
    const std::optional<Tensor> given = node.optional_input(index);
    if (!given) return std::nullopt;
    if (is_float(given->dtype()) || graph::product(given->shape()) != 1) Node::hand_over("a bound of another shape");
    return given->reshape({}).cast(type);
  };
  std::optional<Tensor> most = number(0, i64);
  Tensor starts = number(1, boolean).value_or(truth(node));
  Dim iterations = std::numeric_limits<int64_t>::max();
  if (const std::optional<Dims> known = most ? graph::Builder::dims_of(most->value()) : std::nullopt) {
    iterations = maximum(known->front(), 0);
    most.reset();
  }
  if (most) starts = starts & (*most > 0);
  return as_region(node, uniform_value(starts.value()) != 1,
                   [&] { return loop_as_region(node, iterations, most, starts); });
}

Results Scan(Node& node) {
  if (!node.has("body")) fail(ErrorKind::unsupported, "Scan without its body");
  if (node.opset < 9) Node::hand_over("Scan of opset 8");
  const std::vector<Tensor> operands = node.inputs();
  const int64_t scanned = node.integer("num_scan_inputs", 0);
  expect(scanned > 0 && scanned <= std::ssize(operands), "it cannot scan {} of {} inputs", scanned, operands.size());
  const std::span all(operands);
  return as_region(node, false,
                   [&] { return scan_as_region(node, all.first(all.size() - scanned), all.last(scanned)); });
}

}  // namespace tegula::onnx::operators
