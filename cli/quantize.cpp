#include "quantize.hpp"

#include <fmt/core.h>

#include "json.hpp"
#include "regrad/files.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"

namespace regrad::cli {

void execute(const QuantizeCall& call) {
  const Model model = load(call.model);
  const Model quantized = model.quantized(call.bits, call.block, call.accuracy_level);
  quantized.save(call.output);
  if (call.json) return printJson(quantized);
  const std::string op = "com.microsoft.MatMulNBits";
  fmt::print("saved {} with {} products in {} bits\n", harmless(call.output),
             quantized.op_counts()[op] - model.op_counts()[op], call.bits);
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
