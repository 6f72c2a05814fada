#include "plan/recompute.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <unordered_set>

#include "ir/body.hpp"
#include "ops/arithmetic.hpp"
#include "ops/collectives.hpp"
#include "ops/ops.hpp"
#include "plan/views.hpp"

// Simulates the run. When memory is short, it drops the tensor that frees the most bytes for the
// longest time at the least cost, and makes it again when it is needed. This is dynamic tensor
// rematerialisation, but with the future known.

namespace regrad::plan {
namespace {

constexpr size_t kNever = std::numeric_limits<size_t>::max();

constexpr size_t kMostRuns = 4;  ///< of a step, on average

constexpr double kMultiplyAddsPerByte = 8;  ///< costs are in the time that moving a byte takes

/// Dropping a small tensor would save next to nothing, and might cost much. Those below the size
/// that this gives stay. In a deep model all are small, so together they get an eighth of the
/// budget.
size_t leastDropped(const std::vector<Group>& groups, size_t budget) {
  std::map<size_t, size_t> totals;
  for (const Group& group : groups) {
    for (const Value output : group.outputs) totals[bytesOf(output)] += bytesOf(output);
  }
  size_t total = 0;
  for (const auto& [bytes, together] : totals) {
    total += together;
    if (total > budget / 8) return std::min(bytes, budget / 2048);
  }
  return budget / 2048;
}

/// The state that one piece of a loop hands to the next. It is all that the next needs to run
/// again.
bool isCheckpoint(Value value, const Uses& uses) {
  const Body* body = bodyIn(value.node());
  return body != nullptr && std::ranges::any_of(uses.usersOf(value), [&](const Node* user) {
           return bodyIn(*user) == body;
         });
}

class Simulation {
 public:
  Simulation(const std::vector<Group>& groups, const Uses& uses, const Backend& backend,
             size_t budget)
      : groups_(groups), budget_(budget), steps_(groups.size()) {
    const size_t least = leastDropped(groups, budget);
    std::unordered_map<Value, size_t> numbers;
    for (size_t i = 0; i < groups.size(); ++i) {
      for (Value input : groups[i].inputs) {
        while (backend.capabilities().usesViews && isView(input.node())) input = input.operand(0);
        const auto found = numbers.find(input);
        if (found == numbers.end()) continue;
        Item& item = items_[found->second];
        item.readers.push_back(i);
        ++item.waiting;
        item.pinned |= groups[i].updating;
        steps_[i].reads.push_back(found->second);
        steps_[i].cost += static_cast<double>(item.bytes);
      }
      for (const Value output : groups[i].outputs) {
        const size_t bytes = bytesOf(output);
        // The other ranks would not take part in a second run of a collective.
        const bool pinned = uses.isKept(output) || bytes < least ||
                            ops::isCollective(output.node()) || isCheckpoint(output, uses);
        numbers[output] = items_.size();
        steps_[i].writes.push_back(items_.size());
        steps_[i].cost += static_cast<double>(bytes);
        items_.push_back({.bytes = bytes, .maker = i, .pinned = pinned});
      }
      for (const Node* node : groups[i].nodes)
        steps_[i].cost += ops::multiplyAddsOf(*node) / kMultiplyAddsPerByte;
    }
  }

  std::vector<Group> run() {
    while (now_ < groups_.size()) {
      if (groups_[now_].updating) {
        order_.push_back(groups_[now_]);
      } else {
        perform(now_);
      }
      review(now_++);
    }
    return std::move(order_);
  }

 private:
  struct Item {
    size_t bytes;
    size_t maker;
    bool pinned;
    std::vector<size_t> readers{};  ///< ascending
    int waiting = 0;                ///< the readers that are due
    bool present = false;
    int locks = 0;
  };
  struct Work {
    std::vector<size_t> reads, writes;
    double cost = 0;
    bool isDue = true;  ///< whether it has yet to run, or must run again
  };

  /// Finds whether a step is due, and passes a change on to the makers of what it reads.
  void review(size_t first) {
    const auto isMissed = [&](size_t i) { return !items_[i].present && items_[i].waiting > 0; };
    for (std::vector<size_t> stack = {first}; !stack.empty();) {
      Work& work = steps_[stack.back()];
      const bool isDue = stack.back() >= now_ || std::ranges::any_of(work.writes, isMissed);
      stack.pop_back();
      if (std::exchange(work.isDue, isDue) == isDue) continue;
      for (const size_t i : work.reads) {
        items_[i].waiting += isDue ? 1 : -1;
        if (!items_[i].present) stack.push_back(items_[i].maker);
        if (items_[i].waiting == 0) unwanted_.push_back(i);
      }
    }
  }

  /// Runs a step, and first those that make what it lacks. Chains may be long, hence the stack.
  void perform(size_t wanted) {
    for (std::vector<std::pair<size_t, size_t>> stack = {{wanted, 0}}; !stack.empty();) {
      auto& [step, ready] = stack.back();
      if (ready == steps_[step].reads.size()) {
        emit(step);
        stack.pop_back();
      } else if (Item& item = items_[steps_[step].reads[ready]]; item.present) {
        ++item.locks;
        ++ready;
      } else {
        stack.emplace_back(item.maker, 0);
      }
    }
  }

