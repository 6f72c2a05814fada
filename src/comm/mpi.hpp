#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>

namespace regrad::comm {

/// The few calls of MPI that the ranks need, on a communicator of their own. The library is loaded
/// on first use. One thread at a time may call.
class Mpi {
 public:
  /// Open MPI's or MPICH's.
  using Request = std::variant<void*, int>;
  struct Parcel {
    int sender;
    std::string bytes;
  };

  /// Throws an Error that says how to get the library, where it is missing.
  static void load();
  /// Initialises MPI, unless the application has. `onFinalize` runs as MPI_Finalize begins.
  static std::unique_ptr<Mpi> start(std::function<void()> onFinalize);

  Mpi() = default;
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  virtual ~Mpi() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Neither waits. The bytes, fewer than 2^31, are in use until the request is done.
  virtual Request send(std::span<const std::byte> bytes, int peer, int tag) const = 0;
  virtual Request receive(std::span<std::byte> bytes, int peer, int tag) const = 0;
  virtual bool isDone(Request& request) const = 0;
  /// A message of any length from any rank, if one has arrived.
  virtual std::optional<Parcel> collect(int tag) const = 0;

  /// Leaves MPI to the application if that initialised it.
  virtual void finalize() const = 0;
};

}  // namespace regrad::comm
