#include "planner/narrowing.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "planner/placement.hpp"
#include "planner/weights.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::graph {
namespace {

bool multiplies(const Step& step) { return step.fused.traits().multiplies && step.arguments[0].storage->dtype == f32; }

// The arguments that the step multiplies, if they are f32. On a GPU all of them must be narrow.
std::vector<size_t> factors_of(const Step& step) {
  if (multiplies(step)) return {0, 1};
  if (!step.fused.family || step.arguments[0].storage->dtype != f32) return {};
  return std::visit(
      []<class Own>(const Own& own) -> std::vector<size_t> {
        if constexpr (!std::same_as<typename Own::Schedule, kernels::AttentionSchedule>) return {};
        else if constexpr (std::same_as<Own, kernels::FlashAttention> || std::same_as<Own, kernels::AttentionParts>)
          return {0, 1, 2};
        else return {0, 1, 2, own.forward.operand_count()};  // and the result's gradient
      },
      *step.fused.family);
}

// Whether a product of activations is stored, as scores are. They may have had the lowest float added.
// The greatest of a row, which attention's kernels pass on, is such a score too.
bool stores_scores(const Step& step) {
  if (step.fused.anchor() == Op::attention_parts || step.fused.anchor() == Op::attention_statistics) return true;
  return step.is_batched() && step.arguments[1].storage->kind != Storage::Kind::constant;
}

Buffer converted(const Buffer& given, DType type, int threads) {
  const Buffer wide = runtime::allocate(given.shape(), f32);
  runtime::copy_elements(runtime::state_of(wide), runtime::state_of(given), threads);
  const std::span values(reinterpret_cast<const float*>(runtime::state_of(wide).data),
                         static_cast<size_t>(wide.size()));
  runtime::BufferState narrow = runtime::state_of(narrowed(values, type, threads));
  std::tie(narrow.shape, narrow.strides) = std::tie(given.shape(), runtime::state_of(wide).strides);
  return runtime::make_buffer(std::move(narrow));
}

class Narrower {
 public:
  Narrower(DType type, const Device& device)
      : type_(type), device_(device), is_cpu_(device.target().kind == DeviceKind::cpu) {}

  void run(std::vector<Step>& steps) {
    const std::set<Storage*> chosen = is_cpu_ ? choose_for_cpu(steps) : choose(steps);
    std::vector<std::vector<size_t>> factors;
    for (const Step& step : steps)
      factors.push_back(!is_cpu_             ? factors_of(step)
                        : gains_on_cpu(step) ? std::vector<size_t>{1}
                                             : std::vector<size_t>{});
    for (Storage* storage : chosen)
      std::tie(storage->dtype, storage->bytes) = std::pair(type_, floor_div(storage->bytes, 2));
    std::vector<Step> narrowed;
    for (size_t index = 0; index < steps.size(); ++index) {
      Step& step = steps[index];
      for (const size_t side : factors[index])
        if (step.arguments[side].storage->dtype == f32) step.arguments[side] = operand(step, side, narrowed);
      for (size_t argument = 0; argument < step.arguments.size(); ++argument)
        if (step.writes(argument))
          std::erase_if(casts_,
                        [&](const Cast& cast) { return cast.from.storage == step.arguments[argument].storage; });
      narrowed.push_back(std::move(step));
    }
    steps = std::move(narrowed);
  }

 private:
  static std::set<Storage*> choose(const std::vector<Step>& steps) {
    std::set<Storage*> chosen, kept;
    for (const Step& step : steps) {
      const auto is_chosen = [&](const Tensor& tensor) { return chosen.contains(tensor.storage.get()); };
      const std::vector<size_t> factors = factors_of(step);
      const bool follows = !factors.empty() || std::ranges::any_of(step.arguments, is_chosen);
      for (size_t index = 0; index < step.arguments.size(); ++index) {
        Storage* storage = step.arguments[index].storage.get();
        if (storage->kind != Storage::Kind::arena || storage->dtype != f32) continue;
        if (step.fused.keeps_types()) kept.insert(storage);
        else if (step.writes(index) ? follows && !stores_scores(step) : std::ranges::count(factors, index) > 0)
          chosen.insert(storage);
      }
    }
    for (Storage* storage : kept) chosen.erase(storage);
    return chosen;
  }

