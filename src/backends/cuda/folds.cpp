#include "backends/cuda/folds.hpp"

#include "backends/cuda/pass_writer.hpp"
#include "ops/elementwise.hpp"
#include "ops/folds.hpp"

namespace regrad::backends::cuda {
namespace {

DType wideType(DType dtype) {
  if (isFloat(dtype)) return dtype == DType::float64 ? dtype : DType::float32;
  return dtype == DType::uint64 ? dtype : DType::int64;
}

std::string neutral(Scalar function, DType dtype) {
  if (!isFloat(dtype)) return fmt::format("{:#x}ULL", ops::neutral<uint64_t>(function, dtype));
  const auto x = ops::neutral<double>(function, dtype);
  return x > 1 ? "infinity()" : x < 0 ? "-infinity()" : fmt::format("{}", x);
}

/// A team of `lanes` threads folds one of the `parts` of an item's elements.
struct Teams {
  /// Where the items are `interleaved` in memory, neighbouring threads take `neighbours` of them.
  Teams(int64_t items, int64_t length, bool interleaved, int64_t neighbours, bool maySplit) {
    // Enough threads to fill a large GPU, and the elements that are worth a thread or a kernel.
    constexpr int64_t kManyThreads = 1 << 18, kShare = 4, kLongShare = 8;
    const auto lanesWith = [&](int64_t beside) {
      return powerOfTwo(ceilDiv(length, kShare),
                        interleaved ? kBlock / powerOfTwo(items, beside) : kBlock);
    };
    lanes = lanesWith(neighbours / 4);
    if (!maySplit || (length <= lanes * kLongShare && items * lanes < kManyThreads)) return;
    lanes = lanesWith(neighbours);
    parts =
        std::max<int64_t>(std::min(kManyThreads / (items * lanes), length / (lanes * kShare)), 1);
  }

  int64_t lanes, parts = 1;
};

/// One kernel.
class Fold {
 public:
  Fold(Pass pass, const Ints& axes, bool maySplit)
      : name_(pass.name),
        // Loads cannot move ahead of a store, and long code hides their latency by itself.
        unrolled_(pass.stores.empty() && pass.code.size() < 400 ? 4 : 1),
        writer_(pass) {
    Ints others;
    for (int64_t axis = 0; axis < std::ssize(pass.shape); ++axis) {
      if (!contains(axes, axis)) others.push_back(axis);
      if (pass.shape[axis] != 1) interleaved_ = !contains(axes, axis);
    }
    kept_ = writer_.merged(others);
    folded_ = writer_.merged(axes);
    results = PassWriter::countOf(kept_);
    elements = PassWriter::countOf(folded_);
    if (results == 0) return;
    if (!interleaved_) writer_.pack(folded_, kPack, kept_);
    if (interleaved_ && writer_.pack(kept_, kPack, folded_)) width_ = kPack;
    const Teams teams(results / width_, PassWriter::countOf(folded_), interleaved_,
                      width_ > 1 ? kWarp / 2 : kWarp, maySplit);
    lanes_ = teams.lanes;
    parts = teams.parts;
  }

  /// Each result has `results` elements for each part.
  void addTo(Work& work, const Folding& folding, int64_t length) {
    const std::string_view op = ops::primitiveOf(folding.function).name;
    std::string start, step, folds, end;
    for (size_t i = 0; const auto& [dtype, value] : folding.terms) {
      const std::string_view wide = typeName(wideType(dtype));
      start += fmt::format("auto t{0} = filled<{1}>({2}({3}));\n", i, width_, wide,
                           neutral(folding.function, dtype));
      step += fmt::format("t{0}.at[{1}] = op_{2}(t{0}.at[{1}], wide({3}));\n", i,
                          width_ > 1 ? "j" : "0", op, value);
      folds +=
          fmt::format("t{0} = team.foldPacks(t{0}, []({1} a, {1} b) {{ return op_{2}(a, b); }});\n",
                      i, wide, op);
      end += fmt::format("const {1} s{0} = t{0}.at[j];\n", i++, wide);
    }
    for (const auto& [to, value] : folding.results) {
      end += fmt::format("{}[team.item * {} + j] = as<{}>({});\n",
                         writer_.add(Argument::writing(to)), width_, typeName(to.dtype), value);
    }
    const int64_t items = results / width_;
    std::string body = findShare(items);
    body += writer_.locate("item", kept_) + start;
    body += fmt::format("#pragma unroll {}\n", unrolled_);
    body += "for (I i = first + team.lane; i < end; i += team.size) {\n";
    body += writer_.locate("i", folded_);
    body += writer_.visit(step);
    body += "}\n" + folds + "if (!isBusy || team.lane != 0) return;\n";
    body += fmt::format("const i64 length = {};\n", writer_.add(length));
    body += fmt::format("#pragma unroll\nfor (int j = 0; j < {}; ++j) {{\n{}}}\n", width_, end);
    work.add(Job{name_, writer_.block(body), writer_.takeArguments(), items * parts * lanes_});
  }

  int64_t results = 0, elements = 0, parts = 1;

 private:
  /// Statements that give this thread's team its `item`, and the positions from `first` to `end`.
  std::string findShare(int64_t items) {
    const int64_t count = PassWriter::countOf(folded_);
    std::string text =
        fmt::format("const Team team({}, {}, block);\n", writer_.index(lanes_), interleaved_);
    text += fmt::format("const bool isBusy = team.item < {};\n", writer_.index(items * parts));
    text += fmt::format("const I item = I(team.item) % {0}, part = I(team.item) / {0};\n",
                        writer_.index(items));
    text += fmt::format("const I share = {}, first = isBusy ? part * share : 0;\n",
                        writer_.index(ceilDiv(count, parts)));
    return text + fmt::format("const I end = isBusy ? op_min<I>(first + share, {}) : 0;\n",
                              writer_.index(count));
  }

  std::string name_;
  int unrolled_;
  PassWriter writer_;
  PassWriter::Axes kept_, folded_;
  bool interleaved_ = false;
  int64_t width_ = 1;  ///< the results of an item
  int64_t lanes_ = 1;
};

}  // namespace

// With several parts, a second kernel folds what the teams made, so that the order of a sum depends
// on the shape alone.
void addFolding(Work& work, Pass pass, const Folding& folding) {
  Fold first(std::move(pass), folding.axes, true);
  if (first.results == 0) return;
  if (first.parts == 1) return first.addTo(work, folding, first.elements);
  Pass gathering{"fold_parts", {first.parts, first.results}};
  Folding partial = folding, total = folding;
  partial.results.clear();
  for (size_t i = 0; i < folding.terms.size(); ++i) {
    const Array parts = work.scratch(wideType(folding.terms[i].dtype), gathering.shape);
    partial.results.push_back({parts, fmt::format("s{}", i)});
    gathering.inputs.push_back(parts);
    total.terms[i].value = fmt::format("x{}", i);
  }
  first.addTo(work, partial, first.elements);
  Fold(std::move(gathering), {0}, false).addTo(work, total, first.elements);
}

void addFoldingPass(Work& work, Pass pass, const Ints& axes, Scalar function,
                    const std::vector<Pass::Store>& folds) {
  Folding folding{axes, function, {}, {}};
  for (const auto& [to, value] : folds) {
    folding.results.push_back({to, fmt::format("s{}", folding.terms.size())});
    folding.terms.push_back({to.dtype, value});
  }
  addFolding(work, std::move(pass), folding);
}

}  // namespace regrad::backends::cuda
