#include "comm/world.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "base/error.hpp"
#include "base/host.hpp"
#include "comm/launcher.hpp"

namespace regrad::comm {
namespace {

using namespace std::chrono_literals;

enum Tag { kMessages, kTensors };

/// MPI counts bytes in an int.
constexpr size_t kMostBytes = size_t{1} << 30;
/// How long a rank that fails stays, in seconds, so that the others can say why they end.
constexpr double kGrace = 3;

/// Paces a loop that polls. MPI moves data only while it is polled.
class Poll {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  }

  void pause(bool inBackground = false) {
    constexpr int kPollsInARow = 4;
    if (++polls_ % kPollsInARow != 0) return;
    const double waited = seconds();
    if (inBackground || waited > 0.1) {
      std::this_thread::sleep_for(250us);
    } else if (waited > 0.002) {
      std::this_thread::sleep_for(20us);
    } else {
      std::this_thread::yield();
    }
  }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  int64_t polls_ = 0;
};

double timeoutInSeconds() {
  constexpr double kDefault = 1800;
  const char* text = std::getenv("REGRAD_MPI_TIMEOUT");
  if (text == nullptr) return kDefault;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  require(seconds > 0 && *end == '\0',
          "REGRAD_MPI_TIMEOUT must be a number of seconds above 0, not '{}'", text);
  return seconds;
}

}  // namespace

World& World::alone() {
  static World world;
  return world;
}

World& World::joined() {
  Mpi::load();
  if (!mayHavePeers()) return alone();
  // It is never destroyed, since it works while the process exits.
  static World* const world = [] {
    std::unique_ptr<World> made(new World);
    made->join();
    return made.release();
  }();
  return *world;
}

int launchedSize() { return mayHavePeers() ? World::joined().size() : 1; }

void World::join() {
  timeout_ = timeoutInSeconds();
  mpi_ = Mpi::start([this] { leave(0); });
  byRank_.resize(size());
  for (int i = 1; i < size(); ++i) peers_.push_back((rank() + i) % size());
  atExit([this](int status) {
    leave(status);
    // MPI_Finalize waits for all ranks, so it is called only once all are known to be on their way.
    if (allLeaveWell_) return mpi_->finalize();
    // A rank that fails ends first, or MPICH's launcher may take this status for the whole job's.
    if (status == 0) std::this_thread::sleep_for(std::chrono::duration<double>(kGrace));
  });
}

void World::leave(int status) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  sayFarewell(fmt::format("rank {} has left the job{}, while the others still need it", rank(),
                          status == 0 ? "" : fmt::format(" with exit status {}", status)),
              status == 0);
  ended_ = "this process has left the job";
  const auto hasLeft = [&](int peer) { return byRank_[peer].farewell.has_value(); };
  for (Poll poll; !std::ranges::all_of(peers_, hasLeft); poll.pause(true)) {
    if (status != 0 && poll.seconds() > kGrace) return;
    collectMessages();
  }
  const auto lingers = [&](int peer) { return byRank_[peer].farewell->lingers; };
  allLeaveWell_ = status == 0 && std::ranges::all_of(peers_, lingers);
}

void World::post(const Message& message) {
  const std::string bytes = message.encode();
  std::unique_lock lock(mutex_);
  checkWhole();
  std::vector<Pending> pending = sendToAll(bytes);
  lock.unlock();
  await([&] {
    const std::optional<int> peer = firstUnfinished(pending);
    if (!peer) return peer;
    const std::optional<Farewell>& farewell = byRank_[*peer].farewell;
    if (farewell && !farewell->lingers) end(farewell->reason);
    return peer;
  });
}

bool World::hasMore(int peer) {
  bool isEmpty = true;
  await([&] {
    isEmpty = byRank_[peer].inbox.empty();
    return isEmpty && !byRank_[peer].farewell ? std::optional(peer) : std::nullopt;
  });
  return !isEmpty;
}

const Message& World::peek(int peer) {
  if (!hasMore(peer)) abandon(byRank_[peer].farewell->reason);
  const std::scoped_lock lock(mutex_);
  return byRank_[peer].inbox.front();
}

Message World::take(int peer) {
  peek(peer);
  const std::scoped_lock lock(mutex_);
  Message message = std::move(byRank_[peer].inbox.front());
  byRank_[peer].inbox.pop_front();
  return message;
}

