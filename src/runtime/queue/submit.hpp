#pragma once

#include "runtime/queue/schedule.hpp"

namespace tegula::runtime {

// Gives the event, and the specialisation that runs.
std::pair<Event, std::shared_ptr<const Executable>> submit(Queue& queue, const Kernel& kernel,
                                                           std::span<const detail::Argument> arguments, Location where);

}  // namespace tegula::runtime
