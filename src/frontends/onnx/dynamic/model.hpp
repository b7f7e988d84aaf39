#pragma once

// A model whose shapes or control flow depend on data. It runs as segments, each imported and compiled when a run first
// reaches it. Safe from many threads.

#include <list>
#include <mutex>

#include "exec/segmented_model.hpp"
#include "frontends/onnx/dynamic/segment.hpp"
#include "frontends/onnx/import.hpp"

namespace tegula::onnx {

class Run;

struct CompiledSegment : Segment {
  std::unique_ptr<graph::Executor> executor = {};
  std::vector<std::shared_ptr<std::byte>> constants = {};  // where a device with memory of its own has them
};

class DynamicModel final : public graph::SegmentedModel {
 public:
  DynamicModel(std::shared_ptr<const ModelSource> source, std::string file, std::vector<graph::Dims> input_shapes,
               Device device, Compile compile);

  const ModelSource& source() const { return *source_; }
  const Outline& outline() const { return outline_; }
  const Device& device() const { return device_; }

  std::vector<TensorInfo> declared_outputs() const override;
  runtime::Outcome run(std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                       const runtime::Turn* turn) override;
  void prepare(const graph::Ranges& ranges) override;
  std::vector<graph::Explained> explain(const Shape& symbols, const std::vector<bool>& is_guess) override;

  // The one that starts at this node, for a frame with this signature.
  std::shared_ptr<const CompiledSegment> segment(const Subgraph& block, size_t start, const Frame& frame,
                                                 const Signature& signature);

 private:
  struct Variant {
    std::string key;
    std::mutex mutex = {};  // held while it is compiled
    std::shared_ptr<const CompiledSegment> segment = {};
  };

  std::shared_ptr<Variant> variant(const Subgraph& block, size_t start, const std::string& key);
  Frame frame_of(Run& run, std::span<const Buffer> inputs) const;
  // For inputs with these symbols. Also gives, for each symbol of the segment, the inputs' symbol that it stands for.
  std::pair<std::shared_ptr<const CompiledSegment>, std::vector<size_t>> first_segment(const Shape& symbols);

  std::shared_ptr<const ModelSource> source_;
  std::string file_;
  std::vector<graph::Dims> input_shapes_;
  Outline outline_;
  Device device_;
  Compile compile_;
  graph::ConstantPool pool_;
  std::mutex mutex_;
  std::map<std::pair<const Subgraph*, size_t>, std::list<std::shared_ptr<Variant>>> variants_;  // the latest first
};

}  // namespace tegula::onnx