void World::exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives,
                     const std::atomic<bool>* inBackground) {
  std::vector<Pending> pending;
  std::unique_lock lock(mutex_);
  checkWhole();
  for (const std::vector<Transfer>* list : {&receives, &sends}) {
    for (const auto& [peer, bytes] : *list) {
      for (size_t at = 0; at < bytes.size(); at += kMostBytes) {
        const auto piece = bytes.subspan(at, std::min(kMostBytes, bytes.size() - at));
        pending.push_back({peer, list == &sends ? mpi_->send(piece, peer, kTensors)
                                                : mpi_->receive(piece, peer, kTensors)});
      }
    }
  }
  lock.unlock();
  const auto awaited = [&] {
    const std::optional<int> peer = firstUnfinished(pending);
    if (!peer) ++exchanges_;
    const Farewell* left = peer && byRank_[*peer].farewell ? &*byRank_[*peer].farewell : nullptr;
    if (left != nullptr && left->exchanges <= exchanges_) end(left->reason);
    return peer;
  };
  await(awaited, inBackground);
}

void World::awaitExchange(FunctionRef<bool()> isDone) {
  for (Poll poll;; poll.pause()) {
    const bool isOver = isDone();
    const std::scoped_lock lock(mutex_);
    checkWhole();
    if (isOver) {
      ++exchanges_;
      return;
    }
    collectMessages();
    for (const Peer& peer : byRank_) {
      if (peer.farewell && peer.farewell->exchanges <= exchanges_) end(peer.farewell->reason);
    }
    if (poll.seconds() > timeout_) {
      end(fmt::format(
          "rank {} has waited {} seconds for the other GPUs; if they are only slow, raise "
          "REGRAD_MPI_TIMEOUT",
          rank(), timeout_));
    }
  }
}

void World::await(FunctionRef<std::optional<int>()> awaited,
                  const std::atomic<bool>* inBackground) {
  for (Poll poll;; poll.pause(inBackground != nullptr && *inBackground)) {
    const std::scoped_lock lock(mutex_);
    checkWhole();
    if (mpi_) collectMessages();
    const std::optional<int> peer = awaited();
    if (!peer) return;
    if (poll.seconds() > timeout_) {
      end(
          fmt::format("rank {} has not answered rank {} for {} seconds; if it is only slow, raise "
                      "REGRAD_MPI_TIMEOUT",
                      *peer, rank(), timeout_));
    }
  }
}

void World::abandon(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  checkWhole();
  end(reason);
}

bool World::hasEnded() {
  const std::scoped_lock lock(mutex_);
  return ended_.has_value();
}

void World::requireWhole() {
  const std::scoped_lock lock(mutex_);
  checkWhole();
}

void World::checkWhole() const {
  if (ended_) throw Error(*ended_);
}

void World::collectMessages() {
  while (const std::optional<Mpi::Parcel> parcel = mpi_->collect(kMessages)) {
    Message message = Message::decode(parcel->bytes);
    Peer& peer = byRank_[parcel->sender];
    if (message.kind == Message::Kind::farewell) {
      peer.farewell = {message.text, std::llround(message.numbers[0]), message.numbers[1] != 0};
    } else {
      peer.inbox.push_back(std::move(message));
    }
  }
}

std::optional<int> World::firstUnfinished(std::vector<Pending>& pending) const {
  while (!pending.empty() && mpi_->isDone(pending.back().request)) pending.pop_back();
  return pending.empty() ? std::nullopt : std::optional(pending.back().peer);
}

std::vector<World::Pending> World::sendToAll(const std::string& bytes) {
  std::vector<Pending> pending;
  pending.reserve(peers_.size());
  for (const int peer : peers_) {
    pending.push_back({peer, mpi_->send(std::as_bytes(std::span(bytes)), peer, kMessages)});
  }
  return pending;
}

void World::sayFarewell(const std::string& reason, bool lingers) {
  const std::vector<double> numbers = {static_cast<double>(exchanges_), lingers ? 1.0 : 0.0};
  farewell_ = Message{Message::Kind::farewell, "", reason, numbers}.encode();
  std::vector<Pending> pending = sendToAll(farewell_);
  for (Poll poll; firstUnfinished(pending) && poll.seconds() < kGrace;) poll.pause();
}

// Requests may be left open on memory that is about to be freed, so MPI is never polled again.
void World::end(const std::string& reason) {
  sayFarewell(reason, false);
  ended_ = reason;
  throw Error(reason);
}

}  // namespace regrad::comm
