// oneDNN Graph on the ops that blocks.py lists, at its best: it fuses what it can, chooses the layouts between its
// partitions, keeps the weights packed, and allocates nothing in a run. OMP_NUM_THREADS sets its threads.
//
//   bench_onednn_graph FOLDER

#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "job.hpp"

namespace {

using bench::Json;
using namespace dnnl::graph;
using Layout = logical_tensor::layout_type;
using Type = logical_tensor::data_type;
using Property = logical_tensor::property_type;

const std::map<std::string, op::kind> kinds = {
    {"Add", op::kind::Add},         {"Clamp", op::kind::Clamp},       {"Convolution", op::kind::Convolution},
    {"MatMul", op::kind::MatMul},   {"Multiply", op::kind::Multiply}, {"ReLU", op::kind::ReLU},
    {"SoftMax", op::kind::SoftMax}, {"Quantize", op::kind::Quantize}, {"Dequantize", op::kind::Dequantize},
};
const std::map<std::string, Type> types = {{"float32", Type::f32}, {"uint8", Type::u8}, {"int8", Type::s8}};
const std::map<std::string, op::attr> attributes = {
    {"axis", op::attr::axis},
    {"data_format", op::attr::data_format},
    {"dilations", op::attr::dilations},
    {"groups", op::attr::groups},
    {"max", op::attr::max},
    {"min", op::attr::min},
    {"pads_begin", op::attr::pads_begin},
    {"pads_end", op::attr::pads_end},
    {"qtype", op::attr::qtype},
    {"scales", op::attr::scales},
    {"strides", op::attr::strides},
    {"transpose_b", op::attr::transpose_b},
    {"weights_format", op::attr::weights_format},
    {"zps", op::attr::zps},
};

void set_attribute(op& node, op::attr name, const Json& value) {
  if (value.is_boolean()) node.set_attr(name, value.get<bool>());
  else if (value.is_number_integer()) node.set_attr(name, value.get<std::int64_t>());
  else if (value.is_number()) node.set_attr(name, value.get<float>());
  else if (value.is_string()) node.set_attr(name, value.get<std::string>());
  else if (name == op::attr::scales) node.set_attr(name, value.get<std::vector<float>>());
  else node.set_attr(name, value.get<bench::Extents>());
}

class Block {
 public:
  explicit Block(const Json& job) {
    load(job.at("calls").at(0).at("inputs"), Property::variable);
    load(job.at("constants"), Property::constant);
    std::size_t ends = described_.size() + job.at("ops").size();  // an id past those of the other ops
    graph whole(dnnl::engine::kind::cpu);
    for (const Json& entry : job.at("ops")) {
      std::vector<logical_tensor> inputs;
      for (const Json& name : entry.at("inputs")) inputs.push_back(described_[ids_.at(name)]);
      const Layout layout = &entry == &job.at("ops").back() ? Layout::strided : Layout::any;
      const logical_tensor output = describe(entry.at("output"), entry, layout, Property::variable);
      op node(output.get_id(), kinds.at(entry.at("kind")), inputs, {output});
      for (const auto& [name, value] : entry.at("attributes").items()) set_attribute(node, attributes.at(name), value);
      whole.add_op(node);
      if (entry.value("exposed", false)) whole.add_op(op(++ends, op::kind::End, {output}, {}));
    }
    whole.finalize();
    for (const partition& part : whole.get_partitions())
      if (!part.get_output_ports().empty()) compile(part);  // an End has none
  }

  void run() {
    for (const Step& step : steps_) step.code.execute(stream_, step.inputs, step.outputs, step.scratchpad);
  }
  void wait() { stream_.wait(); }

  std::vector<float> result() const {
    const logical_tensor& last = described_.back();
    const auto read = [&]<class T>(T) {
      const auto* values = static_cast<const T*>(memory_.at(last.get_id()).get_data_handle());
      return bench::as_floats<T>({values, last.get_mem_size() / sizeof(T)});
    };
    return last.get_data_type() == Type::u8 ? read(std::uint8_t{}) : read(float{});
  }

 private:
  struct Step {
    compiled_partition code;
    std::vector<tensor> inputs, outputs;
    tensor scratchpad;
  };

  logical_tensor describe(const std::string& name, const Json& entry, Layout layout, Property property) {
    const std::size_t id = ids_[name] = described_.size();
    return described_.emplace_back(id, types.at(entry.at("dtype")), bench::shape_of(entry), layout, property);
  }

  void load(const Json& tensors, Property property) {
    for (const auto& [name, entry] : tensors.items()) {
      const tensor loaded = allocate(describe(name, entry, Layout::strided, property));
      std::ranges::copy(bench::values_of<char>(entry), static_cast<char*>(loaded.get_data_handle()));
    }
  }

  tensor allocate(const logical_tensor& description) {
    described_[description.get_id()] = description;
    return memory_[description.get_id()] = tensor(description, engine_);
  }

  void compile(const partition& part) {
    if (!part.is_supported()) throw std::runtime_error("oneDNN does not support a part of the graph");
    Step& step = steps_.emplace_back();
    std::vector<logical_tensor> inputs = part.get_input_ports(), outputs = part.get_output_ports();
    for (logical_tensor& input : inputs) {
      input = described_[input.get_id()];
      step.inputs.push_back(memory_.at(input.get_id()));
    }
    for (logical_tensor& output : outputs) output = described_[output.get_id()];
    step.code = part.compile(inputs, outputs, engine_);
    for (const logical_tensor& output : outputs)
      step.outputs.push_back(allocate(step.code.query_logical_tensor(output.get_id())));
    if (const logical_tensor scratchpad = step.code.get_scratchpad_logical_tensor(); scratchpad.get_mem_size() > 0)
      step.scratchpad = tensor(scratchpad, engine_);
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::string, std::size_t> ids_;
  std::vector<logical_tensor> described_;  // by id
  std::map<std::size_t, tensor> memory_;
  std::vector<Step> steps_;
};

}  // namespace

int main(int argc, char** argv) {
  const Json job = bench::read_job(std::vector(argv, argv + argc).at(1));
  set_constant_tensor_cache_capacity(dnnl::engine::kind::cpu, 4096);  // MB; with none, it packs the weights in each run
  Block block(job);
  bench::measure(
      job, job.at("peer_tolerance"), [&] { block.run(); }, [&] { block.wait(); }, [&] { return block.result(); });
}
