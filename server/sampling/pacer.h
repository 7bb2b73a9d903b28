#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "replayring/v1/table.pb.h"

namespace replayring {

// Holds the ratio of sampled to inserted records. It never holds back both sides at once: samples
// wait only while the surplus is at most -tolerance, and writes only while it is at least
// +tolerance.
class Pacer {
 public:
  struct Counts {
    int64_t inserted = 0;
    int64_t sampled = 0;
    // The samples that unpaced records would have earned.
    double waived = 0;
  };

  explicit Pacer(const v1::TableOptions& options);

  // The surplus stays as it is, within the new tolerance, so that neither side has a debt to pay.
  void Alter(const v1::TableOptions& options);

  const Counts& counts() const { return counts_; }
  void Restore(const Counts& counts) { counts_ = counts; }
  void CountInserted(int64_t records) { counts_.inserted += records; }
  void CountSampled(int64_t records) { counts_.sampled += records; }
  // They count towards min_size, but earn no samples beyond it.
  void CountUnpaced(int64_t records);

  bool AdmitsSample() const;
  bool AdmitsWrite() const;
  // The records that may be sampled before samples are held back, if there is a ratio to keep.
  std::optional<double> Allowance() const;

  // What a call that is not admitted waits for.
  std::string DescribeSampleWait() const;
  std::string DescribeWriteWait() const;

 private:
  struct Options {
    int64_t min_size = 0;
    std::optional<double> samples_per_insert;
    double tolerance = 0;

    bool operator==(const Options&) const = default;
  };

  // How many more records should have been sampled by now.
  double Surplus() const;
  std::string DescribeRatio() const;

  Options options_;
  Counts counts_;
};

}  // namespace replayring
