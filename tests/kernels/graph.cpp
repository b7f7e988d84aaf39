// The Graph API and custom operators. What each built-in operator computes is tested in tests/python.

#include <algorithm>
#include <cmath>
#include <random>

#include "support/devices.hpp"
#include "support/failures.hpp"

namespace tegula::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using ::testing::SizeIs;
using Names = std::vector<std::string>;
using Infos = std::vector<TensorInfo>;
using Tiles = std::vector<Tile>;

auto refusal(const std::string& text) { return fails_with(ErrorKind::argument, text); }

Names names_of(const auto& list) {
  Names names;
  for (const auto& entry : list) names.push_back(entry.name);
  return names;
}

// "a b | (c) | d", with the unsupported partitions in brackets.
std::string outline(const std::vector<Partition>& partitions) {
  std::string text;
  for (const Partition& partition : partitions) {
    std::string ops;
    for (const Operation& op : partition.ops()) ops += (ops.empty() ? "" : " ") + op.name;
    text += (text.empty() ? "" : " | ") + (partition.supported() ? ops : "(" + ops + ")");
  }
  return text;
}

// Acts as a framework whose one op of its own is "Reverse", of all the elements. A partition is given only the tensors
// that earlier ones list as outputs.
Tensors run_all(const std::vector<Partition>& partitions, const Device& device, Tensors tensors) {
  Queue queue(device);
  std::map<std::string, TensorInfo> made;
  for (const Partition& partition : partitions) {
    Tensors inputs;
    Infos restated;
    for (const TensorInfo& input : partition.inputs()) {
      inputs.emplace(input.name, tensors.at(input.name));
      if (made.contains(input.name)) restated.push_back(made.at(input.name));
    }
    if (partition.supported()) {
      const CompiledPartition compiled = partition.compile(restated);
      for (const TensorInfo& output : compiled.outputs()) made[output.name] = output;
      Tensors outputs = compiled.make_outputs(inputs);
      compiled.execute(queue, inputs, outputs);
      tensors.merge(outputs);
      continue;
    }
    for (const Operation& op : partition.ops()) {
      const Buffer& input = inputs.at(op.inputs[0]);
      Numbers numbers = numbers_of(input);
      std::ranges::reverse(numbers);
      inputs.emplace(op.outputs[0], buffer_of(input.dtype(), numbers, input.shape()));
    }
    for (const TensorInfo& output : partition.outputs()) tensors.emplace(output.name, inputs.at(output.name));
  }
  return tensors;
}

Graph with_input(std::vector<Extent> shape, std::vector<CustomOp> custom_ops = {}) {
  Graph graph(21, std::move(custom_ops));
  graph.add_tensor({"x", f32, std::move(shape)});
  return graph;
}

void add_reverse(Graph& graph, const std::string& from, const std::string& to, std::vector<Extent> shape) {
  graph.add_op({"Reverse", {from}, {to}});
  graph.add_tensor({to, f32, std::move(shape)});
}

// ---- Partitions

TEST(Partitions, GoRoundAnUnsupportedOpWithoutACycle) {
  Graph graph = with_input({"n"});
  graph.add_op({"Add", {"a", "b"}, {"y"}});
  add_reverse(graph, "a", "b", {"n"});
  graph.add_op({"Neg", {"x"}, {"a"}});
  graph.add_op({"Abs", {"x"}, {"z"}});
  const std::vector<Partition> partitions = graph.get_partitions();
  EXPECT_EQ(outline(partitions), "a z | (b) | y");
  EXPECT_THAT(names_of(partitions[0].outputs()), ElementsAre("a", "z"));
  EXPECT_THAT(names_of(partitions[2].inputs()), ElementsAre("a", "b"));
  EXPECT_EQ(partitions[2].inputs()[0].shape[0].name, "n");
  EXPECT_THAT(partitions[1].reasons(), ElementsAre("operator Reverse"));
  EXPECT_THAT([&] { partitions[1].compile(); }, fails_with(ErrorKind::unsupported, "Reverse 'b' needs operator"));
  EXPECT_EQ(outline(graph.get_partitions(Device(), PartitionPolicy::single_op)), "a | (b) | y | z");
}

