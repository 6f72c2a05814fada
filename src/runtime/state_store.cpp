#include "runtime/state_store.hpp"

#include <algorithm>

#include "base/memory.hpp"

namespace regrad {
namespace {

using Newer = StateStore::Mirror::Newer;

std::span<std::byte> bytesIn(Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.mutable_data()), tensor.nbytes()};
}

bool isWatched(const StateStore::Mirror& mirror) {
  return mirror.host->nbytes() <= StateStore::kWatched;
}

void agree(StateStore::Mirror& mirror) {
  mirror.newer = Newer::neither;
  const std::span<const std::byte> bytes = bytesIn(*mirror.host);
  if (isWatched(mirror)) mirror.seen.assign(bytes.begin(), bytes.end());
}

}  // namespace

const Tensor& StateStore::at(const std::string& key) const {
  if (const auto found = mirrors_.find(key); found != mirrors_.end()) fetch(found->second);
  return tensors_.at(key);
}

Tensor& StateStore::at(const std::string& key) {
  if (const auto found = mirrors_.find(key); found != mirrors_.end()) {
    fetch(found->second);
    if (!isWatched(found->second)) found->second.newer = Newer::host;
  }
  return tensors_.at(key);
}

void StateStore::zero(const std::string& key) {
  const auto found = mirrors_.find(key);
  if (found == mirrors_.end() || isWatched(found->second)) {
    if (found != mirrors_.end()) found->second.newer = Newer::host;
    std::ranges::fill(bytesIn(tensors_.at(key)), std::byte{0});
    return;
  }
  memory_->zero(found->second.device.get(), found->second.host->nbytes());
  found->second.newer = Newer::device;
}

std::map<std::string, Tensor>::const_iterator StateStore::begin() const {
  for (auto& [key, mirror] : mirrors_) fetch(mirror);
  return tensors_.begin();
}

// All tensors that lack a mirror get one in the same block.
StateStore::Mirror* StateStore::mirrorOf(const std::string& key) {
  if (memory_ == nullptr) return nullptr;
  if (!mirrors_.contains(key)) {
    const auto roomFor = [](const Tensor& tensor) { return roundUp(tensor.nbytes(), kAlignment); };
    size_t end = 0;
    for (const auto& [name, tensor] : tensors_)
      end += mirrors_.contains(name) ? 0 : roomFor(tensor);
    const std::shared_ptr<std::byte> block = memory_->allocate(end);
    for (auto& [name, tensor] : tensors_) {
      if (mirrors_.contains(name)) continue;
      end -= roomFor(tensor);
      mirrors_[name] = {&tensor, {block, block.get() + end}};
    }
  }
  return &mirrors_.at(key);
}

void StateStore::send(Mirror& mirror) {
  const std::span<const std::byte> bytes = bytesIn(*mirror.host);
  if (mirror.newer != Newer::host && (!isWatched(mirror) || std::ranges::equal(bytes, mirror.seen)))
    return;
  memory_->upload(mirror.device.get(), bytes.data(), bytes.size());
  agree(mirror);
}

void StateStore::fetch(Mirror& mirror) const {
  if (mirror.newer != Newer::device) return;
  memory_->download(mirror.host->mutable_data(), mirror.device.get(), mirror.host->nbytes());
  agree(mirror);
}

}  // namespace regrad
