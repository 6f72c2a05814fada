#include "kernels/tile/steps.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/small_vector.hpp"
#include "kernels/convert.hpp"

namespace regrad::kernels::tile {
namespace {

constexpr int kNone = -1;
constexpr size_t kLongestChain = 5;

/// Operands and results are values. Those below `fixed` are the slots of inputs, constants and
/// outputs, and the others are temporaries, each written once.
struct Operation {
  Chain chain;
  SmallVector<int, kMostOperands> operands;
  int result;
  Routine rounding = nullptr;  ///< takes the place of the chain's routine, and joins no other
};

template <DType To>
void roundTile(const Step& step, void* const* slots, int64_t count, Lookahead& /*ahead*/) {
  static const Codec codec = codecOf(To);
  auto* result = static_cast<float*>(slots[step.result]);
  const Operand& operand = step.operands[0];
  codec.round(static_cast<float*>(slots[operand.slot]), result, operand.stride == 0 ? 1 : count);
  if (operand.stride == 0) std::fill_n(result, count, result[0]);
}

Routine roundingTo(DType dtype) {
  switch (dtype) {
    case DType::boolean: return nullptr;
    case DType::float16: return roundTile<DType::float16>;
    case DType::bfloat16: return roundTile<DType::bfloat16>;
    case DType::int8: return roundTile<DType::int8>;
    case DType::uint8: return roundTile<DType::uint8>;
    case DType::int32: return roundTile<DType::int32>;
    default: fail("a tile program cannot round to {}", dtype_name(dtype));
  }
}

struct Listing {
  std::vector<Operation> operations;
  int fixed;
  int values;
};

/// Each write of an output follows the value at once, which keeps lifetimes short.
Listing listOperations(const TileProgram& program, const std::vector<Write>& writes) {
  const int sources = static_cast<int>(program.inputs.size() + program.constants.size());
  const int count = sources + static_cast<int>(program.instructions.size());
  const int outputs = static_cast<int>(writes.size());
  Listing listing{{}, sources + outputs, count + outputs};
  listing.operations.reserve(count + outputs);
  std::vector<int> renamed(count);
  for (int value = 0; value < count; ++value) {
    renamed[value] = value < sources ? value : value + outputs;
    for (int output = outputs; value >= sources && output-- > 0;) {
      if (program.outputs[output].value == value && writes[output] == Write::assign) {
        renamed[value] = sources + output;
      }
    }
    if (value >= sources) {
      const auto& [function, operands, to] = program.instructions[value - sources];
      Operation operation{{function}, {}, renamed[value], roundingTo(to)};
      for (int i = 0; i < arityOf(function); ++i)
        operation.operands.push_back(renamed[operands[i]]);
      listing.operations.push_back(std::move(operation));
    }
    for (int output = 0; output < outputs; ++output) {
      const int slot = sources + output;
      if (program.outputs[output].value != value || renamed[value] == slot) continue;
      if (writes[output] == Write::assign) {
        listing.operations.push_back({{}, {renamed[value]}, slot});
      } else if (writes[output] == Write::add) {
        listing.operations.push_back({{Scalar::add}, {renamed[value], slot}, slot});
      }
    }
  }
  return listing;
}

/// Returns how often each value is read by what remains.
std::vector<int> dropUnused(Listing& listing) {
  std::vector<int> reads(listing.values);
  const auto unused = [&](const Operation& operation) {
    return operation.result >= listing.fixed && reads[operation.result] == 0;
  };
  for (size_t i = listing.operations.size(); i-- > 0;) {
    if (unused(listing.operations[i])) continue;
    for (const int operand : listing.operations[i].operands) ++reads[operand];
  }
  std::erase_if(listing.operations, unused);
  return reads;
}

/// Appends `next` to `operation`, if it can take the result as its first operand.
bool extend(Operation& operation, Operation next) {
  if (next.chain.size() != 1 || operation.rounding != nullptr || next.rounding != nullptr)
    return false;
  const Scalar function = next.chain[0];
  const bool commutes =
      function == Scalar::add || function == Scalar::mul || function == Scalar::bitAnd;
  if (commutes && next.operands[1] == operation.result) std::ranges::reverse(next.operands);
  if (next.operands[0] != operation.result) return false;
  operation.chain.push_back(function);
  operation.operands.insert(operation.operands.end(), next.operands.begin() + 1,
                            next.operands.end());
  operation.result = next.result;
  return true;
}

/// Follows each temporary to its only reader, for the longest chain that has a routine. The chain
/// takes the place of its last link, where all its operands are ready.
void formChains(Listing& listing, const std::vector<int>& reads, DType real) {
  std::vector<Operation>& operations = listing.operations;
  std::vector<size_t> reader(listing.values);
  for (size_t i = 0; i < operations.size(); ++i) {
    for (const int operand : operations[i].operands) reader[operand] = i;
  }
  for (size_t first = 0; first < operations.size(); ++first) {
    if (operations[first].result == kNone) continue;
    Operation chain = operations[first];
    SmallVector<size_t, kLongestChain> links{first};
    while (chain.result >= listing.fixed && reads[chain.result] == 1 &&
           chain.chain.size() < kLongestChain) {
      const size_t next = reader[chain.result];
      if (!extend(chain, operations[next])) break;
      if (findRoutine(chain.chain, real) != nullptr) {
        for (const size_t link : links) operations[link].result = kNone;
        links.clear();
        operations[next] = chain;
        for (const int operand : chain.operands) reader[operand] = next;
      }
      links.push_back(next);
    }
  }
  std::erase_if(operations, [](const Operation& operation) { return operation.result == kNone; });
}

}  // namespace

Steps compileSteps(const TileProgram& program, const std::vector<bool>& uniform,
                   const std::vector<Write>& writes) {
  Listing listing = listOperations(program, writes);
  std::vector<int> reads = dropUnused(listing);
  formChains(listing, reads, program.real);

  std::vector<bool> isUniform = uniform;
  isUniform.resize(uniform.size() + program.constants.size(), true);
  isUniform.resize(listing.values, false);
  std::vector<int> slotOf(listing.values);
  for (int value = 0; value < listing.fixed; ++value) slotOf[value] = value;

  Steps steps{{}, listing.fixed, listing.fixed, program.real};
  for (size_t i = 0; i < program.constants.size(); ++i) {
    if (!std::isnan(program.constants[i]))
      steps.numbers.push_back(std::ssize(uniform) + static_cast<int64_t>(i));
  }
  steps.list.reserve(listing.operations.size());
  steps.chains.reserve(listing.operations.size());
  std::vector<int> spare;
  for (const Operation& operation : listing.operations) {
    Step step{operation.rounding != nullptr ? operation.rounding
                                            : findRoutine(operation.chain, program.real)};
    require(step.routine != nullptr, "a tile program cannot shift bits");
    for (const int operand : operation.operands) {
      step.operands[step.operandCount++] = {slotOf[operand], isUniform[operand] ? 0 : 1};
      if (operand >= listing.fixed && --reads[operand] == 0) spare.push_back(slotOf[operand]);
    }
    if (operation.result >= listing.fixed) {
      if (spare.empty()) spare.push_back(steps.slotCount++);
      slotOf[operation.result] = spare.back();
      spare.pop_back();
    }
    step.result = slotOf[operation.result];
    steps.list.push_back(step);
    steps.chains.push_back(operation.rounding != nullptr ? std::nullopt
                                                         : std::optional(operation.chain));
  }
  return steps;
}

}  // namespace regrad::kernels::tile
