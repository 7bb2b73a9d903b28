#include "server/persistence/snapshot.h"

#include <utility>

namespace replayring {

disk::Checkpoint::Table TakeSnapshot(Table& table, const Journal& journal, Unsaved& unsaved) {
  TableState::Changes changes;
  disk::Checkpoint::Table snapshot = table.Save(journal, changes);
  Unsaved changed{.fields = {{table.id(), std::move(changes.fields)}}};
  for (int i = 0; i < snapshot.streams_size(); ++i) {
    const StreamKey key{table.id(), snapshot.streams(i).serial()};
    changed.patches[key] = changes.records[i].Ranges();
    changed.weights[key] = std::move(changes.weights[i]);
  }
  unsaved.Merge(changed);
  return snapshot;
}

}  // namespace replayring
