#pragma once

// One thread for work that no caller waits for, such as compiling a better kernel. It runs at a low priority, and only
// while it has jobs. All of this is safe from many threads.

#include <functional>

namespace tegula::runtime::background {

// The latest job runs first. It must not throw.
void submit(const void* owner, std::function<void()> job);
// A forked child has its parent's jobs, but no thread for them until this or `submit` is called.
void resume();
// Drops the owner's jobs, and waits for one that has started.
void cancel(const void* owner);
// Whether the thread exists, which it does only while it has jobs.
bool is_busy();

}  // namespace tegula::runtime::background
