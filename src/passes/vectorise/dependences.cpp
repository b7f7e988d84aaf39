#include "passes/vectorise/dependences.hpp"

#include <algorithm>

#include "passes/facts.hpp"
#include "passes/vectorise/varying.hpp"

namespace tegula::passes {
namespace {

using namespace ir;

// Keeps a slope times a width far from wrapping.
constexpr int64_t steepest_compared = int64_t{1} << 30;
// A closer dependence leaves too few lanes to gain anything.
constexpr int64_t narrowest = 4;

int64_t add_product(int64_t sum, int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(sum) + static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

class Analysis {
 public:
  Analysis(const Op& loop, const std::vector<Recurrence>& recurrences, const Module& module)
      : module_(module), body_(loop.region()) {
    steps_[body_.argument(0)] = uniform_constant(loop.operands[2]);
    for (size_t place = 0; place < recurrences.size(); ++place) {
      if (recurrences[place].kind != Recurrence::Kind::induction) continue;
      const std::optional<Word> step = uniform_constant(recurrences[place].step);
      steps_[body_.argument(1 + place)] =
          step && recurrences[place].combiner == Opcode::sub ? add_product(0, *step, -1) : step;
    }
  }

  Dependences run() {
    Values seeds;
    for (const auto& argument : body_.arguments) seeds.push_back(argument.get());
    const Varying varies(body_, seeds);
    std::vector<Access> accesses;
    walk(body_, [&](const Op& op) {
      if (op.info().effect != Effect::reads && op.info().effect != Effect::writes) return;
      if (body_.encloses(memory_of(op.operands[0])->block)) return;  // each lane has its own
      accesses.push_back(access_of(op));
      if (!is_contiguous(accesses.back(), varies)) ++found_.scattered;
    });
    for (size_t second = 0; second < accesses.size(); ++second)
      for (size_t first = 0; first <= second && found_.obstacle.empty(); ++first)
        compare(accesses[first], accesses[second]);
    return found_;
  }

 private:
  struct Access {
    const Op* op;
    const Value* memory;
    std::vector<Linear> coordinates;
  };

  const Linear& linear(const Value* value) {
    if (const auto known = forms_.find(value); known != forms_.end()) return known->second;
    Linear form;
    const Op* op = body_.encloses(value->block) ? value->op : nullptr;
    if (const std::optional<Word> word = uniform_constant(value)) {
      form.add({{{nullptr, 1}}}, *word);
    } else if (op != nullptr && (op->code == Opcode::add || op->code == Opcode::sub)) {
      form = linear(op->operands[0]);
      form.add(linear(op->operands[1]), op->code == Opcode::add ? 1 : -1);
    } else if (op != nullptr && op->code == Opcode::mul && uniform_constant(op->operands[1])) {
      form.add(linear(op->operands[0]), *uniform_constant(op->operands[1]));
    } else {
      form.terms = {{value, 1}};
    }
    return forms_[value] = form;
  }

  Access access_of(const Op& op) {
    const Value* view = op.operands[0];
    std::vector<Linear> at;
    for (const Value* index : std::span(op.operands).subspan(1, view->type.rank())) at.push_back(linear(index));
    for (; view->op != nullptr && !view->is(Opcode::scratch); view = view->op->operands[0]) {
      const Op& cut = *view->op;
      const std::vector<Linear> old = at;
      for (size_t axis = 0; axis < old.size(); ++axis) {
        if (cut.code == Opcode::permute) at[cut.attributes[axis]] = old[axis];
        if (cut.code == Opcode::slice) (at[axis] = linear(cut.operands[1 + axis])).add(old[axis], cut.attributes[axis]);
      }
      if (cut.code == Opcode::index) at.insert(at.begin(), linear(cut.operands[1]));
      if (cut.code == Opcode::split) at[cut.attributes[0] + 1].add(old[cut.attributes[0]], cut.attributes[1]);
      if (cut.code == Opcode::split || cut.code == Opcode::repeat) at.erase(at.begin() + cut.attributes[0]);
    }
    const Parameter* parameter = parameter_of(module_, view);
    return {&op, parameter != nullptr && parameter->is_twin ? view->block->argument(parameter->overlap_group) : view,
            at};
  }

  bool is_made_inside(const Value* value) const { return value != nullptr && body_.encloses(value->block); }

  // How far it moves in a trip, leaving aside the values that are `ignored`.
  std::optional<int64_t> slope_of(const Linear& form, const std::function<bool(const Value*)>& ignored) const {
    int64_t slope = 0;
    for (const auto& [value, factor] : form.terms) {
      if (ignored(value)) continue;
      const auto step = steps_.find(value);
      if (step == steps_.end() || !step->second) return std::nullopt;
      slope = add_product(slope, factor, *step->second);
    }
    return slope >= -steepest_compared && slope <= steepest_compared ? std::optional(slope) : std::nullopt;
  }

  bool is_contiguous(const Access& access, const Varying& varies) const {
    return std::ranges::all_of(access.coordinates, [&](const Linear& form) {
      const std::optional<int64_t> slope = slope_of(form, [&](const Value* value) { return !varies(value); });
      return slope == 0 || (slope == 1 && &form == &access.coordinates.back());
    });
  }

  bool is_in_inner_loop(const Op& op) const {
    for (const Block* block = op.block; block != &body_; block = block->outer())
      if (block->parent->code != Opcode::branch) return true;
    return false;
  }

  // `first` is not after `second` in the text.
  void compare(const Access& first, const Access& second) {
    const Op &a = *first.op, &b = *second.op;
    if ((a.info().effect == Effect::reads && b.info().effect == Effect::reads) ||
        !may_overlap(module_, first.memory, second.memory))
      return;
    const bool keeps_order = !is_in_inner_loop(a) || !is_in_inner_loop(b);
    if (&a == &b && keeps_order) return;  // the lanes of one scatter go in order
    if (a.code == Opcode::atomic && b.code == Opcode::atomic && a.text == b.text &&
        a.operands[0]->dtype() == b.operands[0]->dtype() && !(module_.is_strict && is_float(a.result()->dtype())))
      return;
    const std::string pair = fmt::format("the {} at line {} and the {} at line {}", a.info().name, a.location.line,
                                         b.info().name, b.location.line);
    if (first.memory != second.memory) return void(found_.obstacle = pair + " go through arguments that overlap");
    if (!are_apart(first, second, keeps_order))
      found_.obstacle = pair + " may reach one element in different iterations";
  }

  // One axis on which they cannot meet in the wrong order is enough.
  bool are_apart(const Access& first, const Access& second, bool keeps_order) {
    int64_t widest = 0;
    std::optional<Dependences::Check> check;
    const auto is_fixed = [&](const Value* value) { return !is_made_inside(value); };
    for (size_t axis = 0; axis < first.coordinates.size(); ++axis) {
      const Linear& own = first.coordinates[axis];
      Linear distance = own;
      distance.add(second.coordinates[axis], -1);
      if (!std::ranges::all_of(distance.terms, is_fixed, [](const auto& term) { return term.first; })) continue;
      const std::optional<int64_t> slope = slope_of(own, is_fixed);
      const int64_t gap = distance.constant();
      if (!slope) {
        if (distance.terms.empty() && follows_the_index(own)) return true;
      } else if (!distance.is_constant() || gap < -steepest_compared || gap > steepest_compared) {
        if (*slope != 0) check = {distance, *slope};
      } else if (*slope == 0) {
        if (gap != 0) return true;
      } else {
        const int64_t trips_later = gap / *slope;  // when `second` reaches the element
        if (gap == 0 || gap % *slope != 0 || (trips_later > 0 && keeps_order)) return true;
        widest = std::max(widest, std::abs(trips_later));
      }
    }
    if (widest >= narrowest) found_.widest = std::min(found_.widest, widest);
    else if (check) found_.checks.push_back(*check);
    return widest >= narrowest || check;
  }

  // Whatever the step, no two trips have one index.
  bool follows_the_index(const Linear& form) const {
    const auto moves = [&](const auto& term) { return is_made_inside(term.first); };
    const auto term = std::ranges::find_if(form.terms, moves);
    return std::ranges::count_if(form.terms, moves) == 1 && term->first == body_.argument(0) && term->second % 2 != 0;
  }

  const Module& module_;
  const Block& body_;
  std::unordered_map<const Value*, std::optional<int64_t>> steps_;
  std::unordered_map<const Value*, Linear> forms_;
  Dependences found_;
};

}  // namespace

void Linear::add(const Linear& other, int64_t factor) {
  for (const auto& [value, multiple] : other.terms) {
    auto term = std::ranges::find(terms, value, [](const auto& own) { return own.first; });
    if (term == terms.end()) term = terms.insert(term, {value, 0});
    term->second = add_product(term->second, multiple, factor);
    if (term->second == 0) terms.erase(term);
  }
}

int64_t Linear::constant() const {
  const auto term = std::ranges::find(terms, nullptr, [](const auto& own) { return own.first; });
  return term != terms.end() ? term->second : 0;
}

Dependences dependences_of(const Op& loop, const std::vector<Recurrence>& recurrences, const Module& module) {
  return Analysis(loop, recurrences, module).run();
}

}  // namespace tegula::passes
