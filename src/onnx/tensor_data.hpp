#pragma once

#include <filesystem>
#include <optional>

#include "onnx.pb.h"
#include "tegula/buffer.hpp"

namespace tegula::onnx {

namespace proto = ::onnx;

// Takes the elements out of `tensor`, so that they are never held twice. External data is found beside `file`, which
// is empty if the tensor came from memory.
// `raw_data` stands for that field, if it has been taken out.
Buffer take_tensor(proto::TensorProto& tensor, const std::filesystem::path& file,
                   const std::optional<Buffer>& raw_data = {});

}  // namespace tegula::onnx
