// Parses a file with protobuf, and turns it into plain data.

#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>
#include <set>

#include "base/error.hpp"
#include "onnx/source.hpp"
#include "onnx/tensor_data.hpp"
#include "onnx/wire.hpp"
#include "tegula/tools.hpp"

namespace tegula::onnx {
namespace {

constexpr std::string_view git_lfs_header = "version https://git-lfs.";

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

[[noreturn]] void refuse(std::string_view first_bytes, std::string_view expected) {
  if (first_bytes.empty()) fail(ErrorKind::file, "the file is empty; expected an ONNX {}", expected);
  if (first_bytes.starts_with(git_lfs_header))
    fail(ErrorKind::file, "this is a Git LFS pointer, not an ONNX {}; fetch the real file with `git lfs pull`",
         expected);
  fail(ErrorKind::file, "not an ONNX {}, or one that is truncated or damaged", expected);
}

using Stream = google::protobuf::io::ZeroCopyInputStream;

struct ParsedModel {
  proto::ModelProto message;
  std::vector<std::optional<Buffer>> raw_data;
};

// Protobuf accepts many a stray file as a message with nothing in it.
bool parse(Stream& stream, ParsedModel& model) {
  std::optional<SplitModel> parts = split_model(stream);
  if (!parts) return false;
  model.raw_data = std::move(parts->raw_data);
  return model.message.ParseFromString(parts->rest) && model.message.has_graph() &&
         model.message.opset_import_size() > 0;
}

bool parse(Stream& stream, proto::TensorProto& tensor) {
  return tensor.ParseFromZeroCopyStream(&stream) && tensor.has_data_type();
}

// Streams the file, so that its bytes and the message are not in memory together.
template <class Message>
Message parse_file(const std::string& path, std::string_view expected) {
  std::ifstream stream(path, std::ios::binary);
  stream.peek();  // a folder opens, but cannot be read
  if (stream.fail()) fail(ErrorKind::file, "cannot read the file: {}", std::strerror(errno));
  google::protobuf::io::IstreamInputStream blocks(&stream, 1 << 17);
  if (Message message; parse(blocks, message) && stream.eof()) return message;
  std::string first_bytes(git_lfs_header.size(), '\0');
  stream.clear();
  stream.seekg(0).read(first_bytes.data(), std::ssize(first_bytes));
  refuse(first_bytes.substr(0, static_cast<size_t>(stream.gcount())), expected);
}

TensorInfo read_input(const proto::ValueInfoProto& input) {
  if (!input.has_type()) fail(ErrorKind::file, "it has no type");
  if (!input.type().has_tensor_type()) fail(ErrorKind::unsupported, "an input that is not a dense tensor");
  const proto::TypeProto::Tensor& type = input.type().tensor_type();
  TensorInfo info{input.name(), element_type(type.elem_type()), {}};
  if (!type.has_shape()) fail(ErrorKind::unsupported, "an input whose rank is not declared");
  for (const auto& extent : type.shape().dim())
    info.shape.push_back(extent.has_dim_value() && extent.dim_value() >= 0 ? Extent(extent.dim_value())
                                                                           : Extent(extent.dim_param()));
  return info;
}

class Reader {
 public:
  Reader(std::filesystem::path file, Gaps& gaps) : file_(std::move(file)), gaps_(gaps) {}

  ModelSource read(ParsedModel model) {
    ModelSource source{.graph = read(*model.message.mutable_graph(), std::move(model.raw_data))};
    for (const auto& opset : model.message.opset_import())
      if (is_default_domain(opset.domain())) source.opset = opset.version();
    return source;
  }

 private:
  GraphSource read(proto::GraphProto& graph, std::vector<std::optional<Buffer>> raw_data = {}) {
    raw_data.resize(graph.initializer_size());
    auto raw = raw_data.begin();
    GraphSource source;
    std::set<std::string> constant_names;
    for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
      constant_names.insert(tensor.name());
      const auto take = [&] { source.constants.emplace_back(tensor.name(), take_tensor(tensor, file_, *raw++)); };
      if (!gaps_.attempt("initializer '" + tensor.name() + "'", take)) source.unusable.push_back(tensor.name());
    }
    for (const auto& sparse : graph.sparse_initializer()) {
      const std::string& name = source.unusable.emplace_back(sparse.values().name());
      constant_names.insert(name);
      gaps_.add("a sparse initializer", "initializer '" + name + "'");
    }
    for (const auto& input : graph.input()) {
      if (constant_names.contains(input.name())) continue;
      // A subgraph's inputs take their types from its node.
      if (depth_ > 0) source.inputs.push_back({.name = input.name(), .shape = {}});
      else if (!gaps_.attempt("input '" + input.name() + "'", [&] { source.inputs.push_back(read_input(input)); }))
        source.unusable.push_back(input.name());
    }
    for (proto::NodeProto& node : *graph.mutable_node()) source.nodes.push_back(read(node));
    for (const auto& output : graph.output()) source.outputs.push_back(output.name());
    return source;
  }

  NodeSource read(proto::NodeProto& node) {
    NodeSource source{.name = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
                      .op = is_default_domain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type(),
                      .inputs = {node.input().begin(), node.input().end()},
                      .outputs = {node.output().begin(), node.output().end()},
                      .attributes = {}};
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      source.has_gap |= !gaps_.attempt(source.label(), [&] {
        const auto [entry, is_new] = source.attributes.try_emplace(attribute.name());
        if (!is_new) fail(ErrorKind::file, "the attribute '{}' is given twice", attribute.name());
        entry->second = read(attribute);
      });
    }
    return source;
  }

  Attribute read(proto::AttributeProto& attribute) {
    switch (attribute.type()) {
      case proto::AttributeProto::INT: return attribute.i();
      case proto::AttributeProto::FLOAT: return attribute.f();
      case proto::AttributeProto::STRING: return attribute.s();
      case proto::AttributeProto::TENSOR: return take_tensor(*attribute.mutable_t(), file_);
      case proto::AttributeProto::INTS: return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
      case proto::AttributeProto::FLOATS: return std::vector(attribute.floats().begin(), attribute.floats().end());
      case proto::AttributeProto::GRAPH: {
        Reader inner = *this;
        ++inner.depth_;
        return std::make_shared<const GraphSource>(inner.read(*attribute.mutable_g()));
      }
      default: return std::monostate();
    }
  }

  std::filesystem::path file_;
  Gaps& gaps_;
  int depth_ = 0;  // of subgraphs; protobuf bounds it
};

}  // namespace

ModelSource read_model(const std::string& path, Gaps& gaps) {
  return Reader(path, gaps).read(parse_file<ParsedModel>(path, "model"));
}

ModelSource read_model(std::span<const std::byte> bytes, Gaps& gaps) {
  ParsedModel model;
  const auto size = static_cast<int>(bytes.size() <= std::numeric_limits<int>::max() ? bytes.size() : 0);
  if (google::protobuf::io::ArrayInputStream stream(bytes.data(), size); !parse(stream, model))
    refuse({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, "model");
  return Reader({}, gaps).read(std::move(model));
}

}  // namespace tegula::onnx

tegula::Buffer tegula::detail::read_tensor_file(const std::string& path) {
  return onnx::naming_file(path, [&] {
    auto tensor = onnx::parse_file<onnx::proto::TensorProto>(path, "tensor");
    onnx::Gaps gaps;
    std::optional<Buffer> buffer;
    gaps.attempt("the tensor", [&] { buffer = onnx::take_tensor(tensor, path); });
    gaps.throw_if_any();
    return buffer.value();
  });
}