TEST(Partitions, SayWhyAnOpIsUnsupported) {
  const auto reason = [](const Operation& op, int opset = 21) {
    Graph graph(opset);
    graph.add_tensor({"x", f32, {1, 1, 4}});
    graph.add_tensor({"sizes", i64, {2}});
    graph.add_tensor({"wide", f64, {2}});
    graph.add_tensor({"deep", f32, std::vector<Extent>(9, 1)});
    graph.add_op(op);
    return graph.get_partitions().at(0).reasons().at(0);
  };
  EXPECT_EQ(reason({"Relu", {"x"}, {"y"}, {{"slope", 0.5}}}), "attribute 'slope' of Relu");
  EXPECT_EQ(reason({"Relu", {"x"}, {"y", "at"}}), "output 1 of Relu");
  EXPECT_EQ(reason({"Reshape", {"x", "sizes"}, {"y"}}), "Reshape with 'shape' computed from data");
  EXPECT_THAT(reason({"Mod", {"wide", "wide"}, {"y"}, {{"fmod", 1}}}), HasSubstr("Mod"));
  EXPECT_THAT(reason({"If", {"x"}, {"y"}}), HasSubstr("If"));
  EXPECT_THAT(reason({"Relu", {"deep"}, {"y"}}), HasSubstr("'deep'"));
  EXPECT_THAT(reason({"Relu", {"x"}, {"y"}}, 99), HasSubstr("opset 99"));
}

TEST(Partitions, LeaveWhatReadsAnUndeclaredTensorToTheCaller) {
  Graph graph = with_input({4});
  graph.add_op({"Reverse", {"x"}, {"a"}});
  graph.add_op({"Neg", {"a"}, {"b"}});
  graph.add_tensor({"b", f32, {4}});
  graph.add_op({"Abs", {"b"}, {"y"}});
  const std::vector<Partition> partitions = graph.get_partitions();
  EXPECT_EQ(outline(partitions), "(a b) | y");
  EXPECT_THAT(partitions[0].reasons()[1], HasSubstr("'a'"));
}

TEST(Partitions, KeepWorkOnConstantsWithItsReader) {
  Graph graph = with_input({2, 16});
  graph.add_constant("w", counting({8, 16}));
  graph.add_op({"Transpose", {"w"}, {"turned"}});
  graph.add_op({"Neg", {"x"}, {"a"}});
  add_reverse(graph, "a", "b", {2, 16});
  graph.add_op({"MatMul", {"b", "turned"}, {"y"}});
  const std::vector<Partition> partitions = graph.get_partitions();
  EXPECT_EQ(outline(partitions), "a | (b) | turned y");
  EXPECT_THAT(names_of(partitions[2].inputs()), ElementsAre("b"));
}

// On its own, Squeeze cannot tell that "n + 2" is never 1.
TEST(Partitions, AreSupportedOnlyIfTheyCompileAlone) {
  Graph graph = with_input({"n", 1});
  graph.add_constant("pads", buffer_of(i64, {1, 0, 1, 0}));
  graph.add_op({"Pad", {"x", "pads"}, {"padded"}});
  graph.add_op({"Squeeze", {"padded"}, {"y"}});
  EXPECT_EQ(outline(graph.get_partitions()), "padded y");
  EXPECT_EQ(outline(graph.get_partitions(Device(), PartitionPolicy::single_op)), "padded | (y)");
}

TEST(Partitions, OfALongGraph) {
  constexpr int count = 5000;
  Graph graph = with_input({"n"});
  for (int index = count - 1; index >= 0; --index) {
    const std::string from = index == 0 ? "x" : std::to_string(index - 1), to = std::to_string(index);
    if (index % 10 == 9) add_reverse(graph, from, to, {"n"});
    else graph.add_op({"Add", {from, "x"}, {to}});
  }
  EXPECT_THAT(graph.get_partitions(), SizeIs(count / 5));
  EXPECT_THAT(Graph(21).get_partitions(), SizeIs(0));
}

