#include "aot/specialiser.hpp"

#include <algorithm>

#include "runtime/launch/program.hpp"
#include "runtime/memory/buffer.hpp"

namespace tegula::aot {
namespace {

using graph::Tensor;

ir::Layout layout_of(const Tensor& tensor) {
  const auto& [shape, strides, offset] = tensor.layout;
  if (!tensor.storage) return ir::Layout::strided;
  if (tensor.is_packed()) return ir::Layout::panels;
  bool is_dense = true;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    is_dense &= shape[axis] == 1 || strides[axis] == product(std::span(shape).subspan(axis + 1));
  if (is_dense) return ir::Layout::dense;
  if (strides.back() == 1 || shape.back() == 1) return ir::Layout::rows;
  return shape.size() > 1 && strides.end()[-2] == 1 ? ir::Layout::columns : ir::Layout::strided;
}

// But for their extents.
bool are_alike(const ir::Actual& a, const ir::Actual& b) {
  return a.type.kind == b.type.kind && a.type.dtype == b.type.dtype && a.type.rank() == b.type.rank() &&
         a.parameter == b.parameter;
}

// A custom operator brings a kernel of its own, which may not fit.
void check_parameters(const Call& call, const std::vector<detail::Parameter>& formals) {
  bool fits = !formals.empty() && formals.back() == detail::Parameter::list ? call.operands.size() + 1 >= formals.size()
                                                                            : call.operands.size() == formals.size();
  for (size_t index = 0; fits && index < std::min(call.operands.size(), formals.size()); ++index)
    fits = (formals[index] == detail::Parameter::scalar) != std::holds_alternative<Tensor>(call.operands[index]);
  if (!fits)
    fail(ErrorKind::argument, "kernel \"{}\" must take an In for each operand and an Out for each output, {} in all",
         call.kernel->name(), call.operands.size());
}

void check_writes(const ir::Module& module, const Call& call) {
  for (size_t index = 0; index < call.operands.size(); ++index) {
    if (module.parameters[index].access == ir::Access::in) continue;
    const graph::Storage* storage = std::get<Tensor>(call.operands[index]).storage.get();
    if (storage != nullptr && (storage->data || storage->kind == graph::Storage::Kind::input))
      fail(ErrorKind::argument, "argument {} of kernel \"{}\" is read-only", index + 1, module.kernel.name);
  }
}

// An extent of the call's that the module has pinned, unless it is sure to have that value.
std::optional<Dim> broken_pin(const ir::Module& module, const Call& call) {
  for (size_t index = 0; index < call.operands.size(); ++index) {
    const Shape& pins = module.kernel.body->argument(index)->shape();
    for (size_t axis = 0; axis < pins.size(); ++axis)
      if (const Dim& extent = std::get<Tensor>(call.operands[index]).layout.shape[axis];
          pins[axis] != ir::dynamic && extent != pins[axis])
        return extent;
  }
  return std::nullopt;
}

}  // namespace

// Tensors of one storage are taken to overlap.
ir::Signature Specialiser::signature_of(const Call& call, const Box& box) const {
  const std::vector<detail::Parameter>& formals = detail::Internals::program(*call.kernel)->formals();
  check_parameters(call, formals);
  ir::Signature signature;
  std::map<const graph::Storage*, int> groups;
  for (const Operand& operand : call.operands) {
    const size_t formal = std::min(signature.size(), formals.size() - 1);
    ir::Parameter parameter{.overlap_group = static_cast<int>(signature.size())};
    const auto* tensor = std::get_if<Tensor>(&operand);
    if (tensor == nullptr) {
      const auto* passed = std::get_if<Passed>(&operand);
      signature.push_back(
          {ir::Type::tile(passed != nullptr ? interface_.parameters[passed->parameter].dtype : i64), {}, formal});
      continue;
    }
    parameter.layout = layout_of(*tensor);
    if (const graph::Storage* storage = tensor->storage.get()) {
      if (storage->is_packed) parameter.panel = runtime::state_of(storage->data.value()).panel;
      parameter.overlap_group = groups.try_emplace(storage, parameter.overlap_group).first->second;
    }
    Shape shape;
    for (const Dim& extent : tensor->layout.shape) shape.push_back(std::max<int64_t>(box.greatest(extent), 0));
    signature.push_back(
        {ir::Type::view(tensor->storage ? tensor->storage->dtype : u8, shape, false), parameter, formal});
  }
  return signature;
}

std::variant<size_t, Dim> Specialiser::specialise(const Call& call, const Box& box) {
  const ir::Signature signature = signature_of(call, box);
  const auto [first, last] = traced_.equal_range(call.kernel);
  for (const auto& [kernel, known] : std::ranges::subrange(first, last))
    if (std::ranges::equal(known.first, signature, are_alike) && !broken_pin(modules[known.second], call))
      return known.second;
  ir::Module module = detail::Internals::program(*call.kernel)->trace(signature, target_);
  if (const std::optional<Dim> extent = broken_pin(module, call)) return *extent;
  check_writes(module, call);
  modules.push_back(std::move(module));
  traced_.emplace(call.kernel, std::pair(signature, modules.size() - 1));
  return modules.size() - 1;
}

}  // namespace tegula::aot
