// A kernel that breaks a rule gets its own file and line, the rule and the values.

#include <optional>

#include "support/devices.hpp"

namespace {

using namespace tg::testing;
using tg::f32;
using tg::i32;
using tg::Tile;
using Body = std::function<void(const tg::View& x, const tg::View& y)>;

// Marks the line that the next error must name.
unsigned blamed_line = 0;
void here(std::source_location where = std::source_location::current()) { blamed_line = where.line(); }
void next_line(std::source_location where = std::source_location::current()) { blamed_line = where.line() + 1; }

void expect_error(const std::function<void()>& action, const std::vector<std::string>& words) {
  SCOPED_TRACE(words.front());
  try {
    action();
    ADD_FAILURE() << "there was no error";
  } catch (const tg::Error& error) {
    EXPECT_EQ(error.kind(), tg::ErrorKind::trace) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr("misuse.cpp:" + std::to_string(blamed_line) + ": "));
    for (const std::string& word : words) EXPECT_THAT(error.what(), testing::HasSubstr(word));
  }
}

void submit(const Body& body) {
  const tg::Kernel kernel("misuse", [&](tg::In x, tg::Out y) { body(x, y); });
  tg::Queue("interp").submit(kernel, counting({4, 4}), tg::Buffer({4, 4}, f32)).wait();
}

void refused(const std::vector<std::string>& words, const Body& body) {
  expect_error([&] { submit(body); }, words);
}

// For a misuse that is one expression of the views x and y.
#define EXPECT_REFUSED(expression, ...) \
  refused({__VA_ARGS__},                \
          [&]([[maybe_unused]] auto x, [[maybe_unused]] auto y) { here(), static_cast<void>(expression); })

Tile reals(const tg::Shape& shape) { return tg::zeros(shape, f32); }
Tile integers(tg::DType type = i32) { return tg::zeros({2}, type); }

TEST(Misuse, LibraryFunctions) {
  EXPECT_REFUSED(tg::fully_connected(reals({2, 3}), reals({4, 5})), "fully_connected", "f32[2, 3] and f32[4, 5]");
  EXPECT_REFUSED(tg::fully_connected(integers(), reals({2, 5})), "one type", "i32[2] and f32[2, 5]");
  EXPECT_REFUSED(tg::fully_connected(reals({3}), reals({3, 2}), integers()), "a bias of f32[2], got i32[2]");
  EXPECT_REFUSED(tg::convolution(reals({4, 4, 2}), reals({3, 3, 1, 8})), "convolution", "f32[3, 3, 1, 8]");
  EXPECT_REFUSED(tg::convolution(reals({4, 1}), reals({5, 1, 8})), "fits in the image", "[4, 1]", "window [5]");
  EXPECT_REFUSED(tg::convolution(reals({4, 1}), reals({2, 1, 8}), {}, {0}), "at least 1", "stride [0]");
  EXPECT_REFUSED(tg::max_pool(reals({4, 4}), {2, 2}), "max_pool", "but its channels", "[4, 4]", "window [2, 2]");
  EXPECT_REFUSED(tg::compact(reals({2}), integers()), "compact", "boolean mask", "f32[2] and i32[2]");
  EXPECT_REFUSED(tg::add_repeated(reals({2}), reals({3})), "add_repeated", "no longer", "f32[2] and f32[3]");
  EXPECT_REFUSED(tg::multiply_repeated(reals({4}), integers()), "multiply_repeated", "f32[4] and i32[2]");
  EXPECT_REFUSED(tg::fully_connected(reals({8192, 1}), reals({1, 8192})), "[8192, 8192]");
}

