// Each rewrite of the graph, as text in and text out. Their results are tested against ONNX Runtime, in tests/python.

#include <gmock/gmock.h>

#include <algorithm>

#include <regex>

#include "graph/ir/text.hpp"
#include "graph/ir/verifier.hpp"
#include "graph/passes/pipeline.hpp"

namespace tegula::graph {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string after(std::string_view pass, std::string_view text) {
  Graph graph = parse(text, "test.graph");
  if (pass == "all") run_pipeline(graph, {}, DeviceKind::cpu);
  else run_pass(graph, *std::ranges::find(pipeline(), pass, &Pass::name));
  remove_dead_nodes(graph);
  verify(graph);
  return print(graph);
}

// Names and spacing do not count.
void expect_rewrite(std::string_view pass, const std::string& before, const std::string& expected) {
  EXPECT_EQ(after(pass, before), print(parse(expected, "expected.graph")));
}
void expect_no_change(std::string_view pass, const std::string& text) { expect_rewrite(pass, text, text); }

// Defines %name as f32[100] with this value throughout.
std::string filled(std::string_view name, std::string_view value) {
  return fmt::format("%{0}_one = known [{1}] : f32[1]\n%{0} = broadcast %{0}_one : f32[100]\n", name, value);
}
const std::string x = "%x = input \"x\" : f32[100]\n", output = "\noutput \"y\" %y";

TEST(GraphPasses, SmallPowersBecomeProducts) {
  const auto power = [](std::string_view exponent) {
    return x + filled("e", exponent) + "%y = pow %x, %e : f32[100]" + output;
  };
  expect_rewrite("simplify-arithmetic", power("1"), x + "output \"y\" %x");
  expect_rewrite("simplify-arithmetic", power("3"),
                 x + "%s = mul %x, %x : f32[100]\n%y = mul %s, %x : f32[100]" + output);
  expect_no_change("simplify-arithmetic", power("2.5"));
}

TEST(GraphPasses, OnlyAnExactReciprocalReplacesADivision) {
  const auto with = [](std::string_view op, std::string_view number) {
    return x + filled("n", number) + fmt::format("%y = {} %x, %n : f32[100]", op) + output;
  };
  expect_rewrite("simplify-arithmetic", with("div", "8"), with("mul", "0.125"));
  expect_no_change("simplify-arithmetic", with("div", "3"));
}

TEST(GraphPasses, ANormDividesOnceForARow) {
  const std::string inputs = x + "%v = input \"v\" : f32[1]\n";
  const auto over = [&](std::string_view op) {
    return inputs +
           fmt::format("%d = {} %v : f32[1]\n%all = broadcast %d : f32[100]\n%y = div %x, %all : f32[100]", op) +
           output;
  };
  expect_rewrite("multiply-by-reciprocals", over("sqrt"), inputs + R"(
      %d = sqrt %v : f32[1]
      %one = known [1] : f32[1]
      %r = div %one, %d : f32[1]
      %all = broadcast %r : f32[100]
      %y = mul %x, %all : f32[100])" + output);
  expect_no_change("multiply-by-reciprocals", over("exp"));
}

TEST(GraphPasses, GeluIsFoundInAnyAssociation) {
  const std::string gate = x + filled("root", "1.4142135") + filled("unit", "1") + R"(
      %scaled = div %x, %root : f32[100]
      %erf = erf %scaled : f32[100]
      %gate = add %erf, %unit : f32[100]
  )";
  const auto product = [&](std::string_view half, std::string_view first, std::string_view last) {
    return gate + filled("half", half) + fmt::format("%p = mul {} : f32[100]\n%y = mul {} : f32[100]", first, last) +
           output;
  };
  const std::string gelu = x + "%y = gelu %x : f32[100]" + output;
  expect_rewrite("raise-gelu", product("0.5", "%x, %gate", "%p, %half"), gelu);
  expect_rewrite("raise-gelu", product("0.5", "%half, %x", "%p, %gate"), gelu);
  expect_rewrite("raise-gelu", product("0.5", "%gate, %half", "%x, %p"), gelu);
  expect_no_change("raise-gelu", product("0.51", "%x, %gate", "%p, %half"));
  expect_no_change("raise-gelu", product("0.5", "%scaled, %gate", "%p, %half"));
}

