#include "graph/ops/custom_calls.hpp"

#include <algorithm>
#include <set>

#include "base/internals.hpp"
#include "graph/ops/extents.hpp"

namespace tegula::graph::ops {
namespace {

bool same(const tegula::Attributes& a, const tegula::Attributes& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    const auto equals_other = [&]<class T>(const T& value) {
      const T& other = std::get<T>(y.second);
      if constexpr (std::same_as<T, Buffer>) return detail::Internals::state(value) == detail::Internals::state(other);
      else if constexpr (std::same_as<T, float>) return float_word(value, f32) == float_word(other, f32);
      else return value == other;
    };
    return std::visit(equals_other, x.second);
  });
}

// So that any failure in the user's code comes out as an Error, which then gets the node's name.
template <class Work>
auto call_user(std::string_view what, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    fail(ErrorKind::argument, "{} threw: {}", what, error.what());
  }
}

std::vector<std::pair<DType, Dims>> results_of(const CustomOp& op, const tegula::Attributes& attributes,
                                               const Values& operands, const std::vector<std::string>& names) {
  std::vector<TensorInfo> given;
  std::set<std::string> symbols;
  for (const Value operand : operands) {
    given.push_back({given.size() < names.size() ? names[given.size()] : "", operand->dtype});
    for (const Dim& extent : operand->shape) {
      given.back().shape.push_back(live_extent(extent));
      for (const Dim& symbol : extent.symbols()) symbols.insert(symbol.text());
    }
  }
  std::vector<std::pair<DType, Dims>> results;
  for (const TensorInfo& output : call_user("its shape rule", [&] { return op.shapes(given, attributes); })) {
    results.emplace_back(output.dtype, Dims());
    for (const Extent& extent : output.shape)
      for (const Dim& symbol : results.back().second.emplace_back(dim_of(extent)).symbols())
        if (!symbols.contains(symbol.text()))
          fail(ErrorKind::file, "its shape rule gives '{}', which no operand has", symbol.text());
  }
  if (results.empty()) fail(ErrorKind::file, "its shape rule gives no outputs");
  return results;
}

}  // namespace

void check_custom_ops(const std::vector<CustomOp>& ops) {
  std::set<std::string_view> kinds;
  for (const CustomOp& op : ops) {
    const auto require = [&](bool holds, std::string_view problem) {
      if (!holds) fail(ErrorKind::argument, "the custom operator '{}' {}", op.kind, problem);
    };
    require(!op.kind.empty(), "needs a kind");
    require(kinds.insert(op.kind).second, "is given twice");
    require(op.on_tiles ? !op.shapes && !op.kernel : op.shapes && op.kernel,
            "needs either `on_tiles`, or both `shapes` and `kernel`");
    require(op.on_tiles || !op.result, "has a shape rule, which gives the types, so it cannot have a `result`");
    const int least = op.on_tiles ? 1 : 0;
    require(op.inputs >= least, fmt::format("has {} inputs, and needs at least {}", op.inputs, least));
  }
}

std::shared_ptr<const Custom> CustomCalls::code_for(const CustomOp& op, const tegula::Attributes& attributes,
                                                    DType result) {
  for (const Variant& variant : variants_)
    if (variant.op == &op && variant.result == result && same(variant.attributes, attributes)) return variant.code;
  auto code = std::make_shared<Custom>();
  code->name = op.kind;
  if (op.kernel) code->kernel = call_user("making its kernel", [&] { return op.kernel(attributes); });
  else
    code->on_tiles = [kind = op.kind, on_tiles = op.on_tiles, attributes, result](const std::vector<Tile>& operands) {
      const Tile tile = call_user("the custom operator '" + kind + "'", [&] { return on_tiles(operands, attributes); });
      if (tile.dtype() != result)
        fail(ErrorKind::trace, "the custom operator '{}' must give {}, but gave {}; cast it, or set its `result`", kind,
             result, tile.dtype());
      return tile;
    };
  return variants_.emplace_back(Variant{&op, attributes, result, std::move(code)}).code;
}

Values CustomCalls::build(Builder& builder, const CustomOp& op, const tegula::Attributes& attributes, Values inputs,
                          const std::vector<std::string>& names) {
  const auto [constants, is_new] = constants_.try_emplace(&op);
  if (is_new)
    for (const Buffer& constant : op.constants) constants->second.push_back(builder.constant(constant));
  Values operands = std::move(inputs);
  operands.insert(operands.end(), constants->second.begin(), constants->second.end());

  if (op.on_tiles) {
    const DType result = op.result.value_or(operands[0]->dtype);
    return {builder.custom_elementwise(code_for(op, attributes, result), operands, result)};
  }
  const auto results = results_of(op, attributes, operands, names);
  return builder.custom(code_for(op, attributes, results[0].first), operands, results);
}

}  // namespace tegula::graph::ops
