#include <gmock/gmock.h>

#include <random>

#include "base/interned.hpp"
#include "base/small_vector.hpp"

namespace regrad {
namespace {

TEST(SmallVectors, DoWhatVectorsDo) {
  using Small = SmallVector<int64_t, 3>;
  std::mt19937 random(1);
  const auto below = [&](size_t end) { return static_cast<int64_t>(random() % end); };
  Small small;
  Ints model;
  for (int64_t turn = 0; turn < 20000; ++turn) {
    const int64_t at = below(model.size() + 1), count = below(5), choice = below(7);
    const Ints more = sequence(turn, turn + count);
    const auto edit = [&]<class List>(List& list) {
      switch (choice) {
        case 0: list.push_back(list.empty() ? turn : list.front()); break;
        case 1: list.insert(list.begin() + at, more.begin(), more.end()); break;
        case 2: list.insert(list.begin() + at, count, turn); break;
        case 3: list.erase(list.begin() + at / 2, list.begin() + at); break;
        case 4: list.resize(2 * count); break;
        case 5: list = List(more.begin(), more.end()); break;
        default: {
          List moved = std::move(list);
          list = moved;
        }
      }
    };
    edit(small);
    edit(model);
    ASSERT_THAT(Ints(small), testing::ElementsAreArray(model));
  }
  EXPECT_THROW(small.at(small.size()), std::out_of_range);
}

TEST(InternedObjects, StayInPlaceAndAreFoundThoughHashesCollide) {
  Interned<int> numbers;
  const auto hashOf = [](int number) { return UINT32_MAX - number % 7; };
  std::vector<const int*> places(500);
  for (int i = 0; i < 500; ++i) places[i] = &numbers.add(hashOf(i), -i);
  for (int i = 0; i < 600; ++i) {
    EXPECT_EQ(numbers.find(hashOf(i), [&](int old) { return old == -i; }),
              i < 500 ? places[i] : nullptr);
  }
}

}  // namespace
}  // namespace regrad
