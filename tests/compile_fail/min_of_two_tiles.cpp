// error: use tg::minimum
#include <tegula/tegula.hpp>
namespace tg = tegula;

const tg::Kernel kernel("kernel", [](tg::In x, tg::Out y) { tg::store(y, {0}, tg::min(x(0), x(1))); });
