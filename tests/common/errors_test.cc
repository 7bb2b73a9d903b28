#include <fstream>
#include <regex>

#include "common/tensor/key.h"
#include "tests/support/checks.h"

namespace replayring {
namespace {

TEST(Reasons, HaveTheCodesThatTheProtocolLists) {
  std::ifstream manual(SOURCE_PATH "/proto/replayring/v1/service.proto");
  const std::regex row("//   ([A-Z_]+) +([A-Z_]+) .*");
  int listed = 0;
  for (std::string line; std::getline(manual, line);) {
    std::smatch columns;
    if (!std::regex_match(line, columns, row)) continue;
    const std::optional<Reason> reason = ParseReason(columns.str(1));
    if (!reason) FAIL() << line;
    EXPECT_EQ(absl::StatusCodeToString(Error(*reason, "").code()), columns.str(2));
    ++listed;
  }
  EXPECT_EQ(listed, 18);
}

TEST(Names, MustBeUtf8) {
  for (const char* name : {"a", "é", "表", "\xF4\x8F\xBF\xBF"})
    EXPECT_TRUE(CheckName("name", name).ok());
  for (const char* name :
       {"\xA0", "a\xC3", "\xC3(", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"})
    EXPECT_TRUE(Fails(CheckName("name", name), Reason::kBadRequest, "UTF-8"));
}

}  // namespace
}  // namespace replayring
