// Ranks trade their terms as files, in a folder under FAKE_CUDA_LINKS whose name is the unique id.

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "machine.hpp"

using namespace fake;

namespace {

namespace fs = std::filesystem;

constexpr int kSystemError = 2, kFloat32 = 7, kFloat64 = 8;

struct UniqueId {
  char name[128];
};

struct Communicator : Object {
  fs::path termOf(int sum, int owner) const { return folder / fmt::format("{}.{}", sum, owner); }

  fs::path folder;
  int rank = 0, size = 0, sums = 0;
  Handle stream = nullptr;
};

/// Whether all terms are there yet.
template <class T>
bool addUp(const Communicator& ranks, int sum, void* result, size_t count) {
  for (int rank = 0; rank < ranks.size; ++rank) {
    if (!fs::exists(ranks.termOf(sum, rank))) return false;
  }
  std::vector<T> total(count), term(count);
  for (int rank = 0; rank < ranks.size; ++rank) {
    const fs::path path = ranks.termOf(sum, rank);
    require(fs::file_size(path) == count * sizeof(T), "the ranks sum different amounts");
    std::ifstream(path).read(reinterpret_cast<char*>(term.data()), count * sizeof(T));
    for (size_t i = 0; i < count; ++i) total[i] += term[i];
  }
  std::memcpy(reach(result, count * sizeof(T), sizeof(T)), total.data(), count * sizeof(T));
  return true;
}

}  // namespace

EXPORTED const char* ncclGetErrorString(int status) { return describe(status); }

EXPORTED int ncclGetUniqueId(UniqueId* id) {
  static int made = 0;
  *id = {};
  return fmt::format("{}-{}", getpid(), ++made).copy(id->name, sizeof id->name - 1), 0;
}

EXPORTED int ncclCommInitRank(Handle* handle, int size, UniqueId id, int rank) {
  return inContext([&] {
    const char* root = std::getenv("FAKE_CUDA_LINKS");
    require(root != nullptr && id.name[0] != 0 && rank < size, "a communicator is ill defined");
    auto& ranks = create<Communicator>(handle);
    ranks.folder = fs::path(root) / id.name;
    ranks.rank = rank;
    ranks.size = size;
    fs::create_directories(ranks.folder);
  });
}

EXPORTED int ncclCommAbort(Handle handle) {
  inContext([&] {
    Handle stream = objectAt<Communicator>(handle).stream;
    if (stream != nullptr) objectAt<Stream>(stream).awaited.clear();
  });
  return destroy<Communicator>(handle);
}

EXPORTED int ncclCommGetAsyncError(Handle /*handle*/, int* status) {
  return guarded([&] { return *status = figure("cut links") != 0 ? kSystemError : 0, 0; });
}

EXPORTED int ncclAllReduce(const void* term, void* result, size_t count, int type, int operation,
                           Handle handle, Handle queue) {
  return inContext([&] {
    require((type == kFloat32 || type == kFloat64) && operation == 0, "the double adds floats");
    auto& ranks = objectAt<Communicator>(handle);
    auto& stream = objectAt<Stream>(ranks.stream = queue);
    if (stream.awaited.empty()) stream.finish();
    const size_t bytes = count * (type == kFloat32 ? 4 : 8);
    const int sum = ranks.sums++;
    figure("reduced") += bytes;
    if (figure("cut links") == 0) {
      const fs::path unfinished = ranks.termOf(-1, ranks.rank);
      std::ofstream(unfinished).write(reach(term, bytes), bytes);
      fs::rename(unfinished, ranks.termOf(sum, ranks.rank));
    }
    stream.awaited.emplace_back([=, &ranks] {
      return (type == kFloat32 ? addUp<float> : addUp<double>)(ranks, sum, result, count);
    });
  });
}
