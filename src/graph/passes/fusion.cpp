// One pass in the graph's order: each node joins a group that makes one of its operands, or starts its own.
//
// Groups run in the order of their turns, so a node may join only a group that runs after all else that it reads. The
// last of its operands' groups does. So does one that nothing has read yet, because it can take a later turn.

#include "graph/passes/fusion.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>
#include <utility>

#include "graph/ir/regions.hpp"
#include "graph/passes/prologues.hpp"
#include "graph/passes/recomputation.hpp"

namespace tegula::graph {
namespace {

// Bounds a kernel's compile time. Casts add little to that, and PyTorch has two of them around each 16-bit op.
constexpr size_t member_limit = 48;
// For its loads and stores. OpenCL promises room for 125 buffers.
constexpr size_t operand_limit = 120;

struct Forming : Group {
  size_t turn = 0;
  bool is_read = false;  // by another group

  bool has_anchor() const { return leader != nullptr && leader->is_anchor() && !leader->traits().updates; }
  bool is_constant() const { return members[0]->is_constant; }
};

class Fuser {
 public:
  Fuser(const Graph& graph, const Usage& usage, bool joins, bool recomputes)
      : usage_(usage),
        regions_(graph),
        joins_(joins),
        joins_siblings_(joins && recomputes),
        recomputed_(recomputes ? find_recomputed(graph, usage) : std::vector<size_t>(graph.nodes.size())),
        group_of_(graph.nodes.size()),
        positions_(graph.nodes.size()) {}

  void add(Value node) {
    if (recomputed_[node->id] > 0) return;
    std::vector<Forming*> sources;
    for (const Value operand : node->operands) {
      Forming* source = group_of_[root_of(operand)->id];
      const bool counts = source != nullptr && source->is_constant() == node->is_constant;
      if (counts && std::ranges::count(sources, source) == 0) sources.push_back(source);
    }
    std::ranges::sort(sources, std::greater(), [](const Forming* group) {
      return std::tuple(group->has_anchor(), !group->reduced.empty(), group->turn);
    });
    size_t last_turn = 0;
    for (const Forming* source : sources) last_turn = std::max(last_turn, source->turn);

    Forming* home = choose_home(node, sources, last_turn);
    if (home == nullptr) home = start_group(node);
    else if (home->turn < last_turn) home->turn = ++turns_;
    if (node->op == Op::reduce) home->reduced = node->as<attr::Reduce>().axes;
    for (const Value operand : node->operands)
      if (home->has_anchor() && is_made_by(operand, home)) positions_[node->id] = position_of(operand).value();
    admit(home, node);

    for (Forming* source : sources) {
      if (source == home) continue;
      if (joins_ && can_merge(*source, *home, node)) merge(*source, home, node);
      else source->is_read = true;
    }
    if (joins_siblings_ && node->op == Op::reduce && !home->is_read) take_siblings(home, node);
  }

  Fusion finish() && {
    std::erase_if(groups_, [](const Forming& group) { return group.members.empty(); });
    std::ranges::sort(groups_, {}, [](const Forming& group) { return std::pair(!group.is_constant(), group.turn); });
    for (Forming& group : groups_) std::ranges::sort(group.members, {}, &Node::id);
    return {{groups_.begin(), groups_.end()}, std::move(positions_), std::move(recomputed_)};
  }

 private:
  bool is_made_by(Value value, const Forming* group) const { return group_of_[root_of(value)->id] == group; }

  bool fit_in_a_kernel(const Values& some, const Values& others) const {
    Values all = some;
    all.insert(all.end(), others.begin(), others.end());
    size_t counted = 0, accesses = all.size();  // each may be stored
    for (const Value member : all) {
      counted += member->is(ir::Opcode::cast) ? 0 : 1;
      for (const Value operand : member->operands)
        if (const Value root = root_of(operand); std::ranges::count(all, root) == 0)
          accesses += std::max<size_t>(recomputed_[root->id], 1);
    }
    return counted <= member_limit && accesses <= operand_limit;
  }

  void admit(Forming* group, Value node) {
    group->members.push_back(node);
    group_of_[node->id] = group;
  }

