#include "runtime/launch/program.hpp"

#include "backends/interp/interp.hpp"
#include "runtime/memory/buffer.hpp"
#include "support/failures.hpp"
#include "tegula/tegula.hpp"

namespace tegula::runtime {
namespace {

using ir::Layout;
using ::testing::ElementsAre;
using testing::fails_with;

class Binding : public ::testing::Test {
 protected:
  Launch bind(const Kernel& kernel, const std::vector<detail::Argument>& arguments) const {
    return detail::Internals::program(kernel)->bind(*backend, arguments);
  }
  ir::Parameter traits(const Buffer& buffer) const { return bind(reader, {buffer}).executable->module.parameters[0]; }
  Buffer part(int64_t first, int64_t count) const { return memory.slice({first}, {count}); }
  Buffer strided(const Shape& shape, const Shape& strides) const {
    return Buffer::wrap(state_of(part(32, 1)).data, f32, shape, strides);
  }

  std::shared_ptr<Backend> backend = interp::make_backend();
  Kernel reader{"reader", [](In) {}};
  Buffer memory{{64}, f32};
};

TEST_F(Binding, ClassifiesLayoutsIgnoringExtentsOfOne) {
  EXPECT_EQ(traits(strided({2, 3}, {3, 1})).layout, Layout::dense);
  EXPECT_EQ(traits(strided({2, 1, 3}, {3, 7, 1})).layout, Layout::dense);
  EXPECT_EQ(traits(strided({3, 1}, {1, 9})).layout, Layout::dense);
  EXPECT_EQ(traits(strided({0, 3}, {1, 9})).layout, Layout::dense);
  EXPECT_EQ(traits(strided({2, 3}, {4, 1})).layout, Layout::rows);
  EXPECT_EQ(traits(strided({2, 3}, {-3, 1})).layout, Layout::rows);
  EXPECT_EQ(traits(strided({2, 1}, {4, 9})).layout, Layout::rows);
  EXPECT_EQ(traits(strided({2, 3}, {1, 2})).layout, Layout::columns);
  EXPECT_EQ(traits(strided({2, 3}, {6, 2})).layout, Layout::strided);
  EXPECT_EQ(traits(strided({3}, {0})).layout, Layout::strided);
  EXPECT_EQ(traits(pack(strided({2, 3}, {1, 2}), Device("interp"))).layout, Layout::panels);
}

TEST_F(Binding, AssumesAlignmentOnlyWhereItHolds) {
  for (int64_t first = 0; first < 9; ++first) EXPECT_EQ(traits(part(first, 4)).aligned, first % 4 == 0);
}

TEST_F(Binding, GroupsBuffersThatShareWrittenMemory) {
  const Kernel kernel("kernel", [](In, In, Out, InOut) {});
  const auto groups = [&](const std::vector<detail::Argument>& arguments) {
    std::vector<int> found;
    for (const ir::Parameter& parameter : bind(kernel, arguments).executable->module.parameters)
      found.push_back(parameter.overlap_group);
    return found;
  };
  EXPECT_THAT(groups({part(0, 4), part(0, 4), part(4, 4), part(8, 4)}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(groups({part(0, 4), part(4, 4), part(7, 4), part(20, 4)}), ElementsAre(0, 1, 1, 3));
  EXPECT_THAT(groups({part(0, 4), part(8, 4), part(8, 4), part(3, 6)}), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(groups({part(0, 4), part(28, 1), part(2, 0), strided({5}, {-1})}), ElementsAre(0, 1, 2, 1));
}

TEST_F(Binding, LaysOutWordsAndCountsTasks) {
  const Kernel kernel("kernel", [](In x, const Scalar& n, In w) {
    for ([[maybe_unused]] const auto& at : tasks({x.extent(0), n})) print(1);
    print(2);
    for ([[maybe_unused]] const auto& at : tiles(w, {1, 2, 4})) print(3);
  });
  const Buffer x = strided({2, 3}, {-1, 2});
  const Buffer w = pack(Buffer({2, 5, 11}, f32), Device("interp"));
  const auto address = [](const Buffer& buffer) { return std::bit_cast<Word>(state_of(buffer).data); };
  const Launch launch = bind(kernel, {x, detail::number(7), w});
  EXPECT_THAT(launch.words, ElementsAre(address(x), 2, 3, -1, 2, 7, address(w), 2, 5, 11, 80, 0, 0));
  EXPECT_EQ(first_word(launch.executable->module, 2), 6);
  EXPECT_THAT(launch.tasks, ElementsAre(14, 1, 18));
  EXPECT_THAT(bind(kernel, {x, detail::number(INT64_MIN), w}).tasks, ElementsAre(0, 1, 18));
  EXPECT_THAT([&] { bind(kernel, {x, detail::number(INT64_MAX), w}); }, fails_with(ErrorKind::argument, "2^63 tasks"));
}

TEST_F(Binding, ListsOfTheSameBuffersSplitDifferentlyAreDifferent) {
  std::vector<size_t> lengths;
  const Kernel kernel("kernel", [&](const Args& left, const Args&) { lengths.push_back(left.size()); });
  bind(kernel, {std::vector{part(0, 4)}, part(4, 4), part(8, 4)});
  bind(kernel, {std::vector{part(0, 4), part(4, 4)}, part(8, 4)});
  bind(kernel, {std::vector{part(0, 4)}, std::vector{part(4, 4), part(8, 4)}});
  bind(kernel, {std::vector<Buffer>()});
  EXPECT_THAT(lengths, ElementsAre(1, 2, 0));
}

}  // namespace
}  // namespace tegula::runtime