TEST(Misuse, Shapes) {
  EXPECT_REFUSED(reals({2, 3}) + reals({4}), "broadcast", "[2, 3]", "[4]");
  EXPECT_REFUSED(tg::mma(reals({64, 32}), reals({16, 64}), reals({64, 64})), "inner extents", "[64, 32] and [16, 64]");
  EXPECT_REFUSED(tg::mma(reals({2, 3}), reals({3, 4}), reals({4, 2})), "accumulator", "[2, 4]", "[4, 2]");
  EXPECT_REFUSED(tg::reshape(reals({2, 3}), {7}), "element counts", "[2, 3]", "[7]");
  EXPECT_REFUSED(tg::broadcast(reals({3}), {2}), "[3]", "[2]");
  EXPECT_REFUSED(tg::transpose(reals({2, 3}), {0, 0}), "each axis", "[0, 0]");
  EXPECT_REFUSED(tg::slice(reals({4}), {2}, {3}), "inside the tile", "[4]", "[3]");
  EXPECT_REFUSED(tg::concatenate({reals({2, 3}), reals({3, 2})}, 0), "axis 0", "[2, 3]", "[3, 2]");
  EXPECT_REFUSED(tg::sum(reals({2, 3}), 2), "axis 2");
  EXPECT_REFUSED(tg::zeros({0, 3}, f32), "at least 1", "[0, 3]");
  EXPECT_REFUSED(tg::zeros({1 << 20, 1 << 20}, f32), "limit", "[1048576, 1048576]");
  EXPECT_REFUSED(tg::constant({1, 2, 3}, {2}), "2 values", "got 3");
}

TEST(Misuse, Types) {
  EXPECT_REFUSED(reals({2}) * integers(), "f32", "i32", "tg::cast");
  EXPECT_REFUSED(tg::exp(integers()), "exp", "floating", "i32");
  EXPECT_REFUSED(reals({2}) % 2, "integers", "f32");
  EXPECT_REFUSED(tg::select(integers(), 1, 2), "mask", "i32");
  EXPECT_REFUSED(tg::bitcast(reals({2}), tg::i64), "f32", "i64");
  EXPECT_REFUSED(tg::mma(reals({1, 1}), reals({1, 1}), tg::zeros({1, 1}, tg::f64)), "f32 into f64");
  EXPECT_REFUSED(tg::when(x(0, 0), [] {}), "boolean", "f32");
  EXPECT_REFUSED(!x(0, 0), "mask", "f32");
}

TEST(Misuse, Literals) {
  EXPECT_REFUSED(integers() * 0.5, "floating literal 0.5", "i32");
  EXPECT_REFUSED(integers() * 2.0, "floating literal", "i32");
  EXPECT_REFUSED(integers(tg::u8) + 256, "256", "does not fit u8");
  EXPECT_REFUSED(integers(tg::u64) > -1, "-1", "does not fit u64");
  EXPECT_REFUSED(integers(tg::i64) + UINT64_MAX, "18446744073709551615", "does not fit i64");
  EXPECT_REFUSED(tg::full({2}, 70000, tg::f16), "70000", "does not fit f16");
  EXPECT_REFUSED(tg::load(x, {0, 0}, {2}, 1e300), "does not fit f32");
}

TEST(Misuse, Views) {
  EXPECT_REFUSED(tg::store(y, {0, 0}, integers()), "f32", "i32", "tg::cast");
  EXPECT_REFUSED(tg::store(x, {0, 0}, reals({2})), "tg::In", "read-only");
  EXPECT_REFUSED(tg::atomic_add(x[0], {0}, 1), "tg::In", "read-only");
  EXPECT_REFUSED(tg::store(y[0].broadcast(0, 2), {0, 0}, reals({2})), "broadcast", "read-only");
  EXPECT_REFUSED(tg::load(x, {0}, {2}), "2 indices", "got 1");
  EXPECT_REFUSED(tg::load(x, {0, 0}, {2, 2, 2}), "axes", "[2, 2, 2]");
  EXPECT_REFUSED(x(0, x(0, 0)), "integer", "f32");
  EXPECT_REFUSED(x[integers()], "scalar", "[2]", "tg::gather");
  EXPECT_REFUSED(x.extent(2), "axis 2");
  EXPECT_REFUSED(x.slice({0, 0}, {2, 2}, {1, 0}), "steps", "[1, 0]");
  EXPECT_REFUSED(x.split(0, 0), "inner extent", "got 0");
  EXPECT_REFUSED(tg::tiles(y, {4}), "each axis", "[4]");
  EXPECT_REFUSED(tg::Scratch({4}, f32, tg::Space::global), "space");
  EXPECT_REFUSED(x.slice({0, 0}, {tg::cast(x(0, 0), i32), 1}).pin(0), "pin", "run-time");
}

