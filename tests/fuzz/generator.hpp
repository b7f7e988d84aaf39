#pragma once

// Draws a random kernel while it is being traced. One seed always makes the same draws.

#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "case.hpp"
#include "tegula/async.hpp"
#include "tegula/control.hpp"

namespace tegula::fuzz {

inline constexpr double unbounded = std::numeric_limits<double>::infinity();
inline constexpr int64_t widest_alignment = 128;  // of any chip

// A float tile with a finite `bound` holds only integers, none larger than it. Other types need no bound.
struct Value {
  Tile tile;
  double bound = unbounded;
};

// A view, with roughly its extents. Whatever is stored in it must keep its bound.
struct Place {
  View view;
  Shape extents;
  double bound = unbounded;
  bool writable = false;
  std::optional<Space> space = Space::global;  // none if it is on chip, and may start where no copy can
};

// Thrown when the kernel wants an argument that it was not traced with. It is then traced again, with one more.
struct ArgumentAdded {};

class Generator {
 public:
  Generator(Case& test, const std::vector<detail::Traced>& parameters)
      : case_(test), parameters_(parameters), random_(test.seed) {}

  void kernel();

 private:
  // Tells apart the `count` tasks, or the `count` times that a statement may run.
  struct Instance {
    Tile number;
    int64_t count = 1;
  };

  // What the code being drawn can refer to. Deques, because to move a Tile is to make another variable.
  struct Scope {
    std::deque<Value> variables;  // an assignment must keep the bound
    std::deque<Value> constants;  // are never assigned
    std::deque<Tile> indices;
    std::deque<Place> places;
    std::deque<Instance> instances;  // first the task, then one for each loop
    bool in_function = false;        // which cannot reach the kernel's arguments
  };

  // case.cpp
  const detail::Traced& argument(const Argument& wanted);
  Place buffer(const Argument& wanted);
  Place new_input(DType type, const Shape& extents, bool small, bool packed = false);
  Place new_state(DType type, const Shape& extents, bool small);
  Place own_part(const Place& place);
  Tile scalar_argument(DType type, Word word);
  bool part(const std::function<void()>& draw);
  void nested(const std::function<void()>& draw);
  DType any_type();
  DType number_type();
  int64_t any_extent();
  Shape any_shape(size_t rank, int64_t most_elements = 600);
  Shape any_shape();

  // statements.cpp
  void phase();
  void task_body(const Tile& task, int64_t tasks);
  void tiled_phase();
  void statements(int depth);
  void statement(int depth);
  void declare();
  Tile assignable(const Value& variable, const Value& value) const;
  void assign();
  void masked_assign();
  void swap();
  View own_output(DType type, const Shape& extents);
  void observe(const Value& value, std::optional<ir::Opcode> approximates = {});
  void approximate();
  int any_stages();
  void loop(int depth);
  void sweep(int depth);
  void while_loop(int depth);
  void in_loop(const Tile& trip, int64_t most_trips, const std::function<void()>& draw);
  void branch(int depth);
  void report();
  Value call(DType type, const Shape& shape, int depth);

  // accesses.cpp
  Tile number(int64_t value);
  Tile index(int64_t low, int64_t high);
  std::vector<Tile> position(const Place& place, const Shape& shape);
  std::vector<Tile> index_tiles(const Place& place, const Shape& shape, int depth);
  Place derive(const Place& place, bool for_writing);
  Place view_of(const Place& place, size_t least_rank, bool for_writing);
  Place readable(DType type, const Shape& shape);
  Place writable();
  Place new_scratch(DType type, const Shape& shape, bool small);
  Shape extents_around(const Shape& shape);
  Value padded_load(const Place& place, const std::vector<Tile>& at, const Shape& shape);
  Value loaded(DType type, const Shape& shape);
  Value gathered(DType type, const Shape& shape, int depth);
  Value in_bounds(const Shape& shape);
  Value storable(const Place& place, const Shape& shape, int depth);
  void store_somewhere();
  void overwrite_after_load();
  void scatter_somewhere();
  void add_across_tasks();

  // asynchrony.cpp
  bool has(Space space) const;
  bool can_copy(std::optional<Space> to, std::optional<Space> from) const;
  Space private_space();
  Place empty_scratch(DType type, const Shape& shape, double bound, Space space);
  Shape shape_around(const Shape& extents);
  void explicit_statement(int depth);
  void finish(const Token& token, int depth);
  void copy_in(int depth);
  void copy_out(int depth);
  void copy_somewhere();
  void in_async(const Value& variable, const std::function<void()>& draw);
  void compute_async(int depth);
  void ring(int depth);
  void gang_phase();
  void exchange();

  // expressions.cpp
  Value expression(DType type, const Shape& shape, int depth);
  Value small_expression(DType type, const Shape& shape, int depth);
  Value operation(DType type, const Shape& shape, int depth);
  Value leaf(DType type, const Shape& shape);
  Value literal(DType type, const Shape& shape);
  Shape narrowed(const Shape& shape);
  Value unary(const Value& a);
  Value binary(const Value& a, const Value& b);
  Value comparison(const Shape& shape, int depth);
  Value reinterpreted(DType type, const Shape& shape, int depth);
  Value rearranged(DType type, const Shape& shape, int depth);
  Value reduced(DType type, const Shape& shape, int depth);
  Tile loose_zeros(const Tile& tile) const;
  Tile fixed_zeros(const Tile& tile) const;

  // scalars.cpp
  struct Stream {
    struct Variable {
      Tile tile, companion;
      size_t way;
    };

    int64_t length;
    std::deque<Place> places = {};  // of one axis; they may overlap
    std::deque<Tile> indices = {};  // first the loop's
    std::deque<Variable> variables = {};
  };
  Tile subscript(const Stream& stream);
  Value scalar(const Stream& stream, DType type, int depth);
  Tile condition(const Stream& stream);
  void update(const Stream& stream, Tile& variable, Tile& companion, size_t way);
  void scalar_statement(Stream& stream, int depth);
  void scalar_loop();
  void cooperate(const Shape& group, const Tile& position);
  void items_phase();

  // products.cpp
  struct Factor;
  Factor factor(DType type, const Shape& extents, const Shape& shape, bool is_second);
  Tile exchange_elements(const Tile& tile);
  Tile factor_tile(const Factor& factor, const std::vector<Tile>& at);
  Value product(DType type, const Shape& shape, const std::vector<Tile>& at, const Shape& extents);
  Value scaled_product(const Shape& shape, const std::vector<Tile>& at, const Shape& extents);
  Value accumulated(DType type, const Shape& shape);

  Case& case_;
  const std::vector<detail::Traced>& parameters_;
  Random random_;
  size_t arguments_used_ = 0;
  Scope kernel_scope_;
  Scope* scope_ = &kernel_scope_;
  std::deque<Place> inputs_;                // nothing ever writes them
  std::deque<std::vector<Place>> written_;  // by allocation; the first axis is the task
  std::map<Space, int64_t> hand_placed_;    // where the phase's next scratch with an address goes
  bool prefers_small_ = false;
  bool avoids_splits_ = false;
  bool is_explicit_ = false;    // whether the kernel may order anything itself
  bool only_computes_ = false;  // in an async
  bool in_gang_ = false;
  bool in_items_ = false;
  bool in_called_function_ = false;
  int64_t most_instances_ = 40;
};

Tile constant_tile(Word word, DType type);
Value converted(const Value& value, DType type);
// The value itself if it keeps the bound, else small integers made from it.
Value within(const Value& value, double bound);
Shape with_axis(Shape shape, size_t axis, int64_t extent);

}  // namespace tegula::fuzz
