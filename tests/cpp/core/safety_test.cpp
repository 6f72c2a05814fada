#include <gmock/gmock.h>

#include <thread>

#include "base/session_mutex.hpp"
#include "core/adding.hpp"
#include "regrad/error.hpp"
#include "regrad/inference.hpp"

namespace regrad {
namespace {

TEST(Sessions, ServeSeveralThreadsAtOnce) {
  for (const int threads : {1, 2}) {
    InferenceSession session(adding(100000), {.threads = threads});
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (const float x : {1.F, 2.F, 3.F, 4.F}) {
      callers.emplace_back([&session, x] {
        for (int i = 0; i < 10; ++i) {
          const Tensor y = session.run({{"x", {&x, {}}}}).at("y");
          EXPECT_EQ(std::ranges::count(y.values<float>(), x + 100000), 100000);
          EXPECT_THAT(session.take_warnings(), testing::IsEmpty());
        }
      });
    }
  }
}

TEST(SessionMutex, RefusesToWaitForItsOwnThread) {
  SessionMutex mutex;
  const std::lock_guard lock(mutex);
  EXPECT_THROW(mutex.lock(), Error);
  EXPECT_FALSE(mutex.takeIfAbandoned());
}

}  // namespace
}  // namespace regrad
