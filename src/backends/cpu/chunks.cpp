#include "backends/cpu/chunks.hpp"

#include <cstring>

#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "kernels/instruction_set.hpp"
#include "kernels/matmul.hpp"
#include "ops/chunked.hpp"
#include "plan/planner.hpp"
#include "plan/views.hpp"

namespace regrad::backends {
namespace {

/// The heights of chunks, ascending. All chunks of a run but its last have the greatest. They
/// follow from the shapes alone, since they cut the totals' sums.
Ints chunkHeights(const ops::RowFunction& function, int64_t rows) {
  // Each chunk reads and packs the weights anew, which takes as long as some tens of rows do.
  constexpr int64_t kChunkFloats = 12 << 20, kLeastGrains = 4, kMostGrains = 10;
  int64_t widest = 1;
  for (int64_t id = 0; id < function.graph.size(); ++id) {
    const Shape& shape = function.graph.node(id).shape();
    if (shape.size() == 2 && shape[0] == function.rows) widest = std::max(widest, shape[1].get());
  }
  int64_t grain = 24;  // whole tiles, for each instruction set
  int64_t grains = std::clamp(kChunkFloats / widest / grain, kLeastGrains, kMostGrains);
  if (takenByForce(Path::blocks)) grain = grains = 2;
  Ints heights;
  for (int64_t i = 1; i <= grains && i * grain <= rows; ++i) heights.push_back(i * grain);
  if (rows % grain != 0) {
    const int64_t rest = rows % (grains * grain);
    heights.insert(std::ranges::upper_bound(heights, rest), rest);
  }
  return heights;
}

/// The rows that are not skipped are copied together, a chunk at a time. Repeats of the last fill
/// its chunk up to a height that has a plan.
class ChunkKernel {
 public:
  ChunkKernel(const Node& node, const plan::Backend& backend, int threads,
              FunctionRef<Compiled(const plan::Step&, const plan::Plan&)> compile)
      : function_(ops::rowFunctionOf(node)), rows_(node.input(0).dim(0).get()) {
    const Ints heights = chunkHeights(function_, rows_);
    for (const int64_t height : heights) addForm(node, height, backend, threads, compile);
    const auto addChunk = [&](std::vector<Chunk>& chunks, Value x) {
      const auto rowBytes = static_cast<size_t>(bytesOf(x.dtype(), x.dim(1).get()));
      chunks.push_back({reserve(rowBytes * heights.back()), rowBytes});
    };
    for (const Value x : function_.cut) addChunk(operands_, x);
    for (const Value y : function_.results) addChunk(results_, y);
    for (const ops::RowFunction::Total& total : function_.totals) {
      addChunk(results_, total.left);
      addChunk(results_, total.right);
    }
    for (const Value y : node.outputs()) outputBytes_.push_back(plan::bytesOf(y));
    orderAt_ = reserve(rows_ * sizeof(int64_t));
    pointersAt_ = reserve((node.inputs().size() + results_.size()) * sizeof(void*));
  }

  size_t scratchBytes() const { return bytes_; }

  void run(const Call& call) const {
    auto* order = reinterpret_cast<int64_t*>(call.scratch + orderAt_);
    const bool* isSkipped = call.in<bool>(0);
    int64_t wanted = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      if (!isSkipped[row]) order[wanted++] = row;
    }
    for (size_t i = 0; i < outputBytes_.size(); ++i) {
      if (i < function_.results.size() ? wanted < rows_ : wanted == 0)
        std::memset(call.outputs[i], 0, outputBytes_[i]);
    }
    for (int64_t done = 0; done < wanted;) {
      const auto fits = std::ranges::lower_bound(forms_, wanted - done, {}, &Form::height);
      const Form& form = fits != forms_.end() ? *fits : forms_.back();
      runChunk(call, form, order + done, std::min(form.height, wanted - done), done == 0);
      done += form.height;
    }
  }

 private:
  struct Form {
    int64_t height;
    Schedule schedule;
    Ints sources;  ///< for each input of its plan, the function's operand
    /// For each total, the kernel that sets it and the one that adds to it.
    std::vector<std::array<Kernel, 2>> totals{};
  };
  /// Some rows of a matrix, in the scratch.
  struct Chunk {
    size_t at, rowBytes;
  };

  size_t reserve(size_t bytes) {
    const size_t at = roundUp(static_cast<int64_t>(bytes_), kAlignment);
    bytes_ = at + bytes;
    return at;
  }

