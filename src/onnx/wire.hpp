#pragma once

// Protobuf would copy every weight into a string that grows, a small page at a time. So the initializers' bytes are
// taken out of the stream, straight into buffers, and it parses the rest.

#include <google/protobuf/io/zero_copy_stream.h>

#include <optional>
#include <string>
#include <vector>

#include "tegula/buffer.hpp"

namespace tegula::onnx {

struct SplitModel {
  std::string rest;                             // a ModelProto
  std::vector<std::optional<Buffer>> raw_data;  // of each initializer of its graph
};

// Nothing if the stream holds no message.
std::optional<SplitModel> split_model(google::protobuf::io::ZeroCopyInputStream& stream);

}  // namespace tegula::onnx
