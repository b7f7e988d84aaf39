#include <cmath>
#include <random>

#include "ir/builder.hpp"
#include "ir/text.hpp"
#include "support/failures.hpp"

namespace tegula::ir {
namespace {

using testing::fails_with;
using ::testing::HasSubstr;
using ::testing::StartsWith;

const std::string sample = R"(function "twice" (%x: f32[8]) {
  %0 = add %x, %x : f32[8]
  yield %0
}

kernel "sample" (%w: view<f32[?, 8]> in panels 8 aligned, %y: mut view<f32[?]> out dense, %n: i64, %z: mut view<f32[?]> in_out strided overlaps 1) {
  %rows = extent %w [0] : i64
  %0 = lt %n, %rows : boolean
  require %0 [0] "n is \"small\""
  phase %n (%i: i64) {
    %1 = constant [-1.5] : f32
    %2 = load %w, %i, %n, %1 : f32[8]
    %sum, %3 = loop %i, %rows, %n, %2, %1 [2] : f32[8], f32 (%k: i64, %acc: f32[8], %4: f32) {
      %5 = call %acc "twice" : f32[8]
      yield %5, %4
    }
    branch %0 {
      store %y, %i, %sum
      yield
    } {
      print %3 [1] "got {}\0a"
      yield
    }
    yield
  }
  yield
}
)";

std::string replaced(std::string text, std::string_view old, std::string_view fresh) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += fresh.size())
    text.replace(at, old.size(), fresh);
  return text;
}

Op& first(const Module& module, Opcode code) {
  Op* found = nullptr;
  walk(*module.kernel.body, [&](Op& op) { found = found == nullptr && op.code == code ? &op : found; });
  return *found;
}

TEST(IrText, PrintsWhatItParsed) { EXPECT_EQ(print(parse(sample, "a.tile")), sample); }

TEST(IrText, EveryStyleRoundTrips) {
  for (const Style style : {Style::canonical, Style::named, Style::located}) {
    const std::string text = print(parse(sample, "a \"b\".tile"), style);
    EXPECT_EQ(print(parse(text, "other.tile"), style), text);
  }
}

TEST(IrText, AnOpHasItsOwnLocationOrItsLine) {
  const Module module = parse(replaced(sample, "%i, %sum", "%i, %sum at \"user.cpp\":31"), "a.tile");
  EXPECT_EQ(first(module, Opcode::store).location.file, "user.cpp");
  EXPECT_EQ(first(module, Opcode::store).location.line, 31);
  EXPECT_EQ(first(module, Opcode::load).location.file, "a.tile");
  EXPECT_EQ(first(module, Opcode::load).location.line, 12);
}

TEST(IrText, CanonicalTextDependsOnCodeAndNotOnNames) {
  const auto canonical = [](const std::string& text) { return print(parse(text, "a.tile"), Style::canonical); };
  EXPECT_EQ(canonical("\n" + replaced(replaced(sample, "%sum", "%total"), "sample", "other")), canonical(sample));
  for (const auto& [old, fresh] : {std::pair("-1.5", "1.5"),
                                   {" aligned", ""},
                                   {" overlaps 1", ""},
                                   {"panels 8", "panels 4"},
                                   {"dense", "rows"},
                                   {"?, 8", "?, ?"},
                                   {"[2]", "[3]"}})
    EXPECT_NE(canonical(replaced(sample, old, fresh)), canonical(sample)) << old;
}

TEST(IrText, ReadsFilesAsEditorsSaveThem) {
  const std::string text = "\xef\xbb\xbf// notes\r\n" + replaced(replaced(sample, "\n", " // note\r\n"), "  ", "\t");
  EXPECT_EQ(print(parse(text, "a.tile")), sample);
  EXPECT_EQ(print(parse(replaced(sample, "\n", "\r\n"), "a.tile")), sample);
  EXPECT_EQ(print(parse(sample.substr(0, sample.size() - 1), "a.tile")), sample);
}

TEST(IrText, AnyNameOrTextSurvives) {
  const Module module = parse(sample, "a.tile");
  const std::string names[] = {"a", "a", "a.1", "0", "x y\n%", "\xc3\xa9"};
  size_t next = 0;
  walk(*module.kernel.body, [&](Op& op) {
    for (const auto& result : op.results) result->name = names[next++ % std::size(names)];
  });
  std::string bytes;
  for (int code = 0; code < 256; ++code) bytes += static_cast<char>(code);
  first(module, Opcode::print).text = bytes + "// \\";
  const Module again = parse(print(module), "a.tile");
  EXPECT_EQ(print(again), print(module));
  EXPECT_EQ(print(again, Style::canonical), print(module, Style::canonical));
  EXPECT_EQ(first(again, Opcode::print).text, bytes + "// \\");
}

