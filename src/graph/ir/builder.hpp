#pragma once

// Builds a graph. Every function checks its operands, folds what depends only on shapes and small constants, and reuses
// an equal node if there is one. It also keeps views in one canonical form. It changes no formula: that is for the
// passes.
//
// Ill-formed operands throw a `file` error, and what the core cannot do an `unsupported` one; both messages start with
// the origin. What depends on the inputs' extents becomes a guard. A negative axis counts from the last.

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/error.hpp"
#include "graph/ir/graph.hpp"

namespace tegula::graph {

class Builder {
 public:
  // Names the file's node that is being imported, as messages and `explain` should: "Conv 'stem'".
  void set_origin(std::string origin) { origins_ = {std::move(origin)}; }
  // Of what a pass builds in place of several nodes.
  void set_origins(std::vector<std::string> origins) { origins_ = std::move(origins); }
  // Sets Node::allows_tf32 for the nodes that follow.
  void allow_tf32(bool allows) { allows_tf32_ = allows; }
  void output(std::string name, Value value, bool any_order = false, Dims strides = {});
  Graph finish() && { return std::move(graph_); }

  // ---- Shapes

  // The same name gives the same symbol. Each must be an extent of some input.
  Dim symbol(const std::string& name);
  // `holds` is a condition. `need` completes "<origin> needs ...".
  void require(const Dim& holds, const std::string& need);
  // Requires them to be equal, and gives the simpler. `what` completes "<origin> needs equal ...".
  Dim unify(const Dim& a, const Dim& b, const std::string& what);
  // NumPy's rule. A symbolic extent may turn out to be 1.
  Dims broadcast_shapes(const Dims& a, const Dims& b);
  // Checks the axis, and makes it non-negative.
  size_t axis_of(int64_t axis, size_t rank) const;
  // The elements of an integer or boolean tensor, in row-major order, if they depend on nothing but shapes.
  static std::optional<Dims> dims_of(Value value);
  // The elements of a constant of any type, if it came from `constant` or is small enough to have been folded.
  static std::optional<std::vector<Word>> words_of(Value value);

  // ---- Sources

  // Each extent is a constant or a symbol. Any strides are positive, and give each element a place of its own.
  Value input(std::string name, DType type, Dims shape, Dims strides = {});
  // Keep no copy of the buffer, so that it is freed once it has been packed.
  Value constant(Buffer data);
  // Of rank 0; `value` is converted to the type.
  Value scalar(double value, DType type);
  // An integer or boolean tensor of these elements. `Shape` is known(x->shape, {rank}).
  Value known(Dims elements, const Shape& shape, DType type = i64);
  // 0, 1, ... count - 1, as i64.
  Value iota(const Dim& count);

  // ---- Arithmetic

  // Any element-wise or maths op of ir/ops.def but `cast` and `bitcast`, with NumPy's broadcasting. The operands
  // have one type, but for a select's mask.
  Value elementwise(ir::Opcode code, Values operands);
  Value cast(Value x, DType type, bool is_loose = false);
  // No axes reduce nothing; `argmax` takes exactly one. An empty reduction gives the identity.
  Value reduce(Reduction reduction, Value x, const std::vector<int64_t>& axes, bool keep_axes);
  // The sum divided by the count.
  Value mean(Value x, const std::vector<int64_t>& axes, bool keep_axes);
  // Inclusive sums along the axis.
  Value scan(Value x, int64_t axis);

  // ---- Rearranging

  // The shape is final: the caller resolves -1, with floor_div. The counts are required to be equal.
  Value reshape(Value x, Dims shape);
  // Axis d of the result is axis order[d] of `x`.
  Value transpose(Value x, const std::vector<int64_t>& order);
  // Elements start, start + step... along the axis, `count` in all. The caller has clamped them to lie inside. The step
  // may be negative.
  Value slice(Value x, int64_t axis, const Dim& start, const Dim& count, int64_t step = 1);
  // `count` windows of `size` elements along the last axis. The caller has made sure that they lie inside.
  Value unfold(Value x, const Dim& count, int64_t size, int64_t step);
  // To exactly this shape, which may have more axes. To broadcast both ways, pass it through `broadcast_shapes` first.
  Value broadcast(Value x, const Dims& shape);
  // What a view node does to its operand, done to `x`, which has that operand's shape.
  Value viewed_as(Value x, Value view);
  Value concatenate(Values parts, int64_t axis);
  // Adds copies of `fill`, which has one element, before and after each axis. A negative amount crops.
  Value pad(Value x, const Dims& before, const Dims& after, Value fill);
  // The op of this name. The mask broadcasts to `past`, and `extent` is at least its own.
  Value extend(Value past, int64_t axis, const Dim& extent, Value kept, Value only_appends);
  // NumPy's `take`: the axis is replaced by those of `indices`. A negative index counts from the end; one out of range
  // is a fault when the model runs.
  Value gather(Value data, Value indices, int64_t axis);

