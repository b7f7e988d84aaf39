#include "exec/program/program_executor.hpp"

#include <set>

#include "exec/program/run.hpp"
#include "graph/ir/guessed_extents.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::graph::host {
namespace {

// What `prepare` takes a count to be. Any but 0 and 1 would do, as the general kernels that it brings serve them all.
constexpr int64_t typical_count = 16;

}  // namespace

ProgramExecutor::ProgramExecutor(Program program, Device device, const PlanGraph& plan)
    : input_symbols_(std::move(program.input_symbols)),
      device_(std::move(device)),
      body_(std::move(program.body)),
      plans_(plan_segments(body_, plan, pool_)) {}

runtime::Outcome ProgramExecutor::run(std::span<const Buffer> inputs, std::vector<Buffer>& outputs,
                                      const runtime::Turn* turn) {
  Run run(plans_, device_, turn);
  ValuePtrs arguments;
  for (const Buffer& input : inputs) arguments.push_back(hold(input, false));
  std::set<const std::byte*> given_away;
  for (const ValuePtr& result : run.call(body_, std::move(arguments))) {
    const Buffer buffer = run.tensors().buffer(result);
    const bool is_new = (result->is_own || !result->buffer) && given_away.insert(runtime::state_of(buffer).data).second;
    outputs.push_back(is_new ? buffer : run.tensors().dense_copy(buffer));
  }
  return run.outcome();
}

std::optional<size_t> ProgramExecutor::input_symbol(const Dim& formula) const {
  const std::optional<size_t> own = formula.symbol_index();
  return own && *own < input_symbols_.size() ? std::optional(input_symbols_[*own]) : std::nullopt;
}

void ProgramExecutor::prepare(const Ranges& ranges) {
  for (const auto& [segment, planned] : plans_) {
    if (planned.has_failed() || segment->outputs.empty()) continue;
    Shape point;
    std::vector<bool> is_guess;
    for (const Dim& formula : segment->symbols) {
      bool has_data = false;
      const Dim value = formula.substituted([&](const Dim& symbol) {
        const std::optional<size_t> given = input_symbol(symbol);
        has_data |= !given;
        return given ? ranges[*given].greatest : typical_count;
      });
      point.push_back(std::max<int64_t>(value.evaluate({}), has_data ? 1 : 0));
      is_guess.push_back(has_data);
    }
    point = fit_guesses(planned.executor().plan().guards, point, is_guess);
    Ranges own;
    for (size_t index = 0; index < point.size(); ++index) {
      const std::optional<size_t> given = input_symbol(segment->symbols[index]);
      own.push_back(given ? ranges[*given] : Range{point[index], point[index]});
    }
    planned.executor().prepare_ranges(own);
  }
}

std::vector<Explained> ProgramExecutor::explain(const Shape& symbols, const std::vector<bool>& is_guess) {
  std::vector<Explained> kernels;
  for (const Instruction& instruction : body_.instructions) {
    if (const auto* segment = std::get_if<Segment>(&instruction.op)) {
      Shape values;
      std::vector<bool> may_change;
      for (const Dim& formula : segment->symbols) {
        values.push_back(symbols[input_symbol(formula).value()]);
        may_change.push_back(is_guess[input_symbol(formula).value()]);
      }
      Executor& executor = plans_.at(segment).executor();
      kernels = executor.explain(fit_guesses(executor.plan().guards, values, may_change));
    } else if (!instruction.origin.empty()) {
      const auto* read = std::get_if<Read>(&instruction.op);
      const std::string task = read != nullptr ? "reads " + read->name : "takes over";
      kernels.push_back({"host", {instruction.origin}, task + ". The extents from here on depend on data", {}, 0, {}});
      break;
    }
  }
  return kernels;
}

}  // namespace tegula::graph::host