TEST(Misuse, Reports) {
  EXPECT_REFUSED(tg::require(x(0, 0) > 0, "why"), "require", "submit", "load");
  EXPECT_REFUSED(tg::print("{} and {}", x(0, 0)), "2", "got 1");
  EXPECT_REFUSED(tg::print("{:x}", x(0, 0)), "{:x}", "f32");
  EXPECT_REFUSED(tg::print("{:1000000}", x(0, 0)), "above 99");
  EXPECT_REFUSED(tg::exit(x(0, 0)), "integer scalar", "f32");
  EXPECT_REFUSED(tg::dump("../name", x(0, 0)), "letters", "../name");
}

tg::Scratch square(tg::DType type = f32) { return {{4, 4}, type}; }

TEST(Misuse, ScratchAndCopies) {
  EXPECT_REFUSED(tg::Scratch({4}, f32, tg::Space::chip), "chip memory come from a Buffer");
  EXPECT_REFUSED(tg::Scratch({4}, f32, tg::Space::core, tg::Address{-128}), "address", "-128");
  EXPECT_REFUSED(tg::Scratch({4, 0}, f32), "at least 1", "[4, 0]");
  EXPECT_REFUSED(tg::copy(x, square()), "tg::In", "read-only");
  EXPECT_REFUSED(tg::copy_async(square(i32), x), "one element type", "i32[4, 4]", "f32");
  EXPECT_REFUSED(tg::copy(square(), x[0]), "rank", "f32[4, 4]", "f32[?]");
  EXPECT_REFUSED(tg::copy(square(), x, reals({2})), "pad", "f32[2]");
  EXPECT_REFUSED(tg::copy(square(tg::u8), square(tg::u8), -1), "-1", "does not fit u8");
  EXPECT_REFUSED(tg::when(load_all(x) > 0, [&] { tg::copy(square(), x); }), "mask", "only assign", "copy");
}

TEST(Misuse, Planes) {
  const auto refused_plane = [](const std::string& op, const Body& body) {
    const tg::Kernel kernel("planes", [&](const tg::Plane<tg::In>& x, const tg::Plane<tg::Out>& y) { body(x, y); });
    expect_error([&] { tg::Queue("interp").submit(kernel, counting({4}), counting({4})); }, {"tg::Plane", op});
  };
  refused_plane("load", [](auto x, auto /*y*/) { here(), x.slice({1}, {2})(0); });
  refused_plane("store", [](auto /*x*/, auto y) { here(), tg::store(y, {0}, 1); });
  refused_plane("gather", [](auto x, auto /*y*/) { here(), tg::gather(x, {integers()}); });
  refused_plane("load", [](auto x, auto /*y*/) { tg::Function("peek", [](tg::In v) { return here(), v(0); })(x); });
  EXPECT_REFUSED(tg::Function("peek", [](const tg::Plane<tg::In>& v) { return v(0, 0); })(x), "tg::Plane", "load");
}

TEST(Misuse, Tokens) {
  EXPECT_REFUSED(tg::Tokens(0), "from 1 to 64", "got 0");
  EXPECT_REFUSED(tg::wait(tg::Tokens(2)[x(0, 0)]), "integer", "f32");
  EXPECT_REFUSED(tg::async({}, [&] { tg::copy(square(), x); }), "async only computes", "copy");
  EXPECT_REFUSED(tg::async({}, [&] { tg::async({}, [&] { tg::store(y, {0, 0}, x(0, 0)); }); }), "async only computes");
  refused({"outside the region"}, [](auto x, auto /*y*/) {
    std::optional<tg::Token> token;
    tg::when(x(0, 0) > 0, [&] { token.emplace(tg::copy_async(square(), x)); });
    here(), tg::Tokens(2)[0] = *token;
  });
  refused({"parallel loop cannot assign"}, [](auto x, auto /*y*/) {
    tg::Tokens done(2);
    for (auto [i] : tg::tasks({2})) here(), done[i] = tg::copy_async(square(), x);
  });
  refused({"copy", "earlier phase"}, [](auto x, auto /*y*/) {
    const tg::Token token = tg::copy_async(square(), x);
    for ([[maybe_unused]] auto task : tg::tasks({2})) here(), tg::wait(token);
  });
}

