// Runs a kernel's scalar code. Of a tile it keeps only how much of each axis was read from inside a view, since what
// hangs over an edge is no work.

#include "profiler/work.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <unordered_map>

#include "ir/scalar.hpp"
#include "ir/statement.hpp"
#include "ir/text.hpp"
#include "passes/facts.hpp"
#include "passes/passes.hpp"
#include "runtime/launch/program.hpp"

namespace tegula::profiler {
namespace {

using namespace ir;
using Shares = std::vector<double>;

struct Known {
  std::optional<Word> scalar = {};
  Shares shares = {};  // empty if all are 1
};

double product(const Shares& shares) { return std::reduce(shares.begin(), shares.end(), 1.0, std::multiplies()); }

// Neighbouring axes that are merged or split have their share on the first.
Shares reshaped(const Shares& shares, const Shape& from, const Shape& to) {
  Shares result(to.size(), 1);
  int64_t before = 1, covered = 1;
  for (size_t axis = 0, target = 0; axis < from.size() && !to.empty(); before *= from[axis++]) {
    while (target + 1 < to.size() && covered * to[target] <= before) covered *= to[target++];
    result[target] *= shares[axis];
  }
  return result;
}

class Evaluation {
 public:
  Evaluation(const Module& module, std::span<const Word> words, uint64_t samples)
      : module_(module), words_(words), samples_(samples) {
    for (const auto& parameter : module.kernel.body->arguments)
      if (!parameter->type.is_view() && !is_float(parameter->dtype()))
        known_[parameter.get()].scalar = words_of(parameter.get())[0];
    run(*module.kernel.body, 1);
  }

  int64_t evaluated = 0;
  bool is_exact = true;

  Work work() const {
    Work work{.depends_on_data = depends_on_data_};
    double most = 0;
    for (const auto& [type, count] : operations_) {
      work.operations += count;
      if (count > most) std::tie(work.dtype, most) = std::pair(type, count);
    }
    for (const auto& [access, elements] : touched_)
      work.bytes += std::min(elements, distinct_elements(access.first)) * size_of(access.first->dtype());
    return work;
  }

 private:
  std::span<const Word> words_of(const Value* parameter) const {
    return words_.subspan(runtime::first_word(module_, argument_index(parameter)));
  }

  double distinct_elements(const Value* parameter) const {
    const std::span<const Word> words = words_of(parameter).subspan(1);
    double count = 1, span = 1;
    for (size_t axis = 0, rank = parameter->type.rank(); axis < rank; ++axis) {
      count *= static_cast<double>(words[axis]);
      span += std::abs(static_cast<double>(words[axis] - 1) * static_cast<double>(words[rank + axis]));
    }
    return parameter_of(module_, parameter)->layout == Layout::panels ? count : std::min(count, span);
  }

  std::optional<Word> scalar(const Value* value) { return known_[value].scalar; }
  Shares shares(const Value* value) {
    const Shares& own = known_[value].shares;
    return own.empty() ? Shares(value->type.rank(), 1) : own;
  }
  double elements(const Value* value) {
    return static_cast<double>(element_count(value->shape())) * product(known_[value].shares);
  }

  // Visits the first and the last, which are often ragged, and some of those between with the weight of all.
  void sample(uint64_t count, double weight, const std::function<void(uint64_t, double)>& visit) {
    if (count <= samples_ + 2) {
      for (uint64_t index = 0; index < count; ++index) visit(index, weight);
      return;
    }
    is_exact = false;
    visit(0, weight);
    const double stratum = static_cast<double>(count - 2) / static_cast<double>(samples_);
    for (uint64_t index = 0; index < samples_; ++index) {
      const double within = std::fmod(0.5 + static_cast<double>(index) * std::numbers::phi, 1.0);
      visit(1 + static_cast<uint64_t>((static_cast<double>(index) + within) * stratum), weight * stratum);
    }
    visit(count - 1, weight);
  }

  void run(const Block& block, double weight) {
    evaluated += std::ssize(block.ops);
    for (const auto& op : block.ops) run(*op, weight);
  }

