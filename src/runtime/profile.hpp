#pragma once

#include <vector>

#include "plan/backend.hpp"
#include "regrad/patterns.hpp"

namespace regrad {

/// Times the steps of a plan, and describes them in the user's terms. It must outlive the
/// executable's runs.
class Profile {
 public:
  Profile(const plan::Plan& plan, plan::Executable& executable);

  /// Appends the steps that have run.
  void addTo(std::vector<KernelReport>& kernels) const;

 private:
  struct Entry {
    std::vector<KernelReport> kernels;
    std::shared_ptr<const plan::Slabs> slabs;
    const std::vector<double>* parts = nullptr;  ///< the times of its kernels, in one slab or trip
  };

  std::vector<Entry> entries_;  ///< one for each step
  std::vector<double> seconds_;
};

}  // namespace regrad
