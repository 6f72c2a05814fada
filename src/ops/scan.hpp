#pragma once

#include <map>

#include "ir/body.hpp"
#include "ir/rewriter.hpp"

// A loop as one node, for any number of trips.

namespace regrad::ops {

/// (state..., walked..., captured...) -> the last state, and what each trip collected;
/// dims: the number of trips, and the sizes that the body takes
extern const Primitive kScan;

/// A fixed count up to this is unrolled. The trips then fuse, and the way back repeats none.
constexpr int64_t kFewTrips = 16;

/// What goes into a loop, or into one trip of it.
struct ScanOperands {
  Values state{};
  Values walked{};    ///< trip t sees the elements at position t of their first axis
  Values captured{};  ///< every trip sees them whole
  Values all() const;
  bool operator==(const ScanOperands&) const = default;
};

struct ScanOptions {
  /// Whether it ends early once its first state, a bool, is false. Its second state then counts the
  /// trips, and it collects nothing.
  bool stops = false;
  /// Whether what is the same in all trips may be computed ahead, even if no trip is taken.
  bool hoists = true;
  bool operator==(const ScanOptions&) const = default;
};

/// One trip. Its `results` are the next state, and then what is collected.
struct ScanBody : Body {
  bool isLike(const Body& other) const override;
  /// A list with an entry for each parameter, in its three parts.
  ScanOperands split(const Values& list) const;

  /// Where a value is among the results that are collected. It is added if it is not there.
  size_t collect(Value value);

  ScanOperands parameters;
  Values sizes;  ///< symbols
  ScanOptions options;
  /// What it has been compiled to, by the values of its sizes.
  mutable std::map<Ints, std::weak_ptr<const ScanBody>> compiled;
};

inline const ScanBody& bodyOf(const Node& scan) { return scan.payload<ScanBody>("body"); }
inline Dim tripsOf(const Node& scan) { return scan.dims()[0]; }
inline ScanOperands operandsOf(const Node& scan) { return bodyOf(scan).split(scan.inputs()); }

/// The last state, then what is collected, with the trips along its first axis. `trip` is called
/// once, on stand-ins, and may also use any value of the graph.
Values scan(Graph& graph, Dim trips, const ScanOperands& operands,
            FunctionRef<Values(const ScanOperands&)> trip, ScanOptions options = {});

/// New stand-ins for what one trip sees of these.
ScanOperands tripStandIns(const ScanOperands& operands);
/// Values of the node's body, in the node's graph, for one trip.
Values instantiated(const Node& scan, const Values& values, const ScanOperands& arguments);
/// The results of one trip of the node.
Values tripOf(const Node& scan, const ScanOperands& arguments);
/// The stack of each of `values` of its body, from a loop that is like the node but collects them
/// too. `withLoopsPruned` makes the two one.
Values collectedToo(const Node& scan, const Values& values);
/// The results of a node that does not stop, and whose count is static, with nodes for each trip.
Values unrolled(const Node& scan);
/// The results of a node that stops, from a loop that is told how many trips that took.
Values replayed(const Node& scan);

/// The rows of `stack`, one after another along an axis of theirs.
Value joinedRows(Value stack, int64_t axis);

/// `rule`, for the nodes in the bodies of loops too.
Rewriter::Rule intoLoops(Rewriter::Rule rule);

/// Makes the rewriter leave `values` as they are, with the other results of their nodes.
void keepAsTheyAre(Rewriter& rewriter, const Values& values);
/// `values`, rebuilt with each of `to` in the place of its counterpart in `from`.
Values substituted(const Values& values, const Values& from, const Values& to);

}  // namespace regrad::ops
