// tg::Model, and the other ways in which the command runs a file.

#include "tegula/model.hpp"

#include <algorithm>

#include "api/compiled.hpp"
#include "api/device.hpp"
#include "frontends/model_file.hpp"
#include "runtime/profile.hpp"
#include "tegula/tools.hpp"

namespace tegula {
namespace {

// The interpreter does this many multiply-adds in a few seconds. An element of any other op costs it about ten.
constexpr double interpreter_limit = 1e9;
constexpr double element_cost = 10;

CompiledPartition compile(frontends::ImportedModel imported, const Device& device, const graph::Options& options) {
  if (!imported.program) return api::compile(std::move(imported.graph), device, options);
  return api::compile(std::move(*imported.program), std::move(imported.graph), device, options);
}

// The device comes first, so that a wrong name is reported before a large file is read.
template <class Import>
CompiledPartition compile_model(const ModelOptions& options, const Import& import) {
  const runtime::profile::Call call("Model");
  const Device device(options.device, {.threads = options.threads});
  if (options.dtype != f32 && !is_half(options.dtype))
    fail(ErrorKind::argument, "a model's dtype must be f32, f16 or bf16, got {}", options.dtype);
  return compile(import(), device,
                 {.fuse = options.fuse,
                  .winograd = options.winograd,
                  .tune = options.tune,
                  .expects_new_shapes = options.expects_new_shapes,
                  .dtype = options.dtype});
}

// Roughly, in multiply-adds.
double work_of(const graph::Graph& graph, const Tensors& inputs) {
  Shape symbols(graph.symbols.size());
  for (const graph::NamedValue& input : graph.inputs)
    for (size_t axis = 0; axis < input.value->rank(); ++axis)
      if (const auto symbol = input.value->shape[axis].symbol_index())
        symbols[*symbol] = inputs.at(input.name).shape().at(axis);
  const auto count = [&](const graph::Dim& dim) { return std::max(static_cast<double>(dim.evaluate(symbols)), 1.0); };
  double total = 0;
  for (const auto& node : graph.nodes) {
    double each = node->operands.empty() || node->is_view() ? 0 : element_cost;
    if (node->op == graph::Op::loop) return std::numeric_limits<double>::infinity();
    if (node->op == graph::Op::dot || node->op == graph::Op::block_scaled_matmul)
      each += count(node->operands[0]->shape.back());
    if (node->op == graph::Op::conv_nchw) each += count(product(node->operands[1]->shape)) / count(node->shape[1]);
    if (node->op == graph::Op::weight_gradient)
      each += count(product(node->operands[1]->shape)) / count(node->operands[1]->shape.back());
    total += each * count(product(node->shape));
  }
  return total;
}

}  // namespace

Model::Model(const std::string& path, const ModelOptions& options)
    : whole_(compile_model(options, [&] { return frontends::import_file(path, {.custom_ops = options.custom_ops}); })) {
}

Model::Model(std::span<const std::byte> bytes, const ModelOptions& options)
    : whole_(
          compile_model(options, [&] { return frontends::import_bytes(bytes, {.custom_ops = options.custom_ops}); })) {}

std::vector<detail::FileNode> detail::list_nodes(const std::string& path) { return frontends::list_nodes(path); }

Tensors detail::compute(const std::string& path, const ModelOptions& options, const Tensors& inputs,
                        const std::vector<std::string>& values) {
  return compile_model(options, [&] { return frontends::import_file(path, {options.custom_ops, values}); })
      .execute(inputs);
}

detail::Reference detail::compute_reference(const std::string& path, const ModelOptions& options, const Tensors& inputs,
                                            const std::vector<std::string>& values, const Tensors& given) {
  frontends::FileOptions file{options.custom_ops, values};
  Tensors all = inputs;
  for (const auto& [name, buffer] : given) {
    const TensorInfo input{name + ", as given", buffer.dtype(), {buffer.shape().begin(), buffer.shape().end()}};
    all.emplace(input.name, buffer);
    file.replaced.emplace(name, input);
  }
  frontends::ImportedModel imported = frontends::import_file(path, file);
  DType coarsest = options.dtype;
  for (const auto& node : imported.graph.nodes) {
    if (is_half(node->dtype) && coarsest != bf16) coarsest = node->dtype;
    // The reference never rounds rows to bytes, which have as many bits as a bf16.
    if (node->op == graph::Op::block_scaled_matmul &&
        std::get<kernels::BlockScaledMatmul>(node->as<graph::attr::Anchor>().family).may_take_bytes)
      coarsest = bf16;
  }
  // Work that depends on data has no bound.
  const Device device = options.device.empty() && !imported.program && work_of(imported.graph, all) <= interpreter_limit
                            ? api::interpreter()
                            : Device(options.device.empty() ? "cpu" : options.device, {.threads = options.threads});
  const graph::Options plain{.fuse = false, .rewrite = false, .winograd = false, .expects_new_shapes = false};
  return {compile(std::move(imported), device, plain).execute(all), device.name(), coarsest};
}

}  // namespace tegula
