#include "core/files.hpp"

#include "base/file.hpp"
#include "base/mapped_files.hpp"
#include "base/paths.hpp"

namespace regrad {
namespace {

TEST_F(Files, AMappedFileTakesNoWriterAndKeepsItsBytesThroughAReplacement) {
  const fs::path path = put("large", "old");
  fs::resize_file(path, kMapFrom);
  {
    const Bytes bytes = readFile(path);
    EXPECT_FALSE(std::ofstream(path, std::ios::app).is_open());
    uintmax_t expected = 0;
    try {
      FileWriter(path).commit();
    } catch (const Error& error) {  // on a file system that cannot rename over an open file
      EXPECT_THAT(error.what(), testing::HasSubstr("in use"));
      expected = kMapFrom;
    }
    EXPECT_EQ(fs::file_size(path), expected);
    EXPECT_EQ(bytes.span[0], std::byte{'o'});
  }
  FileWriter(path).commit();
  EXPECT_EQ(fs::file_size(path), 0);
}

TEST_F(Files, AFileThatCannotTakeItsPlaceIsKeptAndNamed) {
  const fs::path path = put("held", "old");
  const std::ifstream holder(path);
  FileWriter file(path);
  file.write(std::as_bytes(std::span("newer", 5)));
  try {
    file.commit();
    FAIL();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    const size_t start = text.rfind("is '") + 4;
    EXPECT_EQ(fs::file_size(text.substr(start, text.size() - 1 - start)), 5);
  }
  EXPECT_EQ(fs::file_size(path), 3);
}

TEST_F(Files, ALargeFileThatIsOpenForWritingIsRefused) {
  const fs::path path = put("large", "");
  fs::resize_file(path, kMapFrom);
  const std::ofstream writer(path, std::ios::app);
  EXPECT_THAT([&] { readFile(path); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("open for writing")));
}

TEST_F(Files, ANameThatIsNotThereYetIsOneFileUnderAllItsSpellings) {
  put("other", "");
  EXPECT_TRUE(isSameFile(folder_ / "Été.onnx", folder_ / "éTÉ.ONNX"));
  EXPECT_TRUE(isSameFile(folder_ / "a.onnx", folder_ / "new\\..\\a.onnx."));
  EXPECT_FALSE(isSameFile(folder_ / "a.onnx", folder_ / "b.onnx"));
}

TEST(Paths, KeepTheirServer) {
  EXPECT_EQ(absolutePath("//server/share/a/../b").string(), R"(\\server\share\b)");
}

}  // namespace
}  // namespace regrad