  /// The forms' memory is at the start of the scratch.
  void addForm(const Node& node, int64_t height, const plan::Backend& backend, int threads,
               FunctionRef<Compiled(const plan::Step&, const plan::Plan&)> compile) {
    Values operands;
    for (const Value x : std::span(node.inputs()).subspan(1)) {
      const bool isCut = operands.size() < function_.cut.size();
      const InputKey key{InputKey::Kind::handed, "", {std::ssize(operands), node.id()}};
      const Type type = isCut ? Type{x.dtype(), {height, x.dim(1)}} : x.type();
      operands.push_back(!isCut && x.is(kConstant) ? x : node.graph().input(key, type));
    }
    const plan::Plan plan =
        plan::makePlan({function_.of(operands)}, backend, {.fuse = true, .worksInResults = true});
    Form form{height, {plan, [&](const plan::Step& step) { return compile(step, plan); }}, {}};
    for (const InputKey& input : plan.inputs) form.sources.push_back(input.index[0]);
    bytes_ = std::max(bytes_, form.schedule.bytes());
    for (const ops::RowFunction::Total& total : function_.totals) {
      const int64_t m = total.left.dim(1).get(), n = total.right.dim(1).get();
      kernels::MatmulShape shape{{}, m, n, height, {1, m}, {n, 1}, {n, 1}};
      shape.bfloat16 = total.mayRound && kernels::hasBfloat16Products();
      for (Kernel& kernel : form.totals.emplace_back()) {
        kernel = kernels::matmul(shape, threads);
        bytes_ = std::max(bytes_, kernel.scratchBytes);
        shape.accumulates = true;
      }
    }
    forms_.push_back(std::move(form));
  }

  void runChunk(const Call& call, const Form& form, const int64_t* rows, int64_t wanted,
                bool isFirst) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const auto [at, rowBytes] = operands_[i];
      for (int64_t row = 0; row < form.height; ++row) {
        std::memcpy(call.scratch + at + row * rowBytes,
                    call.in<std::byte>(1 + i) + rows[std::min(row, wanted - 1)] * rowBytes,
                    rowBytes);
      }
    }
    const std::span results(reinterpret_cast<void**>(call.scratch + pointersAt_), results_.size());
    const std::span inputs(const_cast<const void**>(results.data() + results.size()),
                           form.sources.size());
    for (size_t i = 0; i < results.size(); ++i) results[i] = call.scratch + results_[i].at;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto source = static_cast<size_t>(form.sources[i]);
      inputs[i] =
          source < operands_.size() ? call.scratch + operands_[source].at : call.inputs[1 + source];
    }
    form.schedule.run({call.scratch, inputs, results, call.pool, {}}, 0, form.schedule.steps());

    size_t output = 0;
    for (; output < function_.results.size(); ++output) {
      const auto [at, rowBytes] = results_[output];
      for (int64_t row = 0; row < wanted; ++row) {
        std::memcpy(call.out<std::byte>(output) + rows[row] * rowBytes,
                    call.scratch + at + row * rowBytes, rowBytes);
      }
    }
    for (const auto [at, rowBytes] : std::span(results_).subspan(output))
      std::memset(call.scratch + at + wanted * rowBytes, 0, (form.height - wanted) * rowBytes);
    void* const* factors = results.data() + output;
    for (const std::array<Kernel, 2>& total : form.totals) {
      total[isFirst ? 0 : 1].run({factors, call.outputs + output++, call.scratch, call.pool});
      factors += 2;
    }
  }

  const ops::RowFunction& function_;
  int64_t rows_;
  std::vector<Form> forms_;  ///< by height
  std::vector<Chunk> operands_;
  std::vector<Chunk> results_;  ///< and then the factors of the totals
  std::vector<size_t> outputBytes_;
  size_t orderAt_ = 0, pointersAt_ = 0, bytes_ = 0;
};

}  // namespace

Kernel chunkKernel(const Node& node, const plan::Backend& backend, int threads,
                   FunctionRef<Compiled(const plan::Step&, const plan::Plan&)> compile) {
  const auto kernel = std::make_shared<const ChunkKernel>(node, backend, threads, compile);
  return {[kernel](const Call& call) { kernel->run(call); }, kernel->scratchBytes()};
}

}  // namespace regrad::backends
