// Parses a file with protobuf, and turns it into plain data.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "frontends/onnx/flatten.hpp"
#include "frontends/onnx/source.hpp"
#include "frontends/onnx/tensor_data.hpp"
#include "frontends/onnx/wire.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/memory/host_memory.hpp"
#include "tegula/tools.hpp"

namespace tegula::onnx {
namespace {

// Protobuf counts bytes in an int.
constexpr int size_limit = std::numeric_limits<int>::max();

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// Before any parsing, which takes long over a large file of another kind.
void check_kind(std::string_view first_bytes, uint64_t size, std::string_view expected) {
  if (first_bytes.empty()) fail(ErrorKind::file, "the file is empty; expected an ONNX {}", expected);
  if (first_bytes.starts_with(git_lfs_header))
    fail(ErrorKind::file, "this is a Git LFS pointer, not an ONNX {}; fetch the real file with `git lfs pull`",
         expected);
  // It starts with the length of its header in eight bytes, and that is a JSON object.
  if (first_bytes.size() > 9 && first_bytes.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6) &&
      std::cmp_less(read_word(reinterpret_cast<const std::byte*>(first_bytes.data()), u32), size))
    fail(ErrorKind::file,
         "this is a safetensors file, not an ONNX {}: it has weights, but no graph; export the model to ONNX",
         expected);
  if (first_bytes.starts_with("PK\3\4"))
    fail(ErrorKind::file, "this is a zip archive, such as a PyTorch checkpoint, not an ONNX {}", expected);
  if (size > size_limit)
    fail(ErrorKind::file, "not an ONNX {}: that has 2 GB at most, and keeps larger weights in external files",
         expected);
}

using Stream = google::protobuf::io::ZeroCopyInputStream;

struct ParsedModel {
  proto::ModelProto message;
  std::vector<std::optional<Buffer>> raw_data;
};

// Protobuf accepts many a stray file as a message with nothing in it.
bool parse(Stream& stream, int size, ParsedModel& model) {
  std::optional<SplitModel> parts = split_model(stream, size);
  if (!parts) return false;
  model.raw_data = std::move(parts->raw_data);
  google::protobuf::io::CodedInputStream rest(reinterpret_cast<const std::uint8_t*>(parts->rest.data()),
                                              static_cast<int>(parts->rest.size()));
  // A subgraph is three messages deep. One well past our own limit is still read, so that the error can name that.
  rest.SetRecursionLimit(12 * nesting_limit);
  return model.message.ParseFromCodedStream(&rest) && rest.ConsumedEntireMessage() && model.message.has_graph() &&
         model.message.opset_import_size() > 0;
}

bool parse(Stream& stream, int /*size*/, proto::TensorProto& tensor) {
  return tensor.ParseFromZeroCopyStream(&stream) && tensor.has_data_type();
}

// A pipe has no size.
template <class Message>
Message parse_stream(Stream& stream, std::optional<uint64_t> size, std::string_view expected) {
  const void* first = nullptr;
  int length = 0;
  if (stream.Next(&first, &length)) stream.BackUp(length);
  check_kind({static_cast<const char*>(first), static_cast<size_t>(length)}, size.value_or(0), expected);
  runtime::require_memory(static_cast<double>(size.value_or(0)), "reading it");
  if (Message message; parse(stream, static_cast<int>(size.value_or(size_limit)), message)) return message;
  fail(ErrorKind::file, "not an ONNX {}, or one that is truncated or damaged", expected);
}

// Streams the file, so that its bytes and the message are not in memory together.
template <class Message>
Message parse_file(const std::string& path, std::string_view expected) {
  std::ifstream stream(path, std::ios::binary);
  const auto check_stream = [](bool has_failed) {
    if (has_failed) fail(ErrorKind::file, "cannot read the file: {}", std::strerror(errno));
  };
  stream.peek();  // a folder opens, but cannot be read
  check_stream(stream.fail());
  std::error_code has_no_size;
  const uint64_t size = std::filesystem::file_size(path, has_no_size);
  google::protobuf::io::IstreamInputStream blocks(&stream, 1 << 17);
  auto message = parse_stream<Message>(blocks, has_no_size ? std::nullopt : std::optional(size), expected);
  check_stream(stream.bad());
  return message;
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
  Reader(std::filesystem::path file, UnsupportedFeatures& unsupported)
      : file_(std::move(file)), unsupported_(unsupported) {}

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
    ModelSource source{default_opset(model.message).value_or(0), flatten(graph, find_function), custom_ops};
    if (std::map<std::string_view, DType> names; !widened_.empty()) refuse_four_bits(source.graph, names);
    return source;
  }

