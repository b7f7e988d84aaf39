#pragma once

// Writes small ONNX files, field by field. The numbers are those of onnx.proto.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace tegula::testing {

class OnnxBytes {
 public:
  using Extents = std::vector<std::variant<int, std::string>>;
  static constexpr int float_type = 1;
  static constexpr int int64_type = 7;

  OnnxBytes& input(const std::string& name, const Extents& extents, int type = float_type) {
    std::string shape;
    for (const auto& extent : extents)
      shape += field(1, extent.index() == 0 ? field(1, std::get<0>(extent)) : field(2, std::get<1>(extent)));
    return add(11, field(1, name) + field(2, field(1, field(1, type) + field(2, shape))));
  }

  OnnxBytes& weights(const std::string& name, const std::vector<int>& extents, const std::vector<float>& values) {
    std::string tensor;
    for (const int extent : extents) tensor += field(1, extent);
    const std::string raw(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    return add(5, tensor + field(2, float_type) + field(8, name) + field(9, raw));
  }

  // The node is named after its result.
  OnnxBytes& node(const std::string& result, const std::string& op, const std::vector<std::string>& operands) {
    std::string message;
    for (const std::string& operand : operands) message += field(1, operand);
    return add(1, message + field(2, result) + field(3, result) + field(4, op));
  }

  OnnxBytes& output(const std::string& name) { return add(12, field(1, name)); }

  // IR version 8, opset 17.
  std::string model() const { return field(1, 8) + field(7, graph_) + field(8, field(2, 17)); }

 private:
  static std::string varint(std::uint64_t value) {
    return value < 128 ? std::string(1, static_cast<char>(value))
                       : static_cast<char>(value % 128 + 128) + varint(value / 128);
  }
  static std::string field(std::uint64_t number, int value) { return varint(number * 8) + varint(value); }
  static std::string field(std::uint64_t number, const std::string& bytes) {
    return varint(number * 8 + 2) + varint(bytes.size()) + bytes;
  }
  OnnxBytes& add(std::uint64_t number, const std::string& message) {
    graph_ += field(number, message);
    return *this;
  }

  std::string graph_;
};

}  // namespace tegula::testing
