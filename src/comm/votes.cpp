#include "comm/votes.hpp"

#include <algorithm>
#include <exception>

#include "base/error.hpp"

namespace regrad::comm {
namespace {

using Kind = Message::Kind;

/// What a piece of work threw, if anything.
struct Failure {
  explicit Failure(FunctionRef<void()> work) {
    try {
      work();
    } catch (const Error& error) {
      text = error.what();
    } catch (const std::exception& error) {
      text = error.what();
      foreign = std::current_exception();
    }
  }

  std::optional<std::string> text;
  std::exception_ptr foreign;  ///< one of the application's own, which it gets back as it is
};

Message takeVote(World& world, int peer) {
  for (;;) {
    Message message = world.take(peer);
    if (message.kind == Kind::ballot || message.kind == Kind::failure) return message;
  }
}

void throwAnyFailure(const std::vector<Message>& votes) {
  const auto first = std::ranges::find(votes, Kind::failure, &Message::kind);
  if (first == votes.end()) return;
  const auto isSame = [&](const Message& vote) {
    return vote.kind == Kind::failure && vote.text == first->text;
  };
  if (std::ranges::all_of(votes, isSame)) throw Error(first->text);
  fail("rank {}: {}", first - votes.begin(), first->text);
}

/// The line of `text` that holds position `at`.
std::string_view lineAt(std::string_view text, size_t at) {
  const size_t begin = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  const std::string_view line = text.substr(begin, text.find('\n', at) - begin);
  return line.empty() ? "nothing more" : line;
}

}  // namespace

Ballots vote(World& world, const std::string& call, FunctionRef<Ballot()> work) {
  if (world.size() == 1) return {work()};
  Ballot own;
  const Failure failure([&] { own = work(); });
  std::vector<Message> votes(world.size());
  votes[world.rank()] = failure.text ? Message{Kind::failure, call, *failure.text}
                                     : Message{Kind::ballot, call, own.text, own.numbers};
  world.post(votes[world.rank()]);
  for (const int peer : world.peers()) votes[peer] = takeVote(world, peer);

  Ballots ballots;
  for (const Message& other : votes) {
    if (other.subject != votes[0].subject) {
      world.abandon(fmt::format(
          "rank {} is at {}, but rank 0 is at {}; all ranks must make the same calls in one order",
          ballots.size(), other.subject, votes[0].subject));
    }
    ballots.push_back({other.text, other.numbers});
  }
  if (failure.foreign) std::rethrow_exception(failure.foreign);
  throwAnyFailure(votes);
  return ballots;
}

void together(World& world, const std::string& call, FunctionRef<void()> work) {
  vote(world, call, [&] {
    work();
    return Ballot();
  });
}

std::vector<double> sumOf(const Ballots& ballots) {
  std::vector<double> sums;
  for (const Ballot& ballot : ballots) {
    sums.resize(std::max(sums.size(), ballot.numbers.size()));
    for (size_t i = 0; i < ballot.numbers.size(); ++i) sums[i] += ballot.numbers[i];
  }
  return sums;
}

void requireAlike(const Ballots& ballots, std::string_view complaint) {
  const auto first = std::ranges::find_if(ballots, [](const Ballot& b) { return !b.text.empty(); });
  for (auto other = first; other != ballots.end(); ++other) {
    if (other->text.empty() || other->text == first->text) continue;
    const size_t at = std::ranges::mismatch(first->text, other->text).in1 - first->text.begin();
    fail("{}: rank {} has {}, but rank {} has {}", complaint, other - ballots.begin(),
         lineAt(other->text, at), first - ballots.begin(), lineAt(first->text, at));
  }
}

void addUp(World& world, const std::string& label, std::span<double> values) {
  Ballots terms(world.size());
  terms[world.rank()].numbers.assign(values.begin(), values.end());
  world.post({Kind::term, label, "", terms[world.rank()].numbers});
  for (const int peer : world.peers()) {
    while (world.peek(peer).kind == Kind::notice) world.take(peer);
    if (world.peek(peer).kind != Kind::term) continue;
    Message term = world.take(peer);
    if (term.subject == label && term.numbers.size() == values.size())
      terms[peer].numbers = std::move(term.numbers);
  }
  std::ranges::copy(sumOf(terms), values.begin());
}

void onFirstRank(World& world, const std::string& subject, FunctionRef<void()> work) {
  if (world.size() == 1 || (world.rank() == 0 && world.hasEnded())) return work();
  if (world.rank() == 0) {
    const Failure failure(work);
    world.post({Kind::notice, subject, failure.text.value_or("")});
    if (failure.foreign) std::rethrow_exception(failure.foreign);
    if (failure.text) fail("rank 0: {}", *failure.text);
    return;
  }
  // Once rank 0 has gone on to something else, it will not do this any more.
  while (world.hasMore(0) && world.peek(0).kind == Kind::notice) {
    const Message notice = world.take(0);
    if (notice.subject != subject) continue;
    return require(notice.text.empty(), "rank 0: {}", notice.text);
  }
  fail("rank {} was to write {}, but rank 0 alone writes, and it has not; give all ranks one path",
       world.rank(), subject);
}

}  // namespace regrad::comm
