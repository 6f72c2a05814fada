#pragma once

#include "backends/cuda/work.hpp"
#include "base/window.hpp"

namespace regrad::backends::cuda {

/// With leading axes of size 1, up to `rank`.
Window withRank(Window window, size_t rank);
/// The struct `type` of the device's sources, which has `words` and then a window.
Argument endingInWindow(std::string_view type, Ints words, const Window& window);
/// Calls a kernel that makes `result` with a thread for each `pack` of its last axis. It takes
/// `arguments`, the number of elements and of channels, and the window.
void addStencil(Work& work, std::string_view function, std::string_view header,
                std::vector<Argument> arguments, const Array& result, int64_t pack,
                const Window& window);

/// A pool or its gradient.
void addPool(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
