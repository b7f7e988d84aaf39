#include "planner/waves.hpp"

#include <algorithm>
#include <map>

namespace tegula::graph {
namespace {

// A step that runs earlier keeps its result in the arena for longer, so it moves up by no more waves than this.
constexpr size_t farthest_move = 6;

// The latest wave that has read each storage, and the latest that has written it. Waves count from 1.
class Hazards {
 public:
  explicit Hazards(const Plan& plan) {
    for (const State& state : plan.states) output_of_[state.input] = state.output;
  }

  // The last wave that the step must follow.
  size_t last_conflict(const Step& step) {
    size_t last = 0;
    for (size_t index = 0; index < step.arguments.size(); ++index) {
      const Latest& latest = of(*step.arguments[index].storage);
      last = std::max({last, latest.write, step.writes(index) ? latest.read : 0});
    }
    return last;
  }

  void note(const Step& step, size_t wave) {
    for (size_t index = 0; index < step.arguments.size(); ++index) {
      Latest& latest = of(*step.arguments[index].storage);
      size_t& own = step.writes(index) ? latest.write : latest.read;
      own = std::max(own, wave);
    }
  }

 private:
  struct Latest {
    size_t read = 0, write = 0;
  };

  // A state's input may lie in its output's memory.
  Latest& of(const Storage& storage) {
    if (storage.kind == Storage::Kind::output) return of_outputs_[storage.index];
    const bool is_state = storage.kind == Storage::Kind::input && output_of_.contains(storage.index);
    return is_state ? of_outputs_[output_of_.at(storage.index)] : of_others_[&storage];
  }

  std::map<size_t, size_t> output_of_;
  std::map<size_t, Latest> of_outputs_;
  std::map<const Storage*, Latest> of_others_;
};

bool writes_arena(const Step& step) {
  for (size_t index = 0; index < step.arguments.size(); ++index)
    if (step.writes(index) && step.arguments[index].storage->kind == Storage::Kind::arena) return true;
  return false;
}

bool has_weights(const Step& step) {
  return step.fused.anchor() == Op::matmul || step.fused.anchor() == Op::block_scaled_matmul;
}

void settle_weights(const Plan& plan, const Step& step) {
  for (const Tensor& operand :
       std::span(step.arguments).first(kernels::operand_count(step.fused.family.value())).subspan(1)) {
    Storage& storage = *operand.storage;
    storage.is_settled =
        storage.kind == Storage::Kind::constant ||
        (storage.kind == Storage::Kind::input && std::ranges::count(plan.states, storage.index, &State::input) == 0);
  }
}

double settled_weights(const Step& step) {
  return has_weights(step) && step.arguments[1].storage->is_settled ? product(step.arguments[1].layout.shape).estimate()
                                                                    : 0;
}

}  // namespace

void form_waves(Plan& plan) {
  if (!plan.regions.empty()) return;
  Hazards hazards(plan);
  size_t waves = 0, last_custom = 0;
  for (Step& step : plan.steps) {
    // Users' kernels may print, and so keep their order.
    const size_t follows = std::max(hazards.last_conflict(step), step.fused.custom ? last_custom : 0);
    const size_t wave = std::max(follows + 1, writes_arena(step) ? waves - std::min(waves, farthest_move) : 0);
    step.wave = wave;
    hazards.note(step, wave);
    waves = std::max(waves, wave);
    if (has_weights(step)) settle_weights(plan, step);
    if (step.fused.custom) last_custom = wave;
  }
  // Only the first kernel of a wave starts early enough to read its weights ahead.
  std::ranges::stable_sort(plan.steps, {},
                           [](const Step& step) { return std::pair(step.wave, -settled_weights(step)); });
}

}  // namespace tegula::graph
