// The short, seeded form of the fuzzers.

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "tests/fuzz/targets.h"
#include "tests/support/checks.h"

namespace replayring::fuzz {
namespace {

class Fuzz : public testing::TestWithParam<Target> {};

TEST_P(Fuzz, SeedsAreSoundAndDamagedOnesDoNoHarm) {
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& seed : GetParam().seeds()) {
    ASSERT_TRUE(GetParam().run(seed)) << seed;
    for (int round = 0; round < 100; ++round) {
      std::string damaged = seed;
      damaged[random() % damaged.size()] = static_cast<char>(random() % 40);
      refused += GetParam().run(damaged) ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 10);
}

TEST(Findings, InputsThatOnceDidHarmDoNone) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(SOURCE_PATH "/tests/fuzz/findings")) {
    const std::string name = file.path().filename();
    const auto target = std::ranges::find(Targets(), name.substr(0, name.find('-')), &Target::name);
    ASSERT_NE(target, Targets().end()) << name;
    EXPECT_NO_THROW(target->run((std::ostringstream() << std::ifstream(file.path()).rdbuf()).str()))
        << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzz, testing::ValuesIn(Targets().begin(), Targets().end()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace replayring::fuzz
