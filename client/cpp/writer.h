#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/timeout.h"
#include "common/tensor/schema.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

class Rows;
class Sender;
struct Run;
class Session;
class WriteRules;

struct WriterOptions {
  // Leave no gap if the stream's last writer was closed.
  bool resume = false;
  // Past this many unconfirmed bytes, calls block.
  size_t max_bytes = size_t{64} << 20;
  // Records are sent within this time.
  absl::Duration max_delay = absl::Milliseconds(10);
};

// What Writer and VectorWriter share. They copy records, return, and send them in the background,
// each exactly once and in order. Use one from one thread at a time. A call that is refused stores
// nothing and leaves the writer usable. The records of any call may have or lack the keys that have
// defaults, also those that were added after it was opened.
class WriterBase {
 public:
  WriterBase(std::shared_ptr<Session> session, std::string table);
  WriterBase(WriterBase&& other) noexcept;
  WriterBase& operator=(WriterBase&&) = delete;

  // Returns once the records so far can be sampled; with `durable`, once they are safe.
  absl::Status Flush(bool durable = false, Timeout timeout = {});
  // Flushes durably and gives up the streams. After a timeout, sending goes on.
  absl::Status Close(Timeout timeout = {});

  // Records that calls have taken so far. A call that fails takes none, unless it is too large for
  // the buffer: it may then have taken some from its front.
  int64_t records_taken() const { return records_taken_; }

 protected:
  // Unless Close was called, it flushes for up to the client's timeout, but leaves a gap.
  ~WriterBase();

  absl::Status Open(const std::vector<std::string>& streams, const WriterOptions& options);
  // `records` are [streams, time], less the dimensions that the flags leave out.
  absl::Status Write(const TensorDict& records, bool has_streams, bool has_time,
                     const std::optional<Tensor>& mask, Timeout timeout);

 private:
  absl::Status TryOpen(const v1::WriteRequest::Open& claim, const WriterOptions& options,
                       absl::Time deadline);
  absl::Status Learn(v1::TableInfo info);
  absl::Status LookAgain(absl::Time deadline);
  absl::Status Put(const Rows& rows, const std::vector<Run>& runs, absl::Time deadline);
  // Starts `finish` on every sender before it waits for any.
  template <typename Finish>
  absl::Status FinishAll(Timeout timeout, Finish finish);
  absl::Status AgreeOnSchema(const TensorDict& given, const Shape& leading, absl::Time deadline);
  // These also give the senders the records' schema, if it is not that of the last ones.
  absl::StatusOr<std::vector<Tensor>> Admit(const TensorDict& records, const Shape& leading,
                                            absl::Time deadline);
  absl::StatusOr<std::vector<Tensor>> ColumnsOf(const TensorDict& given, const Shape& leading);

  std::shared_ptr<Session> session_;
  std::string table_;
  int64_t streams_ = 0;
  std::unique_ptr<WriteRules> rules_;
  // The schema of the records that were written last.
  std::optional<Schema> schema_;
  // One for each shard that has some of the streams; and for each stream, which and its number
  // there.
  std::vector<std::unique_ptr<Sender>> senders_;
  std::vector<std::pair<size_t, uint32_t>> places_;
  int64_t records_taken_ = 0;
  bool close_called_ = false;
};

class Writer : public WriterBase {
 public:
  // `record` has no batch dimension.
  absl::Status Append(const TensorDict& record, Timeout timeout = {}) {
    return Write(record, false, false, std::nullopt, timeout);
  }
  // The batch size is [time].
  absl::Status Extend(const TensorDict& records, Timeout timeout = {}) {
    return Write(records, false, true, std::nullopt, timeout);
  }

 private:
  friend class Table;
  using WriterBase::WriterBase;
};

// Where the bool `mask` is false, nothing is stored and no gap is left.
class VectorWriter : public WriterBase {
 public:
  // The batch size, and the mask's shape, is [streams].
  absl::Status Append(const TensorDict& records, const std::optional<Tensor>& mask = {},
                      Timeout timeout = {}) {
    return Write(records, true, false, mask, timeout);
  }
  // Here it is [streams, time].
  absl::Status Extend(const TensorDict& records, const std::optional<Tensor>& mask = {},
                      Timeout timeout = {}) {
    return Write(records, true, true, mask, timeout);
  }

 private:
  friend class Table;
  using WriterBase::WriterBase;
};

}  // namespace replayring::client