  void emit(size_t step) {
    const Work& work = steps_[step];
    Group group = groups_[step];
    // The order of a sum's terms depends on the other sums of its pass.
    const auto lacksSum = [&](size_t i) {
      return group.outputs[i].is(ops::kSum) && !items_[work.writes[i]].present;
    };
    const bool whole =
        !group.fused || std::ranges::any_of(sequence(0, std::ssize(work.writes)), lacksSum);
    size_t needed = 0;
    for (size_t i = work.writes.size(); i-- > 0;) {
      Item& item = items_[work.writes[i]];
      ++item.locks;
      if (!item.present) needed += item.bytes;
      if (item.present && !whole)
        group.outputs.erase(group.outputs.begin() + static_cast<int64_t>(i));
    }
    // Under too small a budget, the work would grow exponentially.
    const bool givesUp = order_.size() > kMostRuns * groups_.size();
    while (!givesUp && used_ + needed > budget_ && (dropUnwanted() || dropCheapest())) {
    }
    used_ += needed;
    for (const size_t i : work.writes) {
      items_[i].present = true;
      if (items_[i].waiting == 0) unwanted_.push_back(i);
    }
    review(step);
    for (const auto* list : {&work.reads, &work.writes}) {
      for (const size_t i : *list) --items_[i].locks;
    }
    order_.push_back(std::move(group));
  }

  /// Drops all that no step is due to read.
  bool dropUnwanted() {
    const size_t before = used_;
    for (const size_t i : std::exchange(unwanted_, {})) {
      Item& item = items_[i];
      if (!item.present || item.pinned || item.waiting > 0) continue;
      item.locks > 0 ? unwanted_.push_back(i) : drop(item);
    }
    return used_ < before;
  }

  bool dropCheapest() {
    // From the last tensor back: when each is next read, by a step to come or by one that runs
    // again; and what it costs to make again all that waits on it.
    std::vector<size_t> next(items_.size(), kNever);
    std::vector<double> behind(items_.size()), ahead(items_.size());
    for (size_t i = items_.size(); i-- > 0;) {
      const Item& item = items_[i];
      if (item.maker > now_ || item.waiting == 0) continue;
      for (const size_t reader : item.readers) {
        if (reader >= now_) next[i] = std::min(next[i], reader);
        for (const size_t made : steps_[reader].writes) {
          if (reader >= now_ || items_[made].present || next[made] == kNever) continue;
          next[i] = std::min(next[i], next[made]);
          ahead[i] = std::max(ahead[i], steps_[reader].cost + ahead[made]);
        }
      }
    }
    std::vector<std::pair<double, size_t>> prices;
    for (size_t i = 0; i < items_.size() && items_[i].maker <= now_; ++i) {
      const Item& item = items_[i];
      for (const size_t source : steps_[item.maker].reads) {
        if (!items_[source].present) behind[i] = std::max(behind[i], behind[source]);
      }
      behind[i] += steps_[item.maker].cost;
      if (!item.present || item.pinned || item.locks > 0) continue;
      const double gain = static_cast<double>(item.bytes) * static_cast<double>(next[i] - now_);
      prices.emplace_back((behind[i] + ahead[i]) / gain, i);
    }
    // A search reads the whole run, so their number must not grow with its length. Each frees a
    // share of the budget, and after every round of them a larger one.
    constexpr size_t kLeastRound = 512, kReadsInRound = size_t{4} << 20, kLastRound = 4;
    const size_t round = searches_++ / std::max(kLeastRound, kReadsInRound / (items_.size() + 1));
    const size_t enough = std::max<size_t>(budget_ / 64 << std::min(round, kLastRound), 1);
    const size_t before = used_;
    std::ranges::make_heap(prices, std::greater());
    for (; !prices.empty() && before - used_ < enough; prices.pop_back()) {
      std::ranges::pop_heap(prices, std::greater());
      drop(items_[prices.back().second]);
    }
    // If that is out of reach too, what must stay fills the budget, which is then given up.
    if (before - used_ < enough && round >= kLastRound) budget_ += enough;
    return used_ < before;
  }

  void drop(Item& item) {
    item.present = false;
    used_ -= item.bytes;
    review(item.maker);
  }

  const std::vector<Group>& groups_;
  size_t budget_;
  std::vector<Work> steps_;
  std::vector<Item> items_;  ///< in the order of their makers
  std::vector<Group> order_;
  std::vector<size_t>
      unwanted_;  ///< has each item that is present, and that no step is due to read
  size_t searches_ = 0;
  size_t now_ = 0;
  size_t used_ = 0;
};

/// A gradient is held until its update. One that is larger than what it is made from is better made
/// last in its phase: that of a deep layer of a small image, or of an embedding.
std::vector<Group> withLateGradients(const std::vector<Group>& groups) {
  std::unordered_set<Value> held;
  for (const Group& group : groups) {
    // All ranks must keep one order.
    if (ops::isCollective(*group.nodes[0])) return groups;
    if (!group.updating) continue;
    for (const Value input : group.inputs) held.insert(baseOf(input));
  }
  std::unordered_map<Value, size_t> turns;
  std::array<std::vector<Group>, 4> byTurn;
  for (const Group& group : groups) {
    size_t read = 0, written = 0, turn = group.updating ? 2 : 0;
    for (const Value input : group.inputs) read += bytesOf(baseOf(input));
    for (const Value output : group.outputs) written += held.contains(output) ? bytesOf(output) : 0;
    const Node& node = *group.nodes[0];
    if (written > read && (node.is(ops::kScatter) || ops::multiplyAddsOf(node) > 0)) ++turn;
    for (const Value input : group.inputs) turn = std::max(turn, turns[baseOf(input)]);
    for (const Value output : group.outputs) turns[output] = turn;
    byTurn[turn].push_back(group);
  }
  std::vector<Group> order;
  for (const std::vector<Group>& part : byTurn) order.insert(order.end(), part.begin(), part.end());
  return order;
}

}  // namespace

std::vector<Group> withRecomputation(const std::vector<Group>& groups, const Uses& uses,
                                     const Backend& backend, size_t budget) {
  const std::vector<Group> order = withLateGradients(groups);
  return Simulation(order, uses, backend, budget).run();
}

}  // namespace regrad::plan
