#include "onnx/lower/lowerings/repetition.hpp"

#include "onnx/lower/limits.hpp"
#include "onnx/lower/lowerings/trip.hpp"
#include "onnx/lower/stacked_sequences.hpp"
#include "onnx/lower/without_feed.hpp"

namespace regrad::onnx {
namespace {

/// The first trip often changes a shape, as of a sum that starts as a scalar, and no later one
/// does.
constexpr int64_t kTriesToScan = 2;

class Repeater : Repetition {
 public:
  Repeater(const OnnxNode& node, Repetition repetition)
      : Repetition(std::move(repetition)),
        node_(node),
        graph_(node.graph()),
        body_(node.subgraph("body")) {
    require(body_.outputs.size() >= state.size(), "its body has {} outputs, but must carry {}",
            body_.outputs.size(), state.size());
    const size_t inputs = (isLoop ? 1 : 0) + state.size() + walked.size();
    require(body_.inputs.size() == inputs, "its subgraph has {} inputs, but is given {}",
            body_.inputs.size(), inputs);
    collected_.resize(body_.outputs.size() - state.size());
  }

  Values run() {
    while (!scansTheRest() && goesOn()) unrollOne();
    Values results = state;
    for (const Values& parts : collected_) {
      if (!parts.empty()) results.push_back(concat(parts, 0));
    }
    if (results.size() == body_.outputs.size()) return results;
    for (const Type& type : collectedTypes())
      results.push_back(full(graph_, joined({0}, type.shape), 0, type.dtype));
    return results;
  }

 private:
  Values lowerTrip(Value number, Values arguments, const Values& rows, bool once) const {
    if (isLoop) {
      arguments.insert(arguments.begin(), number);
      // Where the body declares the number or the condition with an axis, that has one.
      for (size_t i = 0; i < 2; ++i) {
        if (!body_.inputs[i].shape.empty()) arguments[i] = reshape(arguments[i], {1});
      }
    }
    arguments.insert(arguments.end(), rows.begin(), rows.end());
    Values outputs = once ? node_.context().lowerOnce(body_, arguments, number)
                          : node_.context().lowerBody(body_, arguments);
    if (isLoop) outputs[0] = reshape(outputs[0], {});
    return outputs;
  }

  Value takesAnother() const {
    const Value isWithin = graph_.scalar(taken_) < graph_.scalar(most);
    return obeys && uniformValue(isWithin) != 0.0 ? isWithin & state[0] : isWithin;
  }

  bool goesOn() const {
    // Until then, a trace need not be tied to the count.
    if (taken_ < kTriesToScan) return requireConstant(takesAnother()).item<bool>();
    if (taken_ >= most.get()) return false;
    if (!obeys) requireFewTrips(most.get());
    const Values context = ScanOperands{state, node_.context().captured(node_.proto())}.all();
    return !obeys || requireConstant(state[0], context).item<bool>();
  }

  static void requireFewTrips(int64_t count) {
    require(count <= kMostUnrolled,
            "its shapes change from trip to trip, and it runs for more than {} trips",
            kMostUnrolled);
  }

  void unrollOne() {
    Values rows;
    for (const Value x : walked) rows.push_back(squeeze(sliceAxis(x, 0, taken_, 1), {0}));
    const Values outputs = lowerTrip(graph_.scalar(taken_), state, rows, false);
    requireFewTrips(++taken_);
    std::copy_n(outputs.begin(), state.size(), state.begin());
    for (size_t i = 0; i < collected_.size(); ++i) {
      const Value output = outputs[state.size() + i];
      require(!isContainer(output), "it can collect only tensors");
      collected_[i].push_back(unsqueeze(output, {0}));
    }
  }

