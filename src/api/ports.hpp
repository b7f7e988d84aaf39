#pragma once

// Checks the caller's buffers against a plan's inputs and outputs. A role is "input" or "output".

#include <span>

#include "plan/plan.hpp"
#include "tegula/tensor.hpp"

namespace tegula::api {

inline constexpr int64_t unbound = -1;

[[noreturn]] void refuse_name(std::string_view role, const std::string& name, std::string_view problem,
                              const std::vector<graph::Port>& ports);
void check_buffer(std::string_view role, const Buffer& buffer, const std::vector<graph::Port>& ports, size_t index,
                  bool checks_type = true);
// The buffers in the ports' order.
std::vector<Buffer> match(std::string_view role, const Tensors& given, const std::vector<graph::Port>& ports,
                          bool checks_types = true);

// If the caller has `given` all their values, the inputs are only checked against those.
Shape symbols_of(const graph::Plan& plan, std::span<const Buffer> inputs, const Shape& given = {});
// Those of the inputs that are left out stay unbound.
Shape symbols_of(const graph::Plan& plan, const std::map<std::string, Shape>& shapes, const Shape& given = {});
// Throws unless every symbol gets a range.
graph::Ranges ranges_of(const graph::Plan& plan, const std::map<std::string, std::vector<ExtentRange>>& shapes);
// For a dynamic model, whose extents of one name may differ: a merged decoder's first step gets an empty cache.
void check_shapes(const graph::Plan& plan, std::span<const Buffer> inputs);

void check_type(const std::string& name, const Buffer& output, DType type);
void check_shape(const std::string& name, const Buffer& output, const Shape& shape);
void check_writable(const std::string& name, const Buffer& output);

}  // namespace tegula::api
