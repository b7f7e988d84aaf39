#include "frontends/onnx/unsupported.hpp"

#include "graph/ir/origin_error.hpp"

namespace tegula::onnx {

void UnsupportedFeatures::add(const std::string& feature, const std::string& place) {
  Uses& uses = uses_[feature];
  if (uses.count++ == 0) uses.first_place = place;
}

void UnsupportedFeatures::add_or_rethrow(const Error& error, const std::string& place) {
  // The graph builder names the place itself.
  const auto* placed = dynamic_cast<const graph::OriginError*>(&error);
  const bool names_place = placed != nullptr && placed->origin() == place;
  if (error.kind() == ErrorKind::unsupported) return add(names_place ? placed->reason() : error.what(), place);
  throw names_place ? *placed : graph::OriginError(error.kind(), place, ": ", error.what());
}

std::string UnsupportedFeatures::features() const {
  std::string list;
  for (const auto& [feature, uses] : uses_) list += (list.empty() ? "" : "; ") + feature;
  return list;
}

void UnsupportedFeatures::throw_if_any() const {
  if (uses_.empty()) return;
  std::string list;
  for (const auto& [feature, uses] : uses_) {
    list += uses.count == 1 ? fmt::format("\n  {}: once, at {}", feature, uses.first_place)
                            : fmt::format("\n  {}: {} times, first at {}", feature, uses.count, uses.first_place);
  }
  fail(ErrorKind::unsupported, "the file needs what Tegula does not support:{}", list);
}

}  // namespace tegula::onnx
