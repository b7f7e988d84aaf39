#pragma once

// A model's inputs, from the command line's NAME=VALUE words or made up.

#include <map>
#include <string>
#include <vector>

#include "commands.hpp"

namespace tegula::cli {

using Shapes = std::map<std::string, Shape>;

Tensors read_inputs(const Model& model, const Arguments& arguments);
Shapes parse_shapes(const Model& model, const std::vector<std::string>& assignments);

// Gives seeded random values to each input that has none. An extent that is in neither the file nor `shapes` is that of
// another input's axis of the same name, or else 1.
void add_random_inputs(const Model& model, Shapes shapes, Tensors& inputs);

}  // namespace tegula::cli
