#pragma once

#include <string>
#include <vector>

#include "frontends/onnx/source.hpp"
#include "tegula/graph.hpp"

namespace tegula::api {

// What a tg::Partition holds.
struct Part {
  Device device;
  std::vector<Operation> ops = {};
  std::vector<std::string> reasons = {};
  std::vector<TensorInfo> outputs = {};
  onnx::ModelSource source = {};  // the inputs; and if it is supported, all that the importer needs
};

// Throws unless its extents and its layout make sense.
void check_tensor(const TensorInfo& tensor);
// "f32[batch, 3, ?]"
std::string type_text(const TensorInfo& tensor);

// The importer blames a file for an ill-formed op, but here the caller made it.
template <class Work>
auto blaming_caller(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::file) throw;
    fail(ErrorKind::argument, "{}", error.what());
  }
}

// All that a tg::Graph was told.
struct Description {
  onnx::ModelSource source;  // its nodes are the ops, in their order
  const std::vector<Operation>& ops;
  const std::map<std::string, TensorInfo>& declared;
};

std::vector<Part> split(const Description& whole, const Device& device, PartitionPolicy policy);

}  // namespace tegula::api
