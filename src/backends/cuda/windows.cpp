#include "backends/cuda/windows.hpp"

#include "ops/windows.hpp"

namespace regrad::backends::cuda {

Window withRank(Window window, size_t rank) {
  while (window.input.size() < rank) {
    for (Ints* list :
         {&window.input, &window.output, &window.taps, &window.strides, &window.dilations})
      list->insert(list->begin(), 1);
    window.padBefore.insert(window.padBefore.begin(), 0);
  }
  return window;
}

Argument endingInWindow(std::string_view type, Ints words, const Window& window) {
  const Window w = withRank(window, 1);
  words.insert(words.end(), {product(w.input), product(w.output), product(w.taps)});
  for (const Ints& list : {w.input, w.output, w.taps, w.strides, w.dilations, w.padBefore}) {
    words.insert(words.end(), list.begin(), list.end());
  }
  return {fmt::format("{}<{}>", type, w.input.size()), words};
}

void addStencil(Work& work, std::string_view function, std::string_view header,
                std::vector<Argument> arguments, const Array& result, int64_t pack,
                const Window& window) {
  arguments.insert(arguments.end(),
                   {result.count(), result.sizes.back(), endingInWindow("Window", {}, window)});
  work.call(function, header, std::move(arguments), result.count() / pack);
}

void addPool(Work& work, const plan::Step& step) {
  const Node& node = *step.nodes[0];
  const int64_t pack = packOf(step);
  const std::string function =
      node.is(ops::kMaxPool) || node.is(ops::kMaxPoolGrad)
          ? fmt::format("{}<{}>", node.op().name, pack)
          : fmt::format("sum_pool<{}, {}>", pack, node.is(ops::kSumPoolGrad));
  addStencil(work, function, "windows", operandsOf(step, {}), step.outputs[0], pack,
             ops::windowOf(node));
}

}  // namespace regrad::backends::cuda
