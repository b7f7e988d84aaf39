#pragma once

// Schedules for a device whose cores have a memory of their own, and no cache to hide behind. Tiles are as large as
// fit, once each core has one. scratchpad.cpp also defines `on_scratchpad` for the families that share its search.

#include "kernels/family.hpp"

namespace tegula::kernels {

RowSchedule fit_rows(const Axes& space, const Room& room);

}  // namespace tegula::kernels