TEST(GraphPasses, AScaleOnTheKeysMovesToTheScores) {
  const std::string inputs = R"(
      %q = input "q" : f32[2, 30, 8]
      %k = input "k" : f32[2, 5, 8]
      %turned = transpose %k order=[0, 2, 1] : f32[2, 8, 5]
  )";
  expect_rewrite("scale-scores",
                 inputs + R"(
      %s = known [0.25] : f32[1, 1, 1]
      %all = broadcast %s : f32[2, 8, 5]
      %scaled = mul %turned, %all : f32[2, 8, 5]
      %y = dot %q, %scaled : f32[2, 30, 5])" +
                     output,
                 inputs + R"(
      %s = known [0.25] : f32[1, 1, 1]
      %products = dot %q, %turned : f32[2, 30, 5]
      %all = broadcast %s : f32[2, 30, 5]
      %y = mul %products, %all : f32[2, 30, 5])" +
                     output);
}

TEST(GraphPasses, ADeepMatmulWithASmallResultIsSplit) {
  const auto inputs = [](int depth) {
    return fmt::format("%a = input \"a\" : f16[4, {0}]\n%b = input \"b\" : f16[{0}, 6]\n", depth);
  };
  const std::string dot = "%y = dot %a, %b : f16[4, 6]" + output;
  expect_rewrite("split-k", inputs(8192) + dot, inputs(8192) + R"(
      %turned = transpose %a order=[1, 0] : f16[8192, 4]
      %cut = reshape %turned : f16[4, 2048, 4]
      %left = transpose %cut order=[0, 2, 1] : f16[4, 4, 2048]
      %right = reshape %b : f16[4, 2048, 6]
      %parts = dot %left, %right : f32[4, 4, 6]
      %sum = reduce %parts reduction=sum axes=[0] : f32[1, 4, 6]
      %narrow = cast %sum : f16[1, 4, 6]
      %y = reshape %narrow : f16[4, 6])" + output);
  expect_no_change("split-k", inputs(1024) + dot);
}

TEST(GraphPasses, AGpuSplitsKOnlyIfTheTilesAreFew) {
  const auto product = [](int side, int depth) {
    return fmt::format(
               "%a = input \"a\" : f16[{0}, {1}]\n%b = input \"b\" : f16[{1}, {0}]\n%y = dot %a, %b : f16[{0}, {0}]",
               side, depth) +
           output;
  };
  EXPECT_THAT(after("split-k-on-gpu", product(256, 65536)), HasSubstr(": f32[32, 256, 256]"));
  expect_no_change("split-k-on-gpu", product(256, 1024));
  expect_no_change("split-k-on-gpu", product(2048, 65536));
}

TEST(GraphPasses, AMatmulTakesItsRowsAsTheyLie) {
  const std::string inputs = "%a = input \"a\" : f16[3, 5, 80]\n%w = input \"w\" : f16[80, 16]\n";
  expect_rewrite("keep-row-order",
                 inputs + R"(
      %turned = transpose %a order=[1, 0, 2] : f16[5, 3, 80]
      %rows = reshape %turned : f16[15, 80]
      %product = dot %rows, %w : f16[15, 16]
      %y = reshape %product : f16[5, 3, 16])" +
                     output,
                 inputs + R"(
      %rows = reshape %a : f16[15, 80]
      %product = dot %rows, %w : f16[15, 16]
      %apart = reshape %product : f16[3, 5, 16]
      %y = transpose %apart order=[1, 0, 2] : f16[5, 3, 16])" +
                     output);
}

TEST(GraphPasses, AnOpJoinsTheReductionBeforeAReshape) {
  const std::string sum = "%a = input \"a\" : f32[4, 100]\n%sum = reduce %a reduction=sum axes=[0] : f32[1, 100]\n";
  expect_rewrite("sink-reshapes", sum + "%flat = reshape %sum : f32[100]\n%y = exp %flat : f32[100]" + output,
                 sum + "%exp = exp %sum : f32[1, 100]\n%y = reshape %exp : f32[100]" + output);
}

TEST(GraphPasses, ABatchGoesThroughConstantWeightsAsOneMatmul) {
  const std::string inputs = "symbols n\n%a = input \"a\" : f32[n, 3, 80]\n%w = constant : f32[80, 2]\n";
  expect_rewrite("decompose-dots", inputs + "%y = dot %a, %w : f32[n, 3, 2]" + output, inputs + R"(
      %rows = reshape %a : f32[3*n, 80]
      %flat = matmul %rows, %w : f32[3*n, 2]
      %y = reshape %flat : f32[n, 3, 2])" + output);
}

