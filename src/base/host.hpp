#pragma once

#include <functional>
#include <string>
#include <vector>

// What the processes of one job need to know of the machine that each runs on.

namespace regrad {

std::string hostName();
/// The numbers of the cores in this process's affinity mask, ascending.
std::vector<int> allowedCores();
/// Calls `handler` with the exit status when this process exits, but not when a fork of it does.
/// Only Linux tells the status; elsewhere it is 0.
void atExit(std::function<void(int status)> handler);

}  // namespace regrad
