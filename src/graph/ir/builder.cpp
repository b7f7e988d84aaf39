// The builder's core: interning nodes, guards, sources and branches.

#include "graph/ir/builder.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/shape.hpp"
#include "graph/ir/fold.hpp"
#include "graph/ir/origin_error.hpp"
#include "ir/scalar.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula::graph {
namespace {

// Later passes recurse along chains of views.
constexpr int view_chain_limit = 1000;

auto identity(const Node& node) { return std::tie(node.op, node.dtype, node.operands, node.attributes, node.shape); }

size_t hash_of(const Node& node) {
  auto hash = static_cast<size_t>(node.op);
  const auto mix = [&](size_t word) { hash = hash * 1000003 + word; };
  for (const Value operand : node.operands) mix(operand->id);
  for_each_field(node.attributes, [&]<class Field>(std::string_view /*name*/, const Field& field) {
    if constexpr (std::same_as<Field, int64_t>) mix(field);
    else if constexpr (std::same_as<Field, Dims>)
      for (const Dim& dim : field) mix(dim.constant().value_or(-1));
  });
  return hash;
}

std::vector<Word> read_words(const Buffer& data) {
  const size_t size = size_of(data.dtype());
  std::vector<std::byte> bytes(data.size() * size);
  data.copy_to(bytes.data());
  std::vector<Word> words;
  for (size_t at = 0; at < bytes.size(); at += size) words.push_back(read_word(&bytes[at], data.dtype()));
  return words;
}

}  // namespace

void Builder::throw_refusal(ErrorKind kind, const std::string& reason) const {
  throw OriginError(kind, std::string(origin()), origin().empty() ? "" : ": ", reason);
}

Value Builder::add(Node node) {
  if (node.rank() > max_rank)
    refuse(ErrorKind::unsupported, "a tensor of rank {}; the limit is {}", node.rank(), max_rank);
  int views = 0;
  for (Value link = &node; link->is_view(); link = link->operands[0]) ++views;
  if (views > view_chain_limit)
    refuse(ErrorKind::unsupported, "more than {} rearrangements in a row", view_chain_limit);
  if (std::optional<Dims> elements = fold(node))
    node = {Op::known, node.dtype, std::move(node.shape), {}, attr::Known{std::move(*elements)}};
  node.allows_tf32 = allows_tf32_;
  auto owned = std::make_unique<Node>(std::move(node));
  Node* const found = intern(owned);
  note_origins(*found);
  return found;
}

Node* Builder::intern(std::unique_ptr<Node>& node) {
  // Two of these differ even if they look alike. The results of a call must also stay together.
  constexpr Op distinct[] = {Op::constant, Op::blank, Op::call, Op::loop, Op::carried};
  if (std::ranges::count(distinct, node->op) > 0) return graph_.append(std::move(node));
  const size_t hash = hash_of(*node);
  const auto [first, last] = by_hash_.equal_range(hash);
  const auto match = std::find_if(first, last, [&](auto& entry) { return identity(*entry.second) == identity(*node); });
  if (match == last) return by_hash_.emplace(hash, graph_.append(std::move(node)))->second;
  match->second->allows_tf32 &= node->allows_tf32;
  return match->second;
}

void Builder::note_origins(Node& node) const {
  if (origin().empty() || node.op == Op::known) return;
  if (node.origins.empty() || node.origins.back() != origins_.back())
    node.origins.insert(node.origins.end(), origins_.begin(), origins_.end());
}

void Builder::output(std::string name, Value value, bool any_order, Dims strides) {
  graph_.outputs.push_back({std::move(name), value, any_order, std::move(strides)});
}

Dim Builder::symbol(const std::string& name) {
  const auto index = static_cast<size_t>(std::ranges::find(graph_.symbols, name) - graph_.symbols.begin());
  if (index == graph_.symbols.size()) graph_.symbols.push_back(name);
  return Dim::symbol(index, name);
}

void Builder::require(const Dim& holds, const std::string& need) {
  const Dim where_reached = maximum(holds, 1 - reached_);
  if (where_reached.bounds().low >= 1) return;
  const std::string subject(origin().empty() ? "the model" : origin());
  if (where_reached == 0) throw OriginError(ErrorKind::file, subject, " needs ", need);
  if (guarded_.insert(where_reached).second) graph_.guards.push_back({where_reached, subject + " needs " + need});
}