TEST(GraphPasses, AMatmulOfDequantisedBytesMultipliesTheBytes) {
  const std::string text = after("compute-on-bytes", R"(
      symbols k
      %a = input "a" : u8[2, k]
      %b = input "b" : i8[k, 3]
      %a32 = cast %a : i32[2, k]
      %b32 = cast %b : i32[k, 3]
      %left = cast %a32 : f32[2, k]
      %right = cast %b32 : f32[k, 3]
      %y = dot %left, %right : f32[2, 3])" + output);
  EXPECT_THAT(text, HasSubstr("dot %0, %1 : i32[2, 3]"));
  EXPECT_THAT(text, HasSubstr("needs at most 33025 quantised products in a sum"));
}

TEST(GraphPasses, QuantisingWhatWasJustDequantisedChangesNothing) {
  const std::string bytes = "%b = input \"b\" : u8[100]\n";
  const auto requantised = [&](std::string_view scale) {
    return bytes + filled("s", "0.3") +
           fmt::format(R"(
        %wide = cast %b : i32[100]
        %real = cast %wide : f32[100]
        %x = mul %real, %s : f32[100]
        %scale = known [{}] : f32[]
        %zero = known [0] : u8[]
        %y = quantise %x, %scale, %zero : u8[100])",
                       scale) +
           output;
  };
  expect_rewrite("fold-requantisation", requantised("0.3"), bytes + "output \"y\" %b");
  const std::string folded = after("fold-requantisation", requantised("0.6"));
  EXPECT_THAT(folded, HasSubstr("known [0.5]"));
  EXPECT_THAT(folded, Not(HasSubstr("div")));
}

TEST(GraphPasses, OnlyASquareWindowOfThreeTakesWinogradsGradient) {
  const auto gradient = [](int side) {
    return fmt::format(R"(
        %x = input "x" : f32[2, 16, 16, 32]
        %g = input "g" : f32[2, 16, 16, 32]
        %y = weight_gradient %x, %g inputs=32 outputs=32 window=[{0}, {0}] pads=[{1}, {1}] : f32[1, {2}, 32])",
                       side, side / 2, side * side * 32) +
           output;
  };
  EXPECT_THAT(after("winograd-weight-gradients", gradient(3)), HasSubstr("dot"));
  expect_no_change("winograd-weight-gradients", gradient(5));
}

std::string attention(std::string_view more) {
  return fmt::format(R"(
      symbols m, n
      %q = input "q" : f32[1, 6, m, 8]
      %k = input "k" : f32[1, 2, n, 8]
      %v = input "v" : f32[1, 2, n, 8]
      %end = input "end" : i64[m, 1]
      %scale = known [0.5] : f32[]
      %y = attention %q, %k, %v, %scale{} : f32[1, 6, m, 8])",
                     more) +
         output;
}

TEST(GraphPasses, AttentionWithBoundsIsOneAnchorAndOtherwiseTwoMatmuls) {
  const std::string bounded = after("all", attention(", %end has_end=true"));
  // Heads that share their keys would take flash attention if there might be few queries, and any if there might be
  // many keys.
  const std::string with_many_queries = std::regex_replace(attention(""), std::regex(R"(\bm([,\]] ?[81]))"), "64$1");
  const std::string plain = after("all", std::regex_replace(with_many_queries, std::regex("n, 8"), "99, 8"));
  EXPECT_THAT(after("all", with_many_queries), HasSubstr("flash_attention"));
  EXPECT_THAT(bounded, ::testing::ContainsRegex("flash_attention [^\n]* scale=0.5 [^\n]*: f32.1, 2, 3, m, 8"));
  EXPECT_THAT(bounded, Not(HasSubstr("matmul")));
  EXPECT_THAT(plain,
              ::testing::ContainsRegex("matmul [^\n]* : f32.1, 2, 3, 64, 99.*matmul [^\n]* : f32.1, 2, 3, 64, 8"));
}

TEST(GraphPasses, TheKeysOfFewQueriesAreSplitIntoParts) {
  EXPECT_THAT(after("all", attention(", %end has_end=true")),
              ::testing::ContainsRegex("attention_parts [^\n]*, 3, m, 10.\n.*flash_attention [^\n]* has_parts=true"));
}