TEST(Partitions, RefuseAnIllFormedGraph) {
  const auto splitting = [](const std::function<void(Graph&)>& describe) {
    return [describe] {
      Graph graph = with_input({2, 3});
      describe(graph);
      graph.get_partitions();
    };
  };
  const auto of_ops = [&](const std::vector<Operation>& ops, const TensorInfo& declared = {"unused"}) {
    return splitting([=](Graph& graph) {
      graph.add_tensor(declared);
      for (const Operation& op : ops) graph.add_op(op);
    });
  };
  const Operation negate = {"Neg", {"x"}, {"y"}};
  EXPECT_THAT(of_ops({{"Neg", {"z"}, {"y"}}}), refusal("Neg 'y' reads 'z', which no op makes"));
  EXPECT_THAT(of_ops({{"Neg", {"a"}, {"b"}}, {"Other", {"b"}, {"a"}}}), refusal("in a cycle"));
  EXPECT_THAT(of_ops({negate, negate}), refusal("'y' is defined twice"));
  EXPECT_THAT(of_ops({{"Neg", {"x"}, {}}}), refusal("needs a kind and an output"));
  EXPECT_THAT(of_ops({{"MatMul", {"x", "x"}, {"y"}}}), refusal("MatMul 'y' needs equal"));
  EXPECT_THAT(of_ops({{"Elu", {"x"}, {"y"}, {{"alpha", "one"}}}}), refusal("'alpha' must be a float"));
  EXPECT_THAT(of_ops({negate}, {"y", f32, {2, 4}}), refusal("declared as f32[2, 4], but Neg 'y' makes f32[2, 3]"));
  EXPECT_THAT(of_ops({negate}, {"y", i32, {2, {}}}), refusal("declared as i32[2, ?]"));
  EXPECT_THAT(of_ops({}, {"x"}), refusal("'x' was added before"));
  EXPECT_THAT(of_ops({}, {"z", f32, {-2}}), refusal("an extent of -2"));
  EXPECT_THAT(of_ops({}, {"z", f32, {2, 2}, TensorLayout{7}}), refusal("not one that a partition chose"));
  EXPECT_THAT(splitting([](Graph& graph) { graph.mark_output("z"); }), refusal("no op makes the output 'z'"));
}

// ---- Running

class Graphs : public NamedDeviceTest {
 protected:
  CompiledPartition compile(const Graph& graph, const Infos& tensors = {}, const CompileOptions& options = {}) const {
    return graph.get_partitions(device).at(0).compile(tensors, options);
  }
  Tensors run(const Graph& graph, const Buffer& x, PartitionPolicy policy = PartitionPolicy::fuse) const {
    return run_all(graph.get_partitions(device, policy), device, {{"x", x}});
  }

  const Device device = Device(missing_.empty() ? GetParam() : "interp");
};

INSTANTIATE_TEST_SUITE_P(On, Graphs, one_of_each_kind(), NamedDeviceTest::label);

TEST_P(Graphs, WriteTheCallersBuffers) {
  Graph graph = with_input({"rows", 2});
  graph.add_constant("w", counting({2, 2}));
  graph.add_op({"MatMul", {"x", "w"}, {"product"}});
  graph.add_op({"Neg", {"product"}, {"y"}});
  graph.mark_output("product");
  const CompiledPartition compiled = compile(graph);
  EXPECT_THAT(compiled.output_shapes({{"x", {5, 2}}}).at("y"), ElementsAre(5, 2));
  EXPECT_THAT([&] { compiled.output_shapes({}); }, refusal("'x' is missing"));

  std::vector<float> both(8);
  Queue queue(device);
  const Tensors outputs = {{"product", Buffer::wrap(both.data(), {2, 2}, {4, 1})},
                           {"y", Buffer::wrap(both.data() + 2, {2, 2}, {4, 1})}};
  compiled.execute(queue, {{"x", counting({2, 2})}}, outputs).wait();
  EXPECT_THAT(both, ElementsAre(7, 10, -7, -10, 15, 22, -15, -22));
}

TEST_P(Graphs, TakeConstantsInAnyState) {
  const Buffer plain = counting({10, 12}), queued({10, 12}, f32, device), wider({11, 15}, f32);
  const Buffer inside = wider.slice({1, 1}, {10, 12});
  Queue queue(device);
  queue.copy(queued, plain);
  queue.copy(inside, plain);
  Numbers doubled = numbers_of(plain);
  for (double& number : doubled) number *= 2;
  for (const Buffer& constant : {queued, inside, pack(plain, device)}) {
    Graph graph = with_input({10, 12});
    graph.add_constant("c", constant);
    graph.add_op({"Add", {"x", "c"}, {"y"}});
    EXPECT_THAT(numbers_of(run(graph, plain).at("y")), are(doubled));
  }
}

