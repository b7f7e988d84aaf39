// The builder's core: interning nodes, guards, sources and branches.

#include "graph/ir/builder.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/shape.hpp"
#include "graph/ir/fold.hpp"
#include "ir/scalar.hpp"
#include "runtime/memory/buffer.hpp"
#include "runtime/queue/schedule.hpp"

namespace tegula::graph {
namespace {

// Later passes recurse along chains of views.
constexpr int view_chain_limit = 1000;

auto identity(const Node& node) {
  return std::tie(node.op, node.dtype, node.code, node.reduction, node.operands, node.numbers, node.shape, node.dims,
                  node.custom);
}

size_t hash_of(const Node& node) {
  auto hash = static_cast<size_t>(node.op);
  const auto mix = [&](size_t word) { hash = hash * 1000003 + word; };
  for (const Value operand : node.operands) mix(operand->id);
  for (const int64_t number : node.numbers) mix(number);
  for (const Dim& dim : node.dims) mix(dim.constant().value_or(-1));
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

Value Builder::add(Node node) {
  if (node.rank() > max_rank)
    refuse(ErrorKind::unsupported, "a tensor of rank {}; the limit is {}", node.rank(), max_rank);
  int views = 0;
  for (Value link = &node; link->is_view(); link = link->operands[0]) ++views;
  if (views > view_chain_limit)
    refuse(ErrorKind::unsupported, "more than {} rearrangements in a row", view_chain_limit);
  std::optional<Dims> elements = node.custom ? std::nullopt : fold(node);
  if (!elements) return intern(std::move(node));
  return intern({.op = Op::known, .dtype = node.dtype, .shape = node.shape, .dims = std::move(*elements)});
}

Value Builder::intern(Node node) {
  const size_t hash = hash_of(node);
  const auto [first, last] = by_hash_.equal_range(hash);
  const auto match = std::find_if(first, last, [&](auto& entry) { return identity(*entry.second) == identity(node); });
  Node* found = match != last && !node.data && node.op != Op::custom ? match->second : nullptr;
  if (found == nullptr) {
    node.id = graph_.nodes.size();
    node.is_constant = node.op != Op::input && constants(node.shape) && constants(node.dims) && node.op != Op::custom &&
                       std::ranges::all_of(node.operands, &Node::is_constant);
    found = graph_.nodes.emplace_back(std::make_unique<Node>(std::move(node))).get();
    if (!found->data) by_hash_.emplace(hash, found);
  }
  const bool is_new_origin = !origin_.empty() && (found->origins.empty() || found->origins.back() != origin_);
  if (is_new_origin && found->op != Op::known) found->origins.push_back(origin_);
  return found;
}

void Builder::output(std::string name, Value value, bool any_order) {
  graph_.outputs.push_back({std::move(name), value, any_order});
}

Dim Builder::symbol(const std::string& name) {
  const auto index = static_cast<size_t>(std::ranges::find(graph_.symbols, name) - graph_.symbols.begin());
  if (index == graph_.symbols.size()) graph_.symbols.push_back(name);
  return Dim::symbol(index, name);
}

void Builder::require(const Dim& holds, const std::string& need) {
  const Dim where_reached = maximum(holds, 1 - reached_);
  if (where_reached.bounds().low >= 1) return;
  const std::string message = fmt::format("{} needs {}", origin_.empty() ? "the model" : origin_, need);
  if (where_reached == 0) fail(ErrorKind::file, "{}", message);
  if (guarded_.insert(where_reached).second) graph_.guards.push_back({where_reached, message});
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
  if (value->op == Op::known) return value->dims;
  const std::optional<std::vector<Word>> words = words_of(value);
  return words ? std::optional(to_dims(*words)) : std::nullopt;
}

std::optional<std::vector<Word>> Builder::words_of(Value value) {
  if (value->data) return read_words(*value->data);
  return value->op == Op::known ? constants(value->dims) : std::nullopt;
}

Value Builder::input(std::string name, DType type, Dims shape) {
  require_extents(shape);
  const Value value =
      add({.op = Op::input, .dtype = type, .shape = std::move(shape), .numbers = {std::ssize(graph_.inputs)}});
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
  return add({.op = Op::constant, .dtype = data.dtype(), .shape = to_dims(data.shape()), .data = std::move(data)});
}

Value Builder::scalar(double value, DType type) {
  const Word word = float_word(value, f64);
  return known({ir::evaluate(ir::Opcode::cast, f64, type, {&word, 1})}, {}, type);
}

Value Builder::known(Dims elements, const Shape& shape, DType type) {
  if (std::ssize(elements) != element_count(shape))
    refuse(ErrorKind::file, "{} elements cannot have the shape {}", elements.size(), shape_text(shape));
  return add({.op = Op::known, .dtype = type, .shape = to_dims(shape), .dims = std::move(elements)});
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
    values.push_back(add({.op = Op::custom,
                          .dtype = type,
                          .shape = shape,
                          .operands = operands,
                          .numbers = {std::ssize(values), std::ssize(results)},
                          .custom = op}));
  }
  return values;
}

Value Builder::stand_in(Value like) {
  return add({.op = Op::input, .dtype = like->dtype, .shape = like->shape, .numbers = {-1 - std::ssize(graph_.nodes)}});
}

Value Builder::with_operands(Value node, Values operands) {
  Node copy = *node;
  copy.operands = std::move(operands);
  return add(std::move(copy));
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

Values Builder::branch(const Dim& condition, const std::function<Values()>& if_true,
                       const std::function<Values()>& if_false) {
  if (condition.is_constant()) return condition != 0 ? if_true() : if_false();
  const Dim outer = reached_;
  const std::string origin = origin_;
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
  origin_ = origin;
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
    results[index] =
        add({.op = Op::branch, .dtype = x->dtype, .shape = shape, .operands = {x, y}, .dims = {condition}});
  }
  return results;
}

}  // namespace tegula::graph
