// The cpu's maths functions against the C library's, computed in a wider type. TEGULA_MATHS_SAMPLES sets the number of
// bit patterns tried; 4294967296 tries every f32.

#include <bit>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>

#include "support/devices.hpp"
#include "support/maths_bounds.hpp"

namespace tegula::testing {
namespace {

using ir::Opcode;

template <class Real>
using Wider = std::conditional_t<std::same_as<Real, float>, double, long double>;

template <class Wide>
Wide truth(Opcode code, Wide x, Wide y) {
  switch (code) {
    case Opcode::rsqrt: return 1 / std::sqrt(x);
    case Opcode::exp: return std::exp(x);
    case Opcode::log: return std::log(x);
    case Opcode::log2: return std::log2(x);
    case Opcode::log10: return std::log10(x);
    case Opcode::pow: return std::pow(x, y);
    case Opcode::sin: return std::sin(x);
    case Opcode::cos: return std::cos(x);
    case Opcode::tanh: return std::tanh(x);
    case Opcode::erf: return std::erf(x);
    case Opcode::sigmoid: return 1 / (1 + std::exp(-x));
    default: return x < -200 ? -0.0 : x * std::erfc(-x / std::numbers::sqrt2_v<Wide>) / 2;
  }
}

using Formula = std::function<Tile(const Tile&, const Tile&)>;

// Applies a formula to samples, and remembers its worst errors.
template <class Real>
class Gauge {
 public:
  using Samples = std::vector<Real>;
  using Limits = std::numeric_limits<Real>;

  Gauge(Opcode code, const Formula& formula)
      : code_(code), kernel_("gauge", [formula](In x, In y, Out result) {
          for (auto [i] : tiles(result, {64})) store(result, {i}, formula(load(x, {i}, {64}), load(y, {i}, {64})));
        }) {}

  void measure(const Samples& x, const Samples& y) {
    const Shape shape{std::ssize(x)};
    Samples results(x.size());
    queue_
        .submit(kernel_, Buffer::wrap(x.data(), shape), Buffer::wrap(y.data(), shape),
                Buffer::wrap(results.data(), shape))
        .wait();
    for (size_t at = 0; at < x.size() && failures_ < 5; ++at) {
      const auto expected = truth<Wider<Real>>(code_, x[at], y[at]);
      if (acceptable(x[at], results[at], expected)) continue;
      ++failures_;
      ADD_FAILURE() << fmt::format("{}({:a}, {:a}) gives {}, not {}", ir::info(code_).name, x[at], y[at], results[at],
                                   expected);
    }
  }

  void report() const {
    fmt::print("{} {}: {:.2f} ulps{}\n", ir::info(code_).name, type, worst_ulps_,
               code_ == Opcode::gelu ? fmt::format(", and {:.2g} in the tail", worst_in_tail_) : "");
  }

 private:
  static constexpr DType type = dtype_of<Real>();

  bool acceptable(Real x, Real result, Wider<Real> expected) {
    if (std::isnan(result) || std::isnan(expected)) return std::isnan(result) && std::isnan(expected);
    if (std::signbit(result) != std::signbit(expected)) return false;
    const auto nearest = static_cast<Real>(expected);
    if (x == 0 || std::isinf(x) || (std::isinf(result) && result == nearest)) return result == nearest;
    // Infinity is the value after the greatest.
    const auto reached =
        std::isinf(result) ? std::ldexp(std::copysign(Wider<Real>{1}, result), Limits::max_exponent) : result;
    const auto error = std::abs(reached - expected);
    if (code_ == Opcode::gelu && x < gelu_tail_start) {
      worst_in_tail_ = std::max(worst_in_tail_, static_cast<double>(error));
      return error <= gelu_tail_bound(type);
    }
    const auto ulps = static_cast<double>(error / ulp(expected, type));
    worst_ulps_ = std::max(worst_ulps_, ulps);
    return ulps <= bound_in_ulps(code_, type);
  }

