#pragma once

#include <unordered_map>

#include "ir/builder.hpp"

namespace tegula::ir {

// Copies ops through a builder. A pass overrides `rewrite` for the ops that it changes. Since passes build a new body,
// the IR needs no use lists.
class Rewriter {
 public:
  Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  // Replaces the body of every function, the kernel last.
  void run(Module& module);
  void run(Function& function) { function = rewritten(function); }
  Function rewritten(const Function& function);

 protected:
  virtual std::unique_ptr<Builder> make_builder(Block& body) { return std::make_unique<Builder>(body); }
  // Builds what stands for the old op, and maps its results.
  virtual void rewrite(const Op& op) { copy(op); }
  // The same for a function's whole body, whose parameters are already mapped.
  virtual void rewrite_body(const Block& body, const Values& parameters) {
    builder().op(Opcode::yield, splice(body, parameters));
  }

  void copy(const Op& op);
  // Rewrites a block's ops, all but its yield, into the current block. Returns what it yields.
  Values splice(const Block& block, const Values& arguments);

  Builder& builder() const { return *builder_; }
  // From an old value to the new one.
  Value* mapped(const Value* old) const { return map_.at(old); }
  Values mapped(std::span<Value* const> old) const;
  void map(const Value* old, Value* replacement);

 private:
  std::unique_ptr<Builder> builder_;
  std::unordered_map<const Value*, Value*> map_;
};

Module clone(const Module& module);

}  // namespace tegula::ir
