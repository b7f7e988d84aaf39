#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

// `logarithms` is [batch, classes, others...]. The node's other inputs are the labels and the classes' weights.
Tensor likelihood_loss(Node& node, Tensor logarithms) {
  const Dim& classes = logarithms.extent(1);
  const Tensor last = logarithms.moved(1, -1);
  const Dims samples(last.shape().begin(), last.shape().end() - 1);
  const Tensor given = shaped(indices_of(node, 1), samples, "the labels");
  const Tensor counts = node.has("ignore_index") ? differs(given, node.index(node.attribute<int64_t>("ignore_index")))
                                                 : node.wrap(node.graph.scalar(1, boolean)).broadcast(samples);
  // A negative label must be a fault, and not count from the end.
  const Tensor labels = select(counts, select(given < 0, node.index(classes), given), 0);
  Tensor weights = logarithms.number(1);
  if (const std::optional<Tensor> table = node.optional_input(2))
    weights = shaped(*table, {classes}, "the weights").cast(last.dtype()).gather(labels, 0);
  std::vector<Tensor> coordinates = own_positions(node.graph, samples, samples.size());
  coordinates.insert(coordinates.begin() + 1, labels);
  const Tensor losses = select(counts, -gather_points(logarithms, coordinates) * weights, 0);

  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Tensor x) { return x.reduce(Reduction::sum, x.axes_from(0), false); };
  if (reduction == "none") return losses;
  return reduction == "sum" ? total(losses) : total(losses) / total(select(counts, weights, 0));
}

}  // namespace

Results NegativeLogLikelihoodLoss(Node& node) {
  const Tensor x = node.input(0);
  return likelihood_loss(node, x.widened()).cast(x.dtype());
}

Results SoftmaxCrossEntropyLoss(Node& node) {
  const Tensor x = node.input(0), logarithms = log_softmax(x, {1});
  return graph::Values{likelihood_loss(node, logarithms).cast(x.dtype()).value(), logarithms.cast(x.dtype()).value()};
}

}  // namespace tegula::onnx::operators
