#include "quantize.hpp"

#include <fmt/core.h>

#include "json.hpp"
#include "regrad/files.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"

namespace regrad::cli {

void execute(const QuantizeCall& call) {
  int64_t products = 0;
  detail::save_edited(load(call.model), call.output, [&](const Model& model) {
    const std::string op = "com.microsoft.MatMulNBits";
    Model quantized = model.quantized(call.bits, call.block, call.accuracy_level);
    products += quantized.op_counts()[op] - model.op_counts()[op];
    return quantized;
  });
  if (call.json) return printJson(load(call.output));
  fmt::print("saved {} with {} products in {} bits\n", harmless(call.output), products, call.bits);
}

void execute(const MergeCall& call) {
  const Model model = load(call.model);
  detail::FileUses uses;
  uses.reads("--adapter", call.adapter);
  uses.saves("--output", call.output, model);
  uses.check();
  TrainingSession trainer(model, {.lora = LoRA()});
  trainer.take_warnings();  // they concern training
  trainer.load_adapter(call.adapter);
  trainer.save(call.output, {.requantize = call.requantize});
  warn(trainer.take_warnings());
  if (call.json) return printJson(load(call.output));
  fmt::print("saved {}\n", harmless(call.output));
}

}  // namespace regrad::cli