  Forming* start_group(Value node) {
    Forming& group = groups_.emplace_back();
    group.space = node->op == Op::reduce ? node->operands[0]->shape : node->shape;
    group.turn = ++turns_;
    group.loop = regions_.of(node);
    if (node->kind() != OpKind::row_wise) group.leader = node;
    if (node->is_anchor()) positions_[node->id] = Layout::dense(node->shape);
    return &group;
  }

  Forming* choose_home(Value node, const std::vector<Forming*>& sources, size_t last_turn) const {
    if (!joins_ || (node->op != Op::elementwise && node->op != Op::reduce)) return nullptr;
    std::vector<std::pair<Forming*, std::string_view>> refusals;
    for (Forming* source : sources) {
      const std::string_view why = obstacle(*source, node, source->turn == last_turn);
      if (why.empty()) return source;
      refusals.emplace_back(source, why);
    }
    for (const auto& [source, why] : refusals) source->declined.push_back(name_of(node) + ": " + std::string(why));
    return nullptr;
  }

  // As Fusion::positions, for a view of a member. Nothing unless the view shows each element exactly once.
  std::optional<Layout> position_of(Value value) const {
    if (!value->is_view()) return positions_[value->id];
    if (value->op != Op::reshape && value->op != Op::transpose) return std::nullopt;
    std::optional<Layout> layout = position_of(value->operands[0]);
    if (layout) layout = layout->viewed(*value);
    return layout && layout->transposed(layout->order()).is_dense() ? layout : std::nullopt;
  }

  // Whether each element of the node needs only the group's values at one point of its space.
  bool lines_up(const Forming& group, Value node) const {
    std::optional<Layout> common;
    return std::ranges::all_of(node->operands, [&](Value operand) {
      if (!is_made_by(operand, &group)) return true;
      if (!group.has_anchor())
        return !operand->is_view() ||
               (operand->op == Op::broadcast && !operand->operands[0]->is_view() && operand->shape == group.space);
      const std::optional<Layout> position = position_of(operand);
      if (!common) common = position;
      return position && position == common;
    });
  }

  // Whether the node only prepares a reduction's operand from values that are stored anyway, as x * x in a norm does.
  bool belongs_with_reduction(const Forming& group, Value node) const {
    if (usage_.count(node) != 1 || usage_.users(node).empty() || usage_.users(node)[0]->op != Op::reduce) return false;
    return std::ranges::all_of(node->operands, [&](Value operand) {
      const auto here = static_cast<size_t>(std::ranges::count(node->operands, operand));
      return is_made_by(operand, &group) ? usage_.count(operand) > here : uniform_value(operand).has_value();
    });
  }

  // Bytes that are stored anyway are cheaper to read again than what they stand for.
  bool widens_stored_bytes(Value node) const {
    if (!node->is(ir::Opcode::cast) || !is_byte(node->operands[0]->dtype) || is_byte(node->dtype)) return false;
    const bool is_summed =
        usage_.count(node) == 1 && std::ranges::count(usage_.users(node), Op::reduce, &Node::op) == 1;
    Value bytes = node->operands[0];
    while (bytes->is_view() && usage_.count(bytes) == 1) bytes = bytes->operands[0];
    return !is_summed && usage_.count(bytes) > 1;
  }

  // Whether strides can express what the node broadcasts, in the anchor's space. If not, it would be written out whole.
  bool can_load_operands(const Forming& group, Value node) const {
    const auto made = std::ranges::find_if(node->operands, [&](Value operand) { return is_made_by(operand, &group); });
    const Order order = position_of(*made).value().order();
    return std::ranges::all_of(node->operands, [&](Value operand) {
      if (operand->op != Op::broadcast || uniform_value(operand)) return true;
      return Layout::dense(operand->operands[0]->shape)
          .viewed(*operand)
          ->transposed(order)
          .reshaped(group.space)
          .has_value();
    });
  }