 private:
  // Only the operators that dequantise give the same from the widened elements, in a type that does not show it.
  void refuse_four_bits(const GraphSource& graph, std::map<std::string_view, DType>& widened) {
    for (const auto& [name, elements] : graph.constants)
      if (widened_.contains(&runtime::state_of(elements))) widened[name] = elements.dtype();
    const auto check = [&](const std::string& name, const std::string& place) {
      if (widened.contains(name))
        unsupported_.add(widened.at(name) == i8 ? "element type int4" : "element type uint4", place);
    };
    for (const NodeSource& node : graph.nodes) {
      if (node.op != "DequantizeLinear" && node.op != "com.microsoft.DequantizeLinear" &&
          !node.attributes.contains(has_four_bit_data))
        for (const std::string& name : node.inputs) check(name, node.label());
      for (const GraphSource* subgraph : node.subgraphs()) refuse_four_bits(*subgraph, widened);
    }
    for (const std::string& name : graph.outputs) check(name, "output '" + name + "'");
  }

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
    std::set<std::string> constant_names, four_bit_names;
    const auto add_constant = [&](const std::string& name, const auto& take) {
      constant_names.insert(name);
      if (!unsupported_.attempt("initializer '" + name + "'", [&] { source.constants.emplace_back(name, take()); }))
        source.unusable.push_back(name);
    };
    double external = 0;
    for (const proto::TensorProto& tensor : graph.initializer()) external += external_bytes(tensor);
    runtime::require_memory(external, "reading the external data");
    for (proto::TensorProto& tensor : *graph.mutable_initializer())
      add_constant(tensor.name(), [&] {
        if (!is_four_bits(tensor.data_type())) return take_tensor(tensor, file_, *raw++, depth_ == 0);
        Buffer widened = take_four_bits(tensor, file_, *raw++);
        widened_.insert(&runtime::state_of(widened));
        four_bit_names.insert(tensor.name());
        return widened;
      });
    for (proto::SparseTensorProto& sparse : *graph.mutable_sparse_initializer())
      add_constant(sparse.values().name(), [&] { return take_sparse(sparse, file_); });
    for (const auto& input : graph.input()) {
      if (constant_names.contains(input.name())) continue;
      // A subgraph's inputs take their types from its node.
      if (depth_ > 0) {
        source.inputs.push_back({.name = input.name(), .shape = {}});
        source.declared_inputs.push_back(declared(input));
      } else if (!unsupported_.attempt("input '" + input.name() + "'",
                                       [&] { source.inputs.push_back(read_input(input)); })) {
        source.unusable.push_back(input.name());
      }
    }
    for (proto::NodeProto& message : *graph.mutable_node()) {
      NodeSource& node = source.nodes.emplace_back(read(message));
      if (node.op == "com.microsoft.GatherBlockQuantized" && !node.inputs.empty() &&
          four_bit_names.contains(node.inputs[0]))
        node.attributes.emplace(has_four_bit_data, int64_t{1});
    }
    for (const auto& output : graph.output()) {
      source.outputs.push_back(output.name());
      source.declared_outputs.push_back(declared(output));
      if (depth_ == 0 && output.type().value_case() != proto::TypeProto::VALUE_NOT_SET &&
          !output.type().has_tensor_type())
        unsupported_.add("an output that is not a dense tensor", "output '" + output.name() + "'");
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
      source.has_gap |= !unsupported_.attempt(source.label(), [&] {
        // It is read as a dense tensor.
        const bool is_sparse = source.op == "Constant" && attribute.name() == "sparse_value";
        const auto [entry, is_new] = source.attributes.try_emplace(is_sparse ? "value" : attribute.name());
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
      case proto::AttributeProto::SPARSE_TENSOR: return take_sparse(*attribute.mutable_sparse_tensor(), file_);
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
  UnsupportedFeatures& unsupported_;
  std::set<std::string> function_names_;
  std::set<const runtime::BufferState*> widened_;  // from 4 bits
  int depth_ = 0;                                  // of subgraphs; protobuf bounds it
};

}  // namespace

ModelSource read_model(const std::string& path, UnsupportedFeatures& unsupported,
                       const std::vector<CustomOp>& custom_ops) {
  return Reader(path, unsupported).read(parse_file<ParsedModel>(path, "model"), custom_ops);
}

ModelSource read_model(std::span<const std::byte> bytes, UnsupportedFeatures& unsupported,
                       const std::vector<CustomOp>& custom_ops) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(),
                                                static_cast<int>(std::min<size_t>(bytes.size(), size_limit)));
  return Reader({}, unsupported).read(parse_stream<ParsedModel>(stream, bytes.size(), "model"), custom_ops);
}

}  // namespace tegula::onnx

tegula::Buffer tegula::detail::read_tensor_file(const std::string& path) {
  return onnx::naming_file(path, [&] {
    auto tensor = onnx::parse_file<onnx::proto::TensorProto>(path, "tensor");
    onnx::UnsupportedFeatures unsupported;
    std::optional<Buffer> buffer;
    unsupported.attempt("the tensor", [&] { buffer = onnx::take_tensor(tensor, path); });
    unsupported.throw_if_any();
    return buffer.value();
  });
}
