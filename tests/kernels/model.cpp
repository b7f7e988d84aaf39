// tg::Model's interface. What operators compute is tested against ONNX Runtime, in tests/python.

#include <cmath>
#include <future>
#include <random>

#include "support/devices.hpp"
#include "support/failures.hpp"
#include "support/onnx_bytes.hpp"

namespace tegula::testing {
namespace {

using ::testing::ElementsAre;
using Floats = std::vector<float>;

Floats noise(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

class Models : public NamedDeviceTest {
 protected:
  static Model load(const OnnxBytes& file, int threads = 2) {
    const std::string bytes = file.model();
    return Model(std::as_bytes(std::span(bytes)), {.device = GetParam(), .threads = threads});
  }

  // y = relu(x w + bias), with x of [rows, 2] and y of [rows, 2].
  static Model layer() {
    return load(OnnxBytes()
                    .input("x", {"rows", 2})
                    .weights("w", {2, 2}, {1, 2, 3, 4})
                    .weights("bias", {2}, {-10, 0})
                    .node("product", "MatMul", {"x", "w"})
                    .node("sum", "Add", {"product", "bias"})
                    .node("y", "Relu", {"sum"})
                    .output("y"));
  }

  // y = softmax(x w x') x, with x of [length, 48].
  static Model attention(int threads = 2) {
    return load(OnnxBytes()
                    .input("x", {"length", 48})
                    .weights("w", {48, 48}, noise(std::size_t{48} * 48, 1))
                    .node("queries", "MatMul", {"x", "w"})
                    .node("keys", "Transpose", {"x"})
                    .node("scores", "MatMul", {"queries", "keys"})
                    .node("shares", "Softmax", {"scores"})
                    .node("y", "MatMul", {"shares", "x"})
                    .output("y"),
                threads);
  }

  static Floats attend(const Model& model, int length) {
    return model.run({{"x", Buffer(noise(std::size_t{48} * length, length), {length, 48})}}).at("y").to_vector<float>();
  }

  const Buffer x = buffer_of(f32, {1, 2, 3, 4}, {2, 2});
  const Floats y = {0, 10, 5, 22};
};

INSTANTIATE_TEST_SUITE_P(On, Models, one_of_each_kind(), NamedDeviceTest::label);

TEST_P(Models, DescribesAndRunsBytesInMemory) {
  const Model model = layer();
  ASSERT_EQ(model.inputs().size(), 1);
  EXPECT_EQ(model.inputs()[0].name, "x");
  EXPECT_EQ(model.outputs()[0].dtype, f32);
  EXPECT_EQ(model.outputs()[0].shape[0].name, "rows");
  EXPECT_EQ(model.outputs()[0].shape[0].value, -1);
  EXPECT_EQ(model.outputs()[0].shape[1].value, 2);
  EXPECT_EQ(model.run({{"x", x}}).at("y").to_vector<float>(), y);
  EXPECT_THAT(model.run({{"x", Buffer({0, 2}, f32)}}).at("y").shape(), ElementsAre(0, 2));
}

TEST_P(Models, ExplainsWhatFused) {
  const std::vector<KernelInfo> kernels = layer().explain({{"x", {7, 2}}});
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_THAT(kernels[0].nodes, ElementsAre("MatMul 'product'", "Add 'sum'", "Relu 'y'"));
  EXPECT_THAT(kernels[0].schedule, ::testing::HasSubstr("[7, 2]"));
  EXPECT_THAT(([] { layer().explain({{"z", {7, 2}}}); }), fails_with(ErrorKind::argument, "'z' is unknown"));
}

TEST_P(Models, NamesWhatItExpected) {
  const Model model = layer();
  const auto running = [&](const Tensors& inputs) { return [=] { model.run(inputs); }; };
  const auto refusal = [](const std::string& text) { return fails_with(ErrorKind::argument, text); };
  EXPECT_THAT(running({}), refusal("'x' is missing; the inputs are: 'x' f32[rows, 2]"));
  EXPECT_THAT(running({{"X", x}}), refusal("'X' is unknown"));
  EXPECT_THAT(running({{"x", x}, {"extra", x}}), refusal("'extra' is unknown"));
  EXPECT_THAT(running({{"x", Buffer({2, 2}, f64)}}), refusal("must be f32[rows, 2], got f64[2, 2]"));
  EXPECT_THAT(running({{"x", Buffer({2, 3}, f32)}}), refusal("must be f32[rows, 2], got the shape [2, 3]"));
  EXPECT_THAT(running({{"x", Buffer({2}, f32)}}), refusal("got the shape [2]"));

  Queue queue(GetParam());
  const auto writing = [&](const Tensors& outputs) { return [&, outputs] { model.run(queue, {{"x", x}}, outputs); }; };
  EXPECT_THAT(writing({}), refusal("the output 'y' is missing"));
  EXPECT_THAT(writing({{"y", Buffer({3, 2}, f32)}}), refusal("must have the shape [2, 2], got [3, 2]"));
  EXPECT_THAT(writing({{"y", Buffer::wrap(y.data(), {2, 2})}}), refusal("read-only"));
  Queue other(GetParam() == "cpu" ? "interp" : "cpu");
  EXPECT_THAT([&] { model.run(other, {}, {}); }, refusal("but the queue runs on"));
}

TEST_P(Models, ExtentsWithOneNameMustAgree) {
  const Model model = load(OnnxBytes().input("a", {"n"}).input("b", {"n"}).node("y", "Add", {"a", "b"}).output("y"));
  EXPECT_THAT(([&] { model.run({{"a", counting({2})}, {"b", counting({3})}}); }),
              fails_with(ErrorKind::argument, "but n is 2 in the input 'a'"));
}

TEST_P(Models, EitherOfTwoNamedExtentsMayBeOne) {
  const Model model = load(OnnxBytes().input("a", {"n"}).input("b", {"m"}).node("y", "Add", {"a", "b"}).output("y"));
  const auto sum = [&](int n, int m) {
    return numbers_of(model.run({{"a", counting({n})}, {"b", counting({m})}}).at("y"));
  };
  EXPECT_THAT(sum(3, 3), are({2, 4, 6}));
  EXPECT_THAT(sum(1, 3), are({2, 3, 4}));
  EXPECT_THAT(sum(3, 1), are({2, 3, 4}));
  EXPECT_THAT(sum(1, 0), are({}));
  EXPECT_THAT([&] { sum(2, 3); }, fails_with(ErrorKind::argument, "'a' is [n] = [2], and 'b' is [m] = [3]"));
}

TEST_P(Models, AFaultNamesItsNodeAndLeavesTheModelUsable) {
  const Model model = load(OnnxBytes()
                               .input("ids", {"n"}, OnnxBytes::int64_type)
                               .weights("table", {3, 2}, {1, 2, 3, 4, 5, 6})
                               .node("rows", "Gather", {"table", "ids"})
                               .output("rows"));
  const auto rows = [&](const Numbers& ids) {
    return numbers_of(model.run({{"ids", buffer_of(i64, ids)}}).at("rows"));
  };
  EXPECT_THAT([&] { rows({3}); }, fails_with(ErrorKind::fault, "Gather 'rows'"));
  EXPECT_THAT([&] { rows({-4}); }, fails_with(ErrorKind::fault, "out of range"));
  EXPECT_THAT(rows({-1, 0}), are({5, 6, 1, 2}));
}

TEST_P(Models, TakesBuffersOfAnyLayout) {
  const Model model = layer();
  alignas(64) float memory[] = {0, 1, 2, 3, 4, 1, 3, 2, 4};
  EXPECT_EQ(model.run({{"x", Buffer::wrap(memory + 1, {2, 2})}}).at("y").to_vector<float>(), y);
  EXPECT_EQ(model.run({{"x", Buffer::wrap(memory + 5, {2, 2}, {1, 2})}}).at("y").to_vector<float>(), y);
  EXPECT_EQ(model.run({{"x", pack(x, model.device())}}).at("y").to_vector<float>(), y);

  Queue queue(GetParam());
  model.run(queue, {{"x", x}}, {{"y", Buffer::wrap(memory + 1, {2, 2}, {1, 4})}}).wait();
  EXPECT_THAT(memory, ElementsAre(0, 0, 5, 3, 4, 10, 22, 2, 4));
}

TEST_P(Models, AnOutputMayBeItsInput) {
  const Model model = attention();
  const Buffer both(noise(std::size_t{48} * 150, 150), {150, 48});
  Queue queue(GetParam());
  model.run(queue, {{"x", both}}, {{"y", both}});
  EXPECT_EQ(both.to_vector<float>(), attend(model, 150));
}

TEST_P(Models, MakesTheOutputsOfAQueuedRun) {
  const Model model = layer();
  const Tensors outputs = model.make_outputs({{"x", x}});
  Queue queue(GetParam());
  EXPECT_GT(model.run(queue, {{"x", x}}, outputs).elapsed_ms(), 0);
  EXPECT_EQ(outputs.at("y").to_vector<float>(), y);
  EXPECT_THAT(model.make_outputs({{"x", Buffer({7, 2}, f32)}}).at("y").shape(), ElementsAre(7, 2));
  EXPECT_THAT([&] { model.make_outputs({}); }, fails_with(ErrorKind::argument, "'x' is missing"));
}

TEST_P(Models, RunsInOrderWithKernels) {
  const Kernel fill("fill", [](Out out) { store(out, {0, 0}, constant({1.F, 2.F, 3.F, 4.F}, {2, 2})); });
  const Buffer first({2, 2}, f32);
  const Buffer second({2, 2}, f32);
  const Model model = layer();
  Queue producer(GetParam());
  Queue consumer(GetParam());
  producer.submit(fill, first);
  layer().run(consumer, {{"x", first}}, {{"y", second}});  // the work keeps its model alive
  EXPECT_THAT(model.run({{"x", second}}).at("y").to_vector<float>(), ElementsAre(20, 40, 61, 98));
}

TEST_P(Models, SendsItsWeightsOnceAndLeavesItsResultsOnTheDevice) {
  const Model model = layer();
  const std::int64_t has_memory =
      model.device().target().kind == DeviceKind::sim || model.device().target().kind == DeviceKind::gpu ? 1 : 0;
  const DeviceStatistics before = model.device().statistics();
  const Tensors twice = model.run({{"x", model.run({{"x", x}}).at("y")}});
  EXPECT_EQ(model.device().statistics().bytes_uploaded - before.bytes_uploaded, has_memory * (16 + 16 + 8));
  EXPECT_EQ(model.device().statistics().downloads, before.downloads);
  EXPECT_THAT(twice.at("y").to_vector<float>(), ElementsAre(20, 40, 61, 98));
  EXPECT_EQ(model.device().statistics().bytes_downloaded - before.bytes_downloaded, has_memory * 16);
}

TEST_P(Models, ManyThreadsShareOneModel) {
  const Model reference = attention();
  std::vector<Floats> expected;
  for (int length = 1; length <= 40; ++length) expected.push_back(attend(reference, length));
  const Model model = attention();
  std::vector<std::future<void>> callers(4);
  for (std::size_t caller = 0; caller < callers.size(); ++caller)
    callers[caller] = std::async(std::launch::async, [&, caller] {
      for (std::size_t turn = 0; turn < 50; ++turn) {
        const std::size_t index = (caller * 11 + turn * 7) % expected.size();
        EXPECT_EQ(attend(model, static_cast<int>(index) + 1), expected[index]);
      }
    });
  for (std::future<void>& caller : callers) caller.get();
}

TEST_P(Models, TheThreadCountChangesNoBit) {
  const Floats alone = attend(attention(1), 131);
  for (const int threads : {2, 5, 16}) EXPECT_EQ(attend(attention(threads), 131), alone) << threads;
}

TEST_P(Models, NewLengthsSoonTraceNothing) {
  const Model model = attention();
  for (int length = 65; length <= 128; length += 3) attend(model, length);
  const std::int64_t traced = model.device().statistics().kernels_traced;
  for (int length = 67; length <= 128; length += 3) attend(model, length);
  // The few kernels of this one size class may still be coming from the background, but none comes for each length.
  EXPECT_LT(model.device().statistics().kernels_traced - traced, 8);
}

// ---- Shapes and branches that depend on data

// y = the rows of x w at which `keep` is not 0, times w again.
OnnxBytes filter() {
  return OnnxBytes()
      .input("x", {"rows", 2})
      .input("keep", {"rows"})
      .weights("w", {2, 2}, {1, 2, 3, 4})
      .node("all", "MatMul", {"x", "w"})
      .node("places", "NonZero", {"keep"})
      .node("some", "Gather", {"all", "places"})
      .node("y", "MatMul", {"some", "w"})
      .output("y");
}

Tensors first_rows(int rows, int kept) {
  Floats keep(rows);
  std::fill_n(keep.begin(), kept, 1);
  return {{"x", Buffer(Floats(std::size_t{2} * rows, 1), {rows, 2})}, {"keep", Buffer(keep, {rows})}};
}

void expect_filtered(const Buffer& result, int kept) {
  Floats expected;
  for (int row = 0; row < kept; ++row) expected.insert(expected.end(), {22, 32});
  EXPECT_THAT(result.shape(), ElementsAre(1, kept, 2));
  EXPECT_EQ(result.to_vector<float>(), expected);
}

TEST_P(Models, ANewCountSoonTracesNothing) {
  const Model model = load(filter());
  for (int kept = 0; kept <= 128; kept += 4) expect_filtered(model.run(first_rows(128, kept)).at("y"), kept);
  const DeviceStatistics before = model.device().statistics();
  for (int kept = 67; kept <= 128; kept += 4) expect_filtered(model.run(first_rows(128, kept)).at("y"), kept);
  EXPECT_EQ(model.device().statistics().kernels_traced, before.kernels_traced);
}

TEST_P(Models, AQueuedRunChecksShapesThatDependOnData) {
  const Model model = load(filter());
  const Tensors outputs = model.make_outputs(first_rows(5, 3));
  Queue queue(GetParam());
  const Event wrong = model.run(queue, first_rows(5, 2), model.make_outputs(first_rows(5, 3)));
  EXPECT_THAT([&] { wrong.wait(); }, fails_with(ErrorKind::argument, "must have the shape [1, 2, 2], got [1, 3, 2]"));
  const Tensors inputs = first_rows(5, 0);
  queue.fill(inputs.at("keep").slice({1}, {3}), 1.0F);
  EXPECT_GT(model.run(queue, inputs, outputs).elapsed_ms(), 0);
  expect_filtered(outputs.at("y"), 3);
}

TEST_P(Models, ManyThreadsShareItsSegments) {
  const Model model = load(filter());
  std::vector<std::future<void>> callers(4);
  for (int caller = 0; caller < std::ssize(callers); ++caller)
    callers[caller] = std::async(std::launch::async, [&, caller] {
      for (int turn = 0; turn < 30; ++turn) {
        const int kept = (caller * 11 + turn * 7) % 20;
        expect_filtered(model.run(first_rows(20 + caller, kept)).at("y"), kept);
      }
    });
  for (std::future<void>& caller : callers) caller.get();
}

TEST_P(Models, AnInputThatPassesThroughIsCopied) {
  const Model model = load(
      OnnxBytes().input("x", {2}).node("at", "NonZero", {"x"}).node("y", "Identity", {"x"}).output("at").output("y"));
  float memory[] = {1, 2};
  const Buffer same = model.run({{"x", Buffer::wrap(memory, {2})}}).at("y");
  memory[0] = 7;
  EXPECT_THAT(same.to_vector<float>(), ElementsAre(1, 2));
}

}  // namespace
}  // namespace tegula::testing
