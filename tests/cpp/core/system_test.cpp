// What each system implements in its own way, and all must answer alike.

#include "base/system.hpp"

#include <future>

#include "base/encodings.hpp"
#include "base/free_memory.hpp"
#include "base/paths.hpp"
#include "core/each_task.hpp"
#include "core/files.hpp"

namespace regrad {
namespace {

using namespace std::string_literals;

std::string textOf(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.span.data()), bytes.span.size()};
}

void replace(const fs::path& path, std::string_view text, bool commits = true) {
  FileWriter file(path);
  file.write(std::as_bytes(std::span(text)));
  if (commits) file.commit();
}

TEST_F(Files, AreReplacedOnlyByACommitUnderANameInAnyScript) {
  const fs::path path = put("données/模型 😀", "old");
  const uint64_t version = versionOf(path);
  replace(path, "lost", /*commits=*/false);
  EXPECT_EQ(textOf(readFile(path)), "old");
  EXPECT_EQ(versionOf(path), version);
  replace(path, "a\n\x1A\r\n");
  EXPECT_EQ(textOf(readFile(path)), "a\n\x1A\r\n");
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(path.parent_path()), {}),
              testing::ElementsAre(path));
}

TEST_F(Files, AreTheSameThroughAHardLink) {
  fs::create_hard_link(put("a", "x"), folder_ / "link");
  EXPECT_TRUE(isSameFile(folder_ / "a", folder_ / "link"));
  EXPECT_FALSE(isSameFile(folder_ / "a", put("b", "x")));
}

TEST(System, KeepsAScratchFileForItsLastReader) {
  Bytes bytes;
  {
    system::ScratchFile file;
    file.write(std::as_bytes(std::span("abc", 3)));
    bytes = file.contents();
  }
  EXPECT_EQ(textOf(bytes), "abc");
}

TEST(System, MatchesGlobs) {
  for (const char* glob : {"*", "*.1?.*t", "l*[0-9][!3].w*", "*[]t]", "layer.12.weight**"}) {
    EXPECT_TRUE(system::matchesGlob(glob, "layer.12.weight")) << glob;
  }
  for (const char* glob : {"", "layer", "*.1.*", "L*", "*[3-9]*", "*[!t]", "*[t", "*t?"}) {
    EXPECT_FALSE(system::matchesGlob(glob, "layer.12.weight")) << glob;
  }
  EXPECT_TRUE(system::matchesGlob("a[\\*", "a[\\b"));
}

TEST(System, TranscodesAsFarAsTheTextIsValid) {
  const auto converted = [](const std::string& text, const char* from, const char* to = "UTF-8") {
    std::string result;
    const auto valid = system::transcode(text, from, to, [&](auto piece) { result += piece; });
    return valid ? result + std::string(text.size() - *valid, '!') : "unknown";
  };
  EXPECT_EQ(converted("\x80 \xE9", "cp1252"), "€ é");
  EXPECT_EQ(converted("\xA4", "ISO-8859-15"), "€");
  EXPECT_EQ(converted("\x93\xFA\x96{a\x93", "sjis"), "日本a!");
  EXPECT_EQ(converted("\xFE\xFF\0a\xD8\x3D\xDE\0"s, "UTF-16"), "a😀");
  EXPECT_EQ(converted("\xFF\xFEz\0\x3D\xD8z\0"s, "UTF-16"), "z!!!!");
  EXPECT_EQ(converted("\0\0\0z\0\x11\0\0"s, "UTF-32BE"), "z!!!!");
  EXPECT_EQ(converted("é😀\xC0\x80", "UTF-8", "UTF-32LE"), "\xE9\0\0\0\0\xF6\1\0!!"s);
  EXPECT_EQ(converted("a", "cp99999"), "unknown");
}

TEST(System, HasCoresAndMemory) {
  EXPECT_GE(system::cores(), 1);
  EXPECT_GT(system::freeMemoryBytes(), 0);
  EXPECT_LE(system::freeMemoryBytes(), system::memoryBytes());
}

TEST(System, WakesThreadsThatHaveGoneToSleep) {
  ThreadPool pool(3);
  for (int round = 0; round < 100; ++round) {
    std::this_thread::sleep_for(std::chrono::microseconds(900 + 5 * round));
    ASSERT_TRUE(std::async(std::launch::async, [&] { return runsEachTaskOnce(pool, 9); }).get());
  }
}

}  // namespace
}  // namespace regrad
