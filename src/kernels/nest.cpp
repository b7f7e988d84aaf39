#include "kernels/nest.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "tegula/reports.hpp"

namespace tegula::kernels {
namespace {

constexpr int64_t line = 16;

void no_earlier_stages() {}

struct Band {
  Tile first, count;
  Tile in_scratch = int64_t{0};  // where it starts in the window's operand
};

// Along the leading axes; the others stay whole.
View narrowed(const View& view, At at, At shape) {
  for (auto axis = static_cast<int>(at.size()); axis < view.rank(); ++axis) {
    at.emplace_back(int64_t{0});
    shape.push_back(view.extent(axis));
  }
  return view.slice(at, shape);
}

class Task {
 public:
  Task(const Nest& nest, const std::vector<View>& arguments, At outer) : nest_(nest), outer_(std::move(outer)) {
    auto next = arguments.begin();
    for (const Nest::Stage& stage : nest.stages) {
      arguments_.emplace_back(next, next + std::ssize(stage.arguments));
      next += std::ssize(stage.arguments);
    }
    for (size_t index = 0; index < nest.scratches.size(); ++index) {
      Shape shape = nest.shape_of(index);
      if (nest.images) shape.insert(shape.begin(), 1);
      scratches_.push_back(Scratch(shape, nest.scratches[index].type, Space::cluster));
    }
    if (nest.window) write_borders(*nest.window);
  }

  void run(const Band& band, const Tile& continues, const Loops& loops, const StageBody& body) const {
    const Band ahead = nest_.window ? advance(*nest_.window, band, continues) : band;
    for (size_t index = 0; index < nest_.stages.size(); ++index) {
      const Nest::Stage& stage = nest_.stages[index];
      const Band& own = nest_.runs_ahead(index) ? ahead : band;
      std::vector<View> views;
      for (size_t argument = 0; argument < stage.arguments.size(); ++argument)
        views.push_back(seen(index, argument, own));
      // Only a window over all the rows of an image needs padding.
      if (stage.arguments[1].part != Nest::Part::batch)
        body(index, views, {int64_t{0}, int64_t{0}}, loops, no_earlier_stages);
      else body(index, views, {stage.pad[0] - own.first * stage.stride, stage.pad[1]}, loops, no_earlier_stages);
    }
  }

  // Of the first `count` stages. Each matmul's prologue is all that comes before it.
  void stream(size_t count, const Tile& task, const Tile& rows, const StageBody& body) const {
    if (count == 0) return;
    const size_t stage = count - 1;
    const bool is_whole = stage < nest_.prologue;
    const EarlierStages earlier = [&] { stream(stage, task, rows, body); };
    const Loops own_tile = [&](const At& /*grid*/, const Visit& visit) { visit({int64_t{0}, task}); };
    std::vector<View> views;
    for (const Nest::Argument& argument : nest_.stages[stage].arguments) {
      const Tile count_of_rows = argument.is_stored_once ? select(task == 0, rows, int64_t{0}) : rows;
      views.push_back(argument.part == Nest::Part::scratch && nest_.scratches[argument.scratch].maker >= nest_.prologue
                          ? own_columns(argument.scratch, task, rows)
                          : seen(stage, views.size(), {int64_t{0}, count_of_rows}));
    }
    if (is_whole) earlier();
    body(stage, views, {int64_t{0}, int64_t{0}}, is_whole ? in_turn : own_tile, is_whole ? no_earlier_stages : earlier);
  }

  void run_own_stages(const Tile& task, const StageBody& body) const {
    for (size_t stage = 0; stage < nest_.stages.size(); ++stage)
      when(task == nest_.stages[stage].task,
           [&] { body(stage, arguments_[stage], {int64_t{0}, int64_t{0}}, in_turn, no_earlier_stages); });
  }

 private:
  // The scratch holds only the task's own tile, so the view starts before it.
  View own_columns(size_t scratch, const Tile& task, const Tile& rows) const {
    const int64_t width = nest_.scratches[scratch].row.back();
    return scratches_[scratch].slice({0, task * -width}, {rows, (task + 1) * width});
  }

  bool is_window(size_t stage) const { return nest_.window && nest_.window->stage == stage; }

  Tile rows_under(const Nest::Window& window, const Band& band) const {
    return (band.count - 1) * nest_.stages[window.stage].stride + window.reach;
  }

  View seen(size_t stage, size_t index, const Band& band) const {
    const auto& [part, scratch, padded, is_stored_once] = nest_.stages[stage].arguments[index];
    View view = arguments_[stage][index];
    if (part == Nest::Part::whole) return view;
    if (part == Nest::Part::scratch)
      return in_scratch(stage, scratch, band, padded ? view.extent(-1) : scratches_[scratch].extent(-1));
    At at, shape;
    if (nest_.images) {
      at.push_back(outer_[0]);
      shape.emplace_back(int64_t{1});
    } else {
      for (const Tile& position : outer_) view = view[position];
    }
    if (part == Nest::Part::band) {
      at.push_back(band.first);
      shape.push_back(band.count);
    }
    return narrowed(view, at, shape);
  }

