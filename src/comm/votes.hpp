#pragma once

#include "comm/world.hpp"

// How ranks stay in step. Each does its part of a call and then votes, even where its part threw,
// so all go on or all throw. In a world of one, these only do the work.

namespace regrad::comm {

struct Ballot {
  std::string text{};
  std::vector<double> numbers{};
};
using Ballots = std::vector<Ballot>;

/// What `work` gave on each rank. If it threw on any, all throw an Error that names that rank.
/// Ranks that are in different calls end the world. `work` must not vote.
Ballots vote(World& world, const std::string& call, FunctionRef<Ballot()> work);
void together(World& world, const std::string& call, FunctionRef<void()> work);

/// In the order of the ranks. A short list counts as zeros at its end.
std::vector<double> sumOf(const Ballots& ballots);
/// Throws `complaint` with the first line in which two texts differ. Empty texts abstain.
void requireAlike(const Ballots& ballots, std::string_view complaint);

/// From within the work of a vote: sums `values` over the ranks, to the same bits on all. A rank
/// that has voted by then adds nothing, and nor does one that is at a sum with another label.
void addUp(World& world, const std::string& label, std::span<double> values);

/// Rank 0 writes the file that `subject` names, and waits for nobody. Any other that calls this
/// waits until that is done, and throws if rank 0 goes on without it.
void onFirstRank(World& world, const std::string& subject, FunctionRef<void()> work);

}  // namespace regrad::comm
