#include "plan/fusion.hpp"

#include "base/forced_paths.hpp"
#include "ops/collectives.hpp"
#include "ops/ops.hpp"
#include "plan/views.hpp"

// First each element-wise node is either given memory, or inlined in all its users. A node with
// memory and what is inlined in it make one expression. Then expressions that follow each other,
// over one shape and with an operand in common, share a pass over memory.

namespace regrad::plan {
namespace {

// Beyond these a pass has more streams than the prefetcher follows, or more tiles than L1 holds.
constexpr size_t kMostStreams = 12;
constexpr size_t kMostNodes = 48;

int costOf(Scalar function) {
  using enum Scalar;
  for (const Scalar cheap : {cast, neg, abs, relu, isNan, bitNot, add, sub, mul, min, max, equal,
                             less, lessEqual, bitAnd, bitOr, select, clamp}) {
    if (function == cheap) return 1;
  }
  return function == div || function == sqrt ? 3 : 2 * kCostOfAPass;
}

/// A value of the shape that a fusible node runs over.
Value domainOf(const Node& node) { return node.is(ops::kSum) ? node.input(0) : node.output(); }

/// Whether it only rounds a computed tensor to 16 bits.
bool narrows(const Group& group) {
  const Node& node = *group.nodes[0];
  return group.nodes.size() == 1 && node.op().scalar == Scalar::cast &&
         bitsOf(node.dtype()) == 16 && node.input(0).dtype() == DType::float32 &&
         node.input(0).node().op().scalar;
}

template <class List>
void addNew(List& list, const List& more) {
  for (const auto item : more) {
    if (std::ranges::find(list, item) == list.end()) list.push_back(item);
  }
}

class Grouper {
 public:
  Grouper(const Uses& uses, const Backend& backend, bool fuse)
      : uses_(uses), backend_(backend), fuse_(fuse) {
    if (!device_.fusesFloat64Apart) return;
    // Logic goes with the comparison that it starts from.
    for (const Node* node : uses_.nodes()) {
      if (!node->op().scalar && !node->is(ops::kSum)) continue;
      const Value last = node->inputs().back();
      const bool isLogic = last.dtype() == DType::boolean && node->dtype() == DType::boolean;
      if (touchesFloat64(*node) || (isLogic && isWide_.of(last))) isWide_[node->output()] = true;
    }
  }

  std::vector<Group> run() {
    std::vector<Group> apart = withEpilogues(expressions()), groups;
    groups.reserve(apart.size());
    for (const size_t next : orderOf(apart)) {
      Group& group = apart[next];
      if (fuse_ && !groups.empty() && canJoin(groups.back(), group)) {
        join(groups.back(), group);
      } else {
        groups.push_back(std::move(group));
      }
    }
    dropUnreadOutputs(groups);
    return groups;
  }

 private:
  bool isFreeView(const Node& node) const { return device_.usesViews && isView(node); }

  bool canShareStep(const Node& a, const Node& b) const {
    return domainOf(a).shape() == domainOf(b).shape() &&
           isWide_.of(a.output()) == isWide_.of(b.output());
  }

  /// The value whose memory `value` is a view of.
  Value baseOf(Value value) const {
    while (isFreeView(value.node())) value = value.operand(0);
    return value;
  }

  std::vector<Group> expressions() {
    std::vector<Group> groups, inlined;
    groups.reserve(uses_.nodes().size());
    ValueMap<std::optional<uint32_t>> placeOf;  // among the inlined
    for (const Node* node : uses_.nodes()) {
      if (node->is(kInput) || node->is(kConstant) || isFreeView(*node)) continue;
      Group group{backend_.fuses(*node), !uses_.isForResults(*node), {}, {}, node->outputs()};
      for (const Value input : node->inputs()) {
        if (const std::optional<uint32_t> place = placeOf.of(input)) {
          addNew(group.nodes, inlined[*place].nodes);
          addNew(group.inputs, inlined[*place].inputs);
        } else if (group.fused) {
          if (!isLiteral(input)) addNew(group.inputs, {input});
        } else {
          group.inputs.push_back(input);
        }
      }
      group.nodes.push_back(node);
      if (shouldInline(*node, group)) {
        placeOf[node->output()] = inlined.size();
        inlined.push_back(std::move(group));
      } else {
        groups.push_back(std::move(group));
      }
    }
    return groups;
  }

