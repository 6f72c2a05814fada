#include "backends/loops.hpp"

#include <cstring>

#include "base/interrupt.hpp"
#include "base/memory.hpp"
#include "plan/views.hpp"

namespace regrad::backends {

// The scratch holds the memory of a trip, the packed weights, and the pointers that a trip is
// given.
TripKernels::TripKernels(const Node& scan, Compile compile, Prepack prepack)
    : body_(std::static_pointer_cast<const plan::PlannedBody>(
          scan.get<std::shared_ptr<const Payload>>("body"))),
      plan_(body_->plan.value()),
      states_(std::ssize(body_->parameters.state)),
      perTrip_(states_ + std::ssize(body_->parameters.walked)),
      schedule_(plan_,
                [&](const plan::Step& step) {
                  const std::optional<Compiled> packed = withPacking(step, prepack);
                  return packed ? *packed : compile(step, plan_);
                }),
      bytes_(schedule_.bytes()) {
  const auto reserve = [&](size_t bytes) {
    const size_t at = roundUp(static_cast<int64_t>(bytes_), kAlignment);
    bytes_ = at + bytes;
    return at;
  };
  for (const Packing& packing : packings_)
    bytes_ = std::max(bytes_, packing.prepacked.pack.scratchBytes);
  for (Packing& packing : packings_) packing.at = reserve(packing.prepacked.packedBytes);
  for (const Value result : body_->results) rowBytes_.push_back(plan::bytesOf(result));
  pointersAt_ =
      reserve((plan_.inputs.size() + packings_.size() + rowBytes_.size()) * sizeof(void*));
}

std::optional<Compiled> TripKernels::withPacking(const plan::Step& step, Prepack prepack) {
  const std::optional<kernels::Prepacked> prepacked = prepack(step, plan_);
  if (!prepacked) return std::nullopt;
  const plan::Placed& weight = step.inputs[1];
  const int64_t operand = plan_.inputs[plan_.buffers[weight.buffer].place].index[0];
  if (operand < perTrip_) return std::nullopt;
  const int64_t offset = bytesOf(weight.value.dtype(), weight.layout.offset);
  const auto isIt = [&](const Packing& known) {
    return known.operand == operand && known.offset == offset &&
           known.prepacked.format == prepacked->format;
  };
  const size_t number = std::ranges::find_if(packings_, isIt) - packings_.begin();
  if (number == packings_.size()) packings_.push_back({operand, offset, *prepacked});
  return Compiled{.kernel = prepacked->kernel, .packedInput = plan_.inputs.size() + number};
}

// The state lives in the outputs, where each trip updates it.
void TripKernels::run(const Call& call, int64_t trips, const Ints& strides) const {
  constexpr int64_t kTripsToAPoll = 64;
  for (int64_t i = 0; i < states_; ++i) {
    if (rowBytes_[i] > 0) std::memcpy(call.outputs[i], call.inputs[i], rowBytes_[i]);
  }
  const size_t operands = plan_.inputs.size();
  const std::span stacks(reinterpret_cast<void**>(call.scratch + pointersAt_),
                         rowBytes_.size() - states_);
  const std::span inputs(const_cast<const void**>(stacks.data() + stacks.size()),
                         operands + packings_.size());
  for (size_t i = operands; const Packing& packing : packings_) {
    const void* weight = call.in<std::byte>(packing.operand) + packing.offset;
    void* packed = call.scratch + packing.at;
    packing.prepacked.pack.run({&weight, &packed, call.scratch, call.pool});
    inputs[i++] = packed;
  }
  for (int64_t t = 0; t < trips && (!body_->options.stops || *call.out<uint8_t>(0) != 0); ++t) {
    if (t % kTripsToAPoll == 0) pollInterrupt();
    for (size_t i = 0; i < operands; ++i) {
      const int64_t operand = plan_.inputs[i].index[0];
      const int64_t offset =
          operand >= states_ && operand < perTrip_ ? t * strides[operand - states_] : 0;
      inputs[i] = operand < states_ ? call.outputs[operand] : call.in<std::byte>(operand) + offset;
    }
    for (size_t i = 0; i < stacks.size(); ++i)
      stacks[i] = call.out<std::byte>(states_ + i) + t * rowBytes_[states_ + i];
    schedule_.run({call.scratch, inputs, stacks, call.pool, body_->seconds}, 0, schedule_.steps());
  }
}

Kernel loopKernel(const plan::Step& step, std::shared_ptr<const TripKernels> trip) {
  const Node& node = *step.nodes[0];
  const ops::ScanOperands& parameters = ops::bodyOf(node).parameters;
  Ints strides;
  for (const plan::Placed& at :
       std::span(step.inputs).subspan(parameters.state.size(), parameters.walked.size())) {
    strides.push_back(at.value.count() > 0 ? at.layout.strides[0] * bytesOf(at.value.dtype()) : 0);
  }
  const size_t bytes = trip->scratchBytes();
  return {[trip = std::move(trip), trips = ops::tripsOf(node).get(), strides](const Call& call) {
            trip->run(call, trips, strides);
          },
          bytes};
}

}  // namespace regrad::backends
