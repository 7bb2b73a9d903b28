#pragma once

#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tests/table/test_table.h"

namespace replayring {

// A table as the manual describes it, one record at a time and with a scan for every question.
class Model {
 public:
  // The stream, the start and the length.
  using SliceId = std::tuple<std::string, int64_t, int64_t>;

  struct Record {
    Step step;
    int64_t position;
    int64_t arrival;
    bool after_gap;
    double priority;
  };

  struct Stream {
    std::deque<Record> records;
    int64_t end = 0;
    bool gap = false;
    int64_t window_size = 0;
    Step last;
  };

  explicit Model(v1::TableOptions options) : options_(std::move(options)) {}

  void Append(const std::string& name, const Step& step);
  void LeaveGap(const std::string& name) { streams[name].gap = true; }
  void DropStream(const std::string& name);
  void Clear();
  // Until it is within its limits.
  void Evict();
  // Null if it is not held.
  Record* Find(const std::string& name, int64_t position);
  void SetPriority(Record& record, double priority);

  const v1::TableOptions& options() const { return options_; }
  std::vector<int64_t> ValuesOf(const std::string& name);
  int64_t size() const;
  int64_t bytes() const;
  // The probability of each fallback slice.
  std::map<SliceId, double> Fallback() const;

  std::map<std::string, Stream> streams;
  std::deque<SliceId> fresh;
  int64_t dropped = 0;

 private:
  int64_t length() const { return options_.has_slice_len() ? options_.slice_len() : 1; }
  bool by_episode() const { return options_.has_slice_len() && !options_.cross_episodes(); }
  std::vector<std::vector<Record>> Trajectories(const Stream& stream) const;
  std::vector<SliceId> SlicesOf(const std::string& name, const std::vector<Record>& trajectory,
                                bool with_span) const;

  v1::TableOptions options_;
  int64_t arrivals_ = 0;
  double largest_priority_ = 1;
};

Model::SliceId IdOf(const v1::Slices& slices, int index);
// Takes the fresh ones out of the model's queue.
void CheckSlices(const v1::Slices& slices, Model& model,
                 const std::map<Model::SliceId, double>& fallback);

}  // namespace replayring
