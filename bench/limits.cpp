// The machine's f32 multiply-add peak and its read bandwidth, as JSON. OMP_NUM_THREADS sets the threads.

#include <omp.h>

#include <iostream>
#include <vector>

#include "timing.hpp"

#if defined(__aarch64__)
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

namespace {

// Enough independent chains to hide the latency, and few enough to stay in registers.
#if defined(__aarch64__)
constexpr int lanes = 4, chains = 24;
#elif defined(__AVX512F__)
constexpr int lanes = 16, chains = 24;
#else
constexpr int lanes = 8, chains = 12;
#endif

using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

// Intrinsics, because a compiler may decline to contract a chain.
void multiply_add(const Vector& a, const Vector& b, Vector& sum) {
#if defined(__aarch64__)
  sum = vfmaq_f32(sum, a, b);
#elif defined(__AVX512F__)
  sum = _mm512_fmadd_ps(a, b, sum);
#elif defined(__FMA__)
  sum = _mm256_fmadd_ps(a, b, sum);
#else
  sum += a * b;
#endif
}

// Adds factor * source[i * step], for each i below the count, with every chain busy.
template <int step>
void accumulate(const Vector* source, std::size_t count) {
  const Vector factor = source[1];
  Vector sums[chains];
#pragma GCC unroll 32
  for (int chain = 0; chain < chains; ++chain) sums[chain] = source[chain];
  for (std::size_t i = 0; i + chains <= count; i += chains) {
#pragma GCC unroll 32
    for (int chain = 0; chain < chains; ++chain) multiply_add(source[(i + chain) * step], factor, sums[chain]);
  }
#pragma GCC unroll 32
  for (const Vector& sum : sums) [[maybe_unused]]
    const volatile Vector kept = sum;
}

}  // namespace

int main() {
  constexpr std::size_t bytes = 64 << 20;  // the weights of the largest product with one row
  constexpr std::size_t multiply_adds = chains << 20;
  const std::size_t threads = omp_get_max_threads();
  const std::size_t share = bytes / sizeof(Vector) / threads;
  const std::vector<Vector> memory(share * threads, Vector{} + 0.37f);

  const double arithmetic_ms = bench::median_ms([&] {
#pragma omp parallel
    accumulate<0>(memory.data(), multiply_adds);
  });
  const double reading_ms = bench::median_ms([&] {
#pragma omp parallel
    accumulate<1>(&memory[share * omp_get_thread_num()], share);
  });
  std::cout << R"({"gigaflops": )" << 2.0 * lanes * multiply_adds * threads / arithmetic_ms / 1e6
            << R"(, "gigabytes_per_second": )" << bytes / reading_ms / 1e6 << "}\n";
}