TEST(GraphPasses, ASoftmaxIsRaisedOnlyIfBothReductionsAreOfItsRows) {
  const std::string input = "%x = input \"x\" : f32[9, 9]\n";
  const auto spelled = [&](std::string_view greatest) {
    return input +
           fmt::format(R"(
        %max = reduce %x reduction=max {}
        %maxima = broadcast %max : f32[9, 9]
        %shifted = sub %x, %maxima : f32[9, 9]
        %e = exp %shifted : f32[9, 9]
        %sum = reduce %e reduction=sum axes=[1] : f32[9, 1]
        %sums = broadcast %sum : f32[9, 9]
        %y = div %e, %sums : f32[9, 9])",
                       greatest) +
           output;
  };
  expect_rewrite("raise-normalisations", spelled("axes=[1] : f32[9, 1]"),
                 input + "%y = softmax %x axes=[1] : f32[9, 9]" + output);
  expect_no_change("raise-normalisations", spelled("axes=[0] : f32[1, 9]"));
}

TEST(GraphPasses, ANormIsRaisedOnlyIfItDividesByTheCount) {
  const auto spelled = [](std::string_view centred, int count) {
    return x +
           fmt::format(R"(
        %count = known [{1}] : f32[1]
        %sum = reduce %x reduction=sum axes=[0] : f32[1]
        %mean = div %sum, %count : f32[1]
        %means = broadcast %mean : f32[100]
        %centred = sub %x, %means : f32[100]
        %square = mul {0}, {0} : f32[100]
        %squares = reduce %square reduction=sum axes=[0] : f32[1]
        %variance = div %squares, %count : f32[1]
        %epsilon = known [0.25] : f32[1]
        %radicand = add %variance, %epsilon : f32[1]
        %factor = rsqrt %radicand : f32[1]
        %factors = broadcast %factor : f32[100]
        %y = mul %factors, {0} : f32[100])",
                       centred, count) +
           output;
  };
  const auto named = [](std::string_view op) {
    return x + fmt::format("%y = {} %x axes=[0] epsilon=0.25 : f32[100]", op) + output;
  };
  expect_rewrite("raise-normalisations", spelled("%centred", 100), named("layer_norm"));
  expect_rewrite("raise-normalisations", spelled("%x", 100), named("rms_norm"));
  expect_no_change("raise-normalisations", spelled("%centred", 99));
}

TEST(GraphPasses, RotateHalfIsRaisedToRope) {
  const std::string inputs = x + "%cos = input \"cos\" : f32[100]\n%sin = input \"sin\" : f32[100]\n";
  const auto spelled = [&](int negated) {
    return inputs +
           fmt::format(R"(
        %a = slice %x starts=[{}] steps=[1] : f32[50]
        %b = slice %x starts=[{}] steps=[1] : f32[50]
        %minus = neg %a : f32[50]
        %turned = concatenate %minus, %b : f32[100]
        %by_sin = mul %sin, %turned : f32[100]
        %by_cos = mul %x, %cos : f32[100]
        %y = add %by_sin, %by_cos : f32[100])",
                       negated, 50 - negated) +
           output;
  };
  expect_rewrite("raise-rope", spelled(50),
                 inputs + "%y = rope %x, %cos, %sin has_wide_tables=true : f32[100]" + output);
  expect_no_change("raise-rope", spelled(0));
}

TEST(GraphPasses, AttentionIsRaisedUnlessItsProbabilitiesAreReadToo) {
  const std::string inputs = R"(
      symbols m, n
      %q = input "q" : f32[1, 6, m, 8]
      %k = input "k" : f32[1, 2, n, 8]
      %v = input "v" : f32[1, 2, n, 8]
      %seen = input "seen" : boolean[1, 1, m, n]
  )";
  const auto repeated = [](char name) {
    return fmt::format(R"(
        %{0}_apart = reshape %{0} : f32[1, 2, 1, n, 8]
        %{0}_thrice = broadcast %{0}_apart : f32[1, 2, 3, n, 8]
        %{0}_all = reshape %{0}_thrice : f32[1, 6, n, 8])",
                       name);
  };
  const std::string spelled = inputs + repeated('k') + repeated('v') + R"(
      %turned = transpose %k_all order=[0, 1, 3, 2] : f32[1, 6, 8, n]
      %products = dot %q, %turned : f32[1, 6, m, n]
      %four = known [4] : f32[1, 1, 1, 1]
      %fours = broadcast %four : f32[1, 6, m, n]
      %scaled = div %products, %fours : f32[1, 6, m, n]
      %low = known [-10000] : f32[1, 1, 1, 1]
      %lows = broadcast %low : f32[1, 6, m, n]
      %mask = broadcast %seen : boolean[1, 6, m, n]
      %scores = select %mask, %scaled, %lows : f32[1, 6, m, n]
      %probs = softmax %scores axes=[3] : f32[1, 6, m, n]
      %y = dot %probs, %v_all : f32[1, 6, m, 8])" +
                              output;
  expect_rewrite("raise-attention", spelled,
                 inputs + R"(
      %scale = known [0.25] : f32[]
      %y = attention %q, %k, %v, %scale, %seen masks=1 mask_value=-10000 : f32[1, 6, m, 8])" +
                     output);
  expect_no_change("raise-attention", spelled + "\noutput \"probs\" %probs");
}

