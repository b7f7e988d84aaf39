// error: deleted function
#include <tegula/tegula.hpp>
namespace tg = tegula;

const tg::Kernel kernel("kernel", [](tg::In x, tg::Out y) { tg::store(y, {0}, tg::sum(tg::load(x, {0}, {4}), 0.5)); });
