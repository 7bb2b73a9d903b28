#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/leases.h"
#include "client/cpp/parts.h"

namespace replayring::client {

// The leases of one call's parts. Such a part goes whole into the batch of its own call, or back to
// its shard, where that does not count as a delivery.
class LeasedParts {
 public:
  LeasedParts(Leases& leases, ViewName view) : leases_(leases), view_(std::move(view)) {}

  // Renews those of the new parts, since the other shards may be slow.
  void Hold(const std::vector<Part>& parts);
  // Makes the leases of a batch its own.
  void HandOver(const Batch& batch);
  // Releases the rest, also those of parts that were dropped, and removes their parts. Returns
  // whether there were any.
  bool GiveBack(std::vector<Part>& parts);

 private:
  Leases& leases_;
  const ViewName view_;
  std::set<std::string> tickets_;
};

// For a part that comes after its call has gone on, and maybe while the client is being destroyed.
void ReleaseLatePart(Connection& connection, const ViewName& view, const Part& part);

}  // namespace replayring::client