  void run(const Op& op, double weight) {
    switch (op.code) {
      case Opcode::phase: return run_tasks(op, 0, weight);
      case Opcode::loop: return run_loop(op, weight);
      case Opcode::branch: return run_branch(op, weight);
      case Opcode::loop_while:
        for (const auto& region : op.regions) run(*region, weight);
        [[fallthrough]];
      case Opcode::call: depends_on_data_ = true; return;
      case Opcode::extent:
      case Opcode::stride:
        if (parameter_of(module_, op.operands[0]) == nullptr) return;
        known_[op.result()].scalar = words_of(
            op.operands[0])[1 + (op.code == Opcode::stride ? op.operands[0]->type.rank() : 0) + op.attributes[0]];
        return;
      case Opcode::constant:
        if (op.result()->type.is_scalar()) known_[op.result()].scalar = op.attributes[0];
        return;
      case Opcode::read:
      case Opcode::write: return access_window(op, weight);
      case Opcode::atomic_at: touch(op.operands[0], false, weight * elements(op.operands[1])); [[fallthrough]];
      case Opcode::read_at:
      case Opcode::write_at:
        return touch(op.operands[0], op.code != Opcode::read_at, weight * elements(op.operands[1]));
      case Opcode::mma: return multiply(op, op.operands[1], weight);
      case Opcode::scaled_mma: return multiply(op, op.operands[2], weight);
      default: break;
    }
    if (is_elementwise(op.code)) calculate(op, weight);
    else if (op.info().family == Family::reduce) reduce(op, weight);
    else if (op.info().family == Family::rearrange) known_[op.result()].shares = rearranged(op);
  }

  void run_tasks(const Op& phase, size_t axis, double weight) {
    if (axis == phase.operands.size()) return run(phase.region(), weight);
    sample(std::max<Word>(scalar(phase.operands[axis]).value_or(1), 0), weight, [&](uint64_t index, double part) {
      known_[phase.region().argument(axis)].scalar = static_cast<Word>(index);
      run_tasks(phase, axis + 1, part);
    });
  }

  void run_loop(const Op& loop, double weight) {
    const std::optional<Word> begin = scalar(loop.operands[0]), end = scalar(loop.operands[1]),
                              step = scalar(loop.operands[2]);
    const bool is_known = begin && end && step;
    depends_on_data_ |= !is_known;
    std::vector<Known> carried;
    for (const Value* initial : std::span(loop.operands).subspan(3)) carried.push_back(known_[initial]);
    uint64_t next = 0;
    const Block& body = loop.region();
    sample(is_known ? trip_count(*begin, *end, *step) : 1, weight, [&](uint64_t trip, double part) {
      known_[body.argument(0)].scalar =
          is_known ? std::optional(static_cast<Word>(*begin + trip * *step)) : std::nullopt;
      for (size_t index = 0; index < carried.size(); ++index)
        known_[body.argument(index + 1)] = is_known && trip == next ? carried[index] : Known();
      run(body, part);
      for (size_t index = 0; index < carried.size(); ++index)
        carried[index] = known_[body.terminator().operands[index]];
      next = trip + 1;
    });
    for (size_t index = 0; index < carried.size(); ++index) known_[loop.result(index)] = carried[index];
  }

  // One that the data decide counts half each way.
  void run_branch(const Op& branch, double weight) {
    const std::optional<Word> condition = scalar(branch.operands[0]);
    const Block& taken = branch.region(condition.value_or(1) != 0 ? 0 : 1);
    const double before = condition ? 0 : work().operations;
    run(taken, condition ? weight : weight / 2);
    if (!condition) run(branch.region(1), weight / 2);
    depends_on_data_ |= !condition && work().operations > before;
    for (size_t index = 0; index < branch.results.size(); ++index)
      known_[branch.result(index)] = condition ? known_[taken.terminator().operands[index]] : Known();
  }

  void touch(const Value* memory, bool writes, double count) {
    if (parameter_of(module_, memory) != nullptr) touched_[{memory, writes}] += count;
  }

