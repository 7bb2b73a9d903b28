// Receipts, which Slices in service.proto describes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace replayring {

struct Ticket {
  uint64_t series;
  uint64_t lease;

  auto operator<=>(const Ticket&) const = default;
};

// The view on one shard that gives out tickets.
struct Issuer {
  std::string Write(const Ticket& ticket) const;
  // Its own tickets, each once. It refuses a receipt that has none, or any that is not the view's.
  absl::StatusOr<std::vector<Ticket>> Read(absl::string_view receipt) const;

  absl::string_view table;
  absl::string_view view;
  uint32_t shard;
};

}  // namespace replayring
