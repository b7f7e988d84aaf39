#pragma once

#include <filesystem>

#include "onnx.pb.h"
#include "tegula/buffer.hpp"

namespace tegula::onnx {

namespace proto = ::onnx;

// Takes the elements out of `tensor`, so that they are never held twice. External data is found beside `file`, which
// is empty if the tensor came from memory.
Buffer take_tensor(proto::TensorProto& tensor, const std::filesystem::path& file);

}  // namespace tegula::onnx