TEST(GraphPasses, ACausalMaskBecomesABoundOnlyIfThatIsExact) {
  const auto bounded = [](std::string_view value, std::string_view comparison) {
    return after("bound-attention", fmt::format(R"(
        symbols n
        %x = input "x" : f32[1, 2, n, 8]
        %positions = iota : i64[n]
        %row = reshape %positions : i64[1, n]
        %column = reshape %positions : i64[n, 1]
        %key = broadcast %row : i64[n, n]
        %query = broadcast %column : i64[n, n]
        %seen = {} %key, %query : boolean[n, n]
        %scale = known [0.5] : f32[]
        %y = attention %x, %x, %x, %scale, %seen masks=1 mask_value={} : f32[1, 2, n, 8])",
                                                comparison, value) +
                                        output);
  };
  const auto has_no_mask = ::testing::AllOf(HasSubstr("has_end=true"), Not(HasSubstr("[n, n]")));
  EXPECT_THAT(bounded("-inf", "le"), has_no_mask);
  EXPECT_THAT(bounded("-inf", "lt"), has_no_mask);
  EXPECT_THAT(bounded("-3e38", "le"), has_no_mask);
  // The first query's keys are all hidden alike, and so it sees them all.
  EXPECT_THAT(bounded("-3e38", "lt"), HasSubstr("has_begin=true has_end=true masks=1"));
  EXPECT_THAT(bounded("-10000", "le"), Not(HasSubstr("has_end")));
}

TEST(GraphPasses, SiblingsShareTheRoundingOfTheirRowsWhereItIsPermitted) {
  const auto rounded = [](std::string_view permission) {
    return after("quantise-activations", fmt::format(R"(
        %a = input "a" : f32[3, 40]
        %w = constant : u32[8, 100]
        %v = constant : u32[8, 100]
        %s = constant : f32[2, 100]
        %gate = block_scaled_matmul %a, %w, %s bits=4 block=32 {0} : f32[3, 100]
        %up = block_scaled_matmul %a, %v, %s bits=4 block=32 {0} : f32[3, 100]
        %y = mul %gate, %up : f32[3, 100])",
                                                     permission) +
                                             output);
  };
  const std::string text = rounded("may_take_bytes=true");
  EXPECT_THAT(text,
              ::testing::ContainsRegex("quantise_rows .* block=32 : i8.3, 64.*takes_bytes=true.*takes_bytes=true"));
  EXPECT_EQ(text.find("quantise_rows"), text.rfind("quantise_rows"));
  EXPECT_THAT(rounded(""), Not(HasSubstr("quantise_rows")));
}

TEST(GraphPasses, FewRowsTakeSumsAlongTheRunsOfTransposedWeights) {
  const auto linear = [](int rows) {
    return fmt::format(R"(
        %a = input "a" : f32[{0}, 256]
        %w = input "w" : f32[300, 256]
        %t = transpose %w order=[1, 0] : f32[256, 300]
        %y = dot %a, %t : f32[{0}, 300])",
                       rows) +
           output;
  };
  EXPECT_THAT(after("multiply-rows", linear(2)),
              ::testing::AllOf(HasSubstr("axes=[2] : f32[300, 2, 1]"), Not(HasSubstr("dot"))));
  expect_no_change("multiply-rows", linear(3));
}

TEST(GraphPasses, AOneHotRowSumsToItsValue) {
  const auto summed = [](std::string_view elsewhere) {
    return fmt::format(R"(
        %label = input "label" : i64[4, 1]
        %value = input "value" : f32[4, 1]
        %count = iota : i64[100]
        %line = reshape %count : i64[1, 100]
        %classes = broadcast %line : i64[4, 100]
        %labels = broadcast %label : i64[4, 100]
        %is_hot = eq %labels, %classes : boolean[4, 100]
        %values = broadcast %value : f32[4, 100]
        %other = known [{}] : f32[1, 1]
        %others = broadcast %other : f32[4, 100]
        %rows = select %is_hot, %values, %others : f32[4, 100]
        %y = reduce %rows reduction=sum axes=[1] : f32[4, 1])",
                       elsewhere) +
           output;
  };
  EXPECT_THAT(after("sum-one-hot", summed("0")), ::testing::AllOf(HasSubstr("select"), Not(HasSubstr("reduce"))));
  expect_no_change("sum-one-hot", summed("1"));
}

