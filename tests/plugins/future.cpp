// A plugin of a version that does not exist yet.

#include "tegula/export.hpp"

extern "C" TEGULA_API int tegula_plugin_version() { return 1000; }
