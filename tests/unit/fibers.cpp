#include "base/fibers.hpp"

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

namespace tegula {
namespace {

TEST(Fibers, RunInTheOrderThatTheCallerChooses) {
  std::string log;
  const auto body = [&](char name) {
    return [&log, name](Fiber& self) {
      log += name;
      if (self.suspend()) log += static_cast<char>(name - 'a' + 'A');
    };
  };
  Fiber a(body('a')), b(body('b'));
  EXPECT_EQ(log, "");
  for (Fiber* next : {&b, &a, &a}) next->resume();
  EXPECT_TRUE(a.done());
  EXPECT_FALSE(b.done());
  b.resume();
  EXPECT_EQ(log, "baAB");
}

TEST(Fibers, AnExceptionReachesTheCallerAndTheOthersUnwind) {
  const auto held = std::make_shared<int>();
  const auto run = [&] {
    const Fiber unstarted([](Fiber&) { ADD_FAILURE(); });
    Fiber waiting([&](Fiber& self) {
      const std::shared_ptr<const int> share = held;
      if (!self.suspend()) throw std::logic_error("dropped");
    });
    Fiber failing([](Fiber&) { throw std::runtime_error("kept"); });
    waiting.resume();
    EXPECT_EQ(held.use_count(), 2);
    failing.resume();
  };
  EXPECT_THROW(run(), std::runtime_error);
  EXPECT_EQ(held.use_count(), 1);
}

}  // namespace
}  // namespace tegula