  // A processor widens weights as it multiplies. So rounding an activation pays only if it has an instruction for the
  // type, and only products read it that way.
  std::set<Storage*> choose_for_cpu(const std::vector<Step>& steps) const {
    std::set<Storage*> chosen, kept;
    for (const Step& step : steps)
      for (size_t index = 0; index < step.arguments.size(); ++index) {
        Storage* storage = step.arguments[index].storage.get();
        if (storage->kind != Storage::Kind::arena || storage->dtype != f32) continue;
        if (index == 0 && gains_on_cpu(step) && device_.target().has_matrix_unit(type_)) chosen.insert(storage);
        else if (step.fused.keeps_types() || (index < 2 && multiplies(step) && !step.writes(index)))
          kept.insert(storage);
      }
    for (Storage* storage : kept) chosen.erase(storage);
    return chosen;
  }

  // Winograd's transforms save more than narrow weights would, and magnify their rounding.
  bool gains_on_cpu(const Step& step) const {
    const kernels::Convolution window = step.fused.window();
    return multiplies(step) && step.arguments[1].is_packed() && window.winograd == 0 &&
           (step.fused.anchor() == Op::matmul || window.inputs / window.groups % rows_in_word(type_) == 0);
  }

  // A constant is converted now, and anything else by a step of its own.
  Tensor operand(const Step& step, size_t side, std::vector<Step>& steps) {
    const Tensor& tensor = step.arguments[side];
    if (tensor.storage->kind == Storage::Kind::constant) {
      Tensor& made = constants_[tensor.storage];
      if (!made.storage) {
        const Buffer data = converted(span_of(*tensor.storage), type_, device_.threads());
        made = constant_tensor(tensor.is_packed() ? pack(data, device_) : data, {});
        made.storage->is_packed = tensor.is_packed();
      }
      return {made.storage, tensor.layout};
    }
    for (const Cast& earlier : casts_)
      if (earlier.from == tensor && earlier.condition == step.condition && earlier.region == step.region)
        return earlier.to;
    Tensor copy = fresh_tensor(type_, tensor.layout.shape, tensor.layout.order(), false);
    Step cast = cast_step(tensor, copy);
    cast.condition = step.condition;
    cast.region = step.region;
    if (!step.origins.empty()) cast.origins = {step.origins[0]};
    steps.push_back(std::move(cast));
    casts_.push_back({tensor, copy, step.condition, step.region});
    return copy;
  }

  // The elements at the offsets that layouts give.
  static Buffer span_of(const Storage& storage) {
    const runtime::BufferState& data = runtime::state_of(storage.data.value());
    if (storage.is_packed) return storage.data.value();
    return Buffer::wrap(data.data, f32, {runtime::addresses_of(data).size() / bytes_of(f32)});
  }

  // A narrow copy that is still up to date. The kernels of one attention all read the same keys and values.
  struct Cast {
    Tensor from, to;
    Dim condition;
    std::optional<size_t> region;
  };

  DType type_;
  const Device& device_;
  bool is_cpu_;
  std::map<std::shared_ptr<Storage>, Tensor> constants_;
  std::vector<Cast> casts_;
};

}  // namespace

void widen_activations(const std::vector<Step>& steps, const Target& target) {
  if (target.kind != DeviceKind::cpu) return;
  std::set<Storage*> chosen, kept;
  for (const Step& step : steps)
    for (const Tensor& tensor : step.arguments) {
      Storage* storage = tensor.storage.get();
      if (storage->kind == Storage::Kind::arena && is_half(storage->dtype) && !target.has_matrix_unit(storage->dtype))
        (step.fused.keeps_types() ? kept : chosen).insert(storage);
    }
  for (Storage* storage : chosen)
    if (!kept.contains(storage)) std::tie(storage->dtype, storage->bytes) = std::pair(f32, 2 * storage->bytes);
}

void narrow(std::vector<Step>& steps, DType type, const Device& device) { Narrower(type, device).run(steps); }

}  // namespace tegula::graph
