#pragma once

#include <optional>

#include "tegula/model.hpp"

namespace tegula::cli {

struct Ran {
  Tensors outputs;
  std::optional<double> modelled_ms;  // on a simulated device
};

inline Ran run_once(const Model& model, const Tensors& inputs) {
  if (model.device().target().kind != DeviceKind::sim) return {model.run(inputs), std::nullopt};
  Queue queue(model.device());
  const Tensors outputs = model.make_outputs(inputs);
  return {outputs, model.run(queue, inputs, outputs).elapsed_ms()};
}

}  // namespace tegula::cli
