#include "ir/verifier.hpp"

#include "ir/text.hpp"
#include "support/failures.hpp"

namespace tegula::ir {
namespace {

using testing::fails_with;

// A semicolon stands for a line end.
Module parsed(std::string text) {
  std::ranges::replace(text, ';', '\n');
  return parse(text, "a.tile");
}

std::string at_top(const std::string& ops) {
  return "kernel (%x: view<f32[4]>, %y: mut view<f32[?]>, %n: i64, %c: boolean, %f: f32) {" + ops + "; yield }";
}
std::string in_phase(const std::string& ops) { return at_top("phase {" + ops + "; yield }"); }
std::string with_parameters(const std::string& parameters) { return "kernel (" + parameters + ") { yield }"; }

void expect_refused(const std::string& text, const std::string& message) {
  EXPECT_THAT([&] { parsed(text); }, fails_with(ErrorKind::trace, message)) << text;
}

void expect_refused(const Module& module, const std::string& message) {
  EXPECT_THAT([&] { verify(module); }, fails_with(ErrorKind::trace, message));
}

TEST(Verifier, AppliesTheTypeRulesAtTheOpsLine) {
  expect_refused(in_phase(";;%a = add %n, %f : i64"), "a.tile:3: add needs operands of one type, got i64 and f32");
  expect_refused(in_phase("%a = add %n, %n : i32"), "add needs results of types (i64), got (i32)");
  expect_refused(in_phase("add %n, %n"), "add needs results of types (i64), got ()");
  expect_refused(in_phase("%a = store %y, %n, %f : f32"), "store needs results of types (), got (f32)");
  expect_refused(in_phase("store %x, %n, %f"), "cannot write");
}

TEST(Verifier, RegionsEndInOneYield) {
  expect_refused("kernel { %a = constant [1] : i64 }", "a region must end in a yield");
  expect_refused(in_phase("yield"), "yield must be last");
  expect_refused("kernel (%n: i64) { yield %n }", "yield needs operands of types (), got (i64)");
  expect_refused(at_top("phase { yield %n }"), "yield needs operands of types (), got (i64)");
}

TEST(Verifier, RegionsMatchTheirOps) {
  expect_refused(in_phase("%a = neg %n : i64 { yield }"), "neg needs 0 regions, got 1");
  expect_refused(in_phase("branch %c { yield }"), "branch needs 2 regions, got 1");
  expect_refused(in_phase("branch %c (%a: i64) { yield } { yield }"), "region arguments of types (), got (i64)");
  expect_refused(in_phase("%a = branch %c : f32 { yield %f } { yield %n }"), "operands of types (f32), got (i64)");
  expect_refused(in_phase("loop %n, %n, %n [0] { yield }"), "region arguments of types (i64), got ()");
  expect_refused(in_phase("loop %n, %n, %n, %f [0] (%i: i64, %b: f32) { yield %b }"), "results of types (f32), got ()");
  expect_refused(in_phase("%a = loop %n, %n, %n, %f [0] : f32 (%i: i64, %b: f32) { yield %i }"),
                 "operands of types (f32), got (i64)");
  expect_refused(in_phase("loop_while { yield } { yield }"), "operands of types (boolean), got ()");
  expect_refused(in_phase("loop_while { yield %c } { yield %c }"), "operands of types (), got (boolean)");
  expect_refused(in_phase("loop_while %f { yield %c } { yield }"), "results of types (f32), got ()");
  expect_refused(at_top("phase %n { yield }"), "region arguments of types (i64), got ()");
  expect_refused(at_top("%a = phase : i64 { yield %n }"), "phase needs results of types (), got (i64)");
}

TEST(Verifier, OnlyTilesAreCarried) {
  expect_refused(in_phase("%a = branch %c : view<f32[4]> { yield %x } { yield %x }"), "yield needs a tile");
  expect_refused(in_phase("%a = loop %n, %n, %n, %x [0] : view<f32[4]> (%i: i64, %b: view<f32[4]>) { yield %b }"),
                 "loop needs a tile");
}

TEST(Verifier, TheTopLevelHoldsOnlyWhatTheHostEvaluates) {
  EXPECT_NO_THROW(
      parsed(at_top("%a = extent %x [0] : i64; %b = stride %y [0] : i64; %d = lt %a, %b : boolean;"
                    "require %d [0]; phase %a (%i: i64) { check %d [0]; check %d [0]; yield }")));
  for (const char* op :
       {"%a = load %x, %n, %f : f32", "%a = constant [1] : i64[2]", "check %c [0]",
        "%a = scratch [3] : mut view<f32[4]>", "%a = index %x, %n : view<f32>", "branch %c { yield } { yield }"})
    expect_refused(at_top(op), "must be inside a phase");
  expect_refused(in_phase("phase { yield }"), "phase may stand only at a kernel's top level");
  expect_refused(in_phase("require %c [0]"), "require may stand only at a kernel's top level");
}

TEST(Verifier, FunctionsAreSimple) {
  const std::string kernel = at_top("");
  expect_refused(R"(function "f" { phase { yield }; yield };)" + kernel, "phase may stand only");
  expect_refused(R"(function "f" (%c: boolean) { require %c [0]; yield };)" + kernel, "require may stand only");
  expect_refused(R"(function "f" (%n: i64) { yield %n, %n };)" + kernel, "yields one tile or none, got 2");
  expect_refused(R"(function "f" { yield }; function "f" { yield };)" + kernel, "two functions are named \"f\"");
  expect_refused(R"(function "f" (%a: f32[0]) { yield };)" + kernel, "f32[0] cannot be a parameter's type");
  expect_refused(R"(function "f" (%a: view<f32[?]>) { %s = stride %a [0] : i64; yield };)" + kernel,
                 "got a function's parameter");
}

TEST(Verifier, CallsMatchAnEarlierFunction) {
  const std::string functions = R"(function "reads" (%v: view<f32[?]>, %a: f32) { yield %a };
                                   function "writes" (%v: mut view<f32[?]>) { yield };)";
  EXPECT_NO_THROW(parsed(functions + in_phase(R"(%a = call %x, %f "reads" : f32; %b = call %y, %f "reads" : f32)")));
  expect_refused(functions + in_phase(R"(call %x "writes")"), "(mut view<f32[?]>), got (view<f32[4]>)");
  expect_refused(functions + in_phase(R"(%a = call %x "reads" : f32)"), "call needs operands of types");
  expect_refused(functions + in_phase(R"(%a = call %x, %n "reads" : f32)"), "call needs operands of types");
  expect_refused(functions + in_phase(R"(call %x, %f "reads")"), "call needs results of types (f32), got ()");
  expect_refused(R"(function "f" { call "f"; yield };)" + at_top(""), "needs an earlier function named \"f\"");
}

TEST(Verifier, CallsCountAsNesting) {
  std::string text = R"(function "0" { yield };)";
  for (int depth = 1; depth <= max_nesting; ++depth)
    text += fmt::format(R"(function "{}" {{ call "{}"; yield }};)", depth, depth - 1);
  EXPECT_NO_THROW(parsed(text + at_top("")));
  expect_refused(text + in_phase(fmt::format(R"(call "{}")", max_nesting)), "nested at most 200 deep");
}

TEST(Verifier, ParametersAgreeWithTheirTypes) {
  expect_refused(with_parameters("%a: f32[2]"), "parameter 0 must be a view or a scalar");
  expect_refused(with_parameters("%a: view<f32[?, ?, ?, ?, ?, ?, ?, ?, ?]>"), "cannot be a parameter's type");
  expect_refused(with_parameters("%a: view<f32[?]> out"), "must be writable if it is an output");
  expect_refused(with_parameters("%a: mut view<f32[?]> in"), "must be writable if it is an output");
  expect_refused(with_parameters("%a: view<f32[?]> panels 8"), "needs two axes");
  expect_refused(with_parameters("%a: view<f32[?, ?]> panels 0"), "needs two axes and a panel width");
  for (const char* groups :
       {"%a: view<f32> overlaps 1, %b: view<f32>", "%a: view<f32> overlaps -1", "%a: f32, %b: view<f32> overlaps 0",
        "%a: view<f32>, %b: view<f32> overlaps 0, %c: view<f32> overlaps 1"})
    expect_refused(with_parameters(groups), "must name the first view of its overlap group");
}

// Text cannot spell these, but a pass can make them.
TEST(Verifier, CatchesBrokenStructure) {
  const auto broken = [](const std::function<void(Module&, Block&)>& damage) {
    Module module =
        parsed(in_phase("branch %c { %a = neg %n : i64; yield } { yield }; %b = neg %n : i64; %d = neg %b : i64"));
    damage(module, module.kernel.body->ops[0]->region());
    return module;
  };
  const std::string unseen = "used before its definition, or outside the region that made it";
  expect_refused(broken([](Module&, Block& phase) { std::swap(phase.ops[1], phase.ops[2]); }), unseen);
  expect_refused(broken([](Module&, Block& phase) { phase.ops[1]->operands = {phase.ops[1]->result()}; }), unseen);
  expect_refused(broken([](Module&, Block& phase) { phase.ops[1]->operands = {nullptr}; }), unseen);
  expect_refused(
      broken([](Module&, Block& phase) { phase.ops[1]->operands = {phase.ops[0]->region().ops[0]->result()}; }),
      unseen);
  expect_refused(broken([](Module&, Block& phase) { phase.ops[1]->block = nullptr; }), "point back to its block");
  expect_refused(broken([](Module&, Block& phase) { phase.parent = nullptr; }), "point back to its op");
  expect_refused(broken([](Module&, Block& phase) { phase.ops[1]->result()->op = nullptr; }), "to its definition");
  expect_refused(broken([](Module& module, Block&) { module.parameters.pop_back(); }), "but 4 are described");
  expect_refused(broken([](Module& module, Block&) { module.parameters[0].panel = 8; }), "is not packed");
}

}  // namespace
}  // namespace tegula::ir