TEST(Misuse, Gangs) {
  EXPECT_REFUSED(tg::tasks({12}, {.clusters = 3, .cores = 4}).begin(), "1, 2 or 4 clusters", "got 3 of 4");
  EXPECT_REFUSED(tg::tasks({65}, {.cores = 65}).begin(), "1 to 64 cores", "got 1 of 65");
  EXPECT_REFUSED(tg::core_id(), "only in a parallel loop");
  EXPECT_REFUSED(tg::barrier(tg::Scope::gang), "barrier", "tg::Gang");
  refused({"barrier", "tg::Gang"}, [](auto /*x*/, auto /*y*/) {
    for ([[maybe_unused]] auto task : tg::tasks({2})) here(), tg::barrier(tg::Scope::cluster);
  });
  refused({"barrier", "not in a function"}, [](auto /*x*/, auto /*y*/) {
    const tg::Function meet("meet", [](const Tile&) { here(), tg::barrier(tg::Scope::cluster); });
    for (auto [t] : tg::tasks({2}, {.cores = 2})) meet(t);
  });
}

TEST(Misuse, LeavingATracedLoop) {
  refused({"break"}, [](auto /*x*/, auto y) {
    next_line();
    for (auto i : tg::range(4)) {
      tg::store(y, {i, 0}, 1);
      break;
    }
  });
  refused({"return"}, [](auto /*x*/, auto y) {
    next_line();
    for (auto [i] : tg::tasks({4})) return tg::store(y, {i, 0}, 1);
  });
}

TEST(Misuse, AValueOutsideItsRegion) {
  refused({"outside the region"}, [](auto x, auto y) {
    Tile last;
    for (auto i : tg::range(4)) last = x(i, 0);
    here(), tg::store(y, {0, 0}, last);
  });
  refused({"outside the region"}, [](auto x, auto /*y*/) {
    std::optional<tg::View> row;
    tg::when(x(0, 0) > 0, [&] { row.emplace(x[1]); });
    here(), (*row)(0);
  });
  refused({"before it has a value"}, [](auto /*x*/, auto y) { here(), tg::store(y, {0, 0}, Tile()); });
  refused({"view cannot be carried"}, [](auto x, auto /*y*/) {
    tg::View row = x[0];
    for (auto i : tg::range(4)) here(), row = x[i];
  });
}

TEST(Misuse, AValueFromElsewhere) {
  Tile kept;
  submit([&](auto x, auto /*y*/) { kept = x(0, 0); });
  EXPECT_REFUSED(tg::store(y, {0, 0}, kept), "another kernel");
  expect_error([&] { here(), kept + 1; }, {"only inside a kernel"});
  expect_error([] { here(), tg::zeros({2}, f32); }, {"only inside a kernel"});
  refused({"pass it as an argument"}, [](auto x, auto /*y*/) {
    const Tile outer = x(0, 0);
    tg::Function("captures", [&](Tile a) { return here(), a + outer; })(outer);
  });
}

TEST(Misuse, Assignments) {
  refused({"parallel loop cannot assign"}, [](auto x, auto /*y*/) {
    Tile sum = 0.0F;
    for (auto [i] : tg::tasks({4})) here(), sum += x(i, 0);
  });
  refused({"keep the variable's shape [2], got [3]"}, [](auto x, auto /*y*/) {
    Tile row = reals({2});
    for (auto i : tg::range(4)) here(), row = tg::load(x, {i, 0}, {3});
  });
  refused({"keep the variable's shape [], got [3]", "tg::zeros"}, [](auto x, auto /*y*/) {
    Tile sum = 0.0F;
    for (auto i : tg::range(4)) here(), sum += tg::load(x, {i, 0}, {3});
  });
  refused({"keep the variable's element type f32, got i64", "tg::cast"}, [](auto /*x*/, auto /*y*/) {
    Tile last = 0.0F;
    for (auto i : tg::range(4)) here(), last = i + 1;
  });
  refused({"mask", "only assign"},
          [](auto x, auto y) { tg::when(load_all(x) > 0, [&] { here(), tg::store(y, {0, 0}, 1); }); });
}

