#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/view.h"
#include "client/cpp/writer.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

struct ReadOptions {
  // Positions, `stop` excluded. Negative ones count from the end. The result has the part of this
  // range that is held.
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  std::vector<Key> keys;
};

struct UpdateOptions {
  // bool, starting with the handles' shape. The patch is taken only where it is true.
  std::optional<Tensor> mask;
  // A record takes the patch, and its entry of `versions`, only if that is at least the one stored
  // under `version_key`, or with `require_newer` above it.
  Key version_key;
  std::optional<Tensor> versions;
  bool require_newer = false;
  Timeout timeout;
};

// A table's records, and its view "default". Get one from Client. It is cheap to copy, and its
// const methods are thread-safe.
class Table : public View {
 public:
  const std::string& name() const { return table_name(); }
  // As old as options().
  const v1::TableInfo& info() const { return *info_; }
  // All present keys, with those that have defaults. Nothing before the table has a schema.
  absl::StatusOr<std::optional<Schema>> GetSchema() const;
  // `values` is one record of new keys. The records that are held get them, and so do later writes
  // that lack the keys.
  absl::Status AddKeys(const TensorDict& values, const AlterOptions& how = {});

  // Returns the view that exists, if it has the same options. A new one starts with the records
  // that are held.
  absl::StatusOr<View> CreateView(const std::string& view, const v1::TableOptions& options,
                                  Timeout timeout = {}) const;
  absl::StatusOr<View> GetView(const std::string& view) const;
  // "default", and then the others in order of name.
  absl::StatusOr<std::vector<std::string>> ListViews() const;
  absl::Status DropView(const std::string& view) const;

  // Fences the writer that had the stream, and leaves a gap that no slice spans.
  absl::StatusOr<Writer> OpenWriter(const std::string& stream,
                                    const WriterOptions& options = {}) const;
  absl::StatusOr<VectorWriter> OpenVectorWriter(const std::vector<std::string>& streams,
                                                const WriterOptions& options = {}) const;

  // Stored records, without marks.
  absl::StatusOr<TensorDict> Read(const std::string& stream, const ReadOptions& options = {}) const;
  // int64 [records, 2]: the handles of what Read returns for these positions.
  absl::StatusOr<Tensor> Handles(const std::string& stream, std::optional<int64_t> start = {},
                                 std::optional<int64_t> stop = {}) const;

  // Patches keys of the records that are still held, all at one instant. `handles` is int64
  // [..., 2], as Batch gives it, and each leaf of `patch` starts with those leading dimensions.
  absl::StatusOr<Outcomes> Update(const Tensor& handles, const TensorDict& patch,
                                  const UpdateOptions& options = {}) const;
  // In the background, as UpdatePrioritiesAsync.
  absl::StatusOr<FutureOutcomes> UpdateAsync(const Tensor& handles, const TensorDict& patch,
                                             const UpdateOptions& options = {}) const;

  // In order of name.
  absl::StatusOr<std::vector<v1::StreamInfo>> Streams() const;
  // Leaves a gap after the newest stored record of every stream.
  absl::Status EndStreams() const;
  // Streams keep their positions and their writers.
  absl::Status Clear() const;
  absl::Status DropStream(const std::string& stream) const;

 private:
  friend class Client;
  Table(std::shared_ptr<Session> session, v1::TableInfo info);

  // Parses the reply into `response`, and returns its `data`.
  absl::StatusOr<Rope> ReadStream(const std::string& stream, const ReadOptions& options,
                                  bool positions_only, v1::ReadResponse& response) const;
  absl::Status Command(const char* method, const google::protobuf::MessageLite& request) const;
};

// Adds the leaves of one record to the option `defaults`, so that writes may lack those keys.
// A ragged tensor is added to the option `ragged` too.
absl::Status AddDefaults(const TensorDict& values, v1::TableOptions& options);

// `key` differs in its first dimension from record to record. Writers take a ragged tensor for it,
// or a plain one if the records of a call agree.
void AddRagged(const Key& key, v1::TableOptions& options);

// These two add to the options that store each frame once, and that change no result.
//
// `key` holds what `of` will hold in the stream's next record. With an empty `of`, each leaf below
// `key` is paired with the one of that name at the root.
void AddNextOf(const Key& key, const Key& of, v1::TableOptions& options);
// `key` holds `count` frames along `axis`, oldest first. A negative axis counts from the end.
void AddFrameStack(const Key& key, int64_t count, int64_t axis, v1::TableOptions& options);

}  // namespace replayring::client
