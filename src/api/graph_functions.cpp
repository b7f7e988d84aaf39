// The caller is another language, and only what the public headers declare can leave the library. So each function has
// a row in one table, and its C++ signature says how its arguments are read and its result is passed back.

#include "api/graph_functions.hpp"

#include <algorithm>
#include <tuple>

#include "graph/autodiff/autodiff.hpp"
#include "graph/ir/text.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/extents.hpp"
#include "graph/ops/indexing.hpp"
#include "graph/ops/maths.hpp"
#include "graph/ops/normalisations.hpp"
#include "graph/ops/windows.hpp"

namespace tegula::api {
namespace {

namespace ops = graph::ops;
using detail::GraphArgument;
using graph::Builder;
using graph::Dim;
using graph::Dims;
using graph::Reduction;
using graph::Value;
using graph::WindowAxis;
using ops::Integers;
using ops::Tensor;
using List = std::vector<GraphArgument>;
using Window = std::vector<WindowAxis>;

// ---- Arguments and results

template <class T, template <class...> class Template>
constexpr bool is_instance = false;
template <template <class...> class Template, class... Parameters>
constexpr bool is_instance<Template<Parameters...>, Template> = true;

// One call's arguments.
class Arguments {
 public:
  Arguments(OpenGraph& open, std::string_view function, const List& given)
      : open_(open), function_(function), rest_(given) {}

  // A parameter that is the builder takes none of them.
  template <class Parameter>
  decltype(auto) next() {
    if constexpr (std::same_as<Parameter, Builder&>) {
      return (open_.builder);
    } else {
      check(!rest_.empty());
      return read<std::decay_t<Parameter>>(std::exchange(rest_, rest_.subspan(1)).front());
    }
  }

  void check_all_read() const { check(rest_.empty()); }

 private:
  void check(bool fits) const {
    if (!fits) fail(ErrorKind::argument, "the arguments do not fit the function '{}'", function_);
  }

  template <class T>
  const T& as(const GraphArgument& given) const {
    check(std::holds_alternative<T>(given));
    return std::get<T>(given);
  }

  template <class T>
  T found(std::optional<T> named) const {
    check(named.has_value());
    return *named;
  }

  // Types, element-wise ops and reductions go by their names in the IR's text.
  template <class T>
  T read(const GraphArgument& given) const {
    if constexpr (is_instance<T, std::optional>) {
      return std::holds_alternative<std::monostate>(given) ? T() : T(read<typename T::value_type>(given));
    } else if constexpr (is_instance<T, std::vector>) {
      T items;
      for (const GraphArgument& item : as<List>(given)) items.push_back(read<typename T::value_type>(item));
      return items;
    } else if constexpr (std::same_as<T, Value>) {
      return open_.value_of(as<detail::GraphValue>(given));
    } else if constexpr (std::same_as<T, Tensor>) {
      return Tensor(open_.builder, read<Value>(given));
    } else if constexpr (std::same_as<T, Dim>) {
      return std::holds_alternative<Extent>(given) ? graph::dim_of(as<Extent>(given)) : Dim(as<int64_t>(given));
    } else if constexpr (std::same_as<T, WindowAxis>) {
      const List& fields = as<List>(given);
      check(fields.size() == 5);
      return {.size = as<int64_t>(fields[0]),
              .stride = as<int64_t>(fields[1]),
              .dilation = as<int64_t>(fields[2]),
              .pad = read<Dim>(fields[3]),
              .extent = read<Dim>(fields[4])};
    } else if constexpr (std::same_as<T, DType>) {
      return found(dtype_named(as<std::string>(given)));
    } else if constexpr (std::same_as<T, ir::Opcode>) {
      return found(ir::opcode_named(as<std::string>(given)));
    } else if constexpr (std::same_as<T, Reduction>) {
      const auto* name = std::ranges::find(graph::reduction_names, as<std::string>(given));
      check(name != graph::reduction_names.end());
      return static_cast<Reduction>(name - graph::reduction_names.begin());
    } else if constexpr (std::same_as<T, std::string_view>) {
      return as<std::string>(given);
    } else if constexpr (std::same_as<T, bool>) {
      return as<int64_t>(given) != 0;
    } else {
      return as<T>(given);
    }
  }

