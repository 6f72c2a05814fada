#include "fit/training_job.hpp"

#include <cmath>
#include <cstring>

#include "comm/votes.hpp"

namespace regrad {
namespace {

constexpr const char* kHistory = "fit:history:";
/// In the history, for an epoch that lacks a metric which others have.
constexpr double kUnmeasured = -HUGE_VAL;

constexpr std::pair<const char*, int64_t RunRecord::*> kRunCounts[] = {
    {"fit:pass", &RunRecord::pass},   {"fit:epochs", &RunRecord::epochs},
    {"fit:rows", &RunRecord::rows},   {"fit:batch_size", &RunRecord::batchSize},
    {"fit:batch", &RunRecord::batch}, {"fit:steps", &RunRecord::steps},
};

Tensors tensorsOf(const RunRecord& record) {
  Tensors tensors;
  for (const auto& [name, count] : kRunCounts) tensors[name] = scalarOf(record.*count);
  tensors["fit:over"] = scalarOf<uint8_t>(record.isOver ? 1 : 0);
  if (const std::optional<DataMarks>& m = record.marks) {
    tensors["fit:data"] =
        vectorOf<uint64_t>({m->whole, m->firstBatch, m->firstPass, m->secondPass});
  }
  tensors["fit:tally"] = vectorOf(record.tally);
  if (!record.sums.isEmpty()) tensors["fit:sums"] = vectorOf(record.sums.packed());
  if (const std::string& name = record.monitor; !name.empty())
    tensors["fit:monitor"] = vectorOf<uint8_t>({name.begin(), name.end()});
  tensors["fit:ends"] = vectorOf(record.ends);
  tensors["fit:curve"] = vectorOf(record.curve);
  std::map<std::string, std::vector<double>> columns;
  for (size_t epoch = 0; epoch < record.history.size(); ++epoch) {
    for (const auto& [name, value] : record.history[epoch]) {
      columns.try_emplace(name, record.history.size(), kUnmeasured).first->second[epoch] = value;
    }
  }
  for (const auto& [name, column] : columns) tensors[kHistory + name] = vectorOf(column);
  return tensors;
}

RunRecord readRecord(StoredFile& reader) {
  RunRecord record;
  if (!reader.nameUnder("fit:")) return record;
  for (const auto& [name, count] : kRunCounts) record.*count = reader.count(name);
  record.hasCheckpoint = true;
  record.isOver = reader.scalar<uint8_t>("fit:over") != 0;
  if (reader.has("fit:data")) {
    const std::vector<uint64_t> marks = reader.list<uint64_t>("fit:data", Ints{4});
    record.marks = {marks[0], marks[1], marks[2], marks[3]};
  }
  record.tally = reader.list<double>("fit:tally");
  if (reader.has("fit:sums")) record.sums = MetricSums(reader.list<double>("fit:sums"));
  if (reader.has("fit:monitor"))
    std::ranges::copy(reader.list<uint8_t>("fit:monitor"), std::back_inserter(record.monitor));
  record.ends = reader.list<int64_t>("fit:ends");
  record.curve = reader.list<double>("fit:curve", Ints{ceilDiv(record.steps, record.stride())});
  std::vector<Metrics> history(record.ends.size());
  while (const std::optional<std::string> name = reader.nameUnder(kHistory)) {
    const std::vector<double> column = reader.list<double>(*name, Ints{std::ssize(record.ends)});
    for (size_t epoch = 0; epoch < column.size(); ++epoch) {
      if (column[epoch] == kUnmeasured) continue;
      history[epoch][name->substr(std::strlen(kHistory))] = column[epoch];
    }
  }
  for (Metrics& metrics : history) {
    if (!metrics.contains("loss")) reader.refuse("an epoch of its history has no loss");
    record.addToHistory(std::move(metrics));
  }
  return record;
}

/// A file that was made on text is read into the model that this text needed.
template <class Read>
Checkpoint readWithItsModel(const Trainer& trainer, const std::filesystem::path& path,
                            const Read& read) {
  std::shared_ptr<TrainingState> state;
  comm::together(trainer.state().world, "the loading of a file", [&] {
    if (const std::optional<Task> task = taskStoredIn(path))
      state = trainer.stateForText(task->preprocessing, task->classes);
  });
  Checkpoint contents = read(state ? *state : trainer.state(), path);
  if (!contents.state) contents.state = state;
  return contents;
}

}  // namespace

TrainingJob::TrainingJob(const Model& model, const TrainingOptions& options, comm::World& world)
    : trainer(model, options, world) {
  modelFiles.reads(model);
}

detail::FileUses TrainingJob::files() const {
  detail::FileUses uses = modelFiles;
  for (const std::filesystem::path& path : dataFiles) uses.reads("the data", path);
  return uses;
}

void TrainingJob::requireSpare(const std::string& role, const std::filesystem::path& path) const {
  detail::FileUses uses = files();
  uses.writes(role, path);
  uses.check();
}

void TrainingJob::saveCheckpoint(const std::filesystem::path& path) const {
  regrad::saveCheckpoint(trainer.state(), trainer.task(), path, tensorsOf(record), record.best);
}

std::pair<Checkpoint, RunRecord> TrainingJob::readCheckpoint(
    const std::filesystem::path& path) const {
  Checkpoint checkpoint = readWithItsModel(trainer, path, regrad::readCheckpoint);
  RunRecord run = readRecord(checkpoint.run);
  checkpoint.run.finish();
  run.best = std::move(checkpoint.best);
  return {std::move(checkpoint), std::move(run)};
}

Checkpoint TrainingJob::readAdapter(const std::filesystem::path& path) const {
  return readWithItsModel(trainer, path, regrad::readAdapter);
}

void TrainingJob::restore(std::pair<Checkpoint, RunRecord> stored) {
  trainer.restore(stored.first);
  record = std::move(stored.second);
}

}  // namespace regrad