  /// Moves a node into the one expression that reads it, if its kernel can compute that too.
  std::vector<Group> withEpilogues(std::vector<Group> groups) const {
    if (!fuse_) return groups;
    ValueMap<int> readers;
    ValueMap<Group*> makers;
    for (const Group& group : groups) {
      for (const Value input : group.inputs) ++readers[baseOf(input)];
    }
    for (Group& group : groups) {
      if (!group.fused && !uses_.isKept(group.outputs[0])) makers[group.outputs[0]] = &group;
      if (!group.fused) continue;
      for (const Value input : group.nodes[0]->inputs()) {
        Group* maker = makers.of(input);
        if (maker == nullptr || readers.of(input) != 1 || uses_.usersOf(input).size() != 1 ||
            maker->updating != group.updating || !backend_.continues(input.node(), group.nodes)) {
          continue;
        }
        Group whole = std::exchange(*maker, {});
        for (const Node* link : group.nodes) {
          const Value before = whole.nodes.back()->output();
          std::ranges::copy_if(link->inputs(), std::back_inserter(whole.inputs),
                               [&](Value other) { return other != before && !isLiteral(other); });
          whole.nodes.push_back(link);
        }
        whole.outputs = group.outputs;
        group = std::move(whole);
        break;
      }
    }
    std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
    return groups;
  }

  bool shouldInline(const Node& node, const Group& expression) const {
    if (!fuse_ || !expression.fused || !node.op().scalar || uses_.isKept(node.output()) ||
        node.has(ops::kHeld))
      return false;
    const auto users = uses_.usersOf(node.output());
    const auto takesIt = [&](const Node* user) {
      return backend_.fuses(*user) && canShareStep(*user, node);
    };
    if (!std::ranges::all_of(users, takesIt)) return false;
    const size_t streams = streamsOf(expression.inputs, node.output());
    if (users.size() == 1)
      return streams < kMostStreams / 2 && expression.nodes.size() < kMostNodes / 2;
    // Computing it again pays if that reads no more than reading it back would.
    return streams <= 1 &&
           (isCheap(expression.nodes, device_.costOfAPass) || isWorthRepeating(node, expression));
  }

  /// One costly function of a large tensor, which its derivative keeps in memory anyway.
  bool isWorthRepeating(const Node& node, const Group& expression) const {
    const auto users = uses_.usersOf(node.output());
    return expression.nodes.size() == 1 && node.inputs().size() == 1 && users.size() == 2 &&
           outgrowsCache(node.output()) &&
           uses_.usersOf(node.input(0)).back()->id() > users.back()->id();
  }

  /// How many of `values` are as large as the domain.
  size_t streamsOf(const Values& values, Value domain) const {
    return std::ranges::count_if(values,
                                 [&](Value v) { return baseOf(v).count() >= domain.count(); });
  }