  // Why the node cannot join the group; empty if it can.
  std::string_view obstacle(const Forming& group, Value node, bool runs_last) const {
    if (group.leader != nullptr && group.leader->traits().updates) return "this kernel writes its result in place";
    if (group.leader != nullptr && !group.has_anchor())
      return group.leader->op == Op::call ? "this kernel is not written on tiles element-wise"
                                          : "this kernel only copies";
    if (group.loop != regions_.of(node)) return "it is inside a loop, and this kernel is not";
    if (group.is_read && !runs_last) return "it also needs a value that is computed later";
    if (usage_.needed(node) != usage_.needed(group.members[0])) return "a branch lies between them";
    if (!lines_up(group, node)) return "it reads the result broadcast, sliced or in another order";
    if (widens_stored_bytes(node)) return "its readers widen the bytes themselves";
    if (!fit_in_a_kernel(group.members, {node})) return "the kernel is at its size limit";
    if (group.has_anchor()) {
      if (node->op == Op::reduce) return "a reduction needs whole rows, which no one task of this kernel has";
      if (!can_load_operands(group, node)) return "it repeats an operand across axes that this kernel has merged";
      return belongs_with_reduction(group, node) ? "it is cheaper inside the reduction that follows" : "";
    }
    const bool reduces_otherwise =
        node->op == Op::reduce && (node->operands[0]->shape != group.space ||
                                   (!group.reduced.empty() && group.reduced != node->as<attr::Reduce>().axes));
    return reduces_otherwise ? "it reduces other axes" : "";
  }

  // Whether another group that the node reads can move into the node's own.
  bool can_merge(const Forming& source, const Forming& home, Value node) const {
    if (source.leader != nullptr || source.is_read || source.loop != home.loop || node->op != Op::elementwise ||
        !lines_up(source, node) || usage_.needed(source.members[0]) != usage_.needed(node) ||
        !fit_in_a_kernel(source.members, home.members))
      return false;
    if (!home.has_anchor() && source.space == home.space)
      return source.reduced.empty() || source.reduced == home.reduced;
    const bool counts = std::ranges::count(source.members, Op::iota, &Node::op) > 0;
    return source.reduced.empty() && !counts;
  }

  // Reductions over the same axes of the same tensor, as a norm's gradients have, then read it only once.
  void take_siblings(Forming* home, Value node) {
    for (const Value member : Values(home->members))
      for (const Value operand : member->operands) {
        if (operand->op == Op::broadcast || operand->shape != home->space || is_made_by(operand, home)) continue;
        const Value earlier = std::exchange(last_reduction_of_[operand], node);
        Forming* sibling = earlier != nullptr ? group_of_[earlier->id] : home;
        if (sibling == home || sibling->is_read || sibling->space != home->space || sibling->reduced != home->reduced ||
            sibling->loop != home->loop || usage_.needed(earlier) != usage_.needed(node) ||
            earlier->is_constant != node->is_constant || !fit_in_a_kernel(sibling->members, home->members))
          continue;
        merge(*sibling, home, node);
        home->turn = ++turns_;
      }
  }

  void merge(Forming& source, Forming* home, Value node) {
    for (const Value member : source.members) {
      positions_[member->id] = positions_[node->id];
      admit(home, member);
    }
    source.members.clear();
  }

  const Usage& usage_;
  Regions regions_;
  bool joins_, joins_siblings_;
  std::vector<size_t> recomputed_;
  std::deque<Forming> groups_;
  std::vector<Forming*> group_of_;
  std::vector<Layout> positions_;
  std::map<Value, Value> last_reduction_of_;  // by a tensor that its group reads
  size_t turns_ = 0;
};

}  // namespace

std::string name_of(Value value) { return value->origins.empty() ? "a node" : value->origins[0]; }

Fusion fuse(const Graph& graph, const Usage& usage, bool joins, bool recomputes) {
  Fuser fuser(graph, usage, joins, recomputes);
  for (const auto& node : graph.nodes)
    if (usage.needed(node.get()) != 0 && node->kind() != OpKind::source && !node->is_view()) fuser.add(node.get());
  Fusion fusion = std::move(fuser).finish();
  fusion.left_to_readers =
      recomputes ? find_left_to_readers(graph, usage, fusion.recomputed) : std::vector<bool>(graph.nodes.size());
  if (joins) find_prologues(usage, fusion);
  return fusion;
}

}  // namespace tegula::graph
