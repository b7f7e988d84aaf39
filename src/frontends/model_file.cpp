#include "frontends/model_file.hpp"

#include "frontends/onnx/import.hpp"

namespace tegula::frontends {

ImportedModel import_file(const std::string& path, const FileOptions& options) {
  return onnx::import_file(path, options);
}

ImportedModel import_bytes(std::span<const std::byte> bytes, const FileOptions& options) {
  return onnx::import_bytes(bytes, options);
}

graph::Graph import_with_shapes(const std::string& path, const std::vector<CustomOp>& custom_ops,
                                const std::function<void(std::vector<TensorInfo>& inputs)>& fix_extents) {
  onnx::UnsupportedFeatures gaps;
  onnx::ModelSource source = onnx::naming_file(path, [&] { return onnx::read_model(path, gaps, custom_ops); });
  if (!gaps.features().empty()) onnx::import_file(path, {custom_ops});  // which lists them with all the others
  fix_extents(source.graph.inputs);
  return onnx::naming_file(path, [&] { return onnx::import_source(source); });
}

std::vector<detail::FileNode> list_nodes(const std::string& path) {
  return onnx::naming_file(path, [&] {
    onnx::UnsupportedFeatures gaps;
    const onnx::ModelSource model = onnx::read_model(path, gaps);
    std::vector<detail::FileNode> nodes;
    for (const onnx::NodeSource* node : onnx::ordered_nodes(model.graph)) {
      const auto reads = node->names_read();
      nodes.push_back({node->label(), std::vector<std::string>(reads.begin(), reads.end()), node->outputs});
      std::erase(nodes.back().outputs, "");
      if (onnx::quantises(*node)) nodes.back().quantised = node->outputs[0];
    }
    return nodes;
  });
}

}  // namespace tegula::frontends
