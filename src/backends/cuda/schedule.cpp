#include "backends/cuda/schedule.hpp"

#include "backends/cuda/batches.hpp"
#include "backends/cuda/fused.hpp"
#include "backends/cuda/primitives.hpp"
#include "backends/cuda/rows.hpp"

namespace regrad::backends::cuda {
namespace {

/// The work of one step, or of the few that share a kernel.
struct Piece {
  Work work;
  std::span<const plan::Step> steps;
  bool updates;
  size_t firstScratch, endOfScratch = 0;  ///< among the buffers
  std::shared_ptr<const HostStep> host{};
};

/// Of the first of `steps`, and of any that join it.
Piece pieceOf(Context& context, Tables& tables, std::span<const plan::Step> steps, bool updates) {
  const size_t joined = countStepsOfNorm(steps, tables.buffers);
  Piece piece{
      {context, tables}, steps.first(std::max<size_t>(joined, 1)), updates, tables.buffers.size()};
  const plan::Step& step = steps[0];
  if (joined > 0) {
    addStepsOfNorm(piece.work, piece.steps);
  } else if (step.kind == plan::Step::Kind::copy) {
    addCopy(piece.work, step.outputs[0], step.inputs[0]);
  } else if (step.kind == plan::Step::Kind::fused) {
    addFused(piece.work, step);
  } else if (const Rule* rule = ruleFor(*step.nodes[0])) {
    rule->add(piece.work, step);
  } else {
    const Node& node = *step.nodes[0];
    piece.host = std::make_shared<HostStep>(HostStep{
        node.op().reference(node), std::vector<Array>(step.inputs.begin(), step.inputs.end()),
        std::vector<Array>(step.outputs.begin(), step.outputs.end()), node.origin()});
  }
  piece.endOfScratch = tables.buffers.size();
  return piece;
}

/// Pieces take their scratch from a ring at the end of the arena, which has `spare` bytes more than
/// the largest needs.
void placeScratch(Schedule& schedule, const std::vector<const Piece*>& pieces, size_t spare) {
  const auto layOut = [&](const Piece& piece, size_t at) {
    for (size_t i = piece.firstScratch; i < piece.endOfScratch; ++i) {
      schedule.buffers[i].place = at;
      at += roundUp(schedule.buffers[i].bytes, kBlockAlignment);
    }
    return at;
  };
  const size_t start = schedule.arenaBytes;
  size_t end = start;
  for (const Piece* piece : pieces) end = std::max(end, layOut(*piece, start) + spare);
  for (size_t next = start; const Piece* piece : pieces) {
    next = layOut(*piece, next);
    if (next > end) next = layOut(*piece, start);
    schedule.arenaBytes = std::max(schedule.arenaBytes, next);
  }
}

std::vector<Access> accessesOf(const Piece& piece, const std::vector<plan::Buffer>& buffers) {
  std::vector<Access> accesses;
  for (size_t i = piece.firstScratch; i < piece.endOfScratch; ++i)
    accesses.push_back(accessTo(buffers[i], true));
  for (const plan::Step& step : piece.steps) {
    for (const plan::Placed& at : step.inputs)
      accesses.push_back(accessTo(buffers[at.buffer], false));
    for (const plan::Placed& at : step.outputs)
      accesses.push_back(accessTo(buffers[at.buffer], true));
  }
  return accesses;
}

std::vector<Access> accessesOf(const Job& job, const std::vector<plan::Buffer>& buffers) {
  std::vector<Access> accesses;
  for (const Argument& argument : job.arguments) {
    for (const auto& [word, at] : argument.addresses) {
      if (at.buffer != Address::kFault)
        accesses.push_back(accessTo(buffers[at.buffer], argument.writes));
    }
  }
  return accesses;
}

Segment segmentOf(Schedule& schedule, std::span<Piece> pieces, const plan::Plan& plan) {
  std::vector<Piece*> owners;
  std::vector<const Job*> jobs;
  std::vector<std::vector<Access>> accesses;
  const auto note = [&](Piece& piece, const Job* job) {
    owners.push_back(&piece);
    jobs.push_back(job);
    accesses.push_back(job != nullptr ? accessesOf(*job, schedule.buffers)
                                      : accessesOf(piece, schedule.buffers));
  };
  for (Piece& piece : pieces) {
    if (piece.work.jobs().empty() || !piece.work.isJobs()) {
      piece.work.launchJobs();
      note(piece, nullptr);
    }
    for (const Job& job : piece.work.jobs()) note(piece, &job);
  }

  Segment segment{pieces[0].updates, pieces[0].host};
  for (const Ints& batch : inBatches(jobs, accesses)) {
    Work& own = owners[batch[0]]->work;
    if (jobs[batch[0]] == nullptr) {
      segment.works.push_back(std::move(own));
    } else {
      addBatch(segment.works.emplace_back(own.context(), schedule), permuted(jobs, batch));
    }
    segment.accesses.emplace_back();
    segment.steps.emplace_back();
    for (const int64_t i : batch) {
      std::ranges::copy(accesses[i], std::back_inserter(segment.accesses.back()));
      for (const plan::Step& step : owners[i]->steps)
        segment.steps.back().push_back(&step - plan.steps.data());
    }
  }
  return segment;
}

}  // namespace

Schedule::Schedule(Context& context, const plan::Plan& plan)
    : Tables{plan.buffers, {}}, arenaBytes(roundUp(plan.arenaBytes, kBlockAlignment)) {
  std::vector<Piece> pieces;
  for (size_t next = 0; next < plan.steps.size(); next += pieces.back().steps.size()) {
    const bool updates = next >= plan.firstUpdateStep;
    const auto phase =
        std::span(plan.steps).first(updates ? plan.steps.size() : plan.firstUpdateStep);
    pieces.push_back(pieceOf(context, *this, phase.subspan(next), updates));
    if (!updates) resultAsserts = asserts.size();
  }

  // Jobs have a ring of their own, since a library's workspace would soon end their wait.
  constexpr size_t kSpareScratch = size_t{128} << 20;
  std::array<std::vector<const Piece*>, 2> rings;
  for (const Piece& piece : pieces)
    rings[plan.overlap > 0 && piece.work.isJobs() ? 1 : 0].push_back(&piece);
  for (const auto& ring : rings) placeScratch(*this, ring, plan.overlap > 0 ? kSpareScratch : 0);

  const auto isCut = [](const Piece& a, const Piece& b) {
    return a.host || b.host || a.updates != b.updates;
  };
  for (auto first = pieces.begin(); first != pieces.end();) {
    auto end = std::adjacent_find(first, pieces.end(), isCut);
    if (end != pieces.end()) ++end;
    segments.push_back(segmentOf(*this, {first, end}, plan));
    first = end;
  }
}

}  // namespace regrad::backends::cuda
