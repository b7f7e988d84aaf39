#pragma once

// The ways to schedule one evaluated step, and what the cost model says of each.

#include <functional>
#include <vector>

#include "plan/plan.hpp"

namespace tegula::graph {

struct Problem {
  const Step& step;
  std::vector<kernels::RowAxis> axes;  // of the step's space, or of the part that one task of a nest has
  kernels::Footprint footprint = {};
  bool bordered = false;
};

struct Candidate {
  Schedule schedule;
  kernels::Prediction prediction;
};

// Each element counts once, however often it repeats.
double bytes_in(const Tensor& tensor);
// `traffic` has an entry for each of the step's arguments.
kernels::Footprint footprint_of(const Step& step, const std::vector<kernels::Traffic>& traffic);

// For a device with caches. The best comes first.
std::vector<Candidate> candidates(const Problem& problem, const Target& target, int threads);
// Likewise for a GPU. Only those of matmuls and convolutions have a prediction.
std::vector<Candidate> on_gpu(const Step& step, const Target& target);
// For a device with this much core memory.
Schedule fitted(const Step& step, const Target& target, int64_t bytes);

}  // namespace tegula::graph
