#pragma once

#include <cstdint>
#include <memory>

#include "base/function_ref.hpp"

namespace regrad {

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int availableCores();

/// Workers that spin briefly between jobs and then sleep. The calling thread is worker 0.
/// After a fork, the child starts workers of its own. One thread at a time may call `run`.
class ThreadPool {
 public:
  using Task = FunctionRef<void(int64_t task, int worker)>;
  using RoundTask = FunctionRef<void(int64_t round, int64_t task, int worker)>;
  using TeamTask = FunctionRef<void(int64_t task, ThreadPool& team)>;

  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Runs tasks 0 to count - 1 and waits for them. Each worker begins on a contiguous share, so
  /// that successive jobs find their data in the same core's cache, and then helps the others.
  /// A task must not throw, nor call `run`.
  void run(int64_t count, Task task);

  /// Runs the same tasks in round after round, each round after all of the one before. Between two
  /// rounds a thread waits for one write of each other thread, which is quicker than a new job.
  void runRounds(int64_t rounds, int64_t count, RoundTask task);

  /// The threads that each of so many tasks can have, if they all run at once.
  int teamSize(int64_t count) const;
  /// Runs tasks that are too few to occupy the workers. Each gets a pool of teamSize(count), on
  /// which it may call `run`. There must be no more tasks than threads.
  void runInTeams(int64_t count, TeamTask task);

 private:
  class Board;
  class Crew;

  ThreadPool(Board& team, int size);
  Crew& crew();

  int size_;
  Board* team_ = nullptr;  ///< of a pool whose threads are another's
  std::unique_ptr<Crew> crew_;
};

}  // namespace regrad