TEST(Misuse, Phases) {
  refused({"parallel loop", "top level"}, [](auto /*x*/, auto y) {
    for (auto [i] : tg::tasks({4})) {
      next_line();
      for (auto [j] : tg::tasks({4})) tg::store(y, {i, j}, 1);
    }
  });
  refused({"parallel loop's size", "load"}, [](auto x, auto y) {
    next_line();
    for (auto [i] : tg::tasks({tg::cast(x(0, 0), i32)})) tg::store(y, {i, 0}, 1);
  });
  refused({"earlier phase"}, [](auto /*x*/, auto y) {
    const Tile ticket = tg::atomic_add(y, {0, 0}, 1);
    for (auto [i] : tg::tasks({4})) here(), tg::store(y, {i, 1}, ticket);
  });
}

TEST(Misuse, Recursion) {
  next_line();
  const tg::Function halve("halve", [&](Tile a) -> Tile { return tg::cast(halve(a), i32); });
  refused({"halve calls itself", "return f32", "returns i32"}, [&](auto x, auto /*y*/) { halve(x(0, 0)); });
  next_line();
  const tg::Function grow("grow", [&](Tile a) -> Tile { return grow(tg::zeros({a.shape()[0] + 1}, f32)); });
  refused({"arguments of new types"}, [&](auto /*x*/, auto /*y*/) { grow(reals({1})); });
  next_line();
  const tg::Function deep("deep", [](Tile a) { return a; }, {.depth = 1001});
  refused({"depth from 1 to 1000"}, [&](auto x, auto /*y*/) { deep(x(0, 0)); });
}

TEST(Misuse, QuantisedWeights) {
  const auto weights = [](std::int64_t words, std::int64_t blocks, int bits = 4) {
    return tg::BlockScaled{tg::zeros({words, 8}, tg::u32), reals({blocks, 8}), bits};
  };
  EXPECT_REFUSED(tg::dequantise(weights(4, 1, 3)), "2, 4 or 8 bits, got 3");
  EXPECT_REFUSED(tg::dequantise(weights(4, 4)), "a power of two from 16", "32 numbers in 4 blocks");
  EXPECT_REFUSED(tg::dequantise({reals({4, 8}), reals({1, 8})}), "words of u32", "f32[4, 8]");
  EXPECT_REFUSED(tg::mma(reals({2, 16}), weights(4, 1), reals({2, 8})), "floats [M, 32]", "f32[2, 16]");
  const auto bytes = [] { return tg::quantise_rows(reals({2, 32}), 16); };
  EXPECT_REFUSED(tg::mma(bytes(), weights(4, 1), reals({2, 8})), "scales of f32 [M, 1]", "f32[2, 2]");
  EXPECT_REFUSED(tg::quantise_rows(reals({2, 40}), 16), "a block that divides K", "f32[2, 40]");
}

TEST(Misuse, ItemsAndExits) {
  EXPECT_REFUSED(tg::global_id(0), "must stand in a tg::items loop");
  EXPECT_REFUSED(tg::break_if(x(0, 0) > 0), "break_if");
  const auto in_items = [](const std::vector<std::string>& words, const std::function<void()>& body) {
    refused(words, [&](auto /*x*/, auto /*y*/) {
      for ([[maybe_unused]] auto item : tg::items({4})) body();
    });
  };
  in_items({"needs a work-group size"}, [] { here(), tg::local_id(0); });
  in_items({"needs a work-group size"}, [] { here(), tg::barrier(tg::Scope::group); });
  in_items({"Scope::group"}, [] { here(), tg::barrier(tg::Scope::gang); });
  in_items({"cannot stand in tg::items"}, [] { here(), tg::items({4}).begin(); });
  in_items({"break_if"}, [] { here(), tg::break_if(tg::lane_id() > 0); });
  refused({"1 to 1024 items", "[64, 32]"},
          [](auto /*x*/, auto /*y*/) { here(), tg::items({64, 32}, {64, 32}).begin(); });
}

}  // namespace
