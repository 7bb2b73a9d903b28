#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/table/test_table.h"

namespace replayring {

// The stream, the start and the length.
using SliceId = std::tuple<std::string, int64_t, int64_t>;
SliceId IdOf(const v1::Slices& slices, int index);

struct ModelRecord {
  void Patch(const std::string& key, int64_t value) {
    (key == "number" ? number : key == "note" ? note : step.value) = value;
  }

  Step step;
  int64_t position;
  int64_t arrival;
  bool after_gap;
  // What the added keys "number" and "note" stand for, if the table has them.
  int64_t number = kAddedValue;
  int64_t note = kAddedValue;
};

struct ModelStream {
  int64_t oldest() const { return end - std::ssize(records); }

  // Its rank where streams tie.
  size_t slot = 0;
  std::deque<ModelRecord> records;
  int64_t end = 0;
  bool gap = false;
  Step last;
};
using ModelStreams = std::map<std::string, ModelStream>;

// A view as the manual describes it. Model tells it what happens to the records.
class ViewModel {
 public:
  // It starts with the records that are held.
  ViewModel(const v1::TableOptions& options, const ModelStreams& streams);

  void Alter(const v1::TableOptions& options, const ModelStreams& streams);
  // Once the streams have been emptied.
  void Clear(const v1::TableOptions& options, const ModelStreams& streams);
  void Append(const std::string& name, const ModelRecord& record);
  void LeaveGap(const std::string& name);
  void DropStream(const std::string& name);
  void DropEvicted(const ModelStreams& streams);
  void SetPriority(const std::string& name, int64_t position, double priority);
  void ForgetPriorities();

  const v1::TableOptions& options() const { return options_; }
  // The probability of each fallback slice. It is empty with epochs.
  std::map<SliceId, double> Fallback(const ModelStreams& streams) const;
  bool HoldsBackWrites(const ModelStreams& streams) const;
  bool KnowsEpisodeStart(const std::string& name, int64_t position) const;
  // How many slices the request gets, or nothing if it has to wait. It may begin an epoch.
  std::optional<int64_t> Admit(const SampleRequest& request, const ModelStreams& streams);
  void Serve(const v1::Slices& slices);

  std::deque<SliceId> fresh;
  int64_t dropped = 0;
  // Episodes that were skipped since their start is not known. They may count as dropped.
  int64_t skipped = 0;
  uint64_t epoch = 0;
  std::set<SliceId> epoch_left;
  int64_t inserted = 0;
  int64_t sampled = 0;

 private:
  struct Progress {
    int64_t served_to = 0;
    // The records so far of the unfinished fresh window, and of the unfinished unit.
    int64_t window_size = 0;
    int64_t unit_size = 0;
    int64_t end = 0;
    bool knows_start = true;
    std::optional<Step> last;
  };

  int64_t length() const { return options_.has_slice_len() ? options_.slice_len() : 1; }
  bool HasFallback(const ModelStreams& streams) const;
  void AlterPacing(const v1::TableOptions& options);
  // `earlier` is what the view was before, or null.
  void Build(const ModelStreams& streams, const ViewModel* earlier);
  // The two halves of a record: what it ends before itself, and what it adds.
  void Approach(const std::string& name, const ModelRecord& record);
  void Take(const std::string& name, const ModelRecord& record);
  void EndUnit(const std::string& name, bool is_finished);
  std::vector<std::vector<ModelRecord>> Trajectories(const ModelStream& stream) const;
  std::vector<SliceId> SlicesOf(const std::string& name, const std::vector<ModelRecord>& trajectory,
                                bool with_span) const;
  double WeightOf(const SliceId& slice) const;

  v1::TableOptions options_;
  std::map<std::string, Progress> progress_;
  // The whole windows or episodes that are held.
  std::set<SliceId> units_;
  // By stream and position. Those that are not here have 1.
  std::map<std::pair<std::string, int64_t>, double> priorities_;
  double largest_priority_ = 1;
  // Pacing's d.
  double surplus_ = 0;
};

}  // namespace replayring
