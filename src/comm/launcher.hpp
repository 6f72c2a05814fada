#pragma once

#include <string>

// What a launcher leaves in the environment of its processes, and which library that calls for.

namespace regrad::comm {

/// The processes that a launcher says it has started; 0 where none says.
int announcedSize();
/// Whether a launcher may have started other processes with this one, so that MPI must be asked.
bool mayHavePeers();

struct MpiLibrary {
  std::string name;
  void* handle;
};

/// Loads it on the first call. Throws an Error that says how to get it, where it is missing.
const MpiLibrary& mpiLibrary();

}  // namespace regrad::comm
