#pragma once

#include <gmock/gmock.h>

#include <string>

#include <source_location>
#include "tegula/error.hpp"

namespace tegula::testing {

// Matches a function that throws an Error of this kind, whose message holds the text.
inline auto fails_with(ErrorKind kind, const std::string& text) {
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(text))));
}

// The same, and at this line of the calling file.
inline auto throws_at(ErrorKind kind, int line, const std::string& text,
                      std::source_location caller = std::source_location::current()) {
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::file, std::string(caller.file_name())),
                             Property(&Error::line, line), Property(&Error::what, HasSubstr(text))));
}

}  // namespace tegula::testing
