#include "trainer/distributed/gpu_sums.hpp"

#include <set>

#include "base/host.hpp"
#include "base/memory.hpp"
#include "comm/votes.hpp"

namespace regrad {
namespace {

constexpr const char* kCall = "a new TrainingSession";

/// Why the ranks cannot be linked, if so. Each offer is the place of a GPU, and has a number; or
/// else it is a reason.
std::optional<std::string> obstacleIn(const comm::Ballots& offers) {
  std::set<std::string> places;
  for (const auto& [text, numbers] : offers) {
    const size_t rank = places.size();
    if (numbers.empty()) return fmt::format("rank {}: {}", rank, text);
    if (!places.insert(text).second) return fmt::format("rank {} shares its GPU", rank);
  }
  return std::nullopt;
}

}  // namespace

std::unique_ptr<GpuSums> GpuSums::link(comm::World& world, Runtime& runtime,
                                       const std::vector<TensorView>& likes) {
  plan::DeviceMemory* memory = runtime.backend->memory();
  std::unique_ptr<plan::DeviceLink> link;
  const comm::Ballots offers = comm::vote(world, kCall, [&] {
    if (memory == nullptr) return comm::Ballot{"it has no GPU"};
    try {
      link = memory->link();
    } catch (const Error& error) {
      return comm::Ballot{error.what()};
    }
    return comm::Ballot{hostName() + " " + link->place(), {1}};
  });
  if (const std::optional<std::string> obstacle = obstacleIn(offers)) {
    if (memory != nullptr)
      runtime.warn("gradients are summed through the host, not by NCCL; " + *obstacle);
    return nullptr;
  }

  // Joining waits for all ranks, so what else can fail comes before it.
  std::unique_ptr<GpuSums> sums;
  const comm::Ballots invitations = comm::vote(world, kCall, [&] {
    sums = std::make_unique<GpuSums>(world, *memory, std::move(link), likes);
    return comm::Ballot{world.rank() == 0 ? sums->link_->invite() : ""};
  });
  comm::together(world, kCall,
                 [&] { sums->link_->join(invitations[0].text, world.rank(), world.size()); });
  return sums;
}

GpuSums::GpuSums(comm::World& world, plan::DeviceMemory& memory,
                 std::unique_ptr<plan::DeviceLink> link, const std::vector<TensorView>& likes)
    : world_(world), memory_(memory), link_(std::move(link)) {
  std::vector<size_t> offsets;
  for (const TensorView& like : likes) {
    offsets.push_back(blocks_[like.dtype()].bytes);
    blocks_[like.dtype()].bytes += roundUp(like.nbytes(), kAlignment);
  }
  for (auto& [dtype, block] : blocks_) {
    block.memory = memory.allocate(block.bytes);
    memory.zero(block.memory.get(), block.bytes);
  }
  for (const TensorView& like : likes) {
    const std::byte* place = blocks_.at(like.dtype()).memory.get() + offsets[tensors_.size()];
    tensors_.emplace_back(TensorView::on_gpu(memory.gpu(), like.dtype(), place, like.shape()),
                          nullptr);
  }
}

Tensor GpuSums::download(size_t i) const {
  Tensor copy(tensors_[i].dtype(), tensors_[i].shape());
  memory_.download(copy.mutable_data(), tensors_[i].address(), copy.nbytes());
  return copy;
}

void GpuSums::reduce(const std::vector<bool>& filled) {
  try {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (!filled[i]) memory_.zero(const_cast<void*>(tensors_[i].address()), tensors_[i].nbytes());
    }
    for (const auto& [dtype, block] : blocks_) {
      link_->startSum(dtype, block.memory.get(),
                      static_cast<int64_t>(block.bytes) / bytesOf(dtype));
    }
    world_.awaitExchange([&] { return link_->isDone(); });
  } catch (const Error& error) {
    link_.reset();  // which frees the GPU from the sums that will never end
    world_.abandon(fmt::format("rank {}: {}", world_.rank(), error.what()));
  }
}

}  // namespace regrad
