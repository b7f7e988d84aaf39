#pragma once

#include "tegula/buffer.hpp"
#include "tegula/control.hpp"
#include "tegula/device.hpp"
#include "tegula/error.hpp"
#include "tegula/kernel.hpp"
#include "tegula/model.hpp"
#include "tegula/queue.hpp"
#include "tegula/target.hpp"
#include "tegula/tile.hpp"
#include "tegula/types.hpp"
#include "tegula/view.hpp"
