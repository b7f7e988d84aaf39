// A graph needs its tensors' ranks and its ops' axes as constants. Where data decides one, there are only a few cases,
// so the block *forks*: it gets a Switch with an arm for each, and goes on after that with what the arms have in
// common.
//
// A fork on a number, such as a set of axes, covers only the node that asks. Its results may then have several ranks,
// as may those of an If. That costs nothing until a node reads one, and there the block forks on the rank. Such a fork
// covers all the nodes up to the next, so that they still fuse, and forks in a row add up instead of multiplying.

#include <algorithm>

#include "frontends/onnx/node.hpp"
#include "frontends/onnx/program/block.hpp"

namespace tegula::onnx {

class BlockImporter::Fork {
 public:
  // Makes the arm of this index what it is, before its nodes are imported.
  using Assume = std::function<void(BlockImporter&, size_t)>;

  Fork(BlockImporter& block, size_t cases, Assume assume, size_t until)
      : block_(block), assume_(std::move(assume)), until_(until), arms_(cases) {}

  // Says whether a run can get through any arm.
  bool add(host::Switch choice) && {
    // All arms must end where the first of them meets another fork. Those that were let run past it are done again.
    for (size_t index = 0; index < arms_.size(); ++index) import(index);
    while (std::ranges::any_of(arms_, [&](const Arm& arm) { return overshoots(arm); }))
      for (size_t index = 0; index < arms_.size(); ++index)
        if (overshoots(arms_[index])) import(index);

    Frame changed = changed_values();
    for (Arm& arm : arms_) {
      if (arm.walked) arm.finished = finish(std::move(*arm.walked), changed);
      choice.arms.push_back(block_.adopt(arm.finished.value()));
    }
    for (auto& [name, value] : changed)
      if (value.place) value.place = choice.results.emplace_back(block_.new_register());
    block_.add(std::move(choice), block_.origin());
    for (auto& [name, value] : changed) block_.state_.frame[name] = block_.measured(std::move(value), name);
    block_.move_to(until_);
    return std::ranges::any_of(arms_, [](const Arm& arm) { return arm.walked.has_value(); });
  }

 private:
  // It has only `finished` if it always ends in an error.
  struct Arm {
    std::optional<BlockImporter> walked;
    std::optional<ImportedBlock> finished;
  };

  bool overshoots(const Arm& arm) const { return arm.walked && arm.walked->state_.place > until_; }

  void import(size_t index) {
    block_.spend_a_round();
    State state = block_.inner_state(*block_.state_.graph);
    state.place = block_.state_.place;
    state.frame = block_.state_.frame;
    Arm& arm = arms_[index] = {};
    ImportedBlock failed = BlockImporter(std::move(state)).attempt([&](BlockImporter inner) {
      assume_(inner, index);
      if (!inner.walk(until_, true)) return std::move(inner).finish_in_error();
      arm.walked = std::move(inner);
      return ImportedBlock{};
    });
    if (!arm.walked) {
      arm.finished = std::move(failed);
      return;
    }
    until_ = arm.walked->state_.place;
    // Each arm has symbols of its own, so that formulas from two of them are equal only if they hold in both.
    block_.state_.symbols = arm.walked->symbol_count();
  }

  // What is live after the arms, and was not so before. A value has a place unless all arms agree on its elements.
  Frame changed_values() const {
    Frame changed;
    const Frame& before = block_.state_.frame;
    std::set<std::string_view> names;
    for (const Arm& arm : arms_)
      for (const auto& [name, value] : arm.walked ? arm.walked->state_.frame : before)
        if (block_.state_.graph->is_live(name, until_) && (!before.contains(name) || before.at(name) != value))
          names.insert(name);
    for (const Arm& arm : arms_)
      for (const std::string_view name : arm.walked ? names : std::set<std::string_view>()) {
        const Held& value = arm.walked->held(std::string(name));
        const auto [entry, is_new] = changed.try_emplace(std::string(name), value);
        if (!is_new && entry->second != value) entry->second = {join(entry->second.type, value.type), host::Register{}};
      }
    return changed;
  }

  static ImportedBlock finish(BlockImporter arm, const Frame& changed) {
    Helds results;
    for (const auto& [name, value] : changed)
      if (value.place) results.push_back(arm.held(name));
    return std::move(arm).finish(results);
  }

  BlockImporter& block_;
  Assume assume_;
  size_t until_;
  std::vector<Arm> arms_;
};

bool BlockImporter::fork_on_a_number(const Question& question) {
  host::Switch choice{stored(held(question.key))};
  for (const int64_t number : std::span(question.cases).first(question.cases.size() - 1))
    choice.cases.push_back({number});
  const auto assume = [&](BlockImporter& arm, size_t index) {
    arm.state_.frame.at(question.key) = {Type::tensor(i64, {}), std::nullopt, {question.cases[index]}};
  };
  return Fork(*this, question.cases.size(), assume, state_.place + 1).add(std::move(choice));
}

bool BlockImporter::fork_on_a_rank(const std::string& name, size_t until) {
  const Held value = held(name);
  const std::vector<TensorType>& cases = value.type.cases;
  host::Switch choice{value.place.value()};
  for (const TensorType& type : std::span(cases).first(cases.size() - 1))
    choice.cases.push_back({std::ssize(type.extents), type.dtype});
  // Each arm forks again on the next such operand. But a Concat's operands, which may be many, share one rank.
  const bool has_one_rank = node().op == "Concat";
  double combinations = 1;
  for (const auto& [other, operand] : state_.frame)
    if (!has_one_rank && operand.type.has_several_ranks() && std::ranges::count(node().inputs, other) > 0)
      combinations *= double(operand.type.cases.size());
  expect_rounds(combinations);
  const auto assume = [&](BlockImporter& arm, size_t index) {
    for (const std::string& other : has_one_rank ? node().inputs : std::vector<std::string>())
      if (const auto found = state_.frame.find(other); found != state_.frame.end() && found->second.type.is_ranked())
        expect(found->second.type.ranked().rank() == cases[index].rank(), "{}: '{}' and '{}' differ in rank",
               node().label(), other, name);
    arm.state_.frame.at(name) = arm.measured({{{cases[index]}}, value.place}, name);
  };
  return Fork(*this, cases.size(), assume, until).add(std::move(choice));
}

}  // namespace tegula::onnx