// Defines %name as a max pool of stride 1.
std::string max_pool(std::string_view name, std::string_view of, std::string_view sizes, std::string_view shape) {
  return fmt::format(
      "%{} = pool_nchw %{} reduction=max sizes=[{}] strides=[1, 1] dilations=[1, 1] pads=[0, 0] : f32[{}]\n", name, of,
      sizes, shape);
}
const std::string planes = "%x = input \"x\" : f32[1, 8, 20, 20]\n";

TEST(GraphPasses, OnlyALargeWindowIsPooledInTwoPasses) {
  expect_rewrite(
      "separate-pools", planes + max_pool("y", "x", "7, 5", "1, 8, 14, 16") + output,
      planes + max_pool("rows", "x", "1, 5", "1, 8, 20, 16") + max_pool("y", "rows", "7, 1", "1, 8, 14, 16") + output);
  expect_no_change("separate-pools", planes + max_pool("y", "x", "3, 3", "1, 8, 18, 18") + output);
}

TEST(GraphPasses, OnlyARowMajorImageIsPooledByPlanes) {
  expect_rewrite("pool-planes", planes + max_pool("y", "x", "3, 3", "1, 8, 18, 18") + output,
                 planes + "%each = reshape %x : f32[8, 1, 20, 20]\n" +
                     max_pool("pooled", "each", "3, 3", "8, 1, 18, 18") + "%y = reshape %pooled : f32[1, 8, 18, 18]" +
                     output);
  expect_no_change("pool-planes",
                   "%p = input \"p\" : f32[1, 20, 20, 8]\n%x = transpose %p order=[0, 3, 1, 2] : f32[1, 8, 20, 20]\n" +
                       max_pool("y", "x", "3, 3", "1, 8, 18, 18") + output);
}

TEST(GraphPasses, OnlyAConvolutionWithFewOutputsGoesByPlanes) {
  const auto with_outputs = [](int count) {
    return planes +
           fmt::format(R"(%w = input "w" : f32[{0}, 8, 3, 3]
        %y = conv_nchw %x, %w sizes=[3, 3] strides=[1, 1] dilations=[1, 1] pads=[0, 0] : f32[1, {0}, 18, 18])",
                       count) +
           output;
  };
  EXPECT_THAT(after("convolve-planes", with_outputs(3)), HasSubstr("planar_convolution"));
  expect_no_change("convolve-planes", with_outputs(8));
}

TEST(GraphPasses, OnlyAWideRecurrenceBecomesALoop) {
  const auto of_width = [](int blocks) {
    return fmt::format(R"(
        %inputs = input "inputs" : f32[1, 100, 1, 1, {0}]
        %weights = input "weights" : f32[1, 1, {1}, {0}, 64]
        %extras = input "extras" : f32[1, 3, {0}]
        %lengths = input "lengths" : i64[1]
        %initial = input "initial" : f32[1, 2, 1, {0}]
        %history = blank : f32[104, 1, 1, {0}]
        %y = recurrence %history, %inputs, %weights, %extras, %lengths, %initial activations=[[1, 0, 0]] : f32[104, 1, 1, {0}])",
                       64 * blocks, blocks) +
           output;
  };
  EXPECT_THAT(after("step-recurrences", of_width(8)),
              ::testing::AllOf(HasSubstr("recurrence_step"), HasSubstr("repeat")));
  expect_no_change("step-recurrences", of_width(2));
}

TEST(GraphPasses, WhatAPassRequiresHoldsOnlyInItsBranch) {
  Graph graph = parse(R"(
      symbols k
      %a = input "a" : u8[k, k]
      %wide = cast %a : i32[k, k]
      %real = cast %wide : f32[k, k]
      %square = dot %real, %real : f32[k, k]
      %y = branch %square, %real condition=k - 2*floor_div(k, 2) : f32[k, k])" +
                          output,
                      "test.graph");
  run_pipeline(graph, {}, DeviceKind::cpu);
  ASSERT_EQ(graph.guards.size(), 1);
  EXPECT_EQ(graph.guards[0].holds.evaluate(Shape{40001}), 0);
  EXPECT_NE(graph.guards[0].holds.evaluate(Shape{40000}), 0);
}

}  // namespace
}  // namespace tegula::graph
