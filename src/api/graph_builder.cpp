#include "tegula/graph_builder.hpp"

#include "api/compiled.hpp"
#include "api/graph_functions.hpp"
#include "base/internals.hpp"
#include "graph/autodiff/autodiff.hpp"
#include "graph/ir/origin_error.hpp"
#include "graph/ir/usage.hpp"
#include "graph/ops/custom_calls.hpp"
#include "runtime/profile.hpp"

namespace tegula::detail {
namespace {

// A front end names a tensor before it knows whether more than the shape is needed. The executor would copy such an
// input if it is strided, and would keep an output away from its memory.
void remove_unread_inputs(graph::Graph& graph) {
  const graph::Usage usage(graph);
  std::erase_if(graph.inputs, [&](const graph::NamedValue& input) { return usage.count(input.value) == 0; });
  for (int64_t place = 0; const graph::NamedValue& input : graph.inputs)
    std::get<graph::attr::Input>(graph.nodes[input.value->id]->attributes).place = place++;
}

// The caller knows which op is unsupported, and words its own report.
template <class Work>
auto naming_only_features(const Work& work) {
  try {
    return work();
  } catch (const graph::OriginError& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    fail(ErrorKind::unsupported, "{}", error.reason());
  }
}

}  // namespace

struct GraphBuilder::State {
  api::OpenGraph open;
  graph::ops::CustomCalls custom_calls;

  graph::Values values_of(const Values& handles) const {
    graph::Values values;
    for (const GraphValue handle : handles) values.push_back(open.value_of(handle));
    return values;
  }

  Values handles_for(const graph::Values& values) {
    Values handles;
    for (const graph::Value value : values) handles.push_back(open.handle_for(value));
    return handles;
  }
};

GraphBuilder::GraphBuilder() : state_(std::make_unique<State>()) {}
GraphBuilder::~GraphBuilder() = default;

void GraphBuilder::set_origin(const std::string& origin) { state_->open.builder.set_origin(origin); }

void GraphBuilder::allow_tf32(bool allows) { state_->open.builder.allow_tf32(allows); }

GraphArgument GraphBuilder::call(std::string_view function, const std::vector<GraphArgument>& arguments) {
  return naming_only_features([&] { return state_->open.call(function, arguments); });
}

GraphValue GraphBuilder::constant(Buffer elements) {
  return state_->open.handle_for(state_->open.builder.constant(std::move(elements)));
}

GraphBuilder::Values GraphBuilder::custom(const CustomOp& op, const Attributes& attributes, const Values& inputs) {
  if (std::ssize(inputs) != op.inputs)
    fail(ErrorKind::argument, "{} takes {} inputs, got {}", op.kind, op.inputs, inputs.size());
  return state_->handles_for(naming_only_features(
      [&] { return state_->custom_calls.build(state_->open.builder, op, attributes, state_->values_of(inputs)); }));
}

GraphBuilder::Values GraphBuilder::gradients(const Values& inputs, GraphValue gradient,
                                             const std::function<GraphValue(const Values&)>& forward) {
  State& state = *state_;
  return state.handles_for(naming_only_features([&] {
    return graph::autodiff::gradients(
        state.open.builder, state.values_of(inputs), std::vector(inputs.size(), true), state.open.value_of(gradient),
        [&](const graph::Values& given) { return state.open.value_of(forward(state.handles_for(given))); });
  }));
}

CompiledPartition GraphBuilder::compile(const Device& device, const CompileOptions& options) {
  const runtime::profile::Call call("Partition::compile");
  graph::Graph graph = std::move(std::exchange(state_, std::make_unique<State>())->open.builder).finish();
  remove_unread_inputs(graph);
  return api::compile(std::move(graph), device,
                      {.fuse = options.fuse,
                       .winograd = options.winograd,
                       .tune = options.tune,
                       .copy_constants = options.copy_constants});
}

CompiledPartition with_symbols(const CompiledPartition& partition, Shape symbols) {
  return Internals::make<CompiledPartition>(Internals::state(partition), std::move(symbols));
}

}  // namespace tegula::detail
