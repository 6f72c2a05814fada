#include "base/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/ints.hpp"
#include "base/memory.hpp"
#include "base/system.hpp"

namespace regrad {
namespace {

constexpr int kMostThreads = 1024;
// Long enough to bridge the serial stretches of a step, and the gap between two steps.
constexpr std::chrono::microseconds kSpinTime{1000};

/// Spins until `ready`, or for kSpinTime. It yields now and then, in case the thread that it waits
/// for needs this core.
template <class Ready>
bool spinUntil(Ready ready) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

int availableCores() { return static_cast<int>(std::min<int64_t>(system::cores(), kMostThreads)); }

/// The threads of one process. A job is open while `job_` is odd. A worker counts itself in before
/// it looks at the job, so the caller waits only for those that arrived, never for a sleeper.
class ThreadPool::Crew {
 public:
  explicit Crew(int size) : shares_(size) {
    try {
      for (int worker = 1; worker < size; ++worker) {
        threads_.emplace_back([this, worker] { serve(worker); });
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The threads that did start take over the shares of those that did not.
    }
    for (size_t seen = started_; seen < threads_.size(); seen = started_) started_.wait(seen);
  }

  ~Crew() {
    stopping_ = true;
    job_ += 2;
    job_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  bool inherited() const { return forkDepth_ != system::forkDepth(); }

  void run(int64_t count, Task task) {
    const int64_t size = std::ssize(shares_);
    for (int64_t worker = 0; worker < size; ++worker) {
      shares_[worker].next.store(ceilDiv(count * worker, size), std::memory_order_relaxed);
      shares_[worker].end = ceilDiv(count * (worker + 1), size);
    }
    task_ = &task;
    ++job_;
    job_.notify_all();
    work(0);
    ++job_;
    while (!spinUntil([this] { return working_ == 0; })) {
      if (const int seen = working_; seen != 0) working_.wait(seen);
    }
  }

 private:
  struct alignas(kAlignment) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void work(int worker) {
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      Share& share = shares_[(worker + turn) % shares_.size()];
      for (int64_t task = share.next++; task < share.end; task = share.next++) {
        (*task_)(task, worker);
      }
    }
  }

  void serve(int worker) {
    // Under dlopen a thread's variables are allocated on first use, which must not be in a later
    // run.
    [[maybe_unused]] thread_local volatile int own = 0;
    own = worker;
    ++started_;
    started_.notify_one();
    for (uint32_t seen = 0; !stopping_;) {
      if (!spinUntil([&] { return job_ != seen; })) job_.wait(seen);
      seen = job_;
      if (seen % 2 == 0) continue;
      ++working_;
      if (job_ == seen) work(worker);
      if (--working_ == 0) working_.notify_one();
    }
  }

  alignas(kAlignment) std::atomic<uint32_t> job_ = 0;
  const Task* task_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<size_t> started_ = 0;
  int forkDepth_ = system::forkDepth();
  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  alignas(kAlignment) std::atomic<int> working_ = 0;
};

ThreadPool::ThreadPool(int threads) : size_(threads) {
  require(threads >= 1 && threads <= kMostThreads, "threads must be from 1 to {}, not {}",
          kMostThreads, threads);
}

ThreadPool::~ThreadPool() {
  // The threads of an inherited crew do not exist in this process, and cannot be joined.
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
}

void ThreadPool::run(int64_t count, Task task) {
  if (size_ == 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
  if (!crew_) crew_ = std::make_unique<Crew>(size_);
  crew_->run(count, task);
}

}  // namespace regrad
