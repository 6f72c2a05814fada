#include "backends/cpu/slabs.hpp"

#include <exception>
#include <mutex>

#include "base/memory.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/real.hpp"
#include "kernels/tasks.hpp"

namespace regrad::backends {
namespace {

using plan::Slabs;

size_t aligned(size_t bytes) { return roundUp(static_cast<int64_t>(bytes), kAlignment); }

/// The scratch holds a frame for each worker or team, the packed weights, and each slab's part of
/// each total. A frame is the memory of a form's run, and then the pointers to its inputs and
/// results.
class SlabKernel {
 public:
  SlabKernel(std::shared_ptr<const Slabs> slabs, std::vector<Schedule> forms,
             std::vector<SharedPacking> packings, const ThreadPool& pool)
      : slabs_(std::move(slabs)),
        forms_(std::move(forms)),
        packings_(std::move(packings)),
        count_(std::ssize(slabs_->slabs)),
        inTeams_(pool.teamSize(count_) > 1) {
    const Slabs::Slab& first = slabs_->slabs[0];
    for (const Schedule& form : forms_) runBytes_ = std::max(runBytes_, form.bytes());
    for (const SharedPacking& packing : packings_)
      packingBytes_ = std::max(packingBytes_, spacedOut(packing.prepacked.pack.scratchBytes));
    const size_t pointers = first.inputs.size() + packings_.size() + first.outputs.size();
    frameBytes_ = spacedOut(runBytes_ + pointers * sizeof(void*));
    bytes_ = std::max<size_t>(frameBytes_ * (inTeams_ ? count_ : pool.size()),
                              packingBytes_ * pool.size());
    for (const SharedPacking& packing : packings_) {
      packedAt_.push_back(bytes_);
      bytes_ += aligned(packing.prepacked.packedBytes);
    }
    parts_.resize(first.outputs.size());
    for (const Slabs::Total& total : slabs_->totals) {
      for (size_t i = 0; i < (total.weights.empty() ? 1 : 2); ++i) {
        parts_[total.output + i] = {bytes_, aligned(bytesOf(total.dtype, total.size))};
        bytes_ += count_ * parts_[total.output].stride;
      }
    }
  }

  size_t scratchBytes() const { return bytes_; }

  void run(const Call& call) const {
    call.pool.run(std::ssize(packings_), [&](int64_t i, int worker) {
      const SharedPacking& packing = packings_[i];
      const void* start = packing.constant ? packing.constant : call.inputs[packing.source];
      const void* weight = static_cast<const std::byte*>(start) + packing.offset;
      void* packed = call.scratch + packedAt_[i];
      ThreadPool alone(1);
      packing.prepacked.pack.run({&weight, &packed, call.scratch + worker * packingBytes_, alone});
    });
    // Of several errors the first slab's is thrown, whatever the threads.
    std::mutex mutex;
    std::exception_ptr error;
    int64_t failed = count_;
    const auto attempt = [&](int64_t slab, int64_t frame, ThreadPool& pool) {
      try {
        runSlab(call, slab, frame, pool);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (slab < failed) std::tie(failed, error) = std::pair(slab, std::current_exception());
      }
    };
    if (inTeams_) {
      call.pool.runInTeams(count_,
                           [&](int64_t slab, ThreadPool& team) { attempt(slab, slab, team); });
    } else {
      call.pool.run(count_, [&](int64_t slab, int worker) {
        ThreadPool alone(1);
        attempt(slab, worker, alone);
      });
    }
    if (error) std::rethrow_exception(error);
    for (const Slabs::Total& total : slabs_->totals)
      kernels::withReal(total.dtype, [&]<class T>(T) { combine<T>(call, total); });
  }

 private:
  struct Parts {
    size_t start = 0;
    size_t stride = 0;  ///< in bytes; 0 for an output that is no total
  };

  template <class T>
  T* partOf(const Call& call, size_t output, int64_t slab) const {
    return reinterpret_cast<T*>(call.scratch + parts_[output].start + slab * parts_[output].stride);
  }

