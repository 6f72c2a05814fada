#include "autodiff/one_sample.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {

Value OneSample::cutParameter(const Part& part) {
  parameters_.at(part.whole).push_back(part);
  noteData(part);
  return part.whole.graph().standIn({part.whole.dtype(), part.shapeOfOne()},
                                    InputKey::Kind::parameter);
}

// The new loop has the operands of the old, for what the samples share, and then their parts.
Value OneSample::cutLoop(const Part& part) {
  using namespace ops;
  const Node& node = part.whole.node();
  const auto along = [](Part like, Value whole, int64_t shift) {
    like.whole = whole;
    like.axis += shift;
    return like;
  };
  const size_t result = part.whole.index();
  if (bodyOf(node).options.stops) return cut(along(part, replayed(node)[result], 0));
  ScanOperands operands = ops::operandsOf(node), own = tripStandIns(operands);
  const size_t states = own.state.size(), perTrip = states + own.walked.size();
  if (result >= states && part.axis == 0) return {};

  const Values parameters = own.all(), results = tripOf(node, own);
  for (const Value x : parameters) parameters_[x] = {};
  const size_t members = members_.size();
  const Value wanted =
      cut(result < states ? along(part, parameters[result], 0) : along(part, results[result], -1));
  Values next(results.begin(), results.begin() + std::ssize(own.state));
  std::vector<std::pair<size_t, Part>> parts;
  for (std::vector<size_t> done(parameters.size()), before; std::exchange(before, done) != done;) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      while (done[i] < parameters_.at(parameters[i]).size()) {
        const Part read = parts.emplace_back(i, parameters_.at(parameters[i])[done[i]++]).second;
        if (i < states) next.push_back(cut(along(read, results[i], 0)));
      }
    }
  }
  members_.resize(members);  // those of a trip mean nothing outside it

  for (const auto& [i, read] : parts) {
    const auto list = i < states    ? &ScanOperands::state
                      : i < perTrip ? &ScanOperands::walked
                                    : &ScanOperands::captured;
    (own.*list).push_back(cuts_.at(keyOf(read)));
    (operands.*list)
        .push_back(cut(along(read, node.input(i), list == &ScanOperands::walked ? 1 : 0)));
  }
  const size_t place =
      result < states ? std::ranges::find(own.state, wanted) - own.state.begin() : own.state.size();
  next.push_back(wanted);
  noteData(part);
  const auto trip = [&](const ScanOperands& now) {
    return substituted(next, own.all(), now.all());
  };
  return scan(node.graph(), tripsOf(node), operands, trip, bodyOf(node).options)[place];
}

}  // namespace regrad::autodiff
