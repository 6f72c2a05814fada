#pragma once

#include "comm/world.hpp"
#include "runtime/runtime.hpp"

namespace regrad {

/// A fixed list of tensors that stay on each rank's GPU, and are summed there.
///
/// The GPUs would wait for ever for a rank that has thrown. So the sums do not overlap the plan
/// that fills them: they follow the vote in which every rank says that it has got through.
class GpuSums {
 public:
  /// All ranks call it, on any device. It is null on all unless each has a GPU of its own and the
  /// library. `likes` give the types and shapes.
  static std::unique_ptr<GpuSums> link(comm::World& world, Runtime& runtime,
                                       const std::vector<TensorView>& likes);

  GpuSums(comm::World& world, plan::DeviceMemory& memory, std::unique_ptr<plan::DeviceLink> link,
          const std::vector<TensorView>& likes);

  /// This rank's term, and after `reduce` the sum.
  const Tensor& tensor(size_t i) const { return tensors_[i]; }
  Tensor download(size_t i) const;
  /// A tensor that is not `filled` counts as zeros.
  void reduce(const std::vector<bool>& filled);

 private:
  /// All tensors of one type.
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  comm::World& world_;
  plan::DeviceMemory& memory_;
  std::map<DType, Block> blocks_;
  std::vector<Tensor> tensors_;
  std::unique_ptr<plan::DeviceLink> link_;
};

}  // namespace regrad
