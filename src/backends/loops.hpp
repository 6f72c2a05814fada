#pragma once

#include "backends/schedule.hpp"
#include "kernels/matmul.hpp"
#include "plan/loops.hpp"

namespace regrad::backends {

/// The kernels of one trip of a loop. They serve any number of trips.
class TripKernels {
 public:
  using Compile = FunctionRef<Compiled(const plan::Step&, const plan::Plan&)>;
  /// The kernels of a step that can have its input 1 packed, if it has any.
  using Prepack =
      FunctionRef<std::optional<kernels::Prepacked>(const plan::Step&, const plan::Plan&)>;

  TripKernels(const Node& scan, Compile compile, Prepack prepack);

  size_t scratchBytes() const { return bytes_; }
  /// `strides` has the bytes from one row of each walked operand to the next.
  void run(const Call& call, int64_t trips, const Ints& strides) const;

 private:
  /// A captured weight is packed once, before the first trip.
  struct Packing {
    int64_t operand;
    int64_t offset;  ///< in bytes
    kernels::Prepacked prepacked;
    size_t at = 0;  ///< in the scratch
  };

  std::optional<Compiled> withPacking(const plan::Step& step, Prepack prepack);

  std::shared_ptr<const plan::PlannedBody> body_;
  const plan::Plan& plan_;
  int64_t states_, perTrip_;
  std::vector<Packing> packings_;
  Schedule schedule_;
  Ints rowBytes_;  ///< of each result
  size_t pointersAt_ = 0, bytes_ = 0;
};

/// For a step of ops::kScan.
Kernel loopKernel(const plan::Step& step, std::shared_ptr<const TripKernels> trip);

}  // namespace regrad::backends
