#pragma once

#include <cstdint>
#include <string>

#include "server/schema/boundaries.h"

namespace replayring {

// What the boundary before a stream's next record depends on.
struct LastRecord {
  bool ended = false;
  // Empty if the stream has no ids, or no record that is known.
  std::string id;
};

// Rows with no boundary among them, and what lies before the first.
struct Stretch {
  // The one from `row`, which ends at `stop` or before. `last` moves to its end.
  static Stretch Next(const Boundaries& boundaries, int64_t row, int64_t stop, LastRecord& last) {
    const bool new_id = boundaries.Id(row) != last.id;
    const Stretch stretch{.stop = boundaries.NextBoundary(row, stop),
                          .starts_trajectory = boundaries.has_ids() ? new_id : last.ended,
                          .starts_window = new_id || last.ended || boundaries.IsInit(row),
                          .changes_id = new_id && !last.id.empty(),
                          .is_init = boundaries.IsInit(row)};
    if (new_id) last.id = std::string(boundaries.Id(row));
    last.ended = boundaries.Ends(stretch.stop - 1);
    return stretch;
  }

  int64_t stop;
  bool starts_trajectory;
  bool starts_window;
  // The first finishes an episode before it. The second, alone, cuts one off.
  bool changes_id;
  bool is_init;
};

}  // namespace replayring
