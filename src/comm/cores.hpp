#pragma once

#include "comm/world.hpp"

namespace regrad::comm {

struct CoreShare {
  int threads;
  /// Whether mpirun has, unasked, bound the host's ranks to less than half of its cores.
  bool leavesCoresIdle;
  int placeOnHost;  ///< the number of lower ranks there
};

/// This rank's even share of the cores that it has in common with others. All ranks call it.
CoreShare shareOfCores(World& world);

}  // namespace regrad::comm
