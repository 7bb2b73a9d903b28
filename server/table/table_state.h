#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "replayring/disk/format.pb.h"
#include "server/records/record_store.h"
#include "server/table/repeat_watch.h"
#include "server/views/views.h"

namespace replayring {

// The rows of a write event, which RecordStore::Stage has put into place.
struct StagedRows {
  const Chunk& chunk;
  std::span<const Placement> placements;
  bool is_paced;
};

// All that a table is, without its lock: one store and its views. Calls and recovery both change
// its streams and records through Apply, with the same events, so the two cannot come to differ.
class TableState {
 public:
  // What an event has taken out of the table. Freeing it can take long, so it is done unlocked.
  struct Discarded {
    std::vector<std::vector<Column>> columns;
    Views::Discarded views;
  };

  // What has been updated since the last checkpoint. The lists are in order of slot.
  struct Changes {
    std::set<size_t> fields;
    std::vector<ChangedPositions> records;
    // Those of any view.
    std::vector<std::vector<Range>> weights;
  };

  // `id` is the journal's number for its creation.
  TableState(uint64_t id, std::string name, std::shared_ptr<const Definition> definition,
             const Environment& environment);
  // `options` come from NormalizeOptions.
  TableState(uint64_t id, std::string name, const v1::TableOptions& options,
             const Environment& environment);

  const std::shared_ptr<const Definition>& definition() const { return store.definition(); }
  // NOT_FOUND if there is none.
  absl::StatusOr<View*> FindView(const std::string& view) const;

  // A call checks first that its event can be applied. DATA_LOSS is for one from a damaged log.
  absl::Status Apply(const disk::Event& event, const StagedRows* rows = nullptr);
  // For a table that has been dropped. Its streams' owners stay, so that a writer which had been
  // fenced learns of that.
  void Empty();
  Discarded TakeDiscarded() { return {store.TakeDiscarded(), views.TakeDiscarded()}; }

  // All but the records' values and weights.
  disk::Checkpoint::Table Save() const;
  Changes TakeChanges();
  // The table then holds its records, whose values are yet to be filled in.
  static absl::StatusOr<std::unique_ptr<TableState>> Restore(const disk::Checkpoint::Table& saved,
                                                             const Environment& environment);

  v1::Offer Offer(const View& view) const;

  const uint64_t id;
  const std::string name;
  RecordStore store;
  Views views;
  RepeatWatch repeats;
  // Columns that are filled already, for the definition that the views have prepared.
  std::optional<DefaultColumns> prepared_columns;

 private:
  absl::Status SetSchema(const v1::Layout& layout);
  absl::Status Define(const disk::Definition& saved);
  void ApplyWrite(const disk::Event::Write& write, const StagedRows* rows);

  void ApplySettle(const disk::Event::Settle& settle);

  uint64_t clears_ = 0;
};

}  // namespace replayring
