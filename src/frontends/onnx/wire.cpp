#include "frontends/onnx/wire.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>

#include "frontends/onnx/flatten.hpp"
#include "frontends/onnx/tensor_data.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::onnx {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr std::array<int, 3> path = {proto::ModelProto::kGraphFieldNumber, proto::GraphProto::kInitializerFieldNumber,
                                     proto::TensorProto::kRawDataFieldNumber};

// Copies the message at this depth of the path, but for the raw data.
bool split(io::CodedInputStream& in, size_t depth, std::string& rest, SplitModel& model) {
  io::StringOutputStream sink(&rest);
  io::CodedOutputStream out(&sink);
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    int length = 0;
    if (tag != Wire::MakeTag(path.at(depth), Wire::WIRETYPE_LENGTH_DELIMITED)) {
      // Parsing takes many times the memory that the file does.
      if (depth == 1 && Wire::GetTagFieldNumber(tag) == proto::GraphProto::kNodeFieldNumber)
        check_node_count(++model.nodes);
      if (!Wire::SkipField(&in, tag, &out)) return false;
    } else if (!in.ReadVarintSizeAsInt(&length) || (in.BytesUntilLimit() >= 0 && length > in.BytesUntilLimit())) {
      return false;
    } else if (depth + 1 == path.size()) {
      const Buffer& bytes = model.raw_data.back().emplace(runtime::allocate({length}, u8));
      if (!in.ReadRaw(runtime::state_of(bytes).data, length)) return false;
    } else {
      if (depth == 1) model.raw_data.emplace_back();
      const auto outer = in.PushLimit(length);
      std::string inner;
      if (!split(in, depth + 1, inner, model) || in.BytesUntilLimit() != 0) return false;
      in.PopLimit(outer);
      Wire::WriteBytes(path.at(depth), inner, &out);
    }
  }
  return in.ConsumedEntireMessage();
}

}  // namespace

std::optional<SplitModel> split_model(io::ZeroCopyInputStream& stream, int size) {
  io::CodedInputStream in(&stream);
  in.PushLimit(size);
  SplitModel model;
  return split(in, 0, model.rest, model) ? std::optional(std::move(model)) : std::nullopt;
}

std::vector<std::string> field_of(const google::protobuf::MessageLite& message, int number) {
  const std::string bytes = message.SerializeAsString();
  io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
  std::vector<std::string> values;
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    const bool is_wanted = tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
    if (!(is_wanted ? Wire::ReadBytes(&in, &values.emplace_back()) : Wire::SkipField(&in, tag))) break;
  }
  return values;
}

}  // namespace tegula::onnx
