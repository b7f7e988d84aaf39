// Operators that carry a state along a sequence. All that does not depend on the state is computed first, by core ops.

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/attention.hpp"
#include "frontends/onnx/operators/formulas.hpp"
#include "kernels/recurrent/recurrence.hpp"

namespace tegula::onnx::operators {
namespace {

using kernels::Activation;
using kernels::Recurrence;
using Cell = Recurrence::Cell;

constexpr int64_t widest_block = 64, narrowest_block = 16;

// Both directions must have the same.
std::vector<Activation> activations_of(const Node& node, Cell cell, size_t directions) {
  using enum Activation::Kind;
  std::vector<Activation> chosen = {{sigmoid}, {tanh}, {tanh}};
  if (cell == Cell::gru) chosen.pop_back();
  if (cell == Cell::plain) chosen = {{tanh}};
  if (!node.has("activations")) return chosen;
  const auto& names = node.attribute<std::vector<std::string>>("activations");
  expect(names.size() >= chosen.size() * directions, "'activations' must have {} names", chosen.size() * directions);
  size_t taken = 0;  // of the parameters
  const auto parameter = [&](std::string_view name, float otherwise) {
    const auto values = node.attribute<std::vector<float>>(name, {});
    return taken < values.size() ? values[taken] : otherwise;
  };
  for (size_t index = 0; index < chosen.size() * directions; ++index) {
    Activation next;
    if (names[index] == "Sigmoid") next = {sigmoid};
    else if (names[index] == "Tanh") next = {tanh};
    else if (names[index] == "Relu") next = {relu};
    else if (names[index] == "HardSigmoid")
      next = {hard_sigmoid, parameter("activation_alpha", 0.2F), parameter("activation_beta", 0.5F)};
    else fail(ErrorKind::unsupported, "a recurrent layer with the activation {}", names[index]);
    if (next.kind == hard_sigmoid) ++taken;
    if (index < chosen.size()) chosen[index] = next;
    else if (next != chosen[index - chosen.size()])
      fail(ErrorKind::unsupported, "a recurrent layer whose directions have different activations");
  }
  return chosen;
}

Recurrence recurrence_of(Node& node, Cell cell, int64_t directions, const Dim& hidden) {
  const double clip = node.has("clip") ? node.attribute<float>("clip") : infinity;
  expect(clip > 0, "'clip' must be positive, not {}", clip);
  return {.cell = cell,
          .activations = activations_of(node, cell, directions),
          .width = hidden.estimate() > 2 * narrowest_block ? widest_block : narrowest_block,
          .first_is_reversed = node.choice("direction", {"forward", "reverse", "bidirectional"}) == "reverse",
          .has_peepholes = cell == Cell::lstm && node.optional_input(7),
          .couples_gates = node.flag("input_forget"),
          .resets_product = node.integer("linear_before_reset", 0) != 0,
          .clip = clip};
}

Results recur(Node& node, Cell cell) {
  const Tensor input = node.input(0);
  expect(input.rank() == 3 && is_float(input.dtype()), "the input must be floating and have rank 3");
  const int64_t batch_axis = node.flag("layout") ? 0 : 1;
  const Tensor x = input.widened().moved(batch_axis, 1);
  const Dim& steps = x.extent(0);
  const Dim& batch = x.extent(1);
  const Dim hidden = node.has("hidden_size") ? node.attribute<int64_t>("hidden_size") : node.input(2).extent(-1);
  node.graph.require(equal(hidden, node.input(2).extent(-1)),
                     fmt::format("a 'hidden_size' that is the weights', {}", node.input(2).extent(-1).text()));
  const int64_t directions = node.attribute<std::string>("direction", "") == "bidirectional" ? 2 : 1;
  const Recurrence recurrence = recurrence_of(node, cell, directions, hidden);
  const Dim gates = recurrence.gates(), blocks = ceil_div(hidden, recurrence.width);
  const auto zeros = [&](const Dims& shape) { return x.number(0).broadcast(shape); };
  const auto operand = [&](size_t index, const Dims& shape) {
    const std::optional<Tensor> given = index < 3 ? node.input(index) : node.optional_input(index);
    expect(!given || given->dtype() == input.dtype(), "input {} must be {}, as the first is", index, input.dtype());
    return given ? shaped(given->widened(), shape, fmt::format("input {}", index)) : zeros(shape);
  };
  const auto initial = [&](size_t index) {
    const Dims shape = batch_axis == 0 ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
    return operand(index, shape).moved(batch_axis, 1).regrouped(1, 0, {1});
  };

  const Tensor biases = operand(3, {directions, 2 * gates * hidden}).reshape({directions, 2, gates, hidden});
  Tensor second_bias = biases.slice(1, 1, 1).regrouped(1, 1, {}), extras = zeros({directions, 3, hidden});
  if (cell == Cell::lstm) extras = operand(7, {directions, 3 * hidden}).reshape(extras.shape());
  if (cell == Cell::gru) {
    extras = second_bias;
    second_bias = second_bias.pad(1, 0, -1).pad(1, 0, 1);
  }
  const Tensor bias = biases.slice(1, 0, 1).reshape(second_bias.shape()) + second_bias;
  const Tensor input_weights = operand(1, {directions, gates * hidden, x.extent(2)});
  std::vector<Tensor> inputs;
  for (int64_t direction = 0; direction < directions; ++direction) {
    const auto own = [&](Tensor all) { return all.slice(0, direction, 1).regrouped(0, 1, {}); };
    const Tensor sums = matmul(x, own(input_weights).moved(1, 0)) + own(bias).reshape({gates * hidden});
    inputs.push_back(sums.reshape({1, steps, batch, gates, hidden}));
  }
  const Tensor weights = operand(2, {directions, gates * hidden, hidden})
                             .regrouped(1, 1, {gates, hidden})
                             .pad(2, 0, blocks * recurrence.width - hidden)
                             .regrouped(2, 1, {blocks, recurrence.width})
                             .moved(-1, -2);
  const bool has_lengths = node.optional_input(4).has_value();
  const Tensor lengths =
      has_lengths ? shaped(indices_of(node, 4), {batch}, "'sequence_lens'") : node.index(steps).broadcast({batch});
  const Tensor first = concatenate({initial(5), cell == Cell::lstm ? initial(6) : zeros(initial(5).shape())}, 1);

  const Dims rows = {steps + Recurrence::working_rows, directions, batch, hidden};
  const Tensor history = anchor(
      recurrence, {x.blank(x.dtype(), rows), concatenate(inputs, 0), weights, extras, lengths, first}, x.dtype(), rows);
  graph::Values outputs = {history.slice(0, 0, steps).moved(2, 2 * batch_axis).cast(input.dtype()).value()};
  for (int64_t part = 0; part < (cell == Cell::lstm ? 2 : 1); ++part) {
    Tensor last = history.slice(0, steps + part, 1).regrouped(0, 1, {});
    if (has_lengths) last = select(lengths.with_rank(2) > 0, last, 0);
    outputs.push_back(last.moved(1, batch_axis).cast(input.dtype()).value());
  }
  return outputs;
}

}  // namespace

Results RNN(Node& node) { return recur(node, Cell::plain); }
Results GRU(Node& node) { return recur(node, Cell::gru); }
Results LSTM(Node& node) { return recur(node, Cell::lstm); }

// `chunk_size` is only a hint.
Results LinearAttention(Node& node) {
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated"), corrects = rule.ends_with("delta");
  expect(node.optional_input(4).has_value() == decays && node.optional_input(5).has_value() == corrects,
         "the rule '{}' does not fit the inputs 'decay' and 'beta'", rule);
  const Dim heads = heads_of(node, "kv_num_heads"), readers = heads_of(node, "q_num_heads");
  const auto by_head = [&](size_t index, const Dim& count) { return split_heads(node.input(index).cast(f32), count); };
  const Tensor keys = by_head(1, heads);
  const Dim& batch = keys.extent(0);
  const Dim& steps = keys.extent(2);
  const Dim group = floor_div(readers, heads);
  const Dim& rows = keys.extent(3);
  const Dim columns = by_head(2, heads).extent(3);
  const Tensor values = shaped(by_head(2, heads), {batch, heads, steps, columns}, "the values");
  const Tensor queries = shaped(by_head(0, readers), {batch, heads * group, steps, rows}, "the queries");
  const Tensor factors = decays ? exp(by_head(4, heads)) : keys.number(1).with_rank(4);
  const Tensor rates = corrects ? node.input(5).cast(f32).moved(2, 1) : keys.number(1);
  const Dims state = {batch, heads, rows, columns};
  const Tensor past = node.optional_input(3).value_or(node.input(0).number(0).broadcast(state));

  const Tensor results = anchor(
      kernels::LinearAttention{corrects},
      {queries.regrouped(1, 1, {heads, group}), keys, values,
       factors.broadcast({batch, heads, steps, factors.extent(3) == 1 ? 1 : rows}),
       rates.broadcast({batch, heads, steps}), shaped(past, state, "the state").cast(f32), keys.blank(f32, state)},
      f32, {batch, heads, group, steps, columns});
  const double given = node.real("scale", 0);
  const Tensor scale = given != 0 ? keys.number(given) : 1 / sqrt(number_of(node, rows, f32));
  const Tensor y = join_heads(results.regrouped(1, 2, {readers}) * scale);
  return graph::Values{y.cast(node.input(0).dtype()).value(), results.side_result(0).cast(past.dtype()).value()};
}

}  // namespace tegula::onnx::operators
