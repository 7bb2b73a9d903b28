// FUZZ_TARGET=NAME fuzzer CORPUS [LIBFUZZER'S FLAGS]. It adds the target's seeds to that folder.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "common/base/errors.h"
#include "tests/fuzz/targets.h"

namespace {

const replayring::fuzz::Target& Chosen() {
  const char* name = std::getenv("FUZZ_TARGET");
  const auto targets = replayring::fuzz::Targets();
  const auto found = std::ranges::find(targets, absl::string_view(name != nullptr ? name : ""),
                                       &replayring::fuzz::Target::name);
  RR_CHECK(found != targets.end());
  return *found;
}

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::filesystem::path corpus = *argc > 1 ? (*argv)[1] : "";
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int number = 0; const std::string& seed : Chosen().seeds())
    std::ofstream(corpus / ("seed-" + std::to_string(number++))) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto run = Chosen().run;
  run({reinterpret_cast<const char*>(data), size});
  return 0;
}
