#pragma once

// A vector writer's streams take turns, row by row. Putting each stream's rows together first makes
// a few long copies out of many tiny ones.

#include <cstdint>
#include <span>
#include <vector>

#include "server/records/stream.h"
#include "server/storage/column_source.h"

namespace replayring {

// Rows of some sources, for the records from `position`.
struct PlacedRows {
  Range positions() const { return {position, position + rows.count}; }

  Placement rows;
  int64_t position;
};

// Sorts the parts by slot. Those of one stream must be in order of position, and stay so.
//
// Where that pays, it also joins parts that follow each other in their stream, and returns copies
// of the sources to which the parts then refer. Otherwise it returns none.
std::vector<ColumnSource> GroupByStream(std::vector<PlacedRows>& parts,
                                        std::span<const ColumnSource> sources);

}  // namespace replayring
