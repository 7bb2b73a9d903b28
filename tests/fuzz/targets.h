#pragma once

// Each parser, as a function of any bytes. A crash, a hang or an exception is a finding.

#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace replayring::fuzz {

struct Target {
  const char* name;
  // Returns whether the input was taken as sound.
  bool (*run)(absl::string_view input);
  std::vector<std::string> (*seeds)();
};

std::span<const Target> Targets();

// An input of several parts has this between them, so that a part can change its length.
inline constexpr absl::string_view kSeparator = "\xF1\xF2\xF3";

// Calls: each part is a byte that picks the method, and a message.
bool RunRequests(absl::string_view input);
std::vector<std::string> RequestSeeds();
// A data folder whose frames are given the right checksums.
bool RunFolder(absl::string_view input);
std::vector<std::string> FolderSeeds();
// What a client sends on a connection of the local channel.
bool RunFrames(absl::string_view input);
std::vector<std::string> FrameSeeds();

}  // namespace replayring::fuzz