TEST_P(Graphs, FixExtentsAndStopFusingOnRequest) {
  Graph graph = with_input({"n"});
  graph.add_tensor({"z", f32, {"n"}});
  graph.add_op({"Add", {"x", "z"}, {"sum"}});
  graph.add_op({"Neg", {"sum"}, {"y"}});
  const CompiledPartition fixed = compile(graph, {{"x", f32, {3}}}, {.fuse = false});
  EXPECT_EQ(fixed.outputs()[0].shape[0].value, 3);
  EXPECT_THAT(fixed.explain(), SizeIs(2));
  EXPECT_THAT(compile(graph).explain(), SizeIs(1));
  EXPECT_THAT(numbers_of(fixed.execute({{"x", counting({3})}, {"z", counting({3})}}).at("y")), are({-2, -4, -6}));
  EXPECT_THAT([&] { compile(graph, {{"x", f32, {3}}, {"z", f32, {4}}}); }, refusal("n is already 3"));
  EXPECT_THAT([&] { compile(graph, {{"x", f16, {3}}}); }, refusal("cannot be restated as f16[3]"));
  EXPECT_THAT([&] { compile(graph, {{"sum", f32, {3}}}); }, refusal("neither an input nor an output"));
}

TEST_P(Graphs, PassOpaqueLayoutsOn) {
  Graph graph = with_input({1, 2, "height", 3});
  graph.add_constant("w", counting({4, 2, 1, 1}));
  graph.add_constant("ones", buffer_of(f32, {1, 1, 1, -1}, {1, 4, 1, 1}));
  graph.add_op({"Conv", {"x", "w"}, {"features"}});
  graph.add_tensor({"features", f32, {1, 4, {}, 3}, TensorLayout::any});
  graph.add_op({"Conv", {"features", "ones"}, {"y"}});
  const std::vector<Partition> partitions = graph.get_partitions(device, PartitionPolicy::single_op);
  const TensorInfo features = partitions[0].compile().outputs()[0];
  EXPECT_TRUE(is_opaque(features.layout));
  EXPECT_THAT(names_of(features.shape), ElementsAre("", "", "height", ""));
  EXPECT_EQ(features.shape[1].value, 4);
  EXPECT_EQ(partitions[1].compile({features}).inputs()[0].layout, features.layout);
  EXPECT_THAT([&] { partitions[1].compile(); }, refusal("'features' has the layout `any`"));

  // The weights of the two channels come to 1 + 3 + 5 - 7 and 2 + 4 + 6 - 8.
  const Buffer x = counting({1, 2, 2, 3});
  const Tensors results = run_all(partitions, device, {{"x", x}});
  EXPECT_THAT(numbers_of(results.at("y")), are({30, 36, 42, 48, 54, 60}));

  // A layout that was chosen once can be asked of another partition, and the choice can be taken away.
  Graph copy = with_input({1, 4, "height", 3});
  copy.add_op({"Identity", {"x"}, {"features"}});
  const CompiledPartition plain = partitions[0].compile({{"features", f32, features.shape}});
  EXPECT_EQ(plain.outputs()[0].layout, TensorLayout::row_major);
  const Tensors relaid = compile(copy, {features}).execute({{"x", plain.execute({{"x", x}}).at("features")}});
  EXPECT_THAT(numbers_of(relaid.at("features")), are(numbers_of(results.at("features"))));

  graph.add_op({"Reverse", {"features"}, {"z"}});
  EXPECT_EQ(graph.get_partitions(device)[0].outputs()[0].layout, TensorLayout::row_major);
}

TEST_P(Graphs, CarryShapeArithmeticAcrossPartitions) {
  Graph graph = with_input({"rows", "columns"});
  graph.add_op({"Shape", {"x"}, {"shape"}});
  graph.add_op({"Constant", {}, {"flat"}, {{"value_ints", {-1}}}});
  graph.add_op({"Reshape", {"x", "flat"}, {"line"}});
  add_reverse(graph, "line", "reversed", {{}});
  graph.add_op({"Reshape", {"reversed", "shape"}, {"y"}});
  for (const PartitionPolicy policy : {PartitionPolicy::fuse, PartitionPolicy::single_op}) {
    const Buffer y = run(graph, counting({2, 3}), policy).at("y");
    EXPECT_THAT(y.shape(), ElementsAre(2, 3));
    EXPECT_THAT(numbers_of(y), are({6, 5, 4, 3, 2, 1}));
  }
}