  OpenGraph& open_;
  std::string_view function_;
  std::span<const GraphArgument> rest_;
};

GraphArgument passed_back(OpenGraph& open, Value value) { return open.handle_for(value); }
GraphArgument passed_back(OpenGraph& open, Tensor tensor) { return open.handle_for(tensor.value()); }

GraphArgument passed_back(OpenGraph& /*open*/, const Dim& dim) {
  return dim.is_constant() ? GraphArgument(dim.evaluate({})) : GraphArgument(graph::live_extent(dim));
}

template <class T>
GraphArgument passed_back(OpenGraph& open, const std::vector<T>& items) {
  List list;
  for (const T& item : items) list.push_back(passed_back(open, item));
  return list;
}

struct Function {
  template <class Result, class... Parameters>
  Function(std::string_view own_name, Result (*function)(Parameters...))
      : name(own_name), call([function](OpenGraph& open, Arguments& given) {
          // Braces read the arguments in order.
          std::tuple<decltype(given.next<Parameters>())...> read{given.next<Parameters>()...};
          given.check_all_read();
          if constexpr (std::is_void_v<Result>) {
            std::apply(function, std::move(read));
            return GraphArgument();
          } else {
            return passed_back(open, std::apply(function, std::move(read)));
          }
        }) {}
  template <class Lambda>
  Function(std::string_view own_name, Lambda lambda) : Function(own_name, +lambda) {}

