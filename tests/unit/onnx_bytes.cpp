// Models loaded from memory, which the command's tests cannot reach.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tegula/tegula.hpp"

namespace tegula {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Property;
using ::testing::Throws;

// Protobuf's encoding, for field numbers below 16 and values and lengths below 128.
std::string number(int field, int value) { return {static_cast<char>(field << 3), static_cast<char>(value)}; }
std::string nested(int field, const std::string& bytes) {
  return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// y = -w, where w is two i8 that `storage` holds.
std::string negation(const std::string& storage) {
  const std::string node = nested(1, "w") + nested(2, "y") + nested(4, "Neg");
  const std::string weights = number(1, 2) + number(2, 3) + nested(8, "w") + storage;
  return nested(7, nested(1, node) + nested(5, weights) + nested(12, nested(1, "y"))) + nested(8, number(2, 21));
}

Model load(const std::string& bytes) { return Model(std::as_bytes(std::span(bytes)), {.device = "interp"}); }

void expect_file_error(const std::string& bytes, const std::string& message) {
  EXPECT_THAT([&] { load(bytes); }, Throws<Error>(AllOf(Property(&Error::kind, ErrorKind::file),
                                                        Property(&Error::what, HasSubstr(message)))));
}

TEST(OnnxBytes, TheModelOutlivesThem) {
  const Model model = load(negation(nested(9, "\x05\x07")));
  EXPECT_THAT(model.run({}).at("y").to_vector<std::int8_t>(), ElementsAre(-5, -7));
}

TEST(OnnxBytes, EveryTruncationIsAFileError) {
  const std::string whole = negation(nested(9, "\x05\x07"));
  for (size_t length = 0; length < whole.size(); ++length) expect_file_error(whole.substr(0, length), "ONNX model");
}

TEST(OnnxBytes, ExternalDataNeedsAPath) {
  expect_file_error(negation(nested(13, nested(1, "location") + nested(2, "weights.bin")) + number(14, 1)),
                    "its data is in 'weights.bin'");
}

}  // namespace
}  // namespace tegula
