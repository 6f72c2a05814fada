#include "comm/cores.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <thread>

#include "base/host.hpp"
#include "base/thread_pool.hpp"
#include "comm/votes.hpp"

namespace regrad::comm {

CoreShare shareOfCores(World& world) {
  const std::vector<int> allowed = allowedCores();
  const Ballot own{hostName(), {allowed.begin(), allowed.end()}};
  int neighbours = 0, rivals = 0, place = 0;
  std::set<double> used;
  const Ballots all = vote(world, "a new TrainingSession", [&] { return Ballot(own); });
  for (const Ballot& other : all) {
    if (&other == &all[world.rank()]) place = neighbours;
    if (other.text != own.text) continue;
    ++neighbours;
    used.insert(other.numbers.begin(), other.numbers.end());
    if (std::ranges::find_first_of(own.numbers, other.numbers) != own.numbers.end()) ++rivals;
  }
  // A cgroup's quota is for all ranks of the host, whichever cores they are bound to.
  const int available = availableCores();
  const bool hasQuota = available != std::ssize(allowed);
  const bool isBoundUnasked = std::getenv("OMPI_MCA_orte_bound_at_launch") != nullptr &&
                              std::getenv("OMPI_MCA_hwloc_base_binding_policy") == nullptr &&
                              std::getenv("OMPI_MCA_rmaps_base_mapping_policy") == nullptr;
  return {std::max(available / (hasQuota ? neighbours : rivals), 1),
          isBoundUnasked && 2 * used.size() < std::thread::hardware_concurrency(), place};
}

}  // namespace regrad::comm
