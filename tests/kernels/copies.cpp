// Copies, tokens and asynchronous computation. On a simulated device each kernel must also raise no report.

#include "support/devices.hpp"

namespace tegula::testing {
namespace {

TEGULA_DEVICE_SUITE(Copies);

// 128 bytes of f32, which every device's alignment divides.
constexpr std::int64_t line = 32;

Numbers numbers(std::int64_t count, const std::function<double(std::int64_t)>& element) {
  Numbers result;
  for (std::int64_t index = 0; index < count; ++index) result.push_back(element(index));
  return result;
}

// Runs the kernel on 1, 2, 3... for 0, 1, 7 and 8 trips, and for ragged ends.
void expect_doubles(Queue& queue, const Kernel& kernel, std::int64_t tile) {
  for (const std::int64_t size : {0 * tile, tile, 7 * tile, 8 * tile, std::int64_t{1}, 2 * tile + 5}) {
    const Buffer guarded({size + 1}, f32);
    queue.submit(kernel, counting({size}), guarded.slice({0}, {size}));
    EXPECT_EQ(numbers_of(guarded), numbers(size + 1, [&](auto i) { return i < size ? 2 * (i + 1) : 0; })) << size;
  }
}

TEST_P(Copies, PingPongOnTheInput) {
  const tg::Kernel twice("twice", [](tg::In x, tg::Out y) {
    constexpr int n = 1024;
    tg::Scratch slots({2, n}, tg::f32, tg::Space::core);
    tg::Token next = tg::copy_async(slots[0], x.slice({0}, {n}));
    for (auto i : tg::range(0, x.extent(0), n)) {
      tg::Tile p = i / n % 2;
      tg::wait(next);
      next = tg::copy_async(slots[1 - p], x.slice({i + n}, {n}));
      tg::store(y, {i}, 2 * tg::load(slots[p], {0}, {n}));
    }
    tg::wait(next);
  });
  expect_doubles(queue, twice, 1024);
}

TEST_P(Copies, ThreeStagesOrderedByTokensAlone) {
  const Kernel kernel("stages", [](const Plane<In>& x, const Plane<Out>& y) {
    const Scratch in({2, line}, f32), out({2, line}, f32);
    Tokens computed(2), stored(2);
    for (auto i : range(0, x.extent(0), line)) {
      const Tile p = i / line % 2;
      const Token loaded = copy_async(in[p], x.slice({i}, {line}), {computed[p]});
      computed[p] = async({loaded, stored[p]}, [&] { store(out[p], {0}, 2 * load(in[p], {0}, {line})); });
      stored[p] = copy_async(y.slice({i}, {line}), out[p], {computed[p]});
    }
    wait(stored);
  });
  expect_doubles(queue, kernel, line);
}

TEST_P(Copies, TokensSwapAndLeaveBranches) {
  const Kernel kernel("swapping", [](In x, Out y) {
    const Scratch slots({2, line}, f32);
    Token now, next;
    when(x.extent(0) > 0, [&] { now = copy_async(slots[0], x.slice({0}, {line})); });
    for (auto i : range(0, x.extent(0), line)) {
      const Tile p = i / line % 2;
      when(i + line < x.extent(0), [&] { next = copy_async(slots[1 - p], x.slice({i + line}, {line})); });
      wait(now);
      wait({now, Token()});
      store(y, {i}, 2 * load(slots[p], {0}, {line}));
      std::swap(now, next);
    }
  });
  expect_doubles(queue, kernel, line);
}

TEST_P(Copies, HandPlacedScratchWorksPlacedOrNot) {
  const Kernel kernel("placed", [](In x, Out y) {
    const Scratch in({line}, f32, Space::core, Address{1024}), out({line}, f32, Space::core, Address{0});
    for (auto i : range(0, x.extent(0), line)) {
      copy(in, x.slice({i}, {line}));
      store(out, {0}, load(in, {0}, {line}) * 2);
      copy(y.slice({i}, {line}), out);
    }
  });
  expect_doubles(queue, kernel, line);
  DeviceOptions options = GetParam().options;
  options.ignore_addresses = true;
  Queue unplaced(Device(GetParam().name, options));
  expect_doubles(unplaced, kernel, line);
}

TEST_P(Copies, AHaloTakesThePadOnEverySide) {
  const Kernel kernel("halo", [](In x, const Scalar& top, const Scalar& left, Out y) {
    const Scratch tile({6, line}, f32);
    copy(tile, x.slice({top, left}, {6, line}), -1);
    copy(y, tile);
  });
  for (const auto& [top, left] : {std::pair(-1, -2), {2, 20}, {0, 0}, {-9, 0}, {0, 500}}) {
    const Buffer y({6, line}, f32);
    queue.submit(kernel, counting({4, 29}), top, left, y);
    const auto expected = [&](std::int64_t at) {
      const std::int64_t row = at / line + top, column = at % line + left;
      return row >= 0 && row < 4 && column >= 0 && column < 29 ? row * 29 + column + 1 : -1;
    };
    EXPECT_EQ(numbers_of(y), numbers(6 * line, expected)) << top << ", " << left;
  }
}

TEST_P(Copies, RunTimeExtentsBoundBothSides) {
  const Kernel kernel("ragged", [](In x, const Scalar& rows, const Scalar& columns, Out padded, InOut part) {
    const Scratch tile({4, line}, f32);
    copy(tile, x.slice({0, 0}, {rows, columns}), x(0, 1));
    copy(padded, tile);
    copy(part.slice({1, 1}, {rows, columns}), tile);
  });
  for (const auto& [rows, columns] : {std::pair(3, 5), {4, 32}, {1, 1}, {0, 7}, {2, -1}}) {
    const Buffer padded({4, line}, f32), part({5, 40}, f32);
    queue.submit(kernel, counting({5, 40}), rows, columns, padded, part);
    const auto element = [&](std::int64_t i, std::int64_t j, std::int64_t outside) {
      return i >= 0 && i < rows && j >= 0 && j < columns ? i * 40 + j + 1 : outside;
    };
    EXPECT_EQ(numbers_of(padded), numbers(4 * line, [&](auto at) { return element(at / line, at % line, 2); }));
    EXPECT_EQ(numbers_of(part), numbers(200, [&](auto at) { return element(at / 40 - 1, at % 40 - 1, 0); }));
  }
}

TEST_P(Copies, StridesOfAnySignBothWays) {
  const Buffer y({line, 6}, f32);
  run(
      [](In x, InOut result) {
        const Scratch tile({3, line}, f32);
        copy(tile, x.slice({4, 1}, {3, line}, {-2, 3}));
        copy(result.permute({1, 0}).slice({1, line - 1}, {3, line}, {2, -1}), tile);
      },
      counting({5, 100}), y);
  EXPECT_EQ(numbers_of(y), numbers(6 * line, [](auto at) {
              const std::int64_t i = at % 6 / 2, j = line - 1 - at / 6;
              return at % 2 == 0 ? 0 : (4 - 2 * i) * 100 + 1 + 3 * j + 1;
            }));
}

TEST_P(Copies, BroadcastSplitAndPackedSources) {
  const Buffer repeated({2, line}, f32), folded({2, line}, f32), unpacked({2, line}, f32);
  run(
      [](In row, In packed, Out a, Out b, Out c) {
        const Scratch tile({2, line}, f32);
        for (const auto& [to, from] :
             {std::pair<View, View>(a, row.broadcast(0, 2)), {b, row.split(0, line)}, {c, packed}}) {
          copy(tile, from);
          copy(to, tile);
        }
      },
      counting({40}), pack(counting({2, line}), queue.device()), repeated, folded, unpacked);
  EXPECT_EQ(numbers_of(repeated), numbers(2 * line, [](auto at) { return at % line + 1; }));
  EXPECT_EQ(numbers_of(folded), numbers(2 * line, [](auto at) { return at < 40 ? at + 1 : 0; }));
  EXPECT_EQ(numbers_of(unpacked), numbers_of(counting({2, line})));
}

TEST_P(Copies, EveryRankAndElementSize) {
  for (const auto& [shape, type] :
       {std::pair<Shape, DType>({}, f64), {{128}, boolean}, {{3, 64}, f16}, {{2, 3, 2, 16}, i64}, {{40, 256}, i32}}) {
    const Buffer x = shape.empty() ? Buffer(std::vector{2.5}, {}) : counting(shape, type), y(shape, type);
    run(
        [&](In from, Out to) {
          const Scratch tile(shape, from.dtype());
          copy(tile, from);
          copy(to, tile);
        },
        x, y);
    EXPECT_EQ(numbers_of(y), numbers_of(x)) << name_of(type);
  }
}

TEST_P(Copies, AnAsyncTakesTilesWhenIssuedAndPassesOnWhatItAssigns) {
  const auto chain = [](const View& x) {
    Tile factor = 2.0F, total = zeros({4}, f32);
    Token last;
    const Tile row = load_all(x);
    for ([[maybe_unused]] auto trip : range(x.extent(0) - 1)) {
      last = async({last}, [&] { total += row * factor; });
      factor *= 10;
    }
    wait(last);
    return total;
  };
  EXPECT_THAT(compute(chain, counting({4})), are({222, 444, 666, 888}));
}

TEST_P(Copies, ALoadIsASnapshotThatALaterCopyLeavesAlone) {
  const auto difference = [](const View& x) {
    const Scratch slot({line}, f32);
    copy(slot, x[0]);
    const Tile before = load(slot, {0}, {line});
    copy(slot, x[2]);
    return load(slot, {0}, {line}) - before;
  };
  EXPECT_EQ(compute(difference, counting({3, line})), Numbers(line, 2 * line));
}

TEST_P(Copies, AFunctionMayCopy) {
  const Function row_sum("row_sum", [](const Plane<In>& row) {
    const Scratch slot({line}, f32);
    copy(slot, row);
    return sum(load(slot, {0}, {line}), 0);
  });
  EXPECT_THAT(compute([&](const View& x) { return row_sum(x[1]) - row_sum(x[0]); }, counting({2, 5})), are({25}));
}

TEST_P(Copies, AProductReadsWeightMemory) {
  if (queue.device().target().capacity(Space::weight) == 0) GTEST_SKIP() << "no weight memory";
  const auto product = [](const View& x, const View& w) {
    const Scratch left({2, 128}, i8), right({2, 128}, i8, Space::weight);
    Tile acc = zeros({2, 128}, i32);
    for (auto k : range(0, x.extent(1), 2)) {
      wait({copy_async(left, x.slice({0, k}, {2, 2})), copy_async(right, w.slice({k, 0}, {2, 128}))});
      acc = mma(load(left, {0, 0}, {2, 2}), load(right, {0, 0}, {2, 128}), acc);
    }
    return slice(acc, {0, 0}, {2, 2});
  };
  EXPECT_THAT(compute(product, counting({2, 3}, i8), counting({3, 2}, i8)), are({22, 28, 49, 64}));
}

TEST_P(Copies, SpillMemoryIsEachTasksOwn) {
  if (queue.device().target().capacity(Space::spill) == 0) GTEST_SKIP() << "no spill memory";
  const Buffer y({40, line}, f32);
  run(
      [](In x, Out result) {
        for (auto [row] : tasks({x.extent(0)})) {
          const Scratch near({line}, f32), far({line}, f32, Space::spill);
          copy(near, x[row]);
          copy(far, near);
          store(near, {0}, zeros({line}, f32));
          copy(near, far);
          copy(result[row], near);
        }
      },
      counting({40, line}), y);
  EXPECT_EQ(numbers_of(y), numbers_of(counting({40, line})));
}

TEST_P(Copies, OverlappingSidesReadBeforeTheyWrite) {
  if (is_simulated()) GTEST_SKIP() << "no copy from global to global memory";
  const Kernel shift("shift", [](InOut x, const Scalar& by) { copy(x, x.slice({by}, {x.extent(0)}), -1); });
  for (const int by : {-3, 3}) {
    const Buffer x = counting({5000});
    queue.submit(shift, x, by);
    EXPECT_EQ(numbers_of(x), numbers(5000, [&](auto i) { return i + by >= 0 && i + by < 5000 ? i + by + 1 : -1; }));
  }
  const Buffer square = counting({70, 70});
  run([](In from, Out to) { copy(to, from.permute({1, 0})); }, square, square);
  EXPECT_EQ(numbers_of(square), numbers(4900, [](auto at) { return at % 70 * 70 + at / 70 + 1; }));
}

TEST_P(Copies, OnlyASimulatedDeviceCounts) {
  const auto bytes_read = [](const View& x) {
    const Scratch slot({line}, f32);
    const Tile before = counter(Counter::bytes_read, Space::global);
    copy(slot, x);
    return counter(Counter::bytes_read, Space::global) - before;
  };
  EXPECT_THAT(compute(bytes_read, counting({10})), are({is_simulated() ? 40.0 : 0.0}));
}

}  // namespace
}  // namespace tegula::testing
