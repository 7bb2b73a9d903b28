#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/table/view_model.h"

namespace replayring {

// A table as the manual describes it, one record at a time and with a scan for every question.
class Model {
 public:
  explicit Model(const v1::TableInfo& info) { Define(info); }

  // Takes these options and views. In recovery, views of records change only with Settle.
  void Define(const v1::TableInfo& info, bool is_recovering = false);
  void Settle();
  // Until it is within the limits of these options, with the keys that they have.
  void Evict(const v1::TableOptions& limits);

  // Creates the stream if there is none, and leaves a gap in it.
  void Open(const std::string& name);
  void Append(const std::string& name, const Step& step);
  void DropStream(const std::string& name);
  void Clear();
  // Null if it is not held.
  ModelRecord* Find(const std::string& name, int64_t position);

  const v1::TableOptions& options() const { return options_; }
  int64_t size() const;
  int64_t bytes() const { return BytesWith(options_); }
  bool AdmitsWrite() const;

  ModelStreams streams;
  std::map<std::string, ViewModel> views;

 private:
  int64_t BytesWith(const v1::TableOptions& options) const;

  v1::TableOptions options_;
  // Those of each view, which it has once it has settled.
  std::map<std::string, v1::TableOptions> view_options_;
  std::vector<size_t> free_slots_;
  int64_t arrivals_ = 0;
};

}  // namespace replayring