TEST(IrText, ConstantsKeepEveryBit) {
  std::mt19937_64 random(1);
  for (const DType type : all_dtypes) {
    std::vector<Word> words = {0, lowest(type), highest(type)};
    if (is_float(type))
      for (const double value : {-0.0, std::nan(""), -std::nan(""), 0.1}) words.push_back(float_word(value, type));
    for (int count = 0; count < 2000; ++count) {
      const uint64_t bits = count < 4 ? static_cast<uint64_t>(count) : random();
      words.push_back(read_word(reinterpret_cast<const std::byte*>(&bits), type));
    }
    Module module;
    Builder builder(*module.kernel.body);
    builder.open(Opcode::phase, {});
    builder.enter({});
    builder.build({Opcode::constant, {}, words, Type::tile(type, {std::ssize(words)})});
    builder.op(Opcode::yield, {});
    builder.close();
    builder.op(Opcode::yield, {});
    const std::string text = print(module);
    EXPECT_EQ(first(parse(text, "a.tile"), Opcode::constant).attributes, words) << name_of(type);
    if (is_float(type)) {
      EXPECT_THAT(text, HasSubstr("[0, -inf, inf, -0, nan, -nan, 0."));
    }
  }
}

TEST(IrText, BadTextGetsItsLineAndCause) {
  const std::array<std::string, 3> faults[] = {
      {"add %x", "sum %x", "2: expected the name of an op, got 'sum'"},
      {"%x, %x", "%x, %q", "2: %q is not defined here"},
      {"%y, %i, %sum", "%y, %i, %5", "18: %5 is not defined here"},
      {"%i, %rows, %n, %2", "%i, %rows, %n, %sum", "13: %sum is not defined here"},
      {"%1 = constant", "%0 = constant", "11: %0 is already defined"},
      {"[-1.5] : f32", "[-1.5] : i32", "11: '-1.5' is not a number that i32 holds"},
      {"[-1.5] : f32", "[256] : u8", "11: '256' is not a number that u8 holds"},
      {"[-1.5] : f32", "[70000] : f16", "11: '70000' is not a number that f16 holds"},
      {"[-1.5] : f32", "[0x1] : f32", "11: '0x1' is not a number that f32 holds"},
      {"[-1.5] : f32", "[-1.5]", "11: expected ':', got the end of the line"},
      {"[-1.5] : f32", "[1 2] : f32", "11: expected ',' or ']', got '2'"},
      {"[-1.5] : f32", "[1] : f8", "11: expected an element type, got 'f8'"},
      {"?, 8", "-1, 8", "6: expected an extent, got '-1'"},
      {"?, 8", "99999999999999999999", "6: expected an integer"},
      {"\\0a\"", "", "21: the string has no closing quote"},
      {"\\0a", "\\n", "21: a backslash needs"},
      {"  yield %0\n}\n", "  yield %0\n", "5: expected the name of an op, got 'kernel'"},
      {"function", "\xff\xfe", "1: the text is UTF-16"},
      {"function", "\x08", "1: expected 'function' or 'kernel', got the byte 0x08"},
      {"\n  yield\n}\n", "\n  yield\n}\nkernel", "28: expected the end of the text, got 'kernel'"},
  };
  for (const auto& fault : faults)
    EXPECT_THAT([&] { parse(replaced(sample, fault[0], fault[1]), "a.tile"); },
                fails_with(ErrorKind::file, "a.tile:" + fault[2]));
}

TEST(IrText, DeepNestingIsRefused) {
  std::string text = "kernel {\n";
  for (int depth = 0; depth < 100'000; ++depth) text += "phase {\n";
  EXPECT_THAT([&] { parse(text, "a.tile"); }, fails_with(ErrorKind::file, "nested at most 200 deep"));
}

TEST(IrText, DamagedTextEitherRoundTripsOrNamesALine) {
  std::mt19937 random(1);
  int accepted = 0;
  for (size_t round = 0; round < 20'000; ++round) {
    std::string text = sample;
    const size_t at = random() % text.size();
    if (round < sample.size()) text.resize(round);
    else text.replace(at, random() % 12, sample.substr(random() % sample.size(), random() % 12));
    std::string printed;
    try {
      printed = print(parse(text, "a.tile"));
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), StartsWith("a.tile:")) << text;
      continue;
    }
    ++accepted;
    ASSERT_EQ(print(parse(printed, "a.tile")), printed) << text;
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace tegula::ir
