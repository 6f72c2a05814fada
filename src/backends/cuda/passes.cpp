#include "backends/cuda/passes.hpp"

#include "backends/cuda/pass_writer.hpp"

namespace regrad::backends::cuda {
namespace {

/// Passes that share a kernel, each with whole warps of its own.
class Launch {
 public:
  /// Only the first may have arguments of its own.
  void add(Pass pass) {
    if (product(pass.shape) == 0) return;
    if (threads_ > 0) pass.arguments = std::move(arguments_);
    name_ = pass.name;
    const Ints all = sequence(0, std::ssize(pass.shape));
    PassWriter writer(std::move(pass));
    PassWriter::Axes axes = writer.merged(all);
    if (!writer.hasHalves() || !writer.pack(axes, 2 * kPack)) writer.pack(axes, kPack);
    const int64_t count = PassWriter::countOf(axes);
    std::string body = fmt::format("const I i = own - {};\n", writer.add(threads_));
    body += fmt::format("if (i >= {}) return;\n", writer.index(count));
    body += writer.locate("i", axes);
    body += writer.visit();
    threads_ += roundUp(count, kWarp);
    text_ += fmt::format("if (own < {}) {}else ", writer.add(threads_), writer.block(body));
    arguments_ = writer.takeArguments();
  }

  /// A kernel takes 4 KB of arguments.
  bool isFull() const { return arguments_.size() > 256; }

  void addTo(Work& work) {
    if (threads_ == 0) return;
    work.add(Job{name_, fmt::format("const i64 own = threadNumber(block);\n{}{{}}\n", text_),
                 std::move(arguments_), threads_});
    *this = {};
  }

 private:
  std::string name_, text_;
  std::vector<Argument> arguments_;
  int64_t threads_ = 0;
};

}  // namespace

void addPass(Work& work, Pass pass) {
  Launch launch;
  launch.add(std::move(pass));
  launch.addTo(work);
}

void addCopies(Work& work, const std::vector<Copy>& copies) {
  Launch launch;
  for (auto [to, from] : copies) {
    to.dtype = from.dtype = bitsLike(to.dtype);
    launch.add({.name = "copy", .shape = to.sizes, .inputs = {from}, .stores = {{to, "x0"}}});
    if (launch.isFull()) launch.addTo(work);
  }
  launch.addTo(work);
}

void addCopy(Work& work, const Array& to, const Array& from) { addCopies(work, {{to, from}}); }

void addFill(Work& work, Array to, int64_t bits) {
  to.dtype = bitsLike(to.dtype);
  Argument element(std::string(typeName(to.dtype)), {bits});
  if (to.dtype == DType::string) element.words.push_back(0);
  addPass(work,
          {.name = "fill", .shape = to.sizes, .arguments = {element}, .stores = {{to, "a0"}}});
}

}  // namespace regrad::backends::cuda