  /// In the order of creation, which follows the model and then its backward pass. A sum, a check,
  /// a narrowing or a gradient's start to other ranks moves up to the step that makes its last
  /// operand, while that is still in cache. What is made of constants, as a dequantised weight is,
  /// moves down to its first reader.
  std::vector<size_t> orderOf(const std::vector<Group>& groups) const {
    ValueMap<size_t> turnOf;
    std::vector<std::tuple<bool, size_t, size_t>> keys;
    keys.reserve(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      const Node& root = *groups[i].nodes.back();
      size_t turn = i;
      if (root.is(ops::kSum) || root.is(ops::kAllFinite) || root.is(ops::kStartAllReduce) ||
          narrows(groups[i])) {
        turn = 0;
        for (const Value input : groups[i].inputs) turn = std::max(turn, turnOf[baseOf(input)]);
      }
      for (const Value output : groups[i].outputs) turnOf[output] = turn;
      keys.emplace_back(groups[i].updating, turn, i);
    }
    ValueMap<std::optional<size_t>> firstRead;
    for (size_t i = groups.size(); i-- > 0;) {
      size_t& turn = std::get<1>(keys[i]);
      const std::optional<size_t> read = firstRead.of(groups[i].outputs[0]);
      if (groups[i].nodes.back()->source() == Node::Source::constants &&
          groups[i].outputs.size() == 1 && read) {
        turn = *read;
      }
      for (const Value input : groups[i].inputs) {
        std::optional<size_t>& first = firstRead[baseOf(input)];
        first = std::min(first.value_or(turn), turn);
      }
    }
    if (!std::ranges::is_sorted(keys)) std::ranges::sort(keys);
    std::vector<size_t> order;
    order.reserve(groups.size());
    for (const auto& [updating, turn, i] : keys) order.push_back(i);
    return order;
  }

  bool canJoin(const Group& group, const Group& next) const {
    const Value domain = domainOf(*next.nodes.back());
    if (!group.fused || !next.fused || group.updating != next.updating ||
        !canShareStep(*group.nodes.back(), *next.nodes.back()) ||
        group.nodes.size() + next.nodes.size() > kMostNodes ||
        streamsOf(group.inputs, domain) + streamsOf(group.outputs, domain) +
                streamsOf(next.inputs, domain) >=
            kMostStreams) {
      return false;
    }
    bool shares = false;
    for (const Value input : next.inputs) {
      const Value base = baseOf(input);
      const bool made = std::ranges::count(group.outputs, base) > 0;
      // A view or a sum needs the whole pass to be over.
      if (made && (base != input || base.is(ops::kSum))) return false;
      shares |=
          made || (input.shape() == domain.shape() && std::ranges::count(group.inputs, input) > 0);
    }
    return shares;
  }

  static void join(Group& group, Group& next) {
    next.inputs.eraseIf([&](Value v) { return std::ranges::count(group.outputs, v) > 0; });
    addNew(group.inputs, next.inputs);
    addNew(group.nodes, next.nodes);
    addNew(group.outputs, next.outputs);
  }

  /// A value that only its own group reads needs no memory after all.
  void dropUnreadOutputs(std::vector<Group>& groups) const {
    ValueMap<bool> read;
    for (const Group& group : groups) {
      for (const Value input : group.inputs) read[input] = true;
    }
    const auto isUnread = [&](Value value) {
      const auto views = [&](const Node* user) { return isFreeView(*user); };
      return !read.of(value) && !uses_.isKept(value) &&
             std::ranges::none_of(uses_.usersOf(value), views);
    };
    for (Group& group : groups) {
      if (group.fused) group.outputs.eraseIf(isUnread);
    }
  }

  const Uses& uses_;
  const Backend& backend_;
  const Capabilities device_ = backend_.capabilities();
  bool fuse_;
  ValueMap<bool> isWide_;  ///< whether it belongs in a step of float64, where those are apart
};

}  // namespace

bool outgrowsCache(Value tensor) {
  return bytesOf(tensor) >= size_t{2} << 20 || isForced(Path::remaking);
}

bool isCheap(const Nodes& nodes, int costOfAPass) {
  int cost = 0;
  for (const Node* node : nodes) cost += costOf(*node->op().scalar);
  return cost <= costOfAPass;
}

bool touchesFloat64(const Node& node) {
  return node.dtype() == DType::float64 || node.inputs().back().dtype() == DType::float64;
}

std::vector<Group> groupNodes(const Uses& uses, const Backend& backend, bool fuse) {
  return Grouper(uses, backend, fuse).run();
}

}  // namespace regrad::plan
