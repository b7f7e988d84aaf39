#include "backends/interp/pieces.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "backends/interp/loops.hpp"

namespace tegula::interp {
namespace {

size_t count_of(const Pieces& pieces) {
  int64_t count = 0;
  for (const Piece& piece : pieces) count += piece.count;
  return static_cast<size_t>(count);
}

// Calls visit(piece, the part of the tile that it is).
void for_each_part(const Pieces& pieces, auto& tile, const auto& visit) {
  auto* next = tile.data();
  for (const Piece& piece : pieces) {
    visit(piece, std::span(next, static_cast<size_t>(piece.count)));
    next += piece.count;
  }
}

void move(const Piece& to, const Piece& from, int64_t element_bytes) {
  const bool in_one_go = to.stride == element_bytes && from.stride == element_bytes;
  const auto bytes = static_cast<size_t>(in_one_go ? to.count * element_bytes : element_bytes);
  for (int64_t at = 0; at < (in_one_go ? 1 : to.count); ++at)
    std::memcpy(to.first + at * to.stride, from.first + at * from.stride, bytes);
}

}  // namespace

void append(Pieces& pieces, const Piece& piece, int64_t element_bytes) {
  const Piece next = {piece.first, piece.count == 1 ? element_bytes : piece.stride, piece.count};
  if (!pieces.empty() && next.first != nullptr && next.stride == element_bytes) {
    Piece& last = pieces.back();
    if (last.first != nullptr && last.stride == element_bytes && last.first + last.count * last.stride == next.first) {
      last.count += next.count;
      return;
    }
  }
  pieces.push_back(next);
}

void read(const Pieces& from, DType type, Word pad, Elements& result) {
  for_each_part(from, result, [&](const Piece& piece, std::span<Word> part) {
    if (piece.first != nullptr) read_words(piece.first, piece.stride, type, part);
    else std::ranges::fill(part, pad);
  });
}

void write(const Pieces& to, DType type, const Elements& values) {
  for_each_part(to, values, [&](const Piece& piece, std::span<const Word> part) {
    if (piece.first != nullptr) write_words(piece.first, piece.stride, type, part);
  });
}

void update(const Pieces& to, DType type, ir::Opcode combiner, const Elements& values, Elements& before) {
  size_t at = 0;
  for (const Piece& piece : to) {
    for (int64_t element = 0; element < piece.count; ++element, ++at) {
      before[at] = 0;
      if (piece.first == nullptr) continue;
      std::byte* const address = piece.first + element * piece.stride;
      before[at] = read_word(address, type);
      write_word(address, type, combine(combiner, type, before[at], values[at]));
    }
  }
}

void copy(const Pieces& to, const Pieces& from, DType type, Word pad) {
  const int64_t size = bytes_of(type);
  std::byte padding[sizeof(Word)];
  write_word(padding, type, pad);
  const auto snapshot = std::make_unique_for_overwrite<std::byte[]>(count_of(to) * size_of(type));
  std::byte* next = snapshot.get();
  for (const Piece& piece : from) {
    move({next, size, piece.count}, piece.first != nullptr ? piece : Piece{padding}, size);
    next += piece.count * size;
  }
  next = snapshot.get();
  for (const Piece& piece : to) {
    move(piece, {next, size}, size);
    next += piece.count * size;
  }
}

}  // namespace tegula::interp
