#pragma once

#include <span>
#include <vector>

#include "graph/ir/graph.hpp"

namespace tegula::graph {

// A file may name an extent that its weights leave no choice in, such as a decoder's head size, or that must be the sum
// of two others. So a guess at it can break a guard. This changes the symbols that are guesses, each at most once and
// as little as will do, until the guards hold or no such change helps.
Shape fit_guesses(std::span<const Guard> guards, Shape symbols, std::vector<bool> is_guess);

}  // namespace tegula::graph
