#include "plan/call.hpp"

#include <algorithm>
#include <bit>

#include "base/internals.hpp"
#include "runtime/memory/device_memory.hpp"

namespace tegula::graph {
namespace {

ir::Layout layout_of(const Layout& layout) {
  const auto& [shape, strides, offset] = layout;
  bool is_dense = true;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    is_dense &= shape[axis] == 1 || strides[axis] == product(std::span(shape).subspan(axis + 1));
  if (is_dense || std::ranges::count(shape, 0) > 0) return ir::Layout::dense;
  if (strides.back() == 1 || shape.back() == 1) return ir::Layout::rows;
  return shape.size() > 1 && strides.end()[-2] == 1 ? ir::Layout::columns : ir::Layout::strided;
}

// Every storage starts aligned, but for a constant, which stays where it was given.
bool is_aligned(const Layout& layout, const Storage& storage) {
  const Word start = storage.data ? std::bit_cast<Word>(runtime::state_of(*storage.data).data) : 0;
  const Dim skipped = layout.offset * bytes_of(storage.dtype) + start % runtime::buffer_alignment;
  return exact_div(skipped, runtime::buffer_alignment).has_value();
}

// Memory that nothing writes may be shared freely.
bool may_conflict(const Call::View& a, const Call::View& b) {
  if (!a.storage || a.storage != b.storage || !(a.is_written || b.is_written)) return false;
  const auto [a_low, a_end] = a.layout.span();
  const auto [b_low, b_end] = b.layout.span();
  return less(a_low, b_end) != 0 && less(b_low, a_end) != 0;
}

void group_overlaps(const Call& call, ir::Signature& signature) {
  const auto view = [&](size_t index) { return std::get_if<Call::View>(&call.operands[index]); };
  const auto group = [&](size_t index) -> int& { return signature[index].parameter.overlap_group; };
  for (size_t later = 0; later < signature.size(); ++later)
    for (size_t earlier = 0; earlier < later && view(later) != nullptr; ++earlier) {
      if (view(earlier) == nullptr || !may_conflict(*view(earlier), *view(later))) continue;
      const auto [kept, merged] = std::minmax({group(earlier), group(later)});
      for (size_t index = 0; index <= later; ++index)
        if (group(index) == merged) group(index) = kept;
    }
  for (size_t index = 0; index < signature.size(); ++index)
    signature[index].parameter.is_twin = view(index) != nullptr && std::cmp_not_equal(group(index), index) &&
                                         view(group(index))->layout == view(index)->layout;
}

ir::Actual actual_of(const Call::View& view, const Storages& storages, Symbols point) {
  Shape shape;
  for (const Dim& extent : view.layout.shape)
    shape.push_back(std::max<int64_t>(extent.evaluate(point), extent.is_constant() ? 0 : 1));
  if (!view.storage) return {ir::Type::view(u8, shape, false), {.layout = ir::Layout::strided}, 0};
  const Storage& storage = *storages[*view.storage];
  return {ir::Type::view(storage.dtype, shape, view.is_written),
          {.layout = storage.is_packed ? ir::Layout::panels : layout_of(view.layout),
           .panel = storage.is_packed ? runtime::state_of(storage.data.value()).panel : 0,
           .aligned = is_aligned(view.layout, storage),
           .is_settled = storage.is_settled},
          0};
}

// A custom operator brings a kernel of its own, which may not fit.
void check_parameters(const Call& call, const std::vector<detail::Parameter>& formals) {
  bool fits = !formals.empty() && formals.back() == detail::Parameter::list ? call.operands.size() + 1 >= formals.size()
                                                                            : call.operands.size() == formals.size();
  for (size_t index = 0; fits && index < std::min(call.operands.size(), formals.size()); ++index)
    fits = (formals[index] == detail::Parameter::scalar) != std::holds_alternative<Call::View>(call.operands[index]);
  if (!fits)
    fail(ErrorKind::argument, "kernel \"{}\" must take an In for each operand and an Out for each output, {} in all",
         call.kernel->name(), call.operands.size());
}

void check_writes(const ir::Module& module, const Call& call) {
  for (size_t index = 0; index < call.operands.size(); ++index) {
    if (module.parameters[index].access == ir::Access::in) continue;
    if (const Call::View& view = std::get<Call::View>(call.operands[index]); view.storage && !view.is_written)
      fail(ErrorKind::argument, "argument {} of kernel \"{}\" is read-only", index + 1, module.kernel.name);
  }
}

std::vector<std::optional<Word>> fixed_numbers(const Call::Operand& operand) {
  std::vector<std::optional<Word>> numbers;
  if (const auto* view = std::get_if<Call::View>(&operand)) {
    for (const Dims* dims : {&view->layout.shape, &view->layout.strides})
      for (const Dim& dim : *dims) numbers.push_back(dim.constant());
  } else if (const auto* number = std::get_if<Dim>(&operand); number != nullptr && number->is_constant()) {
    numbers.push_back(number->constant());
  }
  return numbers;
}

ir::Signature signature_of(const Call& call, const Storages& storages, Symbols point, bool fixes_numbers) {
  const std::vector<detail::Parameter>& formals = detail::Internals::program(*call.kernel)->formals();
  check_parameters(call, formals);
  ir::Signature signature;
  for (const Call::Operand& operand : call.operands) {
    const auto* view = std::get_if<Call::View>(&operand);
    const auto* passed = std::get_if<Call::Passed>(&operand);
    ir::Actual actual = view != nullptr ? actual_of(*view, storages, point)
                                        : ir::Actual{ir::Type::tile(passed != nullptr ? passed->dtype : i64), {}, 0};
    actual.formal = std::min(signature.size(), formals.size() - 1);
    if (view != nullptr) actual.parameter.overlap_group = static_cast<int>(signature.size());
    if (fixes_numbers) actual.parameter.fixed = fixed_numbers(operand);
    signature.push_back(std::move(actual));
  }
  group_overlaps(call, signature);
  return signature;
}

}  // namespace

std::optional<Dim> specialise(Call& call, const Storages& storages, Symbols point, const runtime::Backend& backend) {
  runtime::Specialisation& code =
      detail::Internals::program(*call.kernel)
          ->specialise(backend, signature_of(call, storages, point, backend.gains_from_fixed_numbers()));
  for (size_t index = 0; index < call.operands.size(); ++index) {
    const Shape& pins = code.module().kernel.body->argument(index)->shape();
    for (size_t axis = 0; axis < pins.size(); ++axis)
      if (const Dim& extent = std::get<Call::View>(call.operands[index]).layout.shape[axis];
          pins[axis] != ir::dynamic && extent != pins[axis])
        return extent;
  }
  check_writes(code.module(), call);
  call.code = &code;
  return std::nullopt;
}

}  // namespace tegula::graph
