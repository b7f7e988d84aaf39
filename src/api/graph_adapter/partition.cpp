// tg::Partition

#include "api/graph_adapter/partition.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "api/compiled.hpp"
#include "frontends/onnx/import.hpp"
#include "graph/ops/opaque_layouts.hpp"
#include "runtime/profile.hpp"

namespace tegula {
namespace {

// The values that the caller has given to named extents.
using Fixed = std::map<std::string, int64_t>;

void restate(TensorInfo& port, const TensorInfo& given, Fixed& fixed) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::argument, "the tensor '{}' is {}, and cannot be restated as {}{}", port.name, api::type_text(port),
         api::type_text(given), reason);
  };
  if (given.dtype != port.dtype || given.shape.size() != port.shape.size()) refuse("");
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    const Extent& extent = port.shape[axis];
    const int64_t value = given.shape[axis].value;
    if (value < 0 || value == extent.value) continue;
    if (extent.value >= 0) refuse("");
    if (const int64_t earlier = fixed.try_emplace(extent.name, value).first->second; earlier != value)
      refuse(fmt::format(", as {} is already {}", extent.name, earlier));
  }
  port.layout = given.layout;
}

void fix_extents(onnx::ModelSource& source, const Fixed& fixed) {
  for (TensorInfo& input : source.graph.inputs)
    for (Extent& extent : input.shape)
      if (extent.value < 0 && fixed.contains(extent.name)) extent = fixed.at(extent.name);
  for (onnx::KnownSource& known : source.known)
    for (graph::Dim& element : known.elements)
      element = element.substituted([&](const graph::Dim& symbol) {
        return fixed.contains(symbol.text()) ? graph::Dim(fixed.at(symbol.text())) : symbol;
      });
}

}  // namespace

std::string api::type_text(const TensorInfo& tensor) {
  std::vector<std::string> extents;
  for (const Extent& extent : tensor.shape)
    extents.push_back(extent.value >= 0 ? std::to_string(extent.value) : extent.name.empty() ? "?" : extent.name);
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(extents, ", "));
}

void api::check_tensor(const TensorInfo& tensor) {
  for (const Extent& extent : tensor.shape)
    if (extent.value < -1 || extent.value > graph::Dim::symbol_limit)
      fail(ErrorKind::argument, "the tensor '{}' cannot have an extent of {}", tensor.name, extent.value);
  if (is_opaque(tensor.layout) &&
      (tensor.shape.empty() || graph::order_of(tensor.layout).size() != tensor.shape.size()))
    fail(ErrorKind::argument, "the layout of '{}' is not one that a partition chose for a tensor of rank {}",
         tensor.name, tensor.shape.size());
}

const std::vector<Operation>& Partition::ops() const { return state_->ops; }
const std::vector<std::string>& Partition::reasons() const { return state_->reasons; }
const std::vector<TensorInfo>& Partition::inputs() const { return state_->source.graph.inputs; }
const std::vector<TensorInfo>& Partition::outputs() const { return state_->outputs; }

CompiledPartition Partition::compile(const std::vector<TensorInfo>& tensors, const CompileOptions& options) const {
  const runtime::profile::Call call("Partition::compile");
  if (!supported())
    fail(ErrorKind::unsupported, "cannot compile an unsupported partition: {} '{}' needs {}", ops()[0].kind,
         ops()[0].name, reasons()[0]);
  onnx::ModelSource source = state_->source;
  std::vector<TensorInfo> results = outputs();
  std::map<std::string_view, TensorInfo*> ports;
  for (auto* list : {&source.graph.inputs, &results})
    for (TensorInfo& port : *list) ports[port.name] = &port;

  Fixed fixed;
  for (const TensorInfo& given : tensors) {
    api::check_tensor(given);
    if (!ports.contains(given.name))
      fail(ErrorKind::argument, "the tensor '{}' is neither an input nor an output of the partition", given.name);
    restate(*ports.at(given.name), given, fixed);
  }
  fix_extents(source, fixed);

  api::Layouts layouts;
  for (const TensorInfo& input : source.graph.inputs) {
    if (input.layout == TensorLayout::any)
      fail(ErrorKind::argument,
           "the input '{}' has the layout `any`: compile the partition that makes it, and pass its output here",
           input.name);
    layouts[input.name] = input.layout;
  }
  for (const TensorInfo& output : results) layouts[output.name] = source.output_layouts[output.name] = output.layout;
  return api::compile(api::blaming_caller([&] { return onnx::import_source(source); }), state_->device,
                      {.fuse = options.fuse,
                       .winograd = options.winograd,
                       .tune = options.tune,
                       .copy_constants = options.copy_constants},
                      layouts);
}

}  // namespace tegula
