#include "base/spare_memory.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace regrad {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

TEST(SpareMemory, GivesABlockAgainOnlyOnceItIsFree) {
  SpareMemory spare;
  spare.mayKeep(64 * kMiB);
  std::shared_ptr<std::byte> first = spare.take(5 * kMiB);
  const std::shared_ptr<std::byte> second = spare.take(5 * kMiB);
  const std::byte* address = first.get();
  EXPECT_NE(second.get(), address);
  first.reset();
  EXPECT_EQ(spare.spareBytes(), 5 * kMiB);
  first = spare.take(4 * kMiB);
  EXPECT_EQ(first.get(), address);
  EXPECT_EQ(spare.spareBytes(), 0);
}

TEST(SpareMemory, KeepsLittle) {
  SpareMemory spare;
  spare.mayKeep(7 * kMiB);
  std::vector<std::shared_ptr<std::byte>> blocks(5);
  for (auto& block : blocks) block = spare.take(2 * kMiB);
  blocks.clear();
  EXPECT_EQ(spare.spareBytes(), 6 * kMiB);
  const std::shared_ptr<std::byte> larger = spare.take(3 * kMiB);
  EXPECT_EQ(spare.spareBytes(), 0);
}

TEST(SpareMemory, ItsBlocksOutliveIt) {
  const std::shared_ptr<std::byte> block = SpareMemory().take(kMiB);
  block.get()[kMiB - 1] = std::byte{7};
  EXPECT_EQ(block.get()[kMiB - 1], std::byte{7});
}

}  // namespace
}  // namespace regrad
