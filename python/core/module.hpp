#pragma once

// The parts of tegula._core, which _core.pyi describes.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "gil.hpp"
#include "ndarrays.hpp"
#include "tegula/model.hpp"

namespace tegula::python {

using namespace nb::literals;

void bind_graphs(nb::module_& module);
void bind_graph_builder(nb::module_& module);
void bind_models(nb::module_& module);
void bind_plugins(nb::module_& module);

Attributes attributes_of(nb::handle mapping);
// The operator's defaults, but for those that the mapping sets.
Attributes attributes_for(const CustomOp& op, nb::handle mapping);

// An array on the host, for a graph. `label` is for messages.
Buffer borrow_constant(Arrays& arrays, nb::object array, const std::string& label);

// In the order of `infos`.
std::vector<Buffer> borrow_all(Arrays& arrays, nb::handle sequence, const std::vector<TensorInfo>& infos,
                               bool are_outputs, std::span<Slot> slots = {});

}  // namespace tegula::python
