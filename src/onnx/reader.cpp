// Parses a file with protobuf, and turns it into plain data.

#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>
#include <set>

#include "base/error.hpp"
#include "onnx/flatten.hpp"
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

Declared declared(const proto::ValueInfoProto& value) {
  const proto::TypeProto::Tensor& type = value.type().tensor_type();
  Declared result{supported_type(type.elem_type())};
  if (!type.has_shape()) return result;
  result.shape.emplace();
  for (const auto& extent : type.shape().dim())
    result.shape->push_back(extent.has_dim_value() && extent.dim_value() >= 0 ? Extent(extent.dim_value())
                                                                              : Extent(extent.dim_param()));
  return result;
}

TensorInfo read_input(const proto::ValueInfoProto& input) {
  if (!input.has_type()) fail(ErrorKind::file, "it has no type");
  if (!input.type().has_tensor_type()) fail(ErrorKind::unsupported, "an input that is not a dense tensor");
  const DType type = element_type(input.type().tensor_type().elem_type());
  std::optional<std::vector<Extent>> shape = declared(input).shape;
  if (!shape) fail(ErrorKind::unsupported, "an input whose rank is not declared");
  return {input.name(), type, std::move(*shape)};
}

template <class Message>
std::optional<int64_t> default_opset(const Message& message) {
  std::optional<int64_t> version;
  for (const auto& opset : message.opset_import())
    if (is_default_domain(opset.domain())) version = opset.version();
  return version;
}

std::string op_name(const std::string& domain, const std::string& name) {
  return is_default_domain(domain) ? name : domain + "." + name;
}

// These are newer than some systems' onnx.proto.
constexpr int node_overload = 8, function_defaults = 11, function_overload = 13;

std::string overload_of(const google::protobuf::MessageLite& message, int field) {
  const std::vector<std::string> values = field_of(message, field);
  return values.empty() ? "" : values.back();
}

class Reader {
 public:
  Reader(std::filesystem::path file, Gaps& gaps) : file_(std::move(file)), gaps_(gaps) {}

  ModelSource read(ParsedModel model, const std::vector<CustomOp>& custom_ops) {
    std::map<std::pair<std::string, std::string>, std::pair<proto::FunctionProto*, std::optional<Function>>> functions;
    for (proto::FunctionProto& function : *model.message.mutable_functions()) {
      const std::string op = op_name(function.domain(), function.name());
      if (std::ranges::count(custom_ops, op, &CustomOp::kind) > 0) continue;
      function_names_.insert(op);
      if (!functions.try_emplace({op, overload_of(function, function_overload)}, &function, std::nullopt).second)
        fail(ErrorKind::file, "the function {} is defined twice", op);
    }
    // One that nothing calls is never read, so it may need anything.
    const auto find_function = [&](const NodeSource& call) -> const Function* {
      const auto found = functions.find({call.op, call.overload});
      if (found == functions.end()) return nullptr;
      auto& [message, function] = found->second;
      if (!function) function = read(*message);
      return &*function;
    };
    const GraphSource graph = read(*model.message.mutable_graph(), std::move(model.raw_data));
    return {default_opset(model.message).value_or(0), flatten(graph, find_function), custom_ops};
  }

 private:
  Function read(proto::FunctionProto& message) {
    Function function{.inputs = {message.input().begin(), message.input().end()}, .opset = default_opset(message)};
    function.body.outputs.assign(message.output().begin(), message.output().end());
    for (proto::NodeProto& node : *message.mutable_node()) function.body.nodes.push_back(read(node));
    proto::NodeProto defaults;
    defaults.set_op_type("function");
    defaults.set_name(message.name());
    for (const std::string& bytes : field_of(message, function_defaults))
      if (!defaults.add_attribute()->ParseFromString(bytes))
        fail(ErrorKind::file, "the function {} has a damaged attribute", message.name());
    function.defaults = read(defaults).attributes;
    return function;
  }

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
      if (depth_ > 0) {
        source.inputs.push_back({.name = input.name(), .shape = {}});
        source.declared_inputs.push_back(declared(input));
      } else if (!gaps_.attempt("input '" + input.name() + "'", [&] { source.inputs.push_back(read_input(input)); })) {
        source.unusable.push_back(input.name());
      }
    }
    for (proto::NodeProto& node : *graph.mutable_node()) source.nodes.push_back(read(node));
    for (const auto& output : graph.output()) {
      source.outputs.push_back(output.name());
      source.declared_outputs.push_back(declared(output));
      if (depth_ == 0 && output.type().value_case() != proto::TypeProto::VALUE_NOT_SET &&
          !output.type().has_tensor_type())
        gaps_.add("an output that is not a dense tensor", "output '" + output.name() + "'");
    }
    return source;
  }

  NodeSource read(proto::NodeProto& node) {
    NodeSource source{.name = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
                      .op = op_name(node.domain(), node.op_type()),
                      .inputs = {node.input().begin(), node.input().end()},
                      .outputs = {node.output().begin(), node.output().end()},
                      .attributes = {}};
    if (function_names_.contains(source.op)) source.overload = overload_of(node, node_overload);
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.ref_attr_name().empty()) {
        source.references[attribute.name()] = attribute.ref_attr_name();
        continue;
      }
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
      case proto::AttributeProto::STRINGS: return std::vector(attribute.strings().begin(), attribute.strings().end());
      case proto::AttributeProto::GRAPH: {
        ++depth_;
        auto graph = std::make_shared<const GraphSource>(read(*attribute.mutable_g()));
        --depth_;
        return graph;
      }
      default: return std::monostate();
    }
  }

  std::filesystem::path file_;
  Gaps& gaps_;
  std::set<std::string> function_names_;
  int depth_ = 0;  // of subgraphs; protobuf bounds it
};

}  // namespace

ModelSource read_model(const std::string& path, Gaps& gaps, const std::vector<CustomOp>& custom_ops) {
  return Reader(path, gaps).read(parse_file<ParsedModel>(path, "model"), custom_ops);
}

ModelSource read_model(std::span<const std::byte> bytes, Gaps& gaps, const std::vector<CustomOp>& custom_ops) {
  ParsedModel model;
  const auto size = static_cast<int>(bytes.size() <= std::numeric_limits<int>::max() ? bytes.size() : 0);
  if (google::protobuf::io::ArrayInputStream stream(bytes.data(), size); !parse(stream, model))
    refuse({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, "model");
  return Reader({}, gaps).read(std::move(model), custom_ops);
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
