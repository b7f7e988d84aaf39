// Six matrix products that were timed on a real MLU270, modelled from devices/mlu270.toml.
//
// The times are from CambriconECO/BANGC_Gemm_Tutorial on GitHub. Four numbers of the device file were fitted to them,
// so the agreement shows that the model can express these kernels: a fit is not a validation.
//
// `13_mlu270 16` does a 16th of each product, and compares with a 16th of its time.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;
using tg::Space;

constexpr int side = 256;  // M, K, and the columns of one round
constexpr tg::Gang whole_chip{.clusters = 4, .cores = 4};
constexpr int cores = whole_chip.clusters * whole_chip.cores;

// ---- f16, on the scalar unit

constexpr tg::KernelOptions as_written{.vectorise = false};

const tg::Kernel in_dram(
    "scalar, in DRAM",
    [](tg::In a, tg::In b, tg::Out c) {
      for (auto i : tg::range(c.extent(0))) {
        for (auto j : tg::range(side)) {
          tg::Tile sum = tg::zeros({}, tg::f16);
          for (auto k : tg::range(side)) sum += a(i, k) * b(k, j);
          tg::store(c, {i, j}, sum);
        }
      }
    },
    as_written);

const tg::Kernel in_core(
    "scalar, in core memory",
    [](tg::In a, tg::In b, tg::Out c) {
      const tg::Scratch left({a.pin(0), side}, tg::f16), right({side, side}, tg::f16),
          result({a.pin(0), side}, tg::f16);
      tg::copy(left, a);
      tg::copy(right, b);
      for (auto i : tg::range(a.pin(0))) {
        for (auto j : tg::range(side)) {
          tg::Tile sum = tg::zeros({}, tg::f16), excess = sum;
          for (auto k : tg::range(side)) {  // Kahan's compensated sum
            const tg::Tile term = left(i, k) * right(k, j) - excess;
            const tg::Tile next = sum + term;
            excess = next - sum - term;
            sum = next;
          }
          tg::store(result, {i, j}, sum);
        }
      }
      tg::copy(c, result);
    },
    as_written);

// ---- i8 to f16, on the matrix unit. b is [rounds, K, 256], so each round's columns are contiguous.

// What one core keeps from round to round.
class Multiplier {
 public:
  explicit Multiplier(tg::In a) { tg::copy(left_, a); }

  tg::View times(tg::View columns) const {
    constexpr int band = 64;  // rows; the i32 sums of all 256 would fill half the core's memory
    tg::copy(weights_, columns);
    for (auto i : tg::range(0, side, band)) {
      const tg::Tile sums = tg::mma(tg::load(left_, {i, 0}, {band, side}), tg::load(weights_, {0, 0}, {side, side}),
                                    tg::zeros({band, side}, tg::i32));
      tg::store(result_, {i, 0}, tg::cast(sums, tg::f16));
    }
    return result_;
  }

 private:
  tg::Scratch left_{{side, side}, tg::i8};
  tg::Scratch weights_{{side, side}, tg::i8, Space::weight};
  tg::Scratch result_{{side, side}, tg::f16};
};

// As the measured kernels of 16 cores do. The starts of these copies are most of their time.
void write_row_by_row(tg::Out c, tg::Tile round, tg::View result) {
  for (auto i : tg::range(side)) tg::copy(c[i].slice({round * side}, {side}), result[i]);
}

// The four rounds that the task's cluster does next.
tg::View clusters_share(tg::In b, tg::Tile first) {
  return b.slice({first + tg::cluster_id() * whole_chip.cores, 0, 0}, {whole_chip.cores, side, side});
}

const tg::Kernel one_core("matrix unit", [](tg::In a, tg::In b, tg::Out c) {
  const Multiplier left(a);
  for (auto round : tg::range(b.extent(0))) tg::copy(c.slice({0, round * side}, {side, side}), left.times(b[round]));
});

const tg::Kernel gang("16 cores", [](tg::In a, tg::In b, tg::Out c) {
  for (auto [task] : tg::tasks({cores}, whole_chip)) {
    const Multiplier left(a);
    for (auto round : tg::range(task, b.extent(0), cores)) write_row_by_row(c, round, left.times(b[round]));
  }
});

const tg::Kernel staged("through cluster memory", [](tg::In a, tg::In b, tg::Out c) {
  for (auto [task] : tg::tasks({cores}, whole_chip)) {
    const Multiplier left(a);
    const tg::Scratch shared({whole_chip.cores, side, side}, tg::i8, Space::cluster);
    for (auto first : tg::range(0, b.extent(0), cores)) {
      tg::when(tg::core_id() == 0, [&] { tg::copy(shared, clusters_share(b, first)); });
      tg::barrier(tg::Scope::cluster);
      write_row_by_row(c, first + task, left.times(shared[tg::core_id()]));
      tg::barrier(tg::Scope::cluster);
    }
  }
});

