#pragma once

// Any one of the families of families.def, and the calls that pass on to it.

#include <string>
#include <variant>

#include "family_headers.hpp"  // made by cmake/families.cmake

namespace tegula::kernels {

// A variant with more alternatives, none of them twice.
template <class Variant, class... More>
struct Extended {
  using Type = Variant;
};
template <class... Have, class Next, class... More>
struct Extended<std::variant<Have...>, Next, More...>
    : Extended<
          std::conditional_t<(std::is_same_v<Next, Have> || ...), std::variant<Have...>, std::variant<Have..., Next>>,
          More...> {};

// clang-format off
using Family = Extended<std::variant<>
#define TEGULA_FAMILY(op, Struct, header) , Struct
#include "kernels/families.def"
    >::Type;

// Of any family, or of the row-wise template, which serves the ops that have no anchor.
using Schedule = Extended<std::variant<RowSchedule>
#define TEGULA_FAMILY(op, Struct, header) , Struct::Schedule
#include "kernels/families.def"
    >::Type;
// clang-format on

std::string schedule_text(const Schedule& schedule);
// For tuning records, which users keep.
Shape schedule_numbers(const Schedule& schedule);

// As family.hpp describes them.
Traits traits_of(const Family& family);
size_t operand_count(const Family& family);
Candidates<Schedule> candidates(const Family& family, const Problem& problem, const Target& target);
Candidates<Schedule> on_gpu(const Family& family, const Problem& problem, const Target& target);
Schedule on_scratchpad(const Family& family, const Problem& problem, const Room& room);
void trace(const Family& family, const Schedule& schedule, const Invocation& call);

}  // namespace tegula::kernels