  std::string_view name;
  std::function<GraphArgument(OpenGraph&, Arguments&)> call;
};

// ---- The functions

ops::Attention attention_of(Tensor queries, Tensor keys, Tensor values, Tensor scale, std::optional<Tensor> bias,
                            std::optional<Tensor> end, bool has_statistics) {
  return {.queries = queries,
          .keys = keys,
          .values = values,
          .scale = scale,
          .bias = bias,
          .end = end,
          .may_see_nothing = bias.has_value(),
          .has_statistics = has_statistics};
}

// The result, and its statistics if they are wanted.
std::vector<Tensor> attention(Tensor queries, Tensor keys, Tensor values, Tensor scale, std::optional<Tensor> bias,
                              std::optional<Tensor> end, bool has_statistics) {
  const ops::Attention own = attention_of(queries, keys, values, scale, bias, end, has_statistics);
  return has_statistics ? std::vector{own.named(), own.named_statistics()} : std::vector{own.named()};
}

// Of the queries, the keys and the values. `saved` has what `attention` gave.
std::vector<Tensor> attention_gradients(Tensor queries, Tensor keys, Tensor values, Tensor scale,
                                        std::optional<Tensor> bias, std::optional<Tensor> end,
                                        const graph::Values& saved, Tensor of_result) {
  using enum ops::Attention::Place;
  const ops::Attention own = attention_of(queries, keys, values, scale, bias, end, !saved.empty());
  const auto of = [&](ops::Attention::Place place) { return own.named_gradient(of_result, place, saved); };
  return {of(of_queries), of(of_keys), of(of_values)};
}

std::vector<Tensor> standardise(Tensor x, const Integers& axes, double epsilon) {
  const ops::Standardised found = ops::standardise(x, axes, epsilon);
  return {found.values, found.mean, found.deviation};
}

const std::vector<Function>& functions() {
  static const std::vector<Function> table = {
      // Sources, shapes and outputs
      {"symbol", [](Builder& b, const std::string& name) { return b.symbol(name); }},
      {"input", [](Builder& b, const std::string& name, DType type, const Dims& shape,
                   const Dims& strides) { return b.input(name, type, shape, strides); }},
      {"scalar", [](Builder& b, double number, DType type) { return b.scalar(number, type); }},
      {"known", [](Builder& b, const Dim& number, DType type) { return b.known({number}, {}, type); }},
      {"iota", [](Builder& b, const Dim& count) { return b.iota(count); }},
      {"shape", [](Value x) { return x->shape; }},
      {"shaped", ops::shaped},
      {"clamped_bound", ops::clamped_bound},
      {"output", [](Builder& b, const std::string& name, Value x, bool any_order,
                    const Dims& strides) { b.output(name, x, any_order, strides); }},

      // Element-wise
      {"elementwise",
       [](Builder& b, ir::Opcode code, const graph::Values& operands) { return b.elementwise(code, operands); }},
      {"cast", [](Tensor x, DType type) { return x.cast(type); }},
      {"round_result", [](Builder& b, Value x, DType type) { return b.cast(x, type, true); }},
      {"acos", ops::acos},
      {"acosh", ops::acosh},
      {"asin", ops::asin},
      {"asinh", ops::asinh},
      {"atan", ops::atan},
      {"atanh", ops::atanh},
      {"cosh", ops::cosh},
      {"exp_minus_one", ops::exp_minus_one},
      {"gelu_by_tanh", ops::gelu_by_tanh},
      {"in_reverse_order", ops::in_reverse_order},
      {"integer_power", ops::integer_power},
      {"log_of_one_plus", ops::log_of_one_plus},
      {"mish", ops::mish},
      {"sinh", ops::sinh},
      {"tan", ops::tan},
      {"truncated_remainder", ops::truncated_remainder},

      // Along axes
      {"reduce",
       [](Tensor x, Reduction reduction, const Integers& axes, bool keep) { return x.reduce(reduction, axes, keep); }},
      {"mean", [](Tensor x, const Integers& axes, bool keep) { return x.mean(axes, keep); }},
      {"scan", [](Builder& b, Value x, int64_t axis) { return b.scan(x, axis); }},
      {"softmax", ops::softmax},
      {"log_softmax", ops::log_softmax},
      {"standardise", standardise},

      // Rearranging and indexing
      {"reshape", [](Tensor x, const Dims& shape) { return x.reshape(shape); }},
      {"transpose", [](Tensor x, const Integers& order) { return x.transpose(order); }},
      {"broadcast", [](Tensor x, const Dims& shape) { return x.broadcast(shape); }},
      {"slice", [](Tensor x, int64_t axis, const Dim& start, const Dim& count,
                   int64_t step) { return x.slice(axis, start, count, step); }},
      {"concatenate", ops::concatenate},
      {"pad", [](Builder& b, Value x, const Dims& before, const Dims& after,
                 Value fill) { return b.pad(x, before, after, fill); }},
      {"pad_with_copies", ops::pad_with_copies},
      {"tiled", ops::tiled},
      {"triangle", ops::triangle},
      {"points_along", ops::points_along},
      {"gather_points", ops::gather_points},
      {"scatter_points", ops::scatter_points},

      // Matmuls and windows
      {"matmul", ops::matmul},
      {"attention", attention},
      {"attention_gradients", attention_gradients},
      {"convolve", ops::convolve},
      {"convolve_transposed", ops::convolve_transposed},
      {"pool",
       [](Builder& b, Value x, Reduction reduction, const Window& window) { return b.pool(reduction, x, window); }},
      {"unpool", graph::autodiff::unpooled},
      {"average_pool", ops::average_pool},
  };
  return table;
}

}  // namespace

detail::GraphValue OpenGraph::handle_for(Value value) {
  values_.push_back(value);
  return {values_.size() - 1, value->dtype};
}

Value OpenGraph::value_of(detail::GraphValue handle) const {
  if (handle.index >= values_.size()) fail(ErrorKind::argument, "the value is another graph's");
  return values_[handle.index];
}

GraphArgument OpenGraph::call(std::string_view function, const List& arguments) {
  const auto row = std::ranges::find(functions(), function, &Function::name);
  if (row == functions().end()) fail(ErrorKind::argument, "the tensor library has no function '{}'", function);
  Arguments given(*this, function, arguments);
  return row->call(*this, given);
}

}  // namespace tegula::api
