#include "runtime/launch/formula.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tegula::runtime {

int64_t compute(Formula::Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (kind) {
    case Formula::Kind::sum:
      if (__builtin_add_overflow(a, b, &result)) fail(ErrorKind::argument, "an extent overflows: {} + {}", a, b);
      return result;
    case Formula::Kind::product:
      if (__builtin_mul_overflow(a, b, &result)) fail(ErrorKind::argument, "an extent overflows: {} * {}", a, b);
      return result;
    case Formula::Kind::min: return std::min(a, b);
    case Formula::Kind::max: return std::max(a, b);
    case Formula::Kind::broadcast: return a == 1 ? b : a;
    case Formula::Kind::quotient: break;
  }
  if (b == 0 || b == -1) return compute(Formula::Kind::product, a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

void evaluate(std::span<const Formula> formulas, std::span<int64_t> values) {
  size_t next = values.size() - formulas.size();
  for (const auto& [kind, a, b] : formulas) values[next++] = compute(kind, a.in(values), b.in(values));
}

}  // namespace tegula::runtime
