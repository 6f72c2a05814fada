#include "base/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <span>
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

/// The rounds of one task. Others watch `done`, and must not take the line of `begun` with it.
struct Lane {
  alignas(2 * kAlignment) std::atomic<int64_t> begun = 0;
  alignas(2 * kAlignment) std::atomic<int64_t> done = 0;
};

}  // namespace

int availableCores() { return static_cast<int>(std::min<int64_t>(system::cores(), kMostThreads)); }

/// Where one thread posts jobs for others. A job is open while `job_` is odd. A worker counts
/// itself in before it looks at the job, so the poster waits only for those that arrived, never
/// for a sleeper.
class ThreadPool::Board {
 public:
  struct alignas(kAlignment) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  /// With a share for each worker. Nobody may be serving.
  void open(std::span<Share> shares) {
    shares_ = shares;
    job_ = 0;
    arrived_ = 0;
    closed_ = false;
  }

  void close() {
    closed_ = true;
    job_ += 2;
    job_.notify_all();
  }

  /// Numbers the threads that come.
  int arrive() { return arrived_++; }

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

  /// Works on each job until the board is closed.
  void serve(int worker) {
    for (uint32_t seen = 0; !closed_;) {
      if (!spinUntil([&] { return job_ != seen; })) job_.wait(seen);
      seen = job_;
      if (seen % 2 == 0) continue;
      ++working_;
      if (job_ == seen) work(worker);
      if (--working_ == 0) working_.notify_one();
    }
  }

 private:
  void work(int worker) {
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      Share& share = shares_[(worker + turn) % shares_.size()];
      // Looking first leaves the line of a finished share in every cache.
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        if (const int64_t task = share.next++; task < share.end) (*task_)(task, worker);
      }
    }
  }

  alignas(kAlignment) std::atomic<uint32_t> job_ = 0;
  const Task* task_ = nullptr;
  std::atomic<bool> closed_ = false;
  std::span<Share> shares_;
  alignas(kAlignment) std::atomic<int> working_ = 0;
  std::atomic<int> arrived_ = 0;
};

/// The threads of one process.
class ThreadPool::Crew {
 public:
  explicit Crew(int size) : shares_(size), teamShares_(size), teams_(size) {
    board_.open(shares_);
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
    board_.close();
    for (std::thread& thread : threads_) thread.join();
  }

  bool inherited() const { return forkDepth_ != system::forkDepth(); }

  void run(int64_t count, Task task) { board_.run(count, task); }

  /// A team has a task for each of its seats. The first thread to take one leads it, so none ever
  /// waits for a leader that has yet to start.
  void runInTeams(int64_t count, int size, TeamTask task) {
    for (int64_t i = 0; i < count; ++i)
      teams_[i].open(std::span(teamShares_).subspan(i * size, size));
    board_.run(count * size, [&](int64_t seat, int) {
      Board& team = teams_[seat / size];
      if (const int member = team.arrive(); member > 0) return team.serve(member);
      ThreadPool members(team, size);
      task(seat / size, members);
      team.close();
    });
  }

 private:
  void serve(int worker) {
    // Under dlopen a thread's variables are allocated on first use, which must not be in a later
    // run.
    [[maybe_unused]] thread_local volatile int own = 0;
    own = worker;
    ++started_;
    started_.notify_one();
    board_.serve(worker);
  }

  Board board_;
  std::vector<Board::Share> shares_, teamShares_;
  std::vector<Board> teams_;
  std::vector<std::thread> threads_;
  std::atomic<size_t> started_ = 0;
  int forkDepth_ = system::forkDepth();
};

ThreadPool::ThreadPool(int threads) : size_(threads) {
  require(threads >= 1 && threads <= kMostThreads, "threads must be from 1 to {}, not {}",
          kMostThreads, threads);
}

ThreadPool::ThreadPool(Board& team, int size) : size_(size), team_(&team) {}

ThreadPool::~ThreadPool() {
  // The threads of an inherited crew do not exist in this process, and cannot be joined.
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
}

void ThreadPool::run(int64_t count, Task task) {
  if (size_ == 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  team_ != nullptr ? team_->run(count, task) : crew().run(count, task);
}

void ThreadPool::runRounds(int64_t rounds, int64_t count, RoundTask task) {
  constexpr int64_t kMostLanes = 16;  // each reads all the others
  if (count > std::min<int64_t>(size_, kMostLanes)) {
    for (int64_t round = 0; round < rounds; ++round)
      run(count, [&](int64_t i, int worker) { task(round, i, worker); });
    return;
  }
  std::array<Lane, kMostLanes> lanes;
  run(count, [&](int64_t own, int worker) {
    const auto attempt = [&](int64_t round, int64_t i) {
      if (int64_t expected = round; !lanes[i].begun.compare_exchange_strong(expected, round + 1))
        return false;
      task(round, i, worker);
      lanes[i].done.store(round + 1, std::memory_order_release);
      return true;
    };
    // A lane's own thread may be asleep, or this one, later. Whoever waits for it takes its turn.
    std::array<bool, kMostLanes> isAbsent{};
    for (int64_t round = 0; round < rounds; ++round) {
      attempt(round, own);
      for (int64_t i = 0; i < count; ++i) {
        constexpr int kPatience = 64;
        const auto isDone = [&] { return lanes[i].done.load(std::memory_order_acquire) > round; };
        int tries = isAbsent[i] ? kPatience : 0;
        spinUntil([&] { return isDone() || ++tries > kPatience; });
        isAbsent[i] = !isDone() && attempt(round, i);
        while (!spinUntil(isDone)) {
        }
      }
    }
  });
}

int ThreadPool::teamSize(int64_t count) const {
  return static_cast<int>(std::clamp<int64_t>(size_ / std::max<int64_t>(count, 1), 1, size_));
}

void ThreadPool::runInTeams(int64_t count, TeamTask task) {
  crew().runInTeams(count, teamSize(count), task);
}

ThreadPool::Crew& ThreadPool::crew() {
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
  if (!crew_) crew_ = std::make_unique<Crew>(size_);
  return *crew_;
}

}  // namespace regrad
