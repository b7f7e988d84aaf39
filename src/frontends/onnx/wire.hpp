#pragma once

// Protobuf would copy every weight into a string that grows, a small page at a time. So the initializers' bytes are
// taken out of the stream, straight into buffers, and it parses the rest.

#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message_lite.h>

#include <optional>
#include <string>
#include <vector>

#include "tegula/buffer.hpp"

namespace tegula::onnx {

struct SplitModel {
  std::string rest;                             // a ModelProto
  std::vector<std::optional<Buffer>> raw_data;  // of each initializer of its graph
  int64_t nodes = 0;                            // of that graph
};

// Nothing if the stream holds no message. It has `size` bytes at most.
std::optional<SplitModel> split_model(google::protobuf::io::ZeroCopyInputStream& stream, int size);

// The bytes of each value of a field of strings or messages, whether or not the generated code knows of it.
std::vector<std::string> field_of(const google::protobuf::MessageLite& message, int number);

}  // namespace tegula::onnx
