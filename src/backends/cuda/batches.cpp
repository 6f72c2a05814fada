#include "backends/cuda/batches.hpp"

#include <unordered_map>

namespace regrad::backends::cuda {
namespace {

// A kernel takes 4 KB of arguments.
constexpr size_t kBatchWords = 500;

/// The most jobs like this one that a launch holds.
size_t roomFor(const Job& job) {
  const auto isWord = [](const Argument& argument) { return argument.words.size() == 1; };
  return std::ranges::all_of(job.arguments, isWord) ? kBatchWords / (1 + job.arguments.size()) : 0;
}

class Batcher {
 public:
  Batcher(const std::vector<const Job*>& jobs, std::span<const std::vector<Access>> accesses)
      : jobs_(jobs), earlier_(dependenciesOf(accesses)), entries_(jobs.size()) {
    for (int64_t i = 0; i < std::ssize(jobs); ++i) {
      for (const int64_t other : earlier_[i]) entries_[other].later.push_back(i);
      entries_[i].missing = earlier_[i].size();
      if (jobs[i] == nullptr) continue;
      std::string text = jobs[i]->body;
      for (const Argument& argument : jobs[i]->arguments) text += argument.type + ",";
      entries_[i].alike = &ready_[text];
      if (earlier_[i].empty()) entries_[i].alike->insert(i);
    }
  }

  std::vector<Ints> run() {
    for (const bool takesJobs : {false, true}) {
      for (int64_t i = 0; i < std::ssize(jobs_); ++i) {
        if (takesJobs || jobs_[i] == nullptr)
          std::ranges::for_each(neededFor(i), [&](int64_t next) { issue(next); });
      }
    }
    return std::move(batches_);
  }

 private:
  struct Entry {
    Ints later;
    size_t missing = 0;  ///< of those that it must follow
    std::set<int64_t>* alike = nullptr;
    bool isIssued = false;
  };

  /// With itself, and the earliest first.
  std::set<int64_t> neededFor(int64_t last) const {
    std::set<int64_t> needed;
    for (Ints open = {last}; !open.empty();) {
      const int64_t i = open.back();
      open.pop_back();
      if (!entries_[i].isIssued && needed.insert(i).second)
        open.insert(open.end(), earlier_[i].begin(), earlier_[i].end());
    }
    return needed;
  }

  void issue(int64_t first) {
    if (entries_[first].isIssued) return;
    Ints& batch = batches_.emplace_back(Ints{first});
    if (std::set<int64_t>* alike = entries_[first].alike) {
      alike->erase(first);
      for (const size_t room = roomFor(*jobs_[first]); batch.size() < room && !alike->empty();)
        batch.push_back(alike->extract(alike->begin()).value());
    }
    for (const int64_t i : batch) {
      entries_[i].isIssued = true;
      for (const int64_t next : entries_[i].later) {
        Entry& entry = entries_[next];
        if (--entry.missing == 0 && entry.alike != nullptr) entry.alike->insert(next);
      }
    }
  }

  const std::vector<const Job*>& jobs_;
  std::vector<Ints> earlier_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::set<int64_t>> ready_;  ///< by their text
  std::vector<Ints> batches_;
};

}  // namespace

std::vector<Ints> inBatches(const std::vector<const Job*>& jobs,
                            std::span<const std::vector<Access>> accesses) {
  return Batcher(jobs, accesses).run();
}

// The list is as device/threads.cuh's Job reads it.
void addBatch(Work& work, const std::vector<const Job*>& jobs) {
  const Job& first = *jobs[0];
  if (jobs.size() == 1) {
    work.add(first);
    return work.launchJobs();
  }
  Argument list(fmt::format("List<{}>", kBatchWords), {});
  int64_t blocks = 0;
  for (const Job* job : jobs) {
    list.words.push_back(blocks += ceilDiv(job->threads, kBlock));
    for (const Argument& argument : job->arguments) {
      for (const auto& [word, address] : argument.addresses)
        list.addresses.emplace_back(list.words.size(), address);
      list.words.push_back(argument.words[0]);
    }
  }
  list.words.resize(kBatchWords);
  std::string body = fmt::format("const Job job(a0, {});\nconst i64 block = job.block;\n{{\n",
                                 1 + first.arguments.size());
  for (size_t i = 0; i < first.arguments.size(); ++i)
    body += fmt::format("const auto a{} = job.at<{}>({});\n", i, first.arguments[i].type, i + 1);
  work.launch("all_" + first.name, "scalars", body + first.body + "}\n", {list}, blocks * kBlock);
}

}  // namespace regrad::backends::cuda
