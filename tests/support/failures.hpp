#pragma once

#include <gmock/gmock.h>

#include <string>

#include "tegula/error.hpp"

namespace tegula::testing {

// Matches a function that throws an Error of this kind, whose message holds the text.
inline auto fails_with(ErrorKind kind, const std::string& text) {
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(text))));
}

}  // namespace tegula::testing
