// The structure of plans. Their results are tested against ONNX Runtime, in tests/python.

#include <gmock/gmock.h>

#include "base/shape.hpp"
#include "exec/executor.hpp"
#include "graph/ir/builder.hpp"
#include "runtime/memory/buffer.hpp"
#include "support/failures.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Fusion : public ::testing::Test, protected Builder {
 protected:
  Value floats(const Dims& shape) { return input("x" + std::to_string(inputs_++), f32, shape); }
  Value number(double value) { return scalar(value, f32); }
  Value weights(const Shape& shape) {
    std::vector<float> values(element_count(shape));
    for (float& value : values) value = static_cast<float>(++weights_ % 17);
    return constant(Buffer(values, shape));
  }
  Value plus(Value a, Value b) { return elementwise(Opcode::add, {a, b}); }
  Value minus(Value a, Value b) { return elementwise(Opcode::sub, {a, b}); }
  Value times(Value a, Value b) { return elementwise(Opcode::mul, {a, b}); }
  Value over(Value a, Value b) { return elementwise(Opcode::div, {a, b}); }
  Value apply(Opcode code, Value x) { return elementwise(code, {x}); }
  Value relu(Value x) { return elementwise(Opcode::max, {x, number(0)}); }
  Value linear(Value x, int64_t outputs) {
    return plus(matmul(x, weights({x->shape.back().evaluate({}), outputs})), weights({outputs}));
  }
  // Keeps the image's size.
  Value convolve(Value x, int64_t outputs, int64_t size) {
    const Value y = convolution(x, weights({outputs, x->shape[1].evaluate({}), size, size}), 1,
                                {{size, 1, 1, size / 2, x->shape[2]}, {size, 1, 1, size / 2, x->shape[3]}});
    return plus(y, weights({outputs, 1, 1}));
  }
  Value image(int64_t channels) { return transpose(floats({n, m, m, channels}), {0, 3, 1, 2}); }
  Value channels_last(Value x) { return transpose(x, {0, 2, 3, 1}); }

  const Plan& compile(const Values& results) {
    for (const Value result : results) output("y" + std::to_string(result->id), result);
    return executor.emplace(std::move(*this).finish(), Device("interp"), Device("interp"), Device("interp"), Options())
        .plan();
  }
  std::vector<std::string> kernels(const Values& results) {
    std::vector<std::string> names;
    for (const Step& step : compile(results).steps) names.push_back(step.fused.name());
    return names;
  }

  const Dim n = symbol("n");
  const Dim m = symbol("m");
  std::optional<Executor> executor;

 private:
  int inputs_ = 0;
  int weights_ = 0;
};

TEST_F(Fusion, TwoSpellingsOfLayerNormAreOneKernel) {
  const auto normalise = [&](Value centred, Value variance) {
    return times(over(centred, apply(Opcode::sqrt, plus(variance, number(1e-5)))), weights({96}));
  };
  const Value x = floats({n, m, 96});
  const Value a = minus(x, mean(x, {-1}, true));
  const Value first = normalise(a, mean(elementwise(Opcode::pow, {a, number(2)}), {-1}, true));
  const Value y = reshape(floats({n, m, 96}), {n * m, 96});
  const auto average = [&](Value rows) { return over(reduce(Reduction::sum, rows, {1}, true), number(96)); };
  const Value b = minus(y, average(y));
  const Plan& plan = compile({first, normalise(b, average(times(b, b)))});
  ASSERT_EQ(plan.steps.size(), 2);
  EXPECT_TRUE(plan.steps[0].fused == plan.steps[1].fused);
  EXPECT_EQ(dims_text(plan.steps[0].space), "[n*m, 96]");
}

TEST_F(Fusion, SiblingReductionsShareAKernel) {
  const Value x = floats({n, 100});
  const Value centre = mean(x, {1}, true);
  const Value variance = minus(mean(times(x, x), {1}, true), times(centre, centre));
  EXPECT_EQ(kernels({over(minus(x, centre), apply(Opcode::sqrt, variance))}).size(), 1);
}

TEST_F(Fusion, AResidualBlockIsThreeKernels) {
  const Value x = image(16);
  const Value y = relu(plus(convolve(relu(convolve(relu(convolve(x, 8, 1)), 8, 3)), 16, 1), x));
  EXPECT_THAT(kernels({channels_last(y)}), ElementsAre("matmul_add_max", "convolution_add_max", "matmul_add_add_max"));
}