  bool scansTheRest() {
    if (taken_ >= kTriesToScan) return false;
    const Value starts = takesAnother();
    const bool isFixed = most.isStatic() && evaluate(starts);
    if (isFixed && most.get() <= kFewTrips) return false;
    const std::optional<bool> runs = decided(starts);
    if (runs == false) return false;
    const std::optional<Trip> trip =
        lowerForAllTrips(runs ? graph_.scalar(1, DType::boolean) : starts, runs.has_value(),
                         hasNoFeed(graph_) && !isFixed);
    if (!trip) return false;

    const bool stops = obeys && (!runs || uniformValue(trip->results()[0]) != 1.0);
    require(stops || most != kUnbounded, "it has no count, and its condition never turns false");
    const size_t carried = kOwnStates + state.size() - lists_.size();
    Dim trips = maxDim(most - taken_, 0);
    Values results;
    if (stops) {
      results = trip->repeated(trips, {.stops = true, .hoists = runs.has_value()});
      trips = Dim(results[1]) - taken_;
    }
    // What is collected needs room, so the trips are counted first.
    if (!stops || trip->results().size() > carried)
      results = trip->repeated(trips, {.hoists = runs.has_value()});

    auto next = results.begin() + kOwnStates;
    for (size_t i = 0; i < state.size(); ++i) {
      if (std::ranges::count(lists_, i) == 0) state[i] = *next++;
    }
    for (Values& parts : collected_) parts.push_back(*next++);
    for (const size_t i : lists_) state[i] = withStack(withMembersApart(state[i]), *next++);
    return true;
  }

  /// Nothing where the trips must be unrolled.
  std::optional<Trip> lowerForAllTrips(Value starts, bool surelyRuns, bool trustsShapes) {
    ScanOperands operands{{starts, graph_.scalar(taken_)}};
    lists_.clear();
    for (size_t i = 0; i < state.size(); ++i) {
      const bool isList = isLoop && state[i].is(kSequence) && onlyAppends(body_, 1 + i, i);
      isList ? lists_.push_back(i) : operands.state.push_back(state[i]);
    }
    for (const Value x : walked)
      operands.walked.push_back(sliceAxis(x, 0, taken_, x.dim(0) - taken_));
    try {
      return Trip(node_, operands, trustsShapes,
                  [&](const ScanOperands& own) { return tripOn(own); });
    } catch (const Unsteady&) {
      return std::nullopt;
    } catch (const NeedsFeed&) {
      if (!graph_.observer) throw;
      return std::nullopt;
    } catch (const Error&) {
      if (!surelyRuns) throw;
      return std::nullopt;  // it may lie in a branch that no trip takes
    }
  }

  /// The scan's own two states are whether it goes on, and the number of the trip. The member that
  /// each list gains is collected last.
  Values tripOn(const ScanOperands& own) const {
    Values arguments(own.state.begin() + kOwnStates, own.state.end());
    for (const size_t i : lists_)
      arguments.insert(arguments.begin() + i, sequenceOf(graph_, {}, state[i].dtype()));
    if (obeys) arguments[0] = graph_.scalar(1, DType::boolean);
    const Values outputs = lowerTrip(own.state[1], arguments, own.walked, true);
    Values results = {obeys ? outputs[0] : own.state[0], own.state[1] + 1};
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (std::ranges::count(lists_, i) == 0) results.push_back(outputs[i]);
    }
    for (const size_t i : lists_) results.push_back(outputs[i].operand(0));
    return results;
  }

  /// With no trips, they come from one that is thrown away, or else from the body's declarations.
  Types collectedTypes() const {
    Types types;
    try {
      Values rows;
      for (const Value x : walked)
        rows.push_back(full(graph_, subShape(x.shape(), 1, x.rank()), 0, x.dtype()));
      const Values outputs = lowerTrip(graph_.scalar(0), state, rows, false);
      for (const Value output : std::span(outputs).last(collected_.size()))
        types.push_back(output.type());
    } catch (const Error&) {
      for (const ValueInfo& output : std::span(body_.outputs).last(collected_.size())) {
        Type& type = types.emplace_back(Type{output.dtype, {}});
        for (const Axis& axis : output.shape) {
          type.shape.push_back(std::holds_alternative<int64_t>(axis) ? std::get<int64_t>(axis) : 0);
        }
      }
    }
    return types;
  }

  static constexpr size_t kOwnStates = 2;

  const OnnxNode& node_;
  Graph& graph_;
  const GraphProto& body_;
  std::vector<Values> collected_;  ///< the parts of each stack
  std::vector<size_t> lists_;      ///< the states that are sequences, and are only appended to
  int64_t taken_ = 0;
};

}  // namespace

Values repeat(const OnnxNode& node, Repetition repetition) {
  return Repeater(node, std::move(repetition)).run();
}

}  // namespace regrad::onnx