const tg::Kernel double_buffered("double-buffered", [](tg::In a, tg::In b, tg::Out c) {
  for (auto [task] : tg::tasks({cores}, whole_chip)) {
    const Multiplier left(a);
    const tg::Scratch shared({2, whole_chip.cores, side, side}, tg::i8, Space::cluster);
    tg::Token fetched;
    const auto fetch = [&](tg::Tile first) {
      tg::when((tg::core_id() == 0) & (first < b.extent(0)),
               [&] { fetched = tg::copy_async(shared[first / cores % 2], clusters_share(b, first)); });
    };
    fetch(0);
    for (auto first : tg::range(0, b.extent(0), cores)) {
      tg::wait(fetched);
      tg::barrier(tg::Scope::cluster);
      fetch(first + cores);
      write_row_by_row(c, first + task, left.times(shared[first / cores % 2][tg::core_id()]));
    }
  }
});

// ---- The host

// Operands so small that every sum is exact in f16. The columns of b repeat with a prime period, which lets plain C++
// check all 84 million results in a moment.
class Problem {
 public:
  Problem() {
    std::minstd_rand random;
    for (std::int8_t& value : a_) value = static_cast<std::int8_t>(static_cast<int>(random() % 5) - 2);
    for (int k = 0; k < side; ++k)
      for (int j = 0; j < width; ++j)
        b_[k * width + j] =
            j < period ? static_cast<std::int8_t>(static_cast<int>(random() % 7) - 3) : b_[k * width + j - period];
    for (int i = 0; i < side; ++i) {
      for (int j = 0; j < width; ++j) {
        int sum = 0;
        for (int k = 0; k < side; ++k) sum += a_[i * side + k] * b_[k * width + j];
        c_[i * width + j] = tg::float16(static_cast<float>(sum));
      }
    }
  }

  tg::Buffer a() const { return {a_, {side, side}}; }

  tg::Buffer b(int rounds) const {
    std::vector<std::int8_t> values(static_cast<std::size_t>(rounds) * side * side);
    for (int round = 0; round < rounds; ++round)
      for (int k = 0; k < side; ++k) std::memcpy(&values[(round * side + k) * side], &b_[at(k, round)], side);
    return {std::move(values), {rounds, side, side}};
  }

  bool is_product(const std::vector<tg::float16>& c, int rows, int rounds) const {
    for (int i = 0; i < rows; ++i)
      for (int round = 0; round < rounds; ++round)
        if (std::memcmp(&c[(i * rounds + round) * side], &c_[at(i, round)], side * sizeof(tg::float16)) != 0)
          return false;
    return true;
  }

 private:
  static constexpr int period = 257, width = period + side;
  static int at(int row, int round) { return row * width + round * side % period; }

  std::vector<std::int8_t> a_ = std::vector<std::int8_t>(side * side);
  std::vector<std::int8_t> b_ = std::vector<std::int8_t>(side * width);
  std::vector<tg::float16> c_ = std::vector<tg::float16>(side * width);
};

tg::Buffer halves(const tg::Buffer& integers, int rows) {
  std::vector<tg::float16> values;
  for (const std::int8_t value : integers.to_vector<std::int8_t>()) values.emplace_back(static_cast<float>(value));
  values.resize(rows * side);
  return {values, {rows, side}};
}

int main(int argc, char** argv) {
  const int divisor = argc > 1 ? std::atoi(argv[1]) : 1;
  if (divisor < 1 || 16 % divisor != 0) {
    std::fputs("usage: 13_mlu270 [1|2|4|8|16]\n", stderr);
    return 2;
  }
  const Problem problem;
  tg::Queue queue("sim:mlu270");
  bool all_right = true;
  const auto compare = [&](const tg::Kernel& kernel, double measured_ms, const tg::Buffer& a, const tg::Buffer& b) {
    const int rows = static_cast<int>(a.shape()[0]), rounds = static_cast<int>(b.size() / side / side);
    std::vector<tg::float16> c(rows * rounds * side);
    const double modelled_ms =
        queue.submit(kernel, a, b, tg::Buffer::wrap(c.data(), {rows, rounds * side})).elapsed_ms();
    const double error = modelled_ms / (measured_ms / divisor) - 1;
    const bool right = problem.is_product(c, rows, rounds);
    std::printf("%-24s %12.2f %12.2f %+7.1f%%  %s\n", kernel.name().c_str(), measured_ms / divisor, modelled_ms,
                100 * error, right ? "right" : "WRONG");
    std::fflush(stdout);
    all_right = all_right && right && std::abs(error) <= 0.25;
  };

  if (divisor > 1) std::printf("1/%d of each product, and of its measured time\n", divisor);
  std::printf("%-24s %12s %12s %8s\n", "sim:mlu270", "measured ms", "modelled ms", "error");
  const tg::Buffer a16 = halves(problem.a(), side / divisor), b16 = halves(problem.b(1), side);
  compare(in_dram, 4194, a16, b16);
  compare(in_core, 1312, a16, b16);
  const tg::Buffer a = problem.a(), b = problem.b(327'680 / side / divisor);
  compare(one_core, 84.5, a, b);
  compare(gang, 13.06, a, b);
  compare(staged, 12.40, a, b);
  compare(double_buffered, 12.20, a, b);
  return all_right ? 0 : 1;
}