TEST_F(Fusion, AttentionCopiesNothing) {
  const Value x = floats({n, m, 32});
  const auto heads = [&](const std::vector<int64_t>& order) {
    return transpose(reshape(linear(x, 32), {n, m, 4, 8}), order);
  };
  const Value queries = times(heads({0, 2, 1, 3}), number(0.3));
  const Value scores = plus(matmul(queries, heads({0, 2, 3, 1})), floats({n, 1, 1, m}));
  const Value raised = apply(Opcode::exp, minus(scores, reduce(Reduction::max, scores, {-1}, true)));
  const Value shares = over(raised, reduce(Reduction::sum, raised, {-1}, true));
  const Value context = reshape(transpose(matmul(shares, heads({0, 2, 1, 3})), {0, 2, 1, 3}), {n, m, 32});
  EXPECT_THAT(kernels({plus(linear(context, 32), x)}),
              ::testing::UnorderedElementsAre("matmul_add_mul", "matmul_add", "matmul_add", "flash_attention",
                                              "matmul_add_add"));
}

TEST_F(Fusion, ProducersWriteIntoAConcatenation) {
  const Value x = image(8);
  const Value first = concatenate({relu(convolve(x, 8, 1)), relu(convolve(x, 4, 3))}, 1);
  const Value second = concatenate({first, convolve(first, 4, 3)}, 1);
  EXPECT_THAT(kernels({channels_last(convolve(second, 8, 1))}),
              ElementsAre("matmul_add_max", "convolution_add_max", "convolution_add", "matmul_add"));
}

TEST_F(Fusion, AVeryLongChainOfConcatenationsCopiesLittle) {
  const Value row = floats({1, 4});
  Value rows = row;
  for (int link = 0; link < 20000; ++link) rows = concatenate({rows, row}, 0);
  EXPECT_LT(kernels({rows}).size(), 20200);
}

TEST_F(Fusion, AnImageStaysChannelsLastWithoutAnAnchor) {
  const Value x = convolve(image(8), 8, 3);
  const Value gate = apply(Opcode::sigmoid, convolve(mean(x, {2, 3}, true), 8, 1));
  EXPECT_THAT(kernels({convolve(times(x, gate), 8, 3)}),
              ElementsAre("convolution_add", "cast", "sum_div", "matmul_add_sigmoid", "mul", "convolution_add"));
}

TEST_F(Fusion, SaysWhyANeighbourStayedOut) {
  const Value y = linear(floats({n, 8}), 8);
  set_origin("ReduceSum 'total'");
  const Plan& plan = compile({reduce(Reduction::sum, y, {1}, false)});
  EXPECT_THAT(plan.steps[0].declined, ElementsAre(HasSubstr("ReduceSum 'total': a reduction needs whole rows")));
}

TEST_F(Fusion, AValueBesideItsOwnTransposeIsStoredFirst) {
  const Value y = matmul(floats({8, 8}), floats({8, 8}));
  EXPECT_THAT(kernels({plus(y, transpose(y, {1, 0}))}), ElementsAre("matmul", "add"));
}

TEST_F(Fusion, ConstantsAreComputedOnceAndOriginalWeightsAreFreed) {
  std::weak_ptr<void> original;
  const Value table = [&] {
    const Buffer data(std::vector<float>(400, 2), {20, 20});
    original = runtime::state_of(data).owner;
    return constant(data);
  }();
  const Value x = matmul(floats({n, 20}), table);
  EXPECT_THAT(kernels({matmul(x, apply(Opcode::sqrt, weights({20, 20})))}), ElementsAre("matmul", "matmul"));
  EXPECT_TRUE(original.expired());
}

TEST_F(Fusion, OnlyTheChosenBranchIsCheckedAndRun) {
  const Value x = floats({n});
  const Value index = input("index", i64, {m});
  const auto third = [&] { return Values{plus(gather(x, index, 0), slice(x, 0, 2, 1))}; };
  compile(branch(less(2, n), third, [&] { return Values{apply(Opcode::neg, x)}; }));
  const auto run = [&](const std::vector<float>& values, int64_t chosen) {
    const Buffer inputs[] = {Buffer(values, {std::ssize(values)}), Buffer(Shape{chosen}, Shape{1})};
    std::vector<Buffer> outputs;
    executor->run({std::ssize(values), 1}, inputs, outputs);
    return outputs[0].to_vector<float>();
  };
  EXPECT_THAT(run({1, 2, 40}, 1), ElementsAre(42));
  EXPECT_THAT(run({1, 2}, 99), ElementsAre(-1, -2));
  EXPECT_THAT(([&] { run({1, 2, 3}, 99); }), tegula::testing::fails_with(ErrorKind::fault, "out of range"));
}

}  // namespace
}  // namespace tegula::graph
