// The graph IR's printer, parser and verifier.

#include <gmock/gmock.h>

#include "graph/ir/builder.hpp"
#include "graph/ir/text.hpp"
#include "support/failures.hpp"

namespace tegula::graph {
namespace {

TEST(GraphText, PrintsWhatItParses) {
  const std::string text = R"(symbols n, "past + 1", "min"
%0 = input "x\0a" : f32[n, "past + 1", "min"]
%1 = known [-0, inf, 0.1] : f32[3]
%2 = known [2*n - 1, -1*n, 7] : i64[3]
%3 = slice %0 starts=[n - 1, 0, 0] steps=[-1, 1, 2] : f32[n, "past + 1", floor_div("min", 2)]
%4 = reduce %3 reduction=argmax axes=[1] : i64[n, 1, floor_div("min", 2)]
%5 = constant : f32[1, 4, 9, 9]
%6 = pool_nchw %5 reduction=max sizes=[3, 3] strides=[2, 2] dilations=[1, 1] pads=[0, 0] : f32[1, 4, 4, 4]
%7 = call %6 custom="sort" results=2 : f32[4]
%8 = call %6 custom="sort" result=1 results=2 : i64[4]
%9 = elementwise %7 custom="mish" : f32[4]
%10 = lt %9, %7 : boolean[4]
guard min(n, 1) "the model needs a row"
output "y" %4 any_order
output "z" %10
)";
  EXPECT_EQ(print(parse(text, "test.graph")), text);
}

// Each slice mentions its operand's extent several times.
TEST(GraphText, GrowsNoFasterThanAChainOfFormulas) {
  Builder builder;
  Value x = builder.input("x", f32, {builder.symbol("n")});
  for (int64_t step = 0; step < 40; ++step) {
    const Dim length = x->shape[0], start = minimum(floor_div(length, 7 + step), 100 + step);
    x = builder.slice(x, 0, start, maximum(length - start - 1, 0));
  }
  builder.output("y", x);
  const Graph graph = std::move(builder).finish();
  const std::string text = print(graph);
  EXPECT_LT(text.size(), 200000);
  const Shape length = {5000};
  EXPECT_EQ(evaluate(parse(text, "test.graph").outputs[0].value->shape, length), evaluate(x->shape, length));
}

TEST(GraphText, NamesTheLineAndWhatIsWrongWithIt) {
  const std::pair<std::string, std::string> cases[] = {
      {"%y = frobnicate %x : f32[2, 3]", "expected an op"},
      {"%y = neg %z : f32[2, 3]", "expected a value that is defined above"},
      {"%x = neg %x : f32[2, 3]", "expected a new %name"},
      {"%y = neg %x : f32[n, 3]", "\"n\" is not among the symbols"},
      {"%y = transpose %x axes=[1, 0] : f32[3, 2]", "an attribute of transpose"},
      {"%y = transpose %x order=[1, 1] : f32[3, 3]", "each axis once"},
      {"%y = transpose %x order=[1, 0] : f32[2, 3]", "its operand's extents in that order"},
      {"%y = add %x : f32[2, 3]", "another number of operands"},
      {"%y = neg %x : f32[3, 2]", "operands of the result's shape"},
      {"%y = lt %x, %x : f32[2, 3]", "other types"},
      {"%y = reshape %x : f32[7]", "as many elements"},
      {"%y = broadcast %x : f32[4, 3]", "wherever they are not 1"},
      {"%y = slice %x starts=[0] steps=[1] : f32[1, 3]", "a start and a step for each axis"},
      {"%y = reduce %x reduction=sum axes=[2] : f32[2, 3]", "axes that its operand has"},
      {"%y = concatenate %x, %x axis=1 : f32[2, 5]", "the sum of the parts' extents"},
      {"%y = dot %x, %x : f32[2, 3]", "M x K, K x N and M x N"},
      {"%y = pool_nchw %x reduction=max : f32[2, 3]", "1 or 2 spatial axes"},
      {"%y = matmul %x : f32[2, 3]", "its family's operands"},
      {"%y = known [1, 2] : i64[3]", "one number for each element"},
      {"%y = call %x custom=\"sort\" results=2 : f32[2]", "lacks its last results"},
  };
  for (const auto& [line, message] : cases) {
    const auto read = [&] { return parse("%x = input \"x\" : f32[2, 3]\n" + line, "test.graph"); };
    EXPECT_THAT(read, testing::fails_with(ErrorKind::file, message)) << line;
    EXPECT_THAT(read, testing::fails_with(ErrorKind::file, "test.graph:2")) << line;
  }
}

}  // namespace
}  // namespace tegula::graph
