#pragma once

#include "ir/graph.hpp"

// A loop as one node. Sessions unroll loops under the feed at hand, and have no kernel for this. It
// serves where there will never be a feed: in saving a derivative, and in finding types.

namespace regrad::ops {

/// (state..., walked..., captured...) -> the last state, what each trip collected, and the state
/// that each trip began with; dims: the number of trips
extern const Primitive kScan;

/// What goes into a loop, or into one trip of it.
struct ScanOperands {
  Values state;
  Values walked;    ///< trip t sees the elements at position t of their first axis
  Values captured;  ///< every trip sees them whole
  Values all() const;
};

/// One trip, as a computation on stand-ins.
struct ScanBody : Payload {
  /// The results, with `arguments` in the place of the parameters.
  Values operator()(const ScanOperands& arguments) const;
  /// A list with an entry for each parameter, in its three parts.
  ScanOperands split(const Values& list) const;

  ScanOperands parameters;
  Values results;      ///< the next state, then what is collected
  bool stops = false;  ///< whether the loop ends early once its first state, a bool, is false
};

inline const ScanBody& bodyOf(const Node& scan) { return scan.payload<ScanBody>("body"); }

/// The last state, then what is collected, with the trips along its first axis. `trip` must take
/// all that varies with the data from its argument.
Values scan(Graph& graph, Dim trips, const ScanOperands& operands,
            FunctionRef<Values(const ScanOperands&)> trip, bool stops = false);

/// `values`, rebuilt with each of `to` in the place of its counterpart in `from`.
Values substituted(const Values& values, const Values& from, const Values& to);

}  // namespace regrad::ops
