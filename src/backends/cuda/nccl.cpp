#include "backends/cuda/nccl.hpp"

namespace regrad::backends::cuda {
namespace {

class NcclLink : public plan::DeviceLink {
 public:
  NcclLink(Gpu& gpu, Handle stream) : nccl_(Nccl::get()), gpu_(gpu), stream_(stream) {}

  std::string place() const override { return gpu_.busId(); }

  std::string invite() override {
    nv::ncclUniqueId id{};
    nccl_.makeId(&id);
    return {id.internal, sizeof id.internal};
  }

  // ncclCommDestroy may wait for the other ranks, which need not drop their sessions at this time.
  void join(const std::string& invitation, int rank, int size) override {
    const Gpu::Scope scope(gpu_);
    nv::ncclUniqueId id{};
    invitation.copy(id.internal, sizeof id.internal);
    communicator_ = gpu_.make(nccl_.abort, nccl_.join, size, id, rank);
  }

  void startSum(DType dtype, void* memory, int64_t count) override {
    const Gpu::Scope scope(gpu_);
    nccl_.allReduce(memory, memory, count,
                    dtype == DType::float64 ? nv::ncclFloat64 : nv::ncclFloat32, nv::ncclSum,
                    communicator_.get(), stream_);
  }

  bool isDone() override {
    const Gpu::Scope scope(gpu_);
    int status = 0;
    nccl_.lateStatus(communicator_.get(), &status);
    nccl_.check("ncclAllReduce", status);
    status = Driver::get().askStream.status(stream_);
    if (status == nv::CUDA_ERROR_NOT_READY) return false;
    Driver::get().check("cuStreamQuery", status);
    return true;
  }

 private:
  const Nccl& nccl_;
  Gpu& gpu_;
  Handle stream_;
  Owned communicator_;
};

}  // namespace

std::unique_ptr<plan::DeviceLink> makeNcclLink(Gpu& gpu, Handle stream) {
  return std::make_unique<NcclLink>(gpu, stream);
}

}  // namespace regrad::backends::cuda
