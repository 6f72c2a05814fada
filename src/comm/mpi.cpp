#include "comm/mpi.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/system.hpp"

// Declares what it uses of the binary interface of Open MPI 3 to 5, so that building needs no MPI.

namespace regrad::comm {
namespace {

using Handle = void*;

constexpr int kAnySource = -1;
constexpr int kThreadSerialized = 2;

struct Status {
  int source, tag, error, cancelled;
  size_t bytes;
};

const char* libraryName() {
  const char* chosen = std::getenv("REGRAD_MPI_LIBRARY");
  return chosen != nullptr && *chosen != '\0' ? chosen : "libmpi.so.40";
}

/// A function or an object of the library.
class Symbol {
 public:
  explicit Symbol(const char* name) : address_(system::findSymbol(library(), name)) {
    require(address_ != nullptr, "'{}' is not Open MPI: it has no {}", libraryName(), name);
  }

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(address_);
  }

 private:
  static void* library() {
    // Open MPI's plug-ins look its symbols up in the global scope.
    void* handle = system::openLibrary(libraryName(), true);
    require(handle != nullptr,
            "distributed training needs Open MPI, but '{}' cannot be loaded; install it (Debian's "
            "package is openmpi-bin), or set REGRAD_MPI_LIBRARY to the path of its libmpi",
            libraryName());
    return handle;
  }

  void* address_;
};

// MPI ends the job on any error of its own, so nobody reads the codes that these return.
struct Library {
  using Copy = int(Handle, int, void*, void*, void*, int* copies);
  using Delete = int(Handle, int, void* value, void*);

  Handle world = Symbol("ompi_mpi_comm_world");
  Handle self = Symbol("ompi_mpi_comm_self");
  Handle byte = Symbol("ompi_mpi_byte");

  int (*initialized)(int*) = Symbol("MPI_Initialized");
  int (*finalized)(int*) = Symbol("MPI_Finalized");
  int (*initThread)(int*, char***, int, int*) = Symbol("MPI_Init_thread");
  int (*queryThread)(int*) = Symbol("MPI_Query_thread");
  int (*finalize)() = Symbol("MPI_Finalize");
  int (*duplicate)(Handle, Handle*) = Symbol("MPI_Comm_dup");
  int (*rank)(Handle, int*) = Symbol("MPI_Comm_rank");
  int (*size)(Handle, int*) = Symbol("MPI_Comm_size");
  int (*createKey)(Copy*, Delete*, int*, void*) = Symbol("MPI_Comm_create_keyval");
  int (*setAttribute)(Handle, int, void*) = Symbol("MPI_Comm_set_attr");
  int (*isend)(const void*, int, Handle, int, int, Handle, Handle*) = Symbol("MPI_Isend");
  int (*irecv)(void*, int, Handle, int, int, Handle, Handle*) = Symbol("MPI_Irecv");
  int (*recv)(void*, int, Handle, int, int, Handle, Status*) = Symbol("MPI_Recv");
  int (*test)(Handle*, int*, Status*) = Symbol("MPI_Test");
  int (*iprobe)(int, int, Handle, int*, Status*) = Symbol("MPI_Iprobe");
  int (*count)(const Status*, Handle, int*) = Symbol("MPI_Get_count");
};

const Library& mpi() {
  static const Library library;
  return library;
}

int answerOf(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer;
}

/// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, while all of MPI still works.
void callOnFinalize(std::function<void()>& handler) {
  const auto copy = [](Handle, int, void*, void*, void*, int* copies) { return *copies = 0; };
  const auto call = [](Handle, int, void* value, void*) {
    (*static_cast<std::function<void()>*>(value))();
    return 0;
  };
  int key = 0;
  mpi().createKey(copy, call, &key, nullptr);
  mpi().setAttribute(mpi().self, key, &handler);
}

/// The processes that a launcher says it has started; 0 where none says.
int announcedSize() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* text = std::getenv(name))
      return static_cast<int>(std::max(std::strtol(text, nullptr, 10), 1L));
  }
  return 0;
}

}  // namespace

// Open MPI finds its peers through PMIx or PMI, whose servers leave each process its rank, but need
// not leave the count. Slurm's count may be that of another launcher's daemons, so its word for one
// process is taken only where there is no Open MPI to ask.
bool mayHavePeers() {
  const int announced = announcedSize();
  if (announced > 1) return true;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_SIZE") != nullptr) {
    return false;
  }
  if (std::getenv("PMIX_RANK") == nullptr && std::getenv("PMI_RANK") == nullptr) return false;
  return announced == 0 || system::openLibrary(libraryName(), true) != nullptr;
}

void Mpi::load() { mpi(); }

Mpi::Mpi(std::function<void()> onFinalize) : onFinalize_(std::move(onFinalize)) {
  require(answerOf(mpi().finalized) == 0, "the application has already finalized MPI");
  isOurs_ = answerOf(mpi().initialized) == 0;
  int level = 0;
  if (isOurs_) mpi().initThread(nullptr, nullptr, kThreadSerialized, &level);
  require(answerOf(mpi().queryThread) >= kThreadSerialized,
          "MPI must be initialised with at least MPI_THREAD_SERIALIZED");
  mpi().duplicate(mpi().world, &communicator_);
  mpi().rank(communicator_, &rank_);
  mpi().size(communicator_, &size_);
  require(size_ > 1 || announcedSize() <= 1,
          "{} processes were launched, but MPI joined {}; start them with Open MPI's own mpirun, "
          "or with srun --mpi=pmix",
          announcedSize(), size_);
  callOnFinalize(onFinalize_);
}

Mpi::Request Mpi::send(std::span<const std::byte> bytes, int peer, int tag) const {
  Request request = nullptr;
  mpi().isend(bytes.data(), static_cast<int>(bytes.size()), mpi().byte, peer, tag, communicator_,
              &request);
  return request;
}

Mpi::Request Mpi::receive(std::span<std::byte> bytes, int peer, int tag) const {
  Request request = nullptr;
  mpi().irecv(bytes.data(), static_cast<int>(bytes.size()), mpi().byte, peer, tag, communicator_,
              &request);
  return request;
}

bool Mpi::isDone(Request& request) {
  int done = 0;
  Status status{};
  mpi().test(&request, &done, &status);
  return done != 0;
}

std::optional<Mpi::Parcel> Mpi::collect(int tag) const {
  int arrived = 0, length = 0;
  Status status{};
  mpi().iprobe(kAnySource, tag, communicator_, &arrived, &status);
  if (arrived == 0) return std::nullopt;
  mpi().count(&status, mpi().byte, &length);
  Parcel parcel{status.source, std::string(length, '\0')};
  mpi().recv(parcel.bytes.data(), length, mpi().byte, parcel.sender, tag, communicator_, &status);
  return parcel;
}

void Mpi::finalize() const {
  if (isOurs_ && answerOf(mpi().finalized) == 0) mpi().finalize();
}

}  // namespace regrad::comm
