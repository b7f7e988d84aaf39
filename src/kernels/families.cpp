#include "kernels/families.hpp"

#include "base/shape.hpp"

namespace tegula::kernels {
namespace {

auto candidates_of(const auto& own, const Problem& problem, const Target& target) {
  if constexpr (requires { own.tile(problem); }) return only_tile(problem, own.tile(problem), 1, target);
  else return own.candidates(problem, target);
}

}  // namespace

std::string schedule_text(const Schedule& schedule) {
  return std::visit(
      []<class Own>(const Own& own) {
        if constexpr (std::same_as<Own, Shape>) return "tiles of " + shape_text(own);
        else return own.text();
      },
      schedule);
}

Shape schedule_numbers(const Schedule& schedule) {
  return std::visit(
      []<class Own>(const Own& own) -> Shape {
        if constexpr (std::same_as<Own, Shape>) return own;
        else return own.numbers();
      },
      schedule);
}

Traits traits_of(const Family& family) {
  return std::visit([]<class Own>(const Own& /*own*/) { return Own::traits; }, family);
}

size_t operand_count(const Family& family) {
  return std::visit([](const auto& own) { return own.operand_count(); }, family);
}

Candidates<Schedule> candidates(const Family& family, const Problem& problem, const Target& target) {
  return std::visit(
      [&](const auto& own) {
        const auto found = candidates_of(own, problem, target);
        return Candidates<Schedule>(found.begin(), found.end());
      },
      family);
}

Candidates<Schedule> on_gpu(const Family& family, const Problem& problem, const Target& target) {
  return std::visit(
      [&](const auto& own) -> Candidates<Schedule> {
        if constexpr (requires { own.on_gpu(problem, target)[0].first; }) {
          const auto found = own.on_gpu(problem, target);
          return {found.begin(), found.end()};
        } else if constexpr (requires { own.on_gpu(problem, target); }) {
          return {{own.on_gpu(problem, target), {}}};
        } else {
          return {{candidates_of(own, problem, target)[0].first, {}}};
        }
      },
      family);
}

Schedule on_scratchpad(const Family& family, const Problem& problem, const Room& room) {
  return std::visit(
      [&](const auto& own) -> Schedule {
        if constexpr (requires { own.tile(problem); }) return own.tile(problem);
        else return own.on_scratchpad(problem, room);
      },
      family);
}

void trace(const Family& family, const Schedule& schedule, const Invocation& call) {
  std::visit([&]<class Own>(const Own& own) { own.trace(std::get<typename Own::Schedule>(schedule), call); }, family);
}

}  // namespace tegula::kernels
