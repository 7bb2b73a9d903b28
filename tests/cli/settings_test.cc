#include <unistd.h>

#include <fstream>

#include "common/base/units.h"
#include "server/cli/memory_limit.h"
#include "tests/support/checks.h"

namespace replayring {
namespace {

TEST(ParseSize, ReadsTheUsualSpellings) {
  for (const char* text : {"8GiB", "8Gi", " 8 gib ", "8192Mi", "8_589_934_592", "8589934592B"}) {
    EXPECT_EQ(Ok(ParseSize(text)), int64_t{8} << 30) << text;
  }
  EXPECT_EQ(Ok(ParseSize("1.5GB")), 1'500'000'000);
  for (const char* text : {"", "GiB", "-1", "8i", "8X", "1.5", "nan", "1e30", "8,5G"}) {
    EXPECT_FALSE(ParseSize(text).ok()) << text;
  }
}

TEST(ParseDuration, ReadsTheUsualSpellings) {
  for (const char* text : {"90", "90s", "1m30s", "1.5 min", "90000ms"}) {
    EXPECT_EQ(Ok(ParseDuration(text)), absl::Seconds(90)) << text;
  }
  for (const char* text : {"", "s", "-1", "soon"}) EXPECT_FALSE(ParseDuration(text).ok()) << text;
}

TEST(DefaultMemoryLimit, LeavesRoomInASmallPod) {
  EXPECT_EQ(DefaultMemoryLimit(1000 << 20), 800 << 20);
  EXPECT_EQ(DefaultMemoryLimit(256 << 20), 156 << 20);
  EXPECT_EQ(DefaultMemoryLimit(64 << 20), 16 << 20);
}

TEST(AvailableMemory, IsTheLowestLimitOnTheCgroupsPath) {
  const std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
  const auto write = [&](const char* file, const char* text) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << '\n';
  };
  write("proc/self/cgroup", "0::/pod/container");
  write("sys/fs/cgroup/pod/container/memory.max", "max");
  EXPECT_GT(AvailableMemory(root), 1 << 20);
  write("sys/fs/cgroup/pod/memory.max", "5000");
  EXPECT_EQ(AvailableMemory(root), 5000);
  write("sys/fs/cgroup/pod/container/memory.high", "4000");
  EXPECT_EQ(AvailableMemory(root), 4000);
  write("proc/self/cgroup", "4:memory:/docker/not-mounted-here");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000");
  EXPECT_EQ(AvailableMemory(root), 7000);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace replayring
