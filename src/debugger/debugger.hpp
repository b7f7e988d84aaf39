#pragma once

namespace tegula::debugger {

// From now on, every launch on interp or a simulated device is under the `tegula debug` that started this program.
void attach();

}  // namespace tegula::debugger
