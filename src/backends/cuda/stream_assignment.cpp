#include "backends/cuda/stream_assignment.hpp"

#include <algorithm>
#include <map>

namespace regrad::backends::cuda {
namespace {

constexpr int64_t kNone = -1;
using Steps = std::vector<int64_t>;

/// Who last wrote each stretch of memory, and who has read it since.
class History {
 public:
  /// Adds the steps that must come before `step` to `earlier`.
  void note(int64_t step, const Access& access, Steps& earlier) {
    if (access.begin == access.end) return;
    const auto first = cut({access.space, access.begin}), last = cut({access.space, access.end});
    for (auto at = first; at != last; ++at) {
      auto& [writer, readers] = at->second;
      earlier.push_back(writer);
      if (access.writes) earlier.insert(earlier.end(), readers.begin(), readers.end());
      readers.push_back(step);
    }
    if (!access.writes) return;
    first->second = {step, {}};
    stretches_.erase(std::next(first), last);
  }

 private:
  struct Stretch {
    int64_t writer = kNone;
    Steps readers;
  };
  using Stretches = std::map<std::pair<size_t, size_t>, Stretch>;

  Stretches::iterator cut(std::pair<size_t, size_t> place) {
    return stretches_.try_emplace(place, std::prev(stretches_.upper_bound(place))->second).first;
  }

  Stretches stretches_ = {{{0, 0}, {}}};  ///< each reaches to the next
};

/// For each step, the one among its dependants that the longest chain hangs on.
Steps heirsOf(const std::vector<Steps>& dependencies) {
  Steps heirs(dependencies.size(), kNone), chains(dependencies.size(), 0);
  for (int64_t step = std::ssize(dependencies); step-- > 0;) {
    for (const int64_t earlier : dependencies[step]) {
      if (chains[earlier] > chains[step] + 1) continue;
      chains[earlier] = chains[step] + 1;
      heirs[earlier] = step;
    }
  }
  return heirs;
}

}  // namespace

Access accessTo(const plan::Buffer& buffer, bool writes) {
  using enum plan::Buffer::Kind;
  switch (buffer.kind) {
    case arena: return {0, buffer.place, buffer.place + buffer.bytes, writes};
    case input: return {2 * buffer.place + 1, 0, buffer.bytes, writes};
    case result: return {2 * buffer.place + 2, 0, buffer.bytes, writes};
    default: return {};
  }
}

std::vector<Steps> dependenciesOf(std::span<const std::vector<Access>> steps) {
  History history;
  std::vector<Steps> all(steps.size());
  for (int64_t step = 0; step < std::ssize(steps); ++step) {
    Steps& earlier = all[step];
    for (const Access& access : steps[step]) history.note(step, access, earlier);
    std::erase_if(earlier, [&](int64_t other) { return other == kNone || other == step; });
    std::ranges::sort(earlier, std::greater());
    earlier.erase(std::ranges::unique(earlier).begin(), earlier.end());
  }
  return all;
}

// Waiting for another stream costs more than following in one's own, so the longest chain stays in
// one. A step that starts a branch takes the stream that has been left alone the longest.
std::vector<Assignment> assignStreams(std::span<const std::vector<Access>> steps, size_t streams) {
  const std::vector<Steps> dependencies = dependenciesOf(steps);
  const Steps heirs = heirsOf(dependencies);
  std::vector<Assignment> assignments(steps.size());
  Steps tails(streams, kNone);
  std::vector<Steps> done(steps.size());  // the last of each stream that is over when a step is
  for (int64_t step = 0; step < std::ssize(steps); ++step) {
    const auto parent = std::ranges::find_if(dependencies[step], [&](int64_t earlier) {
      return heirs[earlier] == step && tails[assignments[earlier].stream] == earlier;
    });
    Assignment& assigned = assignments[step];
    assigned.stream = parent != dependencies[step].end()
                          ? assignments[*parent].stream
                          : static_cast<size_t>(std::ranges::min_element(tails) - tails.begin());
    Steps& known = done[step];
    known = tails[assigned.stream] != kNone ? done[tails[assigned.stream]] : Steps(streams, kNone);
    for (const int64_t earlier : dependencies[step]) {
      if (known[assignments[earlier].stream] >= earlier) continue;
      assigned.awaited.push_back(earlier);
      assignments[earlier].isAwaited = true;
      std::ranges::transform(known, done[earlier], known.begin(), std::ranges::max);
    }
    known[assigned.stream] = tails[assigned.stream] = step;
  }
  return assignments;
}

}  // namespace regrad::backends::cuda
