// tegula/async.hpp: copies, asynchronous computation and tokens.

#include "tegula/async.hpp"

#include "lang/operands.hpp"

namespace tegula {

using namespace lang;
using ir::Opcode;

namespace {

constexpr int most_tokens = 64;

Token token_of(ir::Value* value, Location location) { return Internals::make<Token>(tile_of(value, location)); }

ir::Values with_tokens(ir::Values values, const std::vector<Token>& tokens, detail::Where where) {
  for (const Token& token : tokens) values.push_back(value_of(Operand(Internals::variable(token), where)));
  return values;
}

}  // namespace

Tokens::Tokens(int count, detail::Where where) {
  if (count < 1 || count > most_tokens)
    fail(ErrorKind::trace, where, "Tokens needs a count from 1 to {}, got {}", most_tokens, count);
  tokens_.resize(count, Token(where));
}

Tokens::Slot::operator Token() const {
  const detail::Where where = Internals::where(index_);
  const Tile index = tile_of(index_of(index_), where);
  Token chosen(where);
  for (size_t slot = 0; slot < tokens_.tokens_.size(); ++slot) {
    Tile& variable = Internals::variable(chosen);
    variable =
        select(Operand(Operand(index, where) == slot, where), Internals::variable(tokens_.tokens_[slot]), variable);
  }
  return chosen;
}

void Tokens::Slot::operator=(const Token& token) const {
  const detail::Where where = Internals::where(index_);
  const Tile index = tile_of(index_of(index_), where);
  for (size_t slot = 0; slot < tokens_.tokens_.size(); ++slot) {
    Tile& variable = Internals::variable(tokens_.tokens_[slot]);
    variable = select(Operand(Operand(index, where) == slot, where), Internals::variable(token), variable);
  }
}

Token copy_async(const View& to, const View& from, const std::vector<Token>& after, Operand pad, detail::Where where) {
  ir::Value* target = value_of(to, where);
  const ir::Values operands = {target, value_of(from, where), value_of(pad, target->dtype())};
  return token_of(emit({Opcode::copy, with_tokens(operands, after, where)}, where), where);
}

void copy(const View& to, const View& from, Operand pad, detail::Where where) {
  wait(copy_async(to, from, {}, pad, where), where);
}

Token async(const std::vector<Token>& after, const std::function<void()>& body, detail::Where where) {
  Tracer& tracer = Tracer::current(where);
  tracer.open(RegionKind::async, {Opcode::async, with_tokens({}, after, where)}, 0, where);
  tracer.trace_region(body);
  return token_of(tracer.close()->result(), where);
}

void wait(const Token& token, detail::Where where) { wait({token}, where); }

void wait(const std::vector<Token>& tokens, detail::Where where) {
  emit({Opcode::wait, with_tokens({}, tokens, where)}, where);
}

}  // namespace tegula
