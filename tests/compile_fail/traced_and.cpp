// error: use tg::when
#include <tegula/tegula.hpp>
namespace tg = tegula;

const tg::Kernel kernel("kernel", [](tg::In x, tg::Out y) { tg::store(y, {0}, x(0) > 0 && x(1) > 0); });