TEST(RandomGraphs, AgreeWithPlainLoopsUnderBothPolicies) {
  const Device device("interp");
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    Graph graph = with_input({"n"});
    std::vector<std::pair<std::string, Numbers>> values = {{"x", {1, -2, 3}}};
    Names marked;
    for (int index = 0; index < 10; ++index) {
      const auto [first, a] = values[random() % values.size()];
      const auto [second, b] = values[random() % values.size()];
      const std::string name = std::to_string(index);
      if (random() % 3 == 0) {
        add_reverse(graph, first, name, {random() % 2 == 0 ? Extent("n") : Extent()});
        values.emplace_back(name, Numbers{a[2], a[1], a[0]});
      } else {
        graph.add_op({"Sub", {first, second}, {name}});
        values.emplace_back(name, Numbers{a[0] - b[0], a[1] - b[1], a[2] - b[2]});
      }
      if (index == 9 || random() % 4 == 0) graph.mark_output(marked.emplace_back(name));
    }
    for (const PartitionPolicy policy : {PartitionPolicy::fuse, PartitionPolicy::single_op}) {
      const Tensors results =
          run_all(graph.get_partitions(device, policy), device, {{"x", buffer_of(f32, values[0].second)}});
      for (const auto& [name, expected] : values) {
        if (!results.contains(name) && std::ranges::count(marked, name) == 0) continue;
        ASSERT_THAT(numbers_of(results.at(name)), are(expected)) << name << " with seed " << seed;
      }
    }
  }
}

// ---- Custom operators

// Every `step`th element, each plus the first element of a constant.
CustomOp sample() {
  const auto step_of = [](const Attributes& attributes) { return std::get<std::int64_t>(attributes.at("step")); };
  const auto shapes = [=](const Infos& operands, const Attributes& attributes) {
    const Extent length = (operands[0].shape[0] + step_of(attributes) - 1) / step_of(attributes);
    return Infos{{.dtype = operands[0].dtype, .shape = {Extent::min(Extent::max(length, 0), 100)}}};
  };
  const auto kernel = [=](const Attributes& attributes) {
    return Kernel("sample", [step = step_of(attributes)](In x, In offset, Out y) {
      require(x.extent(0) != 13, "13 is unlucky");
      const View chosen = x.slice({0}, {y.extent(0)}, {step});
      for (auto [i] : tiles(y, {8})) store(y, {i}, load(chosen, {i}, {8}) + offset(0));
    });
  };
  return {.kind = "Sample",
          .constants = {buffer_of(f32, {100})},
          .attributes = {{"step", 2}},
          .shapes = shapes,
          .kernel = kernel};
}

TEST_P(Graphs, RunAUsersKernelAloneAndAmongOps) {
  Graph alone = with_input({"n"}, {sample()});
  alone.add_op({"Sample", {"x"}, {"y"}});
  const CompiledPartition compiled = compile(alone);
  EXPECT_THAT(numbers_of(compiled.execute({{"x", counting({5})}}).at("y")), are({101, 103, 105}));
  EXPECT_THAT(numbers_of(compiled.execute({{"x", counting({2})}}).at("y")), are({101}));
  EXPECT_THAT(compiled.output_shapes({{"x", {1000}}}).at("y"), ElementsAre(100));
  EXPECT_THAT([&] { compiled.execute({{"x", counting({13})}}); }, refusal("13 is unlucky"));

  Graph graph = with_input({"n", 2}, {sample()});
  graph.add_constant("flat", buffer_of(i64, {-1}));
  graph.add_op({"Transpose", {"x"}, {"turned"}});
  graph.add_op({"Reshape", {"turned", "flat"}, {"line"}});
  graph.add_op({"Sample", {"line"}, {"some"}, {{"step", 3}}});
  graph.add_op({"Sample", {"some"}, {"fewer"}});
  graph.add_op({"Neg", {"fewer"}, {"y"}});
  for (const PartitionPolicy policy : {PartitionPolicy::fuse, PartitionPolicy::single_op})
    EXPECT_THAT(numbers_of(run(graph, counting({4, 2}), policy).at("y")), are({-201, -206}));
}

