#include "frontends/onnx/dynamic/model.hpp"

#include <algorithm>
#include <set>

#include "exec/guessed_extents.hpp"
#include "frontends/onnx/dynamic/run.hpp"

namespace tegula::onnx {
namespace {

// Of the segments that start at one node.
constexpr size_t variant_limit = 64;

}  // namespace

DynamicModel::DynamicModel(std::shared_ptr<const ModelSource> source, std::string file,
                           std::vector<graph::Dims> input_shapes, Device device, Compile compile)
    : source_(std::move(source)),
      file_(std::move(file)),
      input_shapes_(std::move(input_shapes)),
      outline_(naming_file(file_, [&] { return Outline(*source_); })),
      device_(std::move(device)),
      compile_(std::move(compile)) {}

std::vector<TensorInfo> DynamicModel::declared_outputs() const {
  std::vector<TensorInfo> infos;
  for (const auto& [type, shape] : source_->graph.declared_outputs) {
    infos.push_back(
        {source_->graph.outputs[infos.size()], type.value_or(f32), shape.value_or(std::vector{Extent("...")})});
    for (Extent& extent : infos.back().shape)
      if (extent.value < 0 && extent.name.empty()) extent.name += '?';
  }
  return infos;
}

std::shared_ptr<DynamicModel::Variant> DynamicModel::variant(const Subgraph& block, size_t start,
                                                             const std::string& key) {
  const std::lock_guard lock(mutex_);
  std::list<std::shared_ptr<Variant>>& variants = variants_[{&block, start}];
  const auto found = std::ranges::find(variants, key, &Variant::key);
  if (found != variants.end()) variants.splice(variants.begin(), variants, found);
  else variants.emplace_front(new Variant{key});
  if (variants.size() > variant_limit) variants.pop_back();
  return variants.front();
}

std::shared_ptr<const CompiledSegment> DynamicModel::segment(const Subgraph& block, size_t start, const Frame& frame,
                                                             const Signature& signature) {
  const std::shared_ptr<Variant> wanted = variant(block, start, signature.key);
  const std::lock_guard lock(wanted->mutex);
  if (wanted->segment) return wanted->segment;
  auto [segment, graph] = import_segment(*source_, outline_, block, start, frame);
  CompiledSegment compiled{std::move(segment), compile_(std::move(graph), pool_)};
  for (const Buffer& constant : compiled.executor->sent_constants())
    compiled.constants.push_back(pool_.sent(constant, *detail::Internals::backend(device_)));
  return wanted->segment = std::make_shared<const CompiledSegment>(std::move(compiled));
}

// Extents share a symbol if they have one name and one value.
Frame DynamicModel::frame_of(Run& run, std::span<const Buffer> inputs) const {
  std::map<std::pair<size_t, int64_t>, Size> named;
  Frame frame;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Sizes shape = fixed_sizes(inputs[index].shape());
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (const std::optional<size_t> name = input_shapes_[index][axis].symbol_index())
        shape[axis] = named.try_emplace({*name, shape[axis].value}, run.varying(shape[axis].value)).first->second;
    frame[source_->graph.inputs[index].name] = hold({inputs[index].dtype(), std::move(shape), inputs[index]});
  }
  return frame;
}

runtime::Outcome DynamicModel::run(std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                                   const runtime::Turn* turn) {
  Run run(*this, turn);
  try {
    const ValuePtrs results = run.finish(outline_.block(source_->graph), frame_of(run, inputs));
    std::set<const std::byte*> given_away;
    for (const ValuePtr& result : results) {
      if (result->sequence)
        fail(ErrorKind::unsupported, "the output '{}' is a sequence", source_->graph.outputs[outputs.size()]);
      const Buffer buffer = run.buffer(result);
      const bool is_new =
          (result->is_own || !result->buffer) && given_away.insert(runtime::state_of(buffer).data).second;
      outputs.push_back(is_new ? buffer : run.dense_copy(buffer));
    }
  } catch (const Error& error) {
    // The importer blames the file for a node whose operands do not fit, but these follow from the caller's inputs.
    if (error.kind() == ErrorKind::file)
      fail(ErrorKind::argument, "the inputs do not suit the model: {}", error.what());
    if (error.kind() == ErrorKind::unsupported) fail(error.kind(), "{}: {}", file_, error.what());
    throw;
  }
  return run.outcome();
}

std::pair<std::shared_ptr<const CompiledSegment>, std::vector<size_t>> DynamicModel::first_segment(
    const Shape& symbols) {
  const Subgraph& block = outline_.block(source_->graph);
  std::vector<Buffer> never_read;
  for (const graph::Dims& shape : input_shapes_)
    never_read.push_back(runtime::make_buffer({nullptr, nullptr, source_->graph.inputs[never_read.size()].dtype,
                                               evaluate(shape, symbols), Shape(shape.size())}));
  Run run(*this, nullptr);
  const Frame frame = frame_of(run, never_read);
  const Signature signature(frame);
  const std::shared_ptr<const CompiledSegment> first = segment(block, 0, frame, signature);

  // The frame numbers the symbols in its own way, and so does the segment.
  std::map<int64_t, size_t> names;
  for (size_t index = 0; index < input_shapes_.size(); ++index)
    for (size_t axis = 0; axis < input_shapes_[index].size(); ++axis)
      if (const std::optional<size_t> name = input_shapes_[index][axis].symbol_index())
        names[frame.at(source_->graph.inputs[index].name)->shape[axis].symbol] = *name;
  std::vector<size_t> sources;
  for (const size_t place : first->symbols) sources.push_back(names.at(signature.symbols[place].symbol));
  return {first, sources};
}

void DynamicModel::prepare(const graph::Ranges& ranges) {
  const auto [first, sources] = first_segment(graph::Box(ranges).sample());
  graph::Ranges own;
  for (const size_t source : sources) own.push_back(ranges[source]);
  first->executor->prepare_ranges(own);
}

std::vector<graph::Explained> DynamicModel::explain(const Shape& symbols, const std::vector<bool>& is_guess) {
  const Subgraph& block = outline_.block(source_->graph);
  const auto [first, sources] = first_segment(symbols);
  Shape values;
  std::vector<bool> may_change;
  for (const size_t source : sources) {
    values.push_back(symbols[source]);
    may_change.push_back(is_guess[source]);
  }
  std::vector<graph::Explained> kernels =
      first->executor->explain(graph::fit_guesses(first->executor->plan().guards, values, may_change));
  const std::string task = first->asked.empty() ? "takes over" : fmt::format("reads '{}'", first->asked);
  if (first->end < block.nodes.size())
    kernels.push_back({"host",
                       {block.nodes[first->end]->label()},
                       task + ". The kernels from here on depend on data, and are chosen as the model runs",
                       {},
                       0,
                       {}});
  return kernels;
}

}  // namespace tegula::onnx