  void access_window(const Op& op, double weight) {
    const Window window(op.operands[0]);
    const Shape& shape = op.operands[0]->shape();
    const double exists = scalar(window.inside).value_or(1) != 0 ? 1 : 0;
    Shares inside;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Word count = scalar(window.ends[axis]).value_or(shape[axis]) - scalar(window.begins[axis]).value_or(0);
      inside.push_back((axis == 0 ? exists : 1) *
                       std::max(static_cast<double>(count) / static_cast<double>(shape[axis]), 0.0));
    }
    touch(window.memory, op.code == Opcode::write,
          weight * exists * product(inside) * static_cast<double>(element_count(shape)));
    if (op.code == Opcode::read) known_[op.result()].shares = std::move(inside);
  }

  void multiply(const Op& mma, const Value* b, double weight) {
    Shares result = shares(mma.operands[0]);
    const Shares right = shares(b);
    const double depth = std::min(result.back(), right[0]) * static_cast<double>(mma.operands[0]->shape().back());
    result.back() = right[1];
    known_[mma.result()].shares = std::move(result);
    operations_[(mma.code == Opcode::mma ? b : mma.operands[0])->dtype()] +=
        weight * 2 * depth * elements(mma.result());
  }

  void calculate(const Op& op, double weight) {
    Known result;
    std::vector<Word> operands;
    for (const Value* operand : op.operands) {
      const Known& each = known_[operand];
      if (each.scalar) operands.push_back(*each.scalar);
      if (result.shares.empty()) result.shares = each.shares;
      for (size_t axis = 0; axis < each.shares.size(); ++axis)
        result.shares[axis] = std::min(result.shares[axis], each.shares[axis]);
    }
    const DType type = op.operands.back()->dtype();
    if (operands.size() == op.operands.size()) result.scalar = evaluate(op.code, type, op.result()->dtype(), operands);
    known_[op.result()] = std::move(result);
    const bool only_moves = op.code == Opcode::select || op.code == Opcode::cast || op.code == Opcode::bitcast;
    if (is_float(type) && !only_moves)
      operations_[type] += weight * elements(op.result()) * (op.code == Opcode::fma ? 2 : 1);
  }

  void reduce(const Op& op, double weight) {
    if (is_float(op.operands[0]->dtype())) operations_[op.operands[0]->dtype()] += weight * elements(op.operands[0]);
    Shares result = shares(op.operands[0]);
    if (op.code != Opcode::prefix_sum) result.erase(result.begin() + op.attributes[0]);
    known_[op.result()].shares = std::move(result);
  }

  Shares rearranged(const Op& op) {
    const Shape &from = op.operands[0]->shape(), &to = op.result()->shape();
    Shares given = shares(op.operands[0]);
    Shares result(to.size(), 1);
    switch (op.code) {
      case Opcode::reshape: return reshaped(given, from, to);
      case Opcode::broadcast: std::ranges::copy_backward(given, result.end()); return result;
      case Opcode::transpose:
        for (size_t axis = 0; axis < to.size(); ++axis) result[axis] = given[op.attributes[axis]];
        return result;
      case Opcode::unpack: return {given[0], given[1] * given[2]};
      case Opcode::extract: return given;
      default: return result;
    }
  }

  const Module& module_;
  std::span<const Word> words_;
  uint64_t samples_;
  std::unordered_map<const Value*, Known> known_;
  std::map<DType, double> operations_;
  std::map<std::pair<const Value*, bool>, double> touched_;  // elements, by parameter and whether they are written
  bool depends_on_data_ = false;
};

}  // namespace

WorkCounter::WorkCounter(std::string_view module) : module_(parse(module, "a recorded kernel")) {
  constexpr std::string_view pipeline[] = {"inline-calls", "lower-items", "finish-async", "lower-views", "simplify"};
  remove_statements(module_);
  passes::run(module_, pipeline);
}

Work WorkCounter::count(std::span<const Word> words, int64_t effort) const {
  for (uint64_t samples = 1;; samples *= 2) {
    const Evaluation evaluation(module_, words, samples);
    // Loops nest, so twice the samples may take many times as long.
    if (evaluation.is_exact || evaluation.evaluated * 8 > effort) return evaluation.work();
  }
}

}  // namespace tegula::profiler
