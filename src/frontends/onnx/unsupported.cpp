#include "frontends/onnx/unsupported.hpp"

namespace tegula::onnx {

void UnsupportedFeatures::add(const std::string& feature, const std::string& place) {
  Uses& uses = uses_[feature];
  if (uses.count++ == 0) uses.first_place = place;
}

void UnsupportedFeatures::add_or_rethrow(const Error& error, const std::string& place) {
  std::string_view message = error.what();
  // The graph builder names the place itself.
  if (message.starts_with(place + ": ")) message.remove_prefix(place.size() + 2);
  if (error.kind() == ErrorKind::unsupported) add(std::string(message), place);
  else if (message.starts_with(place + " needs ")) fail(error.kind(), "{}", message);
  else fail(error.kind(), "{}: {}", place, message);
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