void Builder::require_type(Value x, DType type) const {
  if (x->dtype != type) refuse(ErrorKind::file, "operands must have one type, got {} and {}", type, x->dtype);
}

void Builder::require_extents(const Dims& shape) {
  for (const Dim& extent : shape)
    if (extent.bounds().low < 0) require(1 - less(extent, 0), "no negative extent in " + dims_text(shape));
}

Dim Builder::unify(const Dim& a, const Dim& b, const std::string& what) {
  if (a == b) return a;
  require(equal(a, b), fmt::format("equal {}, but has {} and {}", what, a.text(), b.text()));
  const auto complexity = [](const Dim& dim) { return std::pair(!dim.is_constant(), !dim.symbol_index()); };
  return complexity(b) < complexity(a) ? b : a;
}

Dims Builder::broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() < b.size() ? b : a;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    result[result.size() - back] = broadcast_extent(x, y);
    if (x == y || x == 1 || y == 1) continue;
    require(maximum(equal(x, y), maximum(equal(x, 1), equal(y, 1))),
            fmt::format("shapes that broadcast together, but has {} and {}", dims_text(a), dims_text(b)));
  }
  return result;
}

size_t Builder::axis_of(int64_t axis, size_t rank) const {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) refuse(ErrorKind::file, "axis {} is outside a tensor of rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

std::optional<Dims> Builder::dims_of(Value value) {
  if (is_float(value->dtype)) return std::nullopt;
  if (value->op == Op::known) return value->elements();
  const std::optional<std::vector<Word>> words = words_of(value);
  return words ? std::optional(to_dims(*words)) : std::nullopt;
}

std::optional<std::vector<Word>> Builder::words_of(Value value) {
  if (value->op == Op::constant) return read_words(value->as<attr::Constant>().data.value());
  return value->op == Op::known ? constants(value->elements()) : std::nullopt;
}

Value Builder::input(std::string name, DType type, Dims shape, Dims strides) {
  require_extents(shape);
  const Value value = add({.op = Op::input,
                           .dtype = type,
                           .shape = std::move(shape),
                           .attributes = attr::Input{std::ssize(graph_.inputs), std::move(strides)}});
  graph_.inputs.push_back({std::move(name), value});
  return value;
}

Value Builder::constant(Buffer data) {
  if (data.size() <= fold_limit) return known(to_dims(read_words(data)), data.shape(), data.dtype());
  // The planner reads it in place, by strides, but a user's buffer may be packed, on a device, or still being written.
  runtime::wait_to_read(data);
  if (runtime::state_of(data).panel != 0) {
    Buffer plain = runtime::allocate(data.shape(), data.dtype());
    data.copy_to(runtime::state_of(plain).data);
    data = std::move(plain);
  }
  return add({.op = Op::constant,
              .dtype = data.dtype(),
              .shape = to_dims(data.shape()),
              .attributes = attr::Constant{std::move(data)}});
}

Value Builder::scalar(double value, DType type) {
  const Word word = float_word(value, f64);
  return known({ir::evaluate(ir::Opcode::cast, f64, type, {&word, 1})}, {}, type);
}

Value Builder::known(Dims elements, const Shape& shape, DType type) {
  if (std::ssize(elements) != element_count(shape))
    refuse(ErrorKind::file, "{} elements cannot have the shape {}", elements.size(), shape_text(shape));
  return add({.op = Op::known, .dtype = type, .shape = to_dims(shape), .attributes = attr::Known{std::move(elements)}});
}

Value Builder::iota(const Dim& count) {
  require_extents({count});
  const std::optional<int64_t> fixed = count.constant();
  if (!fixed || *fixed < 0 || *fixed > fold_limit) return add({.op = Op::iota, .dtype = i64, .shape = {count}});
  Dims elements;
  for (int64_t index = 0; index < *fixed; ++index) elements.emplace_back(index);
  return known(elements, {*fixed});
}

Values Builder::custom(const std::shared_ptr<const Custom>& op, const Values& operands,
                       const std::vector<std::pair<DType, Dims>>& results) {
  Values values;
  for (const auto& [type, shape] : results) {
    require_extents(shape);
    values.push_back(add({Op::call, type, shape, operands, attr::Call{op, std::ssize(values), std::ssize(results)}}));
  }
  return values;
}

Value Builder::blank(DType type, Dims shape) {
  require_extents(shape);
  return add({Op::blank, type, std::move(shape)});
}

// Blanks are never merged, and so anchors that have them are not either.
Value Builder::anchor_with_side(const kernels::Family& family, Values operands, DType type, Dims shape, DType side_type,
                                Dims side_shape) {
  for (const Value earlier : anchors_with_sides_)
    if (earlier->as<attr::Anchor>().family == family &&
        std::equal(operands.begin(), operands.end(), earlier->operands.begin()))
      return earlier;
  operands.push_back(blank(side_type, std::move(side_shape)));
  return anchors_with_sides_.emplace_back(anchor(family, std::move(operands), type, std::move(shape)));
}

Value Builder::written(Value anchor, size_t side_result) {
  const Value blank = anchor->operands[anchor->operands.size() - anchor->traits().side_results + side_result];
  return add({Op::written, blank->dtype, blank->shape, {anchor, blank}});
}

Value Builder::stand_in(Value like) {
  return add({.op = Op::input,
              .dtype = like->dtype,
              .shape = like->shape,
              .attributes = attr::Input{-1 - std::ssize(graph_.nodes)}});
}

Value Builder::anchor(kernels::Family family, Values operands, DType type, Dims shape, Dims pads) {
  const Op op = op_of(family);
  return add({op, type, std::move(shape), std::move(operands), attr::Anchor{std::move(family), std::move(pads)}});
}

Value Builder::composite(Op op, Attributes attributes, Values operands, DType type, Dims shape) {
  return add({op, type, std::move(shape), std::move(operands), std::move(attributes)});
}

// The new operands may be views, which some ops see through.
Value Builder::with_operands(Value node, Values operands) {
  if (node->is_view()) return viewed_as(operands[0], node);
  if (node->op == Op::elementwise)
    return add_elementwise(node->as<attr::Elementwise>(), node->dtype, std::move(operands));
  return add({node->op, node->dtype, node->shape, std::move(operands), node->attributes});
}

Values Builder::nodes_since(Value first, Value last) const {
  std::set<Value> needed = {last};
  Values nodes;
  for (size_t id = last->id + 1; id-- > first->id;) {
    if (!needed.contains(graph_.nodes[id].get())) continue;
    nodes.push_back(graph_.nodes[id].get());
    needed.insert(nodes.back()->operands.begin(), nodes.back()->operands.end());
  }
  return {nodes.rbegin(), nodes.rend()};
}

size_t Builder::uses(Value value) const {
  const auto found = uses_.find(value);
  return found != uses_.end() ? found->second : 0;
}

Values Builder::branch(const Dim& condition, const std::function<Values()>& if_true,
                       const std::function<Values()>& if_false) {
  if (condition.is_constant()) return condition != 0 ? if_true() : if_false();
  const Dim outer = reached_;
  const std::vector<std::string> origins = origins_;
  Values results, others;
  try {
    reached_ = minimum(outer, condition);
    results = if_true();
    reached_ = minimum(outer, 1 - condition);
    others = if_false();
  } catch (...) {
    reached_ = outer;  // the importer may go on with other nodes
    throw;
  }
  reached_ = outer;
  origins_ = origins;
  if (results.size() != others.size())
    refuse(ErrorKind::file, "the branches give {} and {} results", results.size(), others.size());
  for (size_t index = 0; index < results.size(); ++index) {
    const Value x = results[index];
    const Value y = others[index];
    if (x == y) continue;
    require_type(y, x->dtype);
    if (x->rank() != y->rank())
      refuse(ErrorKind::unsupported, "branches whose results have ranks {} and {}", x->rank(), y->rank());
    Dims shape;
    for (size_t axis = 0; axis < x->rank(); ++axis) shape.push_back(select(condition, x->shape[axis], y->shape[axis]));
    results[index] = add({Op::branch, x->dtype, shape, {x, y}, attr::Branch{condition}});
  }
  return results;
}

}  // namespace tegula::graph
