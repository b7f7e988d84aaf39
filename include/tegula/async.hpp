#pragma once

// Copies and computation that overlap with a task's other ops, and the tokens that order them.

#include <functional>
#include <vector>

#include "tegula/view.hpp"

namespace tegula {

// The completion of an asynchronous op. It is a variable, as a Tile is. A default Token is already complete.
class TEGULA_API Token {
 public:
  Token(detail::Where where = detail::Where::current()) : variable_(std::int64_t{0}, where) {}

 private:
  friend struct detail::Internals;
  explicit Token(const Tile& variable) : variable_(variable) {}
  Tile variable_;
};

// Tokens chosen by a traced index. Outside the range a token is complete, and an assignment does nothing.
class TEGULA_API Tokens {
 public:
  class TEGULA_API Slot {
   public:
    Slot(const Slot&) = delete;
    operator Token() const;
    // NOLINTBEGIN(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment): it stands for the element
    void operator=(const Token& token) const;
    void operator=(const Slot& other) const { *this = Token(other); }
    // NOLINTEND(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)

   private:
    friend class Tokens;
    Slot(Tokens& tokens, Operand index) : tokens_(tokens), index_(index) {}
    Tokens& tokens_;
    Operand index_;
  };

  explicit Tokens(int count, detail::Where where = detail::Where::current());

  Slot operator[](Operand index) { return {*this, index}; }
  // All of them, to wait for.
  operator const std::vector<Token>&() const { return tokens_; }

 private:
  std::vector<Token> tokens_;
};

// Fills the whole of `to` from the same positions of `from`, which has its type and rank. The pad goes where `from`
// hangs over or is smaller. It starts after the task's earlier ordinary ops, and after the tokens given.
TEGULA_API Token copy_async(const View& to, const View& from, const std::vector<Token>& after = {},
                            Operand pad = Operand(0), detail::Where where = detail::Where::current());
// The same, complete when it returns.
TEGULA_API void copy(const View& to, const View& from, Operand pad = Operand(0),
                     detail::Where where = detail::Where::current());

// Runs the body as one asynchronous op, on the values that tiles have now. A variable that it assigns may be used only
// once its token has been waited for, or in an `async` that comes after it. The body has no copies, waits or barriers.
TEGULA_API Token async(const std::vector<Token>& after, const std::function<void()>& body,
                       detail::Where where = detail::Where::current());

// Also completes all that the token's op came after. Waiting twice is fine.
TEGULA_API void wait(const Token& token, detail::Where where = detail::Where::current());
TEGULA_API void wait(const std::vector<Token>& tokens, detail::Where where = detail::Where::current());
inline void wait(std::initializer_list<Token> tokens, detail::Where where = detail::Where::current()) {
  wait(std::vector<Token>(tokens), where);
}

}  // namespace tegula
