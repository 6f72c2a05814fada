#pragma once

#include <memory>

#include "kernels/tile/steps.hpp"

namespace regrad::kernels::tile {

/// The same work with the same bits, for tiles of whole groups. Each run of plain arithmetic is one
/// loop that keeps its values in registers. The steps of other functions stay.
struct MachineCode {
  std::vector<Step> list;
  std::vector<std::shared_ptr<const void>> memory;
};

/// `streamed` has the slots that walk through large arrays. The result is null where nothing is
/// gained, on other processors than x86-64, and where the system gives no executable memory.
std::shared_ptr<const MachineCode> machineCodeOf(const Steps& steps,
                                                 const std::vector<int>& streamed);

}  // namespace regrad::kernels::tile
