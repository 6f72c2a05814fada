#include "comm/mpi.hpp"

#include <chrono>
#include <thread>

#include "base/error.hpp"
#include "base/system.hpp"
#include "comm/launcher.hpp"
#include "comm/mpi_abi.hpp"

namespace regrad::comm {
namespace {

/// A function or an object of the library.
struct Symbol {
  void* address;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(address);
  }
};

Symbol symbolNamed(const char* name) {
  void* address = system::findSymbol(mpiLibrary().handle, name);
  require(address != nullptr, "'{}' has no {}", mpiLibrary().name, name);
  return {address};
}

/// The library says which interface it has, whatever its name.
bool isOpenMpi() {
  const MpiLibrary& library = mpiLibrary();
  if (system::findSymbol(library.handle, OpenMpiAbi::kMark) != nullptr) return true;
  require(system::findSymbol(library.handle, MpichAbi::kMark) != nullptr,
          "'{}' has the binary interface of neither Open MPI nor MPICH", library.name);
  return false;
}

int answerOf(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer;
}

template <class Abi>
class MpiOf final : public Mpi {
  using Handle = Abi::Handle;
  using Status = Abi::Status;

 public:
  explicit MpiOf(std::function<void()> onFinalize) : onFinalize_(std::move(onFinalize)) {
    require(answerOf(mpi_.finalized) == 0, "the application has already finalized MPI");
    isOurs_ = answerOf(mpi_.initialized) == 0;
    int level = 0;
    if (isOurs_) mpi_.initThread(nullptr, nullptr, Abi::kThreadSerialized, &level);
    require(answerOf(mpi_.queryThread) >= Abi::kThreadSerialized,
            "MPI must be initialised with at least MPI_THREAD_SERIALIZED");
    mpi_.duplicate(mpi_.world, &communicator_);
    mpi_.rank(communicator_, &rank_);
    mpi_.size(communicator_, &size_);
    require(size_ > 1 || announcedSize() <= 1,
            "{} processes were launched, but '{}' joined {}; start them with that MPI's own mpirun "
            "or with srun's --mpi for it, or set REGRAD_MPI_LIBRARY to the launcher's libmpi",
            announcedSize(), mpiLibrary().name, size_);
    callOnFinalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Request send(std::span<const std::byte> bytes, int peer, int tag) const override {
    Handle request{};
    mpi_.isend(bytes.data(), static_cast<int>(bytes.size()), mpi_.byte, peer, tag, communicator_,
               &request);
    return request;
  }

  Request receive(std::span<std::byte> bytes, int peer, int tag) const override {
    Handle request{};
    mpi_.irecv(bytes.data(), static_cast<int>(bytes.size()), mpi_.byte, peer, tag, communicator_,
               &request);
    return request;
  }

  bool isDone(Request& request) const override {
    int done = 0;
    Status status{};
    mpi_.test(&std::get<Handle>(request), &done, &status);
    return done != 0;
  }

  std::optional<Parcel> collect(int tag) const override {
    int arrived = 0, length = 0;
    Status status{};
    mpi_.iprobe(Abi::kAnySource, tag, communicator_, &arrived, &status);
    if (arrived == 0) return std::nullopt;
    mpi_.count(&status, mpi_.byte, &length);
    Parcel parcel{status.source, std::string(length, '\0')};
    mpi_.recv(parcel.bytes.data(), length, mpi_.byte, parcel.sender, tag, communicator_, &status);
    return parcel;
  }

  void finalize() const override {
    if (!isOurs_ || answerOf(mpi_.finalized) != 0) return;
    // Over TCP, MPICH 4.0 hangs if a rank that is still polling answers a peer's disconnection,
    // since that peer then no longer answers its own. So all get time to stop polling.
    if constexpr (std::is_same_v<Abi, MpichAbi>)
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    mpi_.finalize();
  }

 private:
  /// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, while all of MPI still works.
  void callOnFinalize() {
    const auto copy = [](Handle, int, void*, void*, void*, int* copies) { return *copies = 0; };
    const auto call = [](Handle, int, void* value, void*) {
      (*static_cast<std::function<void()>*>(value))();
      return 0;
    };
    int key = 0;
    mpi_.createKey(copy, call, &key, nullptr);
    mpi_.setAttribute(mpi_.self, key, &onFinalize_);
  }

  MpiCalls<Abi, symbolNamed> mpi_;
  std::function<void()> onFinalize_;
  bool isOurs_ = false;
  Handle communicator_{};
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

void Mpi::load() { isOpenMpi(); }

std::unique_ptr<Mpi> Mpi::start(std::function<void()> onFinalize) {
  if (isOpenMpi()) return std::make_unique<MpiOf<OpenMpiAbi>>(std::move(onFinalize));
  return std::make_unique<MpiOf<MpichAbi>>(std::move(onFinalize));
}

}  // namespace regrad::comm
