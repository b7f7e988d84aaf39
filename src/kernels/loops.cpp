#include "kernels/loops.hpp"

namespace tegula::kernels {
namespace {

At extended(At at, const Tile& index) {
  at.push_back(index);
  return at;
}

}  // namespace

void as_tasks(const At& grid, const Visit& visit) {
  for (const At& at : tasks(grid)) visit(at);
}

void in_turn(const At& grid, const Visit& visit) {
  if (grid.empty()) return visit({});
  in_turn({grid.begin(), grid.end() - 1}, [&](const At& outer) {
    for (const Tile& index : range(grid.back())) visit(extended(outer, index));
  });
}

Loops share_in_turn(const Tile& part, const Tile& parts) {
  return [part, parts](const At& grid, const Visit& visit) {
    in_turn({grid.begin(), grid.end() - 1}, [&](const At& outer) {
      for (const Tile& index : range(grid.back() * part / parts, grid.back() * (part + 1) / parts))
        visit(extended(outer, index));
    });
  };
}

}  // namespace tegula::kernels
