#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace regrad::comm {

/// Whether a launcher may have started other processes with this one, so that MPI must be asked.
bool mayHavePeers();

/// The few calls of Open MPI that the ranks need, on a communicator of their own. The library is
/// loaded on first use. One thread at a time may call.
class Mpi {
 public:
  using Request = void*;
  struct Parcel {
    int sender;
    std::string bytes;
  };

  /// Throws an Error that says how to get the library, where it is missing.
  static void load();

  /// Initialises MPI, unless the application has. `onFinalize` runs as MPI_Finalize begins.
  explicit Mpi(std::function<void()> onFinalize);
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Neither waits. The bytes, fewer than 2^31, are in use until the request is done.
  Request send(std::span<const std::byte> bytes, int peer, int tag) const;
  Request receive(std::span<std::byte> bytes, int peer, int tag) const;
  static bool isDone(Request& request);
  /// A message of any length from any rank, if one has arrived.
  std::optional<Parcel> collect(int tag) const;

  /// Leaves MPI to the application if that initialised it.
  void finalize() const;

 private:
  std::function<void()> onFinalize_;
  bool isOurs_ = false;
  void* communicator_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace regrad::comm
