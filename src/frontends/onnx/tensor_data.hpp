#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "onnx.pb.h"
#include "tegula/buffer.hpp"

namespace tegula::onnx {

namespace proto = ::onnx;

inline constexpr std::string_view git_lfs_header = "version https://git-lfs.";

// Takes the elements out of `tensor`, so that they are never held twice. External data is found beside `file`, which
// is empty if the tensor came from memory.
// `raw_data` stands for that field, if it has been taken out. If it `may_map`, large external data stays in its file.
Buffer take_tensor(proto::TensorProto& tensor, const std::filesystem::path& file,
                   const std::optional<Buffer>& raw_data = {}, bool may_map = false);
// A tensor of int4 or uint4, as i8 or u8.
Buffer take_four_bits(proto::TensorProto& tensor, const std::filesystem::path& file,
                      const std::optional<Buffer>& raw_data);
// As a dense one.
Buffer take_sparse(proto::SparseTensorProto& sparse, const std::filesystem::path& file);

bool is_four_bits(int64_t type_code);
// The memory that it will take, if its data is in another file.
double external_bytes(const proto::TensorProto& tensor);

}  // namespace tegula::onnx