  View in_scratch(size_t stage, size_t scratch, const Band& band, const Tile& columns) const {
    const View& memory = scratches_[scratch];
    if (!nest_.images) return memory.slice({0, 0}, {band.count, columns});
    if (!nest_.window || scratch != nest_.window->scratch)
      return memory.slice({0, 0, 0, 0}, {1, band.count, memory.extent(2), columns});
    if (is_window(stage))
      return memory.slice({0, 0, 0, 0}, {1, rows_under(*nest_.window, band), memory.extent(2), columns});
    return memory.slice({0, band.in_scratch, nest_.stages[nest_.window->stage].pad[1], 0},
                        {1, band.count, nest_.scratches[scratch].row[0], columns});
  }

  void write_borders(const Nest::Window& window) const {
    const Shape shape = nest_.shape_of(window.scratch);
    const int64_t left = nest_.stages[window.stage].pad[1], right = left + nest_.scratches[window.scratch].row[0];
    const View memory = scratches_[window.scratch][0];
    for (const auto& [first, count] : {std::pair(int64_t{0}, left), std::pair(right, shape[1] - right)})
      if (count > 0)
        store(memory, {0, first, 0},
              broadcast(identity_of(window.border, memory.dtype()), {shape[0], count, shape[2]}));
  }

  // Gets the window's operand ready for a band, but for the rows that it returns.
  Band advance(const Nest::Window& window, const Band& band, const Tile& continues) const {
    const Nest::Stage& stage = nest_.stages[window.stage];
    const Shape shape = nest_.shape_of(window.scratch);
    const View memory = scratches_[window.scratch][0];
    const Tile kept = select(continues, Tile(window.reach - stage.stride), Tile(int64_t{0}));
    for (const Tile& row : range(kept))
      for (const Tile& column : range(shape[1]))
        for (const Tile& channel : range(0, shape[2], line))
          store(memory, {row, column, channel},
                load(memory, {row + nest_.tallest_band * stage.stride, column, channel}, {line}));

    const Tile top = band.first * stage.stride - stage.pad[0], end = rows_under(window, band);
    const Tile first = minimum(maximum(-top, kept), end);
    const Tile last = minimum(maximum(arguments_[window.stage][1].extent(1) - top, first), end);
    for (const Tile& row : range(kept, end))
      when((row < first) | (row >= last), [&] {
        store(memory, {row, 0, 0}, broadcast(identity_of(window.border, memory.dtype()), {shape[1], shape[2]}));
      });
    return {top + first, last - first, first};
  }

  const Nest& nest_;
  At outer_;
  std::vector<std::vector<View>> arguments_;
  std::vector<View> scratches_;
};

}  // namespace

int64_t Nest::rows_of(size_t stage) const {
  return window && stage < window->stage ? (tallest_band - 1) * stages[window->stage].stride + window->reach
                                         : tallest_band;
}

// Rows start on cache lines, and do not lie a large power of two apart.
Shape Nest::shape_of(size_t scratch) const {
  Shape shape = scratches[scratch].row;
  shape.back() = round_up(shape.back(), line);
  if (shape.back() % (16 * line) == 0) shape.back() += line;
  if (window && window->scratch == scratch) shape[0] = window->width;
  shape.insert(shape.begin(), rows_of(scratches[scratch].maker));
  return shape;
}

void run_nest(const Nest& nest, const Division<Tile>& division, const std::vector<View>& arguments,
              const StageBody& body) {
  if (nest.tasks == Nest::Tasks::in_turn)
    return as_tasks({division.parts}, [&](const At& at) { Task(nest, arguments, {}).run_own_stages(at[0], body); });
  const View& space = arguments[arguments.size() - nest.stages.back().arguments.size()];
  const Tile rows = space.extent(nest.outer);
  if (nest.tasks == Nest::Tasks::streams)
    return as_tasks({division.parts},
                    [&](const At& at) { Task(nest, arguments, {}).stream(nest.stages.size(), at[0], rows, body); });
  if (!nest.scratches.empty()) require(division.band <= nest.tallest_band, "a band fits in the nest's scratches");
  At grid;
  for (int axis = 0; axis < nest.outer; ++axis) grid.push_back(space.extent(axis));
  grid.push_back((rows + division.strip - 1) / division.strip);
  grid.push_back(division.parts);
  as_tasks(grid, [&](const At& at) {
    const Task task(nest, arguments, {at.begin(), at.begin() + nest.outer});
    const Tile first = at[nest.outer] * division.strip, end = minimum(first + division.strip, rows);
    const Loops loops = nest.tasks == Nest::Tasks::side_by_side ? share_in_turn(at.back(), division.parts) : in_turn;
    for (const Tile& row : range(first, end, division.band))
      task.run({row, minimum(division.band, end - row)}, row > first, loops, body);
  });
}

}  // namespace tegula::kernels
