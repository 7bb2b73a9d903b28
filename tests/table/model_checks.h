#pragma once

// Comparisons of a table with its model. They fail the test where the two differ.

#include <optional>
#include <string>

#include "tests/table/model.h"

namespace replayring {

// The table's size, and the queue and the epoch of each view.
void CheckStats(const v1::TableStats& stats, const Model& model);
// With the keys that have been added.
void CheckStream(Table& table, const Model& model, const std::string& name);
// Samples from both, and returns the table's batch unless it has to wait.
std::optional<Batch> SampleBoth(Table& table, Model& model, const SampleRequest& request);
// The records, marks and padding of a batch with all keys.
void CheckContents(const Batch& batch, Model& model, const v1::TableOptions& options);
void CheckEpisodeList(Table& table, const Model& model, const std::string& view);

}  // namespace replayring