  Opcode code_;
  Kernel kernel_;
  Queue queue_{"cpu"};
  int failures_ = 0;
  double worst_ulps_ = 0;
  double worst_in_tail_ = 0;
};

constexpr uint64_t batch = 1 << 14;

uint64_t sample_count() {
  const char* setting = std::getenv("TEGULA_MATHS_SAMPLES");
  return setting != nullptr ? std::stoull(setting) : 8 * batch;
}

template <class Real>
std::vector<Real> special_values() {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> values;
  for (const Real value :
       std::initializer_list<Real>{0, Limits::denorm_min(), Limits::min(), 0.5, 1, 1 + Limits::epsilon(), 2, 2.5, 3, 10,
                                   1 / Limits::epsilon() + 1, Limits::max(), Limits::infinity(), Limits::quiet_NaN()})
    values.insert(values.end(), {value, -value});
  return values;
}

// An odd multiplier visits every bit pattern once, in a scattered order.
template <class Real>
std::vector<Real> bit_patterns(uint64_t first) {
  using Bits = std::conditional_t<std::same_as<Real, float>, uint32_t, uint64_t>;
  std::vector<Real> values(batch);
  for (Real& value : values) value = std::bit_cast<Real>(static_cast<Bits>(first++ * 0x9e3779b97f4a7c15));
  return values;
}

template <class Real>
std::vector<Real> uniform(std::mt19937_64& random, double limit) {
  std::vector<Real> values(batch);
  for (Real& value : values)
    value = static_cast<Real>(std::uniform_real_distribution<long double>(-limit, limit)(random));
  return values;
}

// Where the reduction cancels most: next to multiples of pi / 2, and the nearest of all f32 and of all f64.
template <class Real>
std::vector<Real> hard_angles() {
  std::vector<Real> values = {std::ldexp(Real{16367173}, 72), static_cast<Real>(std::ldexp(6381956970095103.0, 797))};
  // NOLINTNEXTLINE(bugprone-float-loop-counter): the steps need not be exact
  for (long double n = 1; n < 1e12L; n = std::ceil(n * 1.002L)) {
    const auto nearest = static_cast<Real>(n * std::numbers::pi_v<long double> / 2);
    values.insert(values.end(), {nearest, -std::nextafter(nearest, Real{0})});
  }
  return values;
}

template <class Real>
void check_unary(Opcode code, Tile (*function)(Operand)) {
  Gauge<Real> gauge(code, [function](const Tile& x, const Tile& /*y*/) { return function(x); });
  const auto measure = [&](const std::vector<Real>& x) { gauge.measure(x, x); };
  measure(special_values<Real>());
  measure(hard_angles<Real>());
  std::mt19937_64 random(1);
  constexpr double limits[] = {0.1, 1, 2, 4, 12, 110, 760, 1e6};
  for (uint64_t first = 0; first < sample_count(); first += batch) {
    measure(bit_patterns<Real>(first));
    if (sample_count() < uint64_t{1} << 32) measure(uniform<Real>(random, limits[first / batch % std::size(limits)]));
  }
  gauge.report();
}

template <class Real>
class Maths : public ::testing::Test {};
using Reals = ::testing::Types<float, double>;
TYPED_TEST_SUITE(Maths, Reals);

TYPED_TEST(Maths, Rsqrt) { check_unary<TypeParam>(Opcode::rsqrt, rsqrt); }
TYPED_TEST(Maths, Exp) { check_unary<TypeParam>(Opcode::exp, exp); }
TYPED_TEST(Maths, Log) { check_unary<TypeParam>(Opcode::log, log); }
TYPED_TEST(Maths, Log2) { check_unary<TypeParam>(Opcode::log2, log2); }
TYPED_TEST(Maths, Log10) { check_unary<TypeParam>(Opcode::log10, log10); }
TYPED_TEST(Maths, Sin) { check_unary<TypeParam>(Opcode::sin, sin); }
TYPED_TEST(Maths, Cos) { check_unary<TypeParam>(Opcode::cos, cos); }
TYPED_TEST(Maths, Tanh) { check_unary<TypeParam>(Opcode::tanh, tanh); }
TYPED_TEST(Maths, Erf) { check_unary<TypeParam>(Opcode::erf, erf); }
TYPED_TEST(Maths, Sigmoid) { check_unary<TypeParam>(Opcode::sigmoid, sigmoid); }
TYPED_TEST(Maths, Gelu) { check_unary<TypeParam>(Opcode::gelu, gelu); }

TYPED_TEST(Maths, Pow) {
  using Real = TypeParam;
  Gauge<Real> gauge(Opcode::pow, [](const Tile& x, const Tile& y) { return pow(x, y); });
  const std::vector<Real> specials = special_values<Real>();
  for (const Real y : specials) gauge.measure(specials, std::vector(specials.size(), y));
  std::mt19937_64 random(1);
  for (uint64_t first = 0; first < sample_count(); first += batch) {
    const std::vector<Real> x = first / batch % 2 == 0 ? bit_patterns<Real>(first) : uniform<Real>(random, 2);
    // The results span the whole range and a little more. A negative base gets a whole exponent.
    std::vector<Real> y = uniform<Real>(random, 1.2 * std::numeric_limits<Real>::max_exponent);
    for (size_t at = 0; at < batch; ++at) {
      y[at] /= std::log2(std::abs(x[at]));
      if (x[at] < 0) y[at] = std::round(y[at]);
    }
    gauge.measure(x, y);
  }
  gauge.report();
}

TYPED_TEST(Maths, PowWithAConstantExponent) {
  for (const TypeParam y : {0.0F, 1.0F, 2.0F, 3.0F, -1.0F, 0.5F, -0.5F, 7.0F}) {
    Gauge<TypeParam> gauge(Opcode::pow, [y](const Tile& x, const Tile& /*y*/) { return pow(x, y); });
    for (const auto& x : {special_values<TypeParam>(), bit_patterns<TypeParam>(0)})
      gauge.measure(x, std::vector(x.size(), y));
  }
}

TEGULA_DEVICE_SUITE(MathsOnDevices);

TEST_P(MathsOnDevices, ExactPowersComeOutExactly) {
  const auto power = [](const Tile& x, const Tile& y) { return pow(x, y); };
  for (const DType type : {f32, f64})
    EXPECT_EQ(
        compute(power, buffer_of(type, {2, 10, -3, 9, 2, 7, 0.5}), buffer_of(type, {3, 7, 15, 0.5, -140, 1, -100})),
        (Numbers{8, 1e7, -14348907, 3, 0x1p-140, 7, 0x1p100}));
}

TEST_P(MathsOnDevices, EveryWholePowerThatFitsIsExact) {
  Numbers bases, exponents, powers;
  for (int base = 2; base < 300; ++base)
    for (int exponent = 1; std::pow(base, exponent) <= 0x1p24; ++exponent) {
      bases.push_back(base);
      exponents.push_back(exponent);
      powers.push_back(std::pow(base, exponent));
    }
  const auto power = [](const Tile& x, const Tile& y) { return pow(x, y); };
  for (const DType type : {f32, f64})
    EXPECT_EQ(compute(power, buffer_of(type, bases), buffer_of(type, exponents)), powers);
}

TEST_P(MathsOnDevices, TheLogarithmOfAPowerIsWhole) {
  const auto expect_whole = [&](Tile (*logarithm)(Operand), double base, DType type, int least, int greatest) {
    Numbers exponents, powers;
    for (int exponent = least; exponent <= greatest; ++exponent) {
      exponents.push_back(exponent);
      powers.push_back(std::pow(base, exponent));
    }
    EXPECT_EQ(compute([&](const Tile& x) { return logarithm(x); }, buffer_of(type, powers)), exponents);
  };
  expect_whole(log2, 2, f32, -149, 127);
  expect_whole(log2, 2, f64, -1074, 1023);
  expect_whole(log10, 10, f32, -37, 38);
  expect_whole(log10, 10, f64, -307, 308);
}

TEST_P(MathsOnDevices, SaturatedResultsAreExact) {
  const auto functions = [](const Tile& x) {
    return concatenate({exp(-abs(x)), tanh(x), erf(x), sigmoid(x), gelu(x)}, 0);
  };
  for (const DType type : {f16, f32, f64})
    EXPECT_EQ(compute(functions, buffer_of(type, {-1000, 1000})), (Numbers{0, 0, -1, 1, -1, 1, 0, 1, 0, 1000}));
}

TEST_P(MathsOnDevices, ALargeAngleDoesNotChangeItsNeighbours) {
  const auto sines = [](const Tile& x) { return sin(x); };
  Numbers angles = numbers_of(counting({200}));
  const Numbers alone = compute(sines, buffer_of(f32, angles));
  angles.push_back(1e30);
  Numbers together = compute(sines, buffer_of(f32, angles));
  together.pop_back();
  EXPECT_EQ(together, alone);
}

}  // namespace
}  // namespace tegula::testing
