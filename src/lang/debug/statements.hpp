#pragma once

// Follows a trace through its source, for the debugger, and puts a `statement` op wherever a new one begins.

#include <map>

#include "ir/statement.hpp"
#include "lang/debug/variables.hpp"
#include "tegula/kernel.hpp"

namespace tegula::lang {

class Tracer;

// By the compiler's name for the file.
using Outlines = std::map<std::string_view, Outline>;

class Statements {
 public:
  // While one lives, the locations that the trace meets are those of earlier statements, and are passed over.
  class Pause {
   public:
    explicit Pause(const Tracer& tracer);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Statements* statements_;
  };

  // `definition` is where the Kernel or the Function was made.
  Statements(Tracer& tracer, std::string name, Location definition);

  // Around the call of the lambda.
  void begin(const std::vector<detail::Traced>& parameters);
  void end() { ++pauses_; }

  void reach(Location location);
  void made(const void* object, Variables::ValuePtr held, const void* original = nullptr, Location location = {});
  void assigned(const void* object, Variables::ValuePtr held);
  void destroyed(const void* object) { variables_.remove(object); }
  void named(const void* object, const void* copy, std::string_view name, ir::Value* value);
  // A loop may carry the variable from now on, so the statements that showed its literal must show that.
  void typed(uint32_t variable);

 private:
  // The traced function itself, or a plain C++ helper that it has called.
  struct Frame {
    Outline* file;
    const Outline::Function* function;  // null if the source is not known
    const Outline::Statement* statement = nullptr;
    Position searched = {};   // for its calls of helpers
    std::string callee = {};  // the last of those
  };
  struct Literal {
    ir::Op* op;
    size_t operand;
    uint32_t variable;
    std::vector<uint32_t> regions;
  };
  struct Label {
    std::string name;
    ir::Value* value;
    uint32_t region;
  };

  bool is_in_source(Location location) const;
  Outline& outline_of(Location location);
  void start(Outline& file, const Outline::Statement& first);
  void enter(Outline& file, const Outline::Function& helper);
  void move_to(const Outline::Statement& next, bool has_returned);
  void name_declared(const Frame& frame, const Outline::Statement& next);
  void mark(ir::Statement::Kind kind);

  Tracer& tracer_;
  std::string name_;
  Location definition_;
  bool is_library_;  // a kernel of Tegula's own, whose lines then count
  int pauses_ = 1;
  size_t parameter_count_ = 0;
  Variables variables_;
  std::vector<Frame> frames_;
  std::vector<Literal> literals_;
  std::vector<Label> labels_;
};

}  // namespace tegula::lang
