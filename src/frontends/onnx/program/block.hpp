#pragma once

// Imports a graph whose shapes depend on data, as a block of a program: see graph/ir/program.hpp.
//
// It walks the nodes with a frame of types in place of values. Each stretch up to a graph break becomes a segment. For
// the break it adds what the host must do, gives what the host will learn new symbols, and goes on. So the whole model
// is imported when it is loaded. Only where data decides a rank or an attribute is there no type to go on with, and the
// rest of that block is left to a Specialise.

#include <functional>
#include <memory>
#include <set>

#include "frontends/onnx/program/segment.hpp"

namespace tegula::onnx {

// `inputs` has the model's inputs, with its own symbols. The program keeps `model` only if it has a Specialise.
host::Program import_program(std::shared_ptr<const ModelSource> model, std::string file, const graph::Graph& inputs);

struct ImportedBlock {
  host::Block block;
  std::optional<Types> types;  // of its results. With none, it always ends in an error
  size_t symbols;              // how many the program has by its end
};

class BlockImporter {
 public:
  using Resume = std::function<ImportedBlock(BlockImporter, const host::Observations&)>;

  BlockImporter(const std::shared_ptr<const Outline>& outline, std::string file);

  // ---- Blocks

  // For a block inside this one, in which that graph's nodes will find what they take from here.
  BlockImporter nested(const GraphSource& graph) const;
  // Imports all its graph's nodes.
  ImportedBlock import(const Helds& arguments) &&;
  ImportedBlock finish(const Helds& results) &&;
  ImportedBlock finish_in_error() &&;
  // Leaves the rest of the block, which has so many results, until a run has seen these registers.
  ImportedBlock finish_later(host::Registers contents, host::Registers types, size_t results, Resume resume,
                             std::string origin = {}) &&;
  // For a nested block that may never run. An error in `work` gives a block that refuses to.
  ImportedBlock attempt(const std::function<ImportedBlock(BlockImporter)>& work) &&;
  // Takes a nested block's instructions. Its symbols stay in use, as its types mention them.
  host::Block adopt(ImportedBlock& nested);

  // ---- Values

  const ModelSource& model() const { return state_.outline->model(); }
  const Held& held(const std::string& name) const { return state_.frame.at(name); }
  size_t symbol_count() const { return state_.symbols; }
  // Whether loops may still import their bodies once more, to learn what their iterations have in common.
  bool spend_a_round() { return ++*state_.rounds <= round_limit; }

  void add(host::Instruction::Op op, std::string origin = {});
  host::Register new_register();
  graph::Dim new_symbol(std::string name);
  // The value's register, which is filled first if it has none.
  host::Register stored(const Held& value);
  // With a symbol for each open extent of a tensor.
  Held measured(Held value, const std::string& name);

 private:
  // Each loop around another multiplies the rounds, so a deep nest is cut short.
  static constexpr int round_limit = 1024;

  // All that the rest of a block depends on.
  struct State {
    std::shared_ptr<const Outline> outline;
    std::shared_ptr<const std::string> file;
    const Subgraph* graph;
    size_t place = 0;
    Frame frame = {};
    host::Register first_register = 0, next_register = 0;
    std::set<host::Register> in_use = {};  // of the block's own
    size_t symbols = 0;
    std::shared_ptr<int> rounds = std::make_shared<int>();
  };

  explicit BlockImporter(State state) : state_(std::move(state)) { block_.first_register = state_.first_register; }

  ImportedBlock import_rest() &&;
  // Each of these gives the block if it has ended it.
  std::optional<ImportedBlock> answer(const ImportedSegment& segment);
  std::optional<ImportedBlock> run_on_host();
  ImportedBlock pin(const std::vector<std::string>& names);
  ImportedBlock import_rest_later(host::Registers contents, host::Registers types,
                                  std::function<void(BlockImporter&, const host::Observations&)> learn);

  void add_segment(ImportedSegment& segment);
  void shorten_formulas(std::vector<ImportedSegment::Result>& results);
  void define_outputs(const Helds& values);
  void move_to(size_t place);
  void forget_dead_values();
  void release_unused();
  const NodeSource& node() const { return *state_.graph->nodes[state_.place]; }
  std::string origin() const;

  State state_;
  host::Block block_;
};

}  // namespace tegula::onnx
