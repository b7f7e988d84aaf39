#pragma once

// A model as plain data, so that only the reader needs protobuf. A partition of a tg::Graph takes the same form.

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.hpp"
#include "frontends/onnx/unsupported.hpp"
#include "graph/ir/dim.hpp"
#include "tegula/custom.hpp"

namespace tegula::onnx {

struct GraphSource;

// std::monostate is a kind of attribute that no supported operator takes, or a tensor that is listed as a gap.
using Attribute = std::variant<std::monostate, int64_t, float, std::string, Buffer, std::vector<int64_t>,
                               std::vector<float>, std::shared_ptr<const GraphSource>, std::vector<std::string>>;

struct NodeSource {
  std::string name;                 // the file's, or else its first output's
  std::string op;                   // "Conv", or "com.microsoft.Attention" outside the default domain
  std::vector<std::string> inputs;  // an empty name is one that is left out
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  bool has_gap = false;               // in an attribute's value
  std::optional<int64_t> opset = {};  // of the function that it came from

  // Only until functions have been inlined.
  std::string overload = {};
  std::map<std::string, std::string> references = {};  // the attributes that stand for one of the function's

  std::string label() const { return op + " '" + name + "'"; }
  std::vector<const GraphSource*> subgraphs() const;
  // Its inputs, and what its subgraphs take from around them.
  std::set<std::string_view> names_read() const;
};

// Elements of 4 bits are read as bytes. The reader sets this attribute on a node that must tell them from real ones.
inline constexpr std::string_view has_four_bit_data = "four-bit data";

struct Declared {
  std::optional<DType> dtype = {};
  std::optional<std::vector<Extent>> shape = {};
};

struct GraphSource {
  std::vector<TensorInfo> inputs;  // an extent that is not fixed may lack a name
  std::vector<std::pair<std::string, Buffer>> constants;
  std::vector<std::string> unusable;  // the inputs and constants that are listed as gaps
  std::vector<NodeSource> nodes;
  std::vector<std::string> outputs;
  // What the file says of the outputs, and of a subgraph's inputs, in the same order. Either may be empty.
  std::vector<Declared> declared_inputs = {}, declared_outputs = {};
};

// A small tensor that depends on shapes at most. Its symbols go by name, and each is an extent of some input.
struct KnownSource {
  std::string name;
  DType dtype = f32;
  Shape shape;
  graph::Dims elements;
};

struct ModelSource {
  int64_t opset = 0;  // of the default domain; 0 if the model does not import it
  GraphSource graph;
  std::vector<CustomOp> custom_ops = {};
  std::vector<KnownSource> known = {};
  std::map<std::string, TensorLayout> output_layouts = {};  // one that is left out is row-major

  int64_t opset_of(const NodeSource& node) const { return node.opset.value_or(opset); }
};

// The result has no functions, and no two of its values share a name, whichever subgraphs they are in. Errors do not
// name the file; the caller adds it.
ModelSource read_model(const std::string& path, UnsupportedFeatures& unsupported,
                       const std::vector<CustomOp>& custom_ops = {});
ModelSource read_model(std::span<const std::byte> bytes, UnsupportedFeatures& unsupported,
                       const std::vector<CustomOp>& custom_ops = {});

// The type that the format numbers `code`. Throws an unsupported error if Tegula lacks it.
DType element_type(int64_t code);
std::optional<DType> supported_type(int64_t code);

// Puts each node after those whose outputs it reads, subgraphs' too, and otherwise keeps the file's order. Throws if
// there is a cycle, or a name that is defined twice.
std::vector<const NodeSource*> ordered_nodes(const GraphSource& graph);

inline void check_rank(size_t rank) {
  if (rank > max_rank) fail(ErrorKind::unsupported, "a tensor of rank {}; the limit is {}", rank, max_rank);
}

}  // namespace tegula::onnx
