#include <regex>

#include "support/devices.hpp"

namespace tegula::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Kernel add_one("add_one", [](In x, Out y) { store(y, {0}, load(x, {0}, {4}) + 1); });

// The first group of each match.
std::vector<std::string> find_all(const TaskGraph& graph, const char* pattern) {
  const std::string dot = graph.dot();
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(dot.begin(), dot.end(), expression, 1), {}};
}

std::vector<std::string> names_of(const TaskGraph& graph) { return find_all(graph, R"(label="([^\\]*))"); }
std::vector<std::string> edges_of(const TaskGraph& graph) { return find_all(graph, R"((n\d+ -> n\d+);)"); }

TEST(TaskGraphs, ShowTheWorkAndTheTransfersThatItNeeded) {
  const Buffer x({4}, f32), y({4}, f32), z({4}, f32);
  Queue cube("sim:cube"), interp("interp");
  interp.fill(x, 1);
  const TaskGraph graph;
  const std::string line = std::to_string(__LINE__ + 1);
  cube.submit(add_one, x, y).wait();
  interp.copy(z, y);
  EXPECT_THAT(names_of(graph), ElementsAre("upload 16 bytes", "add_one", "download 16 bytes", "copy"));
  EXPECT_THAT(edges_of(graph), ElementsAre("n0 -> n1", "n1 -> n2", "n1 -> n3", "n2 -> n3"));
  EXPECT_THAT(graph.dot(), HasSubstr(R"(n1 [label="add_one\nsim:cube, queue 1\ntask_graph.cpp:)" + line + '"'));
  EXPECT_THAT(graph.dot(), ::testing::AllOf(::testing::StartsWith("digraph tasks {\n"), ::testing::EndsWith("}\n")));
}

TEST(TaskGraphs, JoinOnlyWorkThatConflictsOrWaits) {
  const Buffer x({4}, f32), y({8}, f32);
  Queue first("interp"), second("interp");
  const TaskGraph graph;
  first.submit(add_one, x, y.slice({0}, {4}));
  first.submit(add_one, x, y.slice({4}, {4}));
  const Event overwritten = second.submit(add_one, x, x);
  first.wait_for(overwritten);
  // These two may well get the same addresses.
  first.fill(Buffer({4}, f32), 1).wait();
  first.fill(Buffer({4}, f32), 1);
  EXPECT_THAT(edges_of(graph), ElementsAre("n0 -> n2", "n1 -> n2", "n2 -> n3", "n3 -> n4"));
}

TEST(TaskGraphs, EachRecordsFromItsOwnStart) {
  Queue queue("interp");
  const Buffer x({4}, f32);
  const TaskGraph outer;
  const Event filled = queue.fill(x, 1);
  {
    const TaskGraph inner;
    queue.wait_for(filled);
    EXPECT_THAT(names_of(inner), ElementsAre("wait"));
    EXPECT_THAT(edges_of(inner), ElementsAre());
  }
  queue.copy(x, x);
  EXPECT_THAT(names_of(outer), ElementsAre("fill", "wait", "copy"));
}

TEST(TaskGraphs, KeepAKernelsNameAsText) {
  const TaskGraph graph;
  Queue("interp").submit(Kernel("a\"]; n0 -> n0 \\N &lt;\r\n\\", [] {}));
  EXPECT_THAT(graph.dot(), HasSubstr(R"(label="a\"]; n0 -> n0 \\N &amp;lt; \n\\\ninterp)"));
}

}  // namespace
}  // namespace tegula::testing
