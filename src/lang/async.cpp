// tegula/async.hpp: copies, asynchronous computation and tokens.

#include "tegula/async.hpp"

#include "lang/items.hpp"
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

void assign_if(const Operand& index, size_t slot, Token& target, const Token& source) {
  const detail::Where where = Internals::where(index);
  ir::Value* chosen = emit({Opcode::eq, {index_of(index), index_constant(static_cast<int64_t>(slot), where)}}, where);
  target = token_of(emit({Opcode::select, with_tokens({chosen}, {source, target}, where)}, where), where);
}

}  // namespace

Tokens::Tokens(int count, detail::Where where) {
  if (count < 1 || count > most_tokens)
    fail(ErrorKind::trace, where, "Tokens needs a count from 1 to {}, got {}", most_tokens, count);
  tokens_.resize(count, Token(where));
}

Tokens::Slot::operator Token() const {
  Token chosen(Internals::where(index_));
  for (size_t slot = 0; slot < tokens_.tokens_.size(); ++slot) assign_if(index_, slot, chosen, tokens_.tokens_[slot]);
  return chosen;
}

void Tokens::Slot::operator=(const Token& token) const {
  for (size_t slot = 0; slot < tokens_.tokens_.size(); ++slot) assign_if(index_, slot, tokens_.tokens_[slot], token);
}

Token copy_async(const View& to, const View& from, const std::vector<Token>& after, Operand pad, detail::Where where) {
  if (Tracer::current(where).inside(RegionKind::items)) meet(Scope::subgroup, "copy", where);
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
  if (Tracer::current(where).inside(RegionKind::items)) meet(Scope::subgroup, "wait", where);
}

}  // namespace tegula
