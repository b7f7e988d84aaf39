#pragma once

#include <utility>

namespace tegula::detail {

// The one friend of the public classes: their private constructors and members, for the library's own use.
struct Internals {
  template <class T, class... Arguments>
  static T make(Arguments&&... arguments) {
    return T(std::forward<Arguments>(arguments)...);
  }

  static auto& variable(auto& tile) { return tile.variable_; }
  static auto& value(auto& operand_or_view) { return operand_or_view.value_; }
  static auto& literal(auto& operand) { return operand.literal_; }
  static auto& where(auto& operand) { return operand.where_; }
  static auto& program(auto& kernel) { return kernel.program_; }
  static auto& state(auto& buffer) { return buffer.state_; }
  static auto& backend(auto& device) { return device.backend_; }
  static auto& job(auto& event) { return event.job_; }
  static auto& worker(auto& queue) { return queue.worker_; }
};

}  // namespace tegula::detail