TEST_P(Graphs, FuseAnOperatorOnTiles) {
  const CustomOp power{
      .kind = "Power", .attributes = {{"c", 1.0}}, .on_tiles = [](const Tiles& x, const Attributes& attributes) {
        return exp(std::get<float>(attributes.at("c")) * log(x[0]));
      }};
  Graph graph = with_input({1, 2, 1, 2}, {power});
  graph.add_constant("w", counting({2, 2, 1, 1}));
  graph.add_op({"Conv", {"x", "w"}, {"mixed"}});
  graph.add_op({"Power", {"mixed"}, {"raised"}, {{"c", 0.5}}});
  graph.add_op({"Relu", {"raised"}, {"y"}});
  const Numbers expected = {std::sqrt(7.0), std::sqrt(10.0), std::sqrt(15.0), std::sqrt(22.0)};
  EXPECT_THAT(numbers_of(run(graph, counting({1, 2, 1, 2})).at("y")), Pointwise(DoubleNear(1e-5), expected));
  EXPECT_THAT(compile(graph).explain(),
              ::testing::Contains(
                  ::testing::Field(&KernelInfo::nodes, ElementsAre("Conv 'mixed'", "Power 'raised'", "Relu 'y'"))));
}

TEST_P(Graphs, BroadcastAnOperatorOnTilesAndLetItReplaceABuiltInOne) {
  const CustomOp beyond{.kind = "Greater",
                        .inputs = 2,
                        .constants = {buffer_of(f32, {0, 2, 0})},
                        .on_tiles = [](const Tiles& x, const Attributes&) { return x[0] > x[1] + x[2]; },
                        .result = boolean};
  Graph graph = with_input({"rows", 3}, {beyond});
  graph.add_constant("limits", buffer_of(f32, {1, 4}, {2, 1}));
  graph.add_op({"Greater", {"x", "limits"}, {"y"}});
  EXPECT_THAT(numbers_of(run(graph, counting({2, 3})).at("y")), are({0, 0, 1, 0, 0, 1}));
}

TEST(CustomOps, RefuseFaultyDefinitions) {
  const auto compiling = [](const CustomOp& op) {
    return [op] {
      Graph graph = with_input({4}, {op});
      graph.add_op({op.kind, {"x"}, {"y"}});
      graph.get_partitions(Device("interp")).at(0).compile();
    };
  };
  const auto with_rule = [&](const std::function<Infos(const Infos&)>& rule) {
    CustomOp op = sample();
    op.shapes = [rule](const Infos& operands, const Attributes&) { return rule(operands); };
    return compiling(op);
  };
  EXPECT_THAT(compiling({.kind = "Empty"}), refusal("'Empty' needs either `on_tiles`, or both"));
  EXPECT_THAT([] { Graph(21, {sample(), sample()}); }, refusal("'Sample' is given twice"));
  EXPECT_THAT(compiling({.kind = "Sign", .on_tiles = [](const Tiles& x, const Attributes&) { return x[0] < 0; }}),
              fails_with(ErrorKind::trace, "'Sign' must give f32"));
  EXPECT_THAT(with_rule([](const Infos&) { return Infos(); }), refusal("Sample 'y': its shape rule gives no outputs"));
  EXPECT_THAT(with_rule([](const Infos& x) { return Infos{x.at(5)}; }), refusal("its shape rule threw"));
  EXPECT_THAT(with_rule([](const Infos&) { return Infos{{.shape = {"m"}}}; }), refusal("the extent 'm' is neither"));
  EXPECT_THAT(with_rule([](const Infos& x) { return Infos{{.shape = {x[0].shape[0] / 0}}}; }), refusal("divided by 0"));
  EXPECT_THAT(with_rule([](const Infos& x) { return Infos{{.shape = {x[0].shape[0] - 5}}}; }), refusal("negative"));
  EXPECT_THAT(with_rule([](const Infos& x) { return x; }), refusal("sample"));
}

}  // namespace
}  // namespace tegula::testing
