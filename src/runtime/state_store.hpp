#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/backend.hpp"

namespace regrad {

/// Tensors that outlive a run, such as weights. Plans hold their addresses.
///
/// On a device with memory of its own each has a mirror there, and is copied either way only when
/// the other side has changed it. So ask for a tensor anew after each run. The exception is one of
/// at most kWatched bytes that no plan updates: it may be written through a pointer at any time.
class StateStore {
 public:
  static constexpr size_t kWatched = 64;

  /// `memory` is null where plans use the host's.
  explicit StateStore(plan::DeviceMemory* memory) : memory_(memory) {}

  /// To add a tensor, before any plan uses it.
  Tensor& operator[](const std::string& key) { return contains(key) ? at(key) : tensors_[key]; }
  bool contains(const std::string& key) const { return tensors_.contains(key); }
  Tensor& at(const std::string& key);
  const Tensor& at(const std::string& key) const;
  /// For its type and shape: the elements may be out of date.
  const Tensor& like(const std::string& key) const { return tensors_.at(key); }
  void zero(const std::string& key);
  /// Frees the tensors, once no plan will run again.
  void clear() {
    mirrors_.clear();
    tensors_.clear();
  }

  std::map<std::string, Tensor>::const_iterator begin() const;
  std::map<std::string, Tensor>::const_iterator end() const { return tensors_.end(); }

  struct Mirror {
    enum class Newer { neither, host, device };
    Tensor* host = nullptr;
    std::shared_ptr<std::byte> device;
    Newer newer = Newer::host;
    std::vector<std::byte> seen{};  ///< what a watched tensor held when the two last agreed
  };

  /// Null where plans use the tensor itself.
  Mirror* mirrorOf(const std::string& key);
  /// Brings the device's side up to date, as a plan needs before each run.
  void send(Mirror& mirror);

 private:
  void fetch(Mirror& mirror) const;

  plan::DeviceMemory* memory_;
  std::map<std::string, Tensor> tensors_;
  mutable std::map<std::string, Mirror> mirrors_;
};

}  // namespace regrad
