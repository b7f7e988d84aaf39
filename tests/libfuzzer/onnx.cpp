// Most changes of a byte only break the encoding, so the mutator mostly changes the model that the bytes spell.

#include <algorithm>
#include <limits>
#include <map>
#include <random>
#include <vector>

#include "frontends/onnx/import.hpp"
#include "onnx.pb.h"
#include "refusing.hpp"

namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void change(onnx::ModelProto& model) {
    if (one_in(12) && model.opset_import_size() > 0) any(*model.mutable_opset_import()).set_version(7 + below(21));
    else if (one_in(4) && model.functions_size() > 0) change_a_node(*any(*model.mutable_functions()).mutable_node());
    else change(*model.mutable_graph());
  }

  bool one_in(int count) { return below(count) == 0; }

 private:
  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  template <class List>
  List::reference any(List& list) {
    return list[below(list.size())];
  }

  std::int64_t number() {
    constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
    if (!one_in(4)) return below(9) - 2;
    const std::int64_t large = one_in(3) ? most : std::int64_t{1} << below(63);
    return one_in(3) ? -large - below(2) : large - below(2);
  }
  int element_type() { return 1 + below(26); }

  // Adds an item or removes one, or else gives one to change.
  template <class List>
  List::pointer item_of(List& list) {
    if (list.empty() || one_in(5)) return list.Add();
    if (!one_in(4)) return &any(list);
    list.erase(list.begin() + below(list.size()));
    return nullptr;
  }

  void change(onnx::GraphProto& graph) {
    const int choice = below(8);
    if (choice < 2 && graph.input_size() > 0)
      change(*any(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    else if (choice < 4 && graph.input_size() > 0) make_constant(any(*graph.mutable_input()), *graph.add_initializer());
    else if (choice < 5 && graph.initializer_size() > 0) change(any(*graph.mutable_initializer()));
    else change_a_node(*graph.mutable_node());
  }

  void change(onnx::TypeProto::Tensor& type) {
    if (one_in(5)) return type.set_elem_type(element_type());
    auto* extent = item_of(*type.mutable_shape()->mutable_dim());
    if (extent == nullptr) return;
    if (one_in(3)) extent->set_dim_param(one_in(2) ? "m" : "n");
    else extent->set_dim_value(number());
  }

  // The importer looks closer at axes, bounds and shapes that it knows.
  void make_constant(const onnx::ValueInfoProto& input, onnx::TensorProto& tensor) {
    tensor.set_name(input.name());
    tensor.set_data_type(input.type().tensor_type().elem_type());
    for (const auto& extent : input.type().tensor_type().shape().dim()) tensor.add_dims(extent.dim_value());
    fill(tensor);
  }

  void change(onnx::TensorProto& tensor) {
    if (one_in(6)) tensor.set_data_type(element_type());
    else if (auto* extent = one_in(2) ? item_of(*tensor.mutable_dims()) : nullptr) *extent = below(5);
    fill(tensor);
  }

  void fill(onnx::TensorProto& tensor) {
    double count = 1;
    for (const std::int64_t extent : tensor.dims()) count *= static_cast<double>(extent);
    onnx::TensorProto filled;
    for (int index = 0; index < std::min(count, 512.0); ++index) {
      if (tensor.data_type() == onnx::TensorProto::INT64) filled.add_int64_data(number());
      else if (tensor.data_type() == onnx::TensorProto::FLOAT) filled.add_float_data(fraction());
      else filled.add_int32_data(static_cast<std::int32_t>(number()));
    }
    filled.set_name(tensor.name());
    filled.set_data_type(tensor.data_type());
    *filled.mutable_dims() = tensor.dims();
    tensor = filled;
  }

  float fraction() { return static_cast<float>(number()) / static_cast<float>(one_in(2) ? 1 : number()); }

  void change_a_node(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
    static std::map<std::string, std::vector<onnx::AttributeProto>> seen;  // each operator, and some of its attributes
    if (nodes.empty()) return;
    onnx::NodeProto& node = any(nodes);
    std::vector<onnx::AttributeProto>& known = seen[node.op_type()];
    if (node.attribute_size() > 0) {
      if (known.size() < 32) known.emplace_back();
      known.back() = any(*node.mutable_attribute());
      std::swap(known.back(), any(known));
    }
    const int choice = below(10);
    if (choice == 0) {
      node.set_op_type(std::next(seen.begin(), below(seen.size()))->first);
      node.clear_attribute();
    } else if (choice < 3) {
      auto& names = one_in(2) ? *any(nodes).mutable_input() : *any(nodes).mutable_output();
      const std::string name = names.empty() || one_in(4) ? "" : any(names);
      if (auto* operand = item_of(one_in(5) ? *node.mutable_output() : *node.mutable_input())) *operand = name;
    } else if (auto* attribute = known.empty() ? nullptr : item_of(*node.mutable_attribute())) {
      if (attribute->has_name()) change(*attribute);
      else *attribute = any(known);
    }
  }

  void change(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) change(*attribute.mutable_g());
    else if (attribute.has_t()) change(*attribute.mutable_t());
    else if (attribute.has_f()) attribute.set_f(fraction());
    else if (attribute.has_i()) attribute.set_i(number());
    else if (auto* item = item_of(*attribute.mutable_ints())) *item = number();
  }

  std::minstd_rand random_;
};

}  // namespace

// NOLINTBEGIN(*-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  Mutator mutator(seed);
  if (onnx::ModelProto model; !mutator.one_in(5) && model.ParseFromArray(data, static_cast<int>(size))) {
    do mutator.change(model);
    while (mutator.one_in(2));
    if (model.SerializeToArray(data, static_cast<int>(capacity))) return model.ByteSizeLong();
  }
  return LLVMFuzzerMutate(data, size, capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return read_or_refuse([&] { tegula::onnx::import_bytes(std::as_bytes(std::span(data, size))); });
}
// NOLINTEND(*-identifier-naming)
