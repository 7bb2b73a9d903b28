#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace replayring {

// Holds the ratio of sampled to inserted records. It never holds back both sides at once: samples
// wait only while the surplus is at most -tolerance, and writes only while it is at least
// +tolerance.
class Pacer {
 public:
  struct Options {
    int64_t min_size = 0;
    std::optional<double> samples_per_insert;
    double tolerance = 0;
  };

  explicit Pacer(const Options& options) : options_(options) {}

  int64_t inserted() const { return inserted_; }
  int64_t sampled() const { return sampled_; }
  void CountInserted(int64_t records) { inserted_ += records; }
  void CountSampled(int64_t records) { sampled_ += records; }
  void Reset() { inserted_ = sampled_ = 0; }

  bool AdmitsSample() const;
  bool AdmitsWrite() const;

  // What a call that is not admitted waits for.
  std::string DescribeSampleWait() const;
  std::string DescribeWriteWait() const;

 private:
  // How many more records should have been sampled by now.
  double Surplus() const;
  std::string DescribeRatio() const;

  Options options_;
  int64_t inserted_ = 0;
  int64_t sampled_ = 0;
};

}  // namespace replayring
