#pragma once

// Imports a graph whose shapes depend on data, as a block of a program: see graph/ir/program.hpp.
//
// It walks the nodes with a frame of types in place of values. Each stretch up to a graph break becomes a segment. For
// the break it adds what the host must do, gives what the host will learn new symbols, and goes on. Where a symbol will
// not do, as for a rank or an axis, there are only a few cases, and it imports each: see forks.cpp. So the whole model
// is imported when it is loaded.

#include <functional>
#include <set>

#include "frontends/onnx/program/segment.hpp"

namespace tegula::onnx {

// `inputs` has the model's inputs, with its own symbols.
host::Program import_program(const ModelSource& model, const std::string& file, const graph::Graph& inputs);

// What all the blocks of a program share.
struct ProgramSource {
  Outline outline;
  std::string file;
  int rounds = 0;  // how often some nodes have been imported once more, for a loop or for a case
};

struct ImportedBlock {
  host::Block block;
  std::optional<Types> types;  // of its results. With none, it always ends in an error
  size_t symbols;              // how many the program has by its end
};

class BlockImporter {
 public:
  explicit BlockImporter(ProgramSource& program);

  // ---- Blocks

  // For a block inside this one, in which that graph's nodes will find what they take from here.
  BlockImporter nested(const GraphSource& graph) const;
  // Imports all its graph's nodes.
  ImportedBlock import(const Helds& arguments) &&;
  ImportedBlock finish(const Helds& results) &&;
  ImportedBlock finish_in_error() &&;
  // For a nested block that may never run. An error in `work` gives a block that refuses to.
  ImportedBlock attempt(const std::function<ImportedBlock(BlockImporter)>& work) &&;
  // Takes a nested block's instructions. Its symbols stay in use, as its types mention them.
  host::Block adopt(ImportedBlock& nested);

  // ---- Values

  const ModelSource& model() const { return outline().model(); }
  const Held& held(const std::string& name) const { return state_.frame.at(name); }
  size_t symbol_count() const { return state_.symbols; }
  // Each loop or fork around another multiplies the rounds. After many, loops should hurry; after too many, this
  // throws.
  void spend_a_round();
  bool is_hurried() const;
  // Throws now if so many more would be too many.
  void expect_rounds(double count);

  void add(host::Instruction::Op op, std::string origin = {});
  host::Register new_register();
  // Also appends them to `registers`.
  Helds in_new_registers(const Types& types, host::Registers& registers);
  graph::Dim new_symbol(std::string name);
  // The value's register, which is filled first if it has none.
  host::Register stored(const Held& value);
  // With a symbol for each open extent of a tensor.
  Held measured(Held value, const std::string& name);

 private:
  // All that the rest of a block depends on.
  struct State {
    ProgramSource* program;
    const Subgraph* graph;
    size_t place = 0;
    Frame frame = {};
    host::Register first_register = 0, next_register = 0;
    std::set<host::Register> in_use = {};  // of the block's own
    size_t symbols = 0;
  };

  explicit BlockImporter(State state) : state_(std::move(state)) { block_.first_register = state_.first_register; }

  const Outline& outline() const { return state_.program->outline; }
  // With nothing in its frame, and no registers of its own.
  State inner_state(const Subgraph& graph) const;

  // Imports the nodes before `until`, or with none the rest of the graph. With `stops_at_a_fork`, it stops before any
  // but the first that reads a tensor of several ranks. This and the next three say whether a run can get any further.
  bool walk(std::optional<size_t> until, bool stops_at_a_fork);
  bool run_on_host();
  bool fork_on_a_number(const Question& question);
  bool fork_on_a_rank(const std::string& name, size_t until);
  void read_answer(const ImportedSegment& segment);

  class Fork;

  void add_segment(ImportedSegment& segment);
  void shorten_formulas(std::vector<ImportedSegment::Result>& results);
  void move_to(size_t place);
  void forget_dead_values();
  void release_unused();
  const NodeSource& node() const { return *state_.graph->nodes[state_.place]; }
  std::string origin() const;

  State state_;
  host::Block block_;
};

}  // namespace tegula::onnx
