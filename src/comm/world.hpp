#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "base/function_ref.hpp"
#include "comm/message.hpp"
#include "comm/mpi.hpp"

namespace regrad::comm {

/// The processes of a job. No call waits for ever: a rank that exits says so, and one that falls
/// silent is given up on. Either ends the world, after which every call throws the same Error.
///
/// One thread may handle messages while another exchanges tensors.
class World {
 public:
  struct Transfer {
    int peer;
    std::span<std::byte> bytes;
  };

  /// Of this process alone, with no MPI.
  static World& alone();
  /// Of all that the launcher started, which this joins on its first call. Throws without MPI.
  static World& joined();

  int rank() const { return mpi_ ? mpi_->rank() : 0; }
  int size() const { return mpi_ ? mpi_->size() : 1; }
  /// The other ranks, from the next one round, so that not all turn to the same first.
  const std::vector<int>& peers() const { return peers_; }

  /// To all the others.
  void post(const Message& message);
  /// Waits until `peer` has sent a message that has not been taken, or has left.
  bool hasMore(int peer);
  /// The oldest such message, which the peer must not leave without.
  const Message& peek(int peer);
  Message take(int peer);

  /// All ranks make the same exchanges in the same order, and two list what passes between them in
  /// the same order. While `inBackground` holds, it leaves the core to others between polls.
  void exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives,
                const std::atomic<bool>* inBackground = nullptr);
  /// Polls `isDone` through an exchange among all ranks that another library carries.
  void awaitExchange(FunctionRef<bool()> isDone);

  /// Ends the world for all ranks.
  [[noreturn]] void abandon(const std::string& reason);
  bool hasEnded();
  void requireWhole();

 private:
  struct Pending {
    int peer;
    Mpi::Request request;
  };
  struct Farewell {
    std::string reason;
    int64_t exchanges;  ///< those that the rank completed
    bool lingers;       ///< whether it goes on receiving until all have left
  };
  struct Peer {
    std::deque<Message> inbox;
    std::optional<Farewell> farewell;
  };

  World() = default;
  void join();
  void leave(int status);

  /// Polls until `awaited`, which runs under the mutex, names no rank.
  void await(FunctionRef<std::optional<int>()> awaited,
             const std::atomic<bool>* inBackground = nullptr);

  // The caller of these holds the mutex.
  void checkWhole() const;
  void collectMessages();
  std::optional<int> firstUnfinished(std::vector<Pending>& pending) const;
  std::vector<Pending> sendToAll(const std::string& bytes);
  void sayFarewell(const std::string& reason, bool lingers);
  [[noreturn]] void end(const std::string& reason);

  std::unique_ptr<Mpi> mpi_;
  std::vector<int> peers_;
  double timeout_ = 0;  ///< in seconds

  std::mutex mutex_;
  std::vector<Peer> byRank_;
  int64_t exchanges_ = 0;
  bool allLeaveWell_ = false;
  std::optional<std::string> ended_;  ///< why
  std::string farewell_;              ///< which MPI may read until the process is gone
};

/// The size of the joined world. Without a launcher it is 1, and needs no MPI.
int launchedSize();

}  // namespace regrad::comm