  void runSlab(const Call& call, int64_t number, int64_t frameNumber, ThreadPool& pool) const {
    const Slabs::Slab& slab = slabs_->slabs[number];
    const std::vector<size_t>& sources = slabs_->forms[slab.form].sources;
    std::byte* frame = call.scratch + frameNumber * frameBytes_;
    const std::span inputs(reinterpret_cast<const void**>(frame + runBytes_),
                           sources.size() + packings_.size());
    const std::span results(reinterpret_cast<void**>(frame + runBytes_) + inputs.size(),
                            parts_.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      inputs[i] = call.in<std::byte>(sources[i]) + slab.inputs[sources[i]];
    }
    for (size_t i = 0; i < packedAt_.size(); ++i)
      inputs[sources.size() + i] = call.scratch + packedAt_[i];
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = call.out<std::byte>(i) + slab.outputs[i];
      if (parts_[i].stride > 0) results[i] = partOf<std::byte>(call, i, number);
    }
    const bool isTimed =
        inTeams_ ? number == count_ / 2 : frameNumber == 0 && slab.form == slabs_->typical();
    const Schedule& form = forms_[slab.form];
    form.run({frame, inputs, results, pool, isTimed ? slabs_->seconds : std::span<double>()}, 0,
             form.steps());
  }

  template <class T>
  void combine(const Call& call, const Slabs::Total& total) const {
    constexpr int64_t kWidth = 64;
    const int64_t slabs = count_ / total.runs, across = ceilDiv(total.size, kWidth);
    const int64_t cost = slabs * kWidth * (total.weights.empty() ? 1 : 8);
    kernels::forRanges(call.pool, total.runs * across, cost, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t run = block / across, at = block % across * kWidth;
        const int64_t width = std::min(kWidth, total.size - at);
        if (total.weights.empty()) {
          kernels::gemm::sumParts(partOf<T>(call, total.output, run * slabs) + at, slabs,
                                  parts_[total.output].stride / sizeof(T),
                                  call.out<T>(total.output) + run * total.size + at, width);
          continue;
        }
        for (int64_t i = at; i < at + width; ++i) mergeMoments<T>(call, total, run, i);
      }
    });
  }

  /// The variance of the whole is the mean of the variances plus the variance of the means.
  template <class T>
  void mergeMoments(const Call& call, const Slabs::Total& total, int64_t run, int64_t i) const {
    const int64_t slabs = count_ / total.runs;
    const double pivot = partOf<T>(call, total.output, run * slabs)[i];
    double count = 0, sum = 0, squares = 0;
    for (int64_t slab = run * slabs; slab < (run + 1) * slabs; ++slab) {
      const auto weight = static_cast<double>(total.weights[slab]);
      const double shift = partOf<T>(call, total.output, slab)[i] - pivot;
      count += weight;
      sum += weight * shift;
      squares += weight * (partOf<T>(call, total.output + 1, slab)[i] + shift * shift);
    }
    const double excess = sum / count;
    call.out<T>(total.output)[run * total.size + i] = static_cast<T>(pivot + excess);
    call.out<T>(total.output + 1)[run * total.size + i] =
        static_cast<T>(std::max(squares / count - excess * excess, 0.0));
  }

  std::shared_ptr<const Slabs> slabs_;
  std::vector<Schedule> forms_;
  std::vector<SharedPacking> packings_;
  std::vector<size_t> packedAt_;
  int64_t count_;
  bool inTeams_;  ///< whether there are several threads for each slab
  size_t runBytes_ = 0, packingBytes_ = 0, frameBytes_ = 0, bytes_ = 0;
  std::vector<Parts> parts_;  ///< for each output
};

}  // namespace

Kernel slabKernel(std::shared_ptr<const Slabs> slabs, std::vector<Schedule> forms,
                  std::vector<SharedPacking> packings, const ThreadPool& pool) {
  const auto kernel = std::make_shared<const SlabKernel>(std::move(slabs), std::move(forms),
                                                         std::move(packings), pool);
  return {[kernel](const Call& call) { kernel->run(call); }, kernel->scratchBytes()};
}

}  // namespace regrad::backends
