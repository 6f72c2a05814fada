#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// A computation for cuDNN's graph interface, which runs the forms that it knows as one kernel.
/// Arithmetic is in float32.
class CudnnGraph {
 public:
  struct Tensor {
    DType dtype;
    Ints sizes, strides;
    Owned descriptor{};
  };

  explicit CudnnGraph(Context& context)
      : dnn_(Cudnn::get()), gpu_(context.gpu), handle_(context.cudnn()) {}

  /// The next of the tensors whose addresses `run` is given. They are aligned to 16 bytes.
  Tensor stored(DType dtype, const Ints& sizes, const Ints& strides);
  /// One that never reaches memory.
  Tensor inner(const Ints& sizes, DType dtype = DType::float32);
  /// One of dense float32 that lies in the workspace.
  Tensor spare(const Ints& sizes);
  Tensor number(float value);

  /// Each of these computes `result`, or else an inner tensor of float32.
  using Result = std::optional<Tensor>;
  Tensor apply(int mode, const std::vector<Tensor>& operands, Result result = {});
  Tensor multiply(const Tensor& a, const Tensor& b, Result result = {});
  /// The int32 position of each element on that axis.
  Tensor index(const Tensor& x, int64_t axis);
  /// Along the last axis.
  Tensor reduce(int mode, const Tensor& x);
  /// The last two axes swapped.
  Tensor transpose(const Tensor& x, DType dtype);

  /// Whether cuDNN has a kernel for it. This compiles the kernel.
  bool build();
  int64_t workspaceBytes() const { return spareBytes_ + workspaceBytes_; }
  /// Gives cuDNN's status.
  int run(const Frame& frame, const std::vector<Address>& addresses, Address workspace) const;

 private:
  struct Attribute {
    int name, type;
    int64_t count;
    const void* values;
  };

  Owned create(int kind) const;
  /// Null, if it `mayFail`, where cuDNN does not support it.
  Owned describe(int kind, const std::vector<Attribute>& attributes, bool mayFail = false) const;
  /// `ids` is its list, or null for an inner one.
  Tensor add(Tensor tensor, Ints* ids);
  Tensor pointwise(std::vector<Attribute> how, const std::vector<Tensor>& operands, Tensor result);
  /// `parts` are descriptors, by the names of their attributes.
  void addOperation(int kind, const std::vector<std::pair<int, Owned>>& parts);

  const Cudnn& dnn_;
  Gpu& gpu_;
  Handle handle_;
  int64_t tensors_ = 0;
  Ints storedIds_, spareIds_, numberIds_;
  Ints spareOffsets_;
  std::vector<float> numbers_;
  std::vector<Handle> operations_;
  std::vector<Owned> kept_;  ///< all that the plan was made from
  Owned plan_;
  int64_t spareBytes_ = 0, workspaceBytes_ = 0;
};

}  // namespace regrad::backends::cuda