  // ---- Matmuls and windows

  // NumPy's `matmul`: batch axes broadcast, and either operand may have rank 1. The result has the operands' type,
  // unless a `wider` one is given: i32 for bytes, each with or without signs, or f32 for 16-bit floats.
  Value matmul(Value a, Value b, std::optional<DType> wider = {});
  // The product of `a`, [..., K], and weights of a few bits: the later operands that the family describes.
  Value block_scaled_matmul(const kernels::BlockScaledMatmul& family, Value a, const Values& weights);
  // `x` is [images, channels, spatial...] and `weights` [outputs, channels / groups, window...], with 1 or 2 spatial
  // axes. Add a bias to the result.
  Value convolution(Value x, Value weights, int64_t groups, const std::vector<WindowAxis>& window,
                    std::optional<DType> wider = {});
  // The sum or the maximum of each window of `x`, [images, channels, spatial...], with any number of spatial axes. For
  // an average, divide by the same sum over ones of shape [1, 1, spatial...].
  Value pool(Reduction reduction, Value x, std::vector<WindowAxis> window);

  // ---- Ops whose operands the caller has checked, as ops.def describes them

  Value anchor(kernels::Family family, Values operands, DType type, Dims shape, Dims pads = {});
  Value blank(DType type, Dims shape);
  // With a blank after the operands, for its one side result. The same arguments give the same anchor.
  Value anchor_with_side(const kernels::Family& family, Values operands, DType type, Dims shape, DType side_type,
                         Dims side_shape);
  Value written(Value anchor, size_t side_result);
  Value composite(Op op, Attributes attributes, Values operands, DType type, Dims shape);
  // The same op on other operands of the same types and shapes.
  Value with_operands(Value node, Values operands);

  // ---- Users' operators

  // With NumPy's broadcasting.
  Value custom_elementwise(std::shared_ptr<const Custom> op, Values operands, DType result);
  Values custom(const std::shared_ptr<const Custom>& op, const Values& operands,
                const std::vector<std::pair<DType, Dims>>& results);

  // ---- Differentiating

  // A value like this one, of which nothing else is known. Nothing that is built on it may reach an output.
  Value stand_in(Value like);
  // In order, `last` and what it is made from, but for nodes that are older than `first`.
  Values nodes_since(Value first, Value last) const;

  // ---- Rewriting

  // How many operands and outputs the value was, in the graph that a pass is rewriting. 0 for one that the pass built.
  size_t uses(Value value) const;

  // ---- Control

  // Builds only the chosen arm if the condition is constant. Otherwise builds both, whose results must agree in number,
  // type and rank; an arm's guards then hold, and its kernels run, only when it is chosen.
  Values branch(const Dim& condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false);

  // Starts a loop of at most so many iterations. Until `end_loop`, guards need hold only if there are any.
  Value begin_loop(const Dim& iterations);
  Value carry(Value head, Value first);
  // `next` has, for each of the carried values, one of its type and shape. Gives the values after the loop.
  Values end_loop(Value head, Value goes_on, const Values& carried, const Values& next);

  // Runs `build`, and gives up all the guards and loops that it began if it throws, or returns false.
  bool attempt(const std::function<bool()>& build);
  // Whether the value is an input that has a symbol in common with another.
  bool shares_a_symbol(Value value) const;
  size_t guard_count() const { return graph_.guards.size(); }

 private:
  friend class Rewriter;

  template <class... Arguments>
  [[noreturn]] void refuse(ErrorKind kind, fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
    throw_refusal(kind, fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  [[noreturn]] void throw_refusal(ErrorKind kind, const std::string& reason) const;
  std::string_view origin() const { return origins_.empty() ? std::string_view() : origins_[0]; }
  // Folds the node if it can, and then interns it.
  Value add(Node node);
  // Gives an equal node if there is one. Otherwise it moves this one into the graph.
  Node* intern(std::unique_ptr<Node>& node);
  void note_origins(Node& node) const;
  void require_type(Value x, DType type) const;
  void require_extents(const Dims& shape);
  Value add_elementwise(attr::Elementwise attributes, DType type, Values operands);
  // `x` with the extent that it is required to have along the axis.
  Value with_extent(Value x, size_t axis, const Dim& extent, const std::string& what);
  attr::Window checked_window(Value x, const std::vector<WindowAxis>& window);

  Graph graph_;
  std::unordered_multimap<size_t, Node*> by_hash_;
  struct Precedes {
    bool operator()(const Dim& a, const Dim& b) const { return order(a, b) < 0; }
  };
  std::set<Dim, Precedes> guarded_;
  Values anchors_with_sides_;
  std::vector<std::string> origins_;
  bool allows_tf32_ = false;
  std::unordered_map<Value, size_t> uses_;
  Dim reached_ = 1;                                // whether the arm being built is chosen
  std::vector<std::pair<Value, Dim>> open_loops_;  // each head, with what `reached_` was before it
};

}  // namespace tegula::graph
