#include "server/table/episodes.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/wire/table_rules.h"
#include "server/records/record_reader.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

constexpr int kEpisodesPerPage = 1 << 16;

// What to look for in the records.
struct EpisodeKeys {
  BoundaryColumns boundaries;
  std::optional<size_t> total;
};

absl::StatusOr<EpisodeKeys> FindEpisodeKeys(const Definition& table, const ViewDefinition& view,
                                            const v1::ListEpisodesRequest& request) {
  const Schema& schema = table.schema->declared;
  const bool has_own = HasBoundaries(view.options) || NamesBoundaries(view.options);
  EpisodeKeys keys;
  RR_ASSIGN_OR_RETURN(
      keys.boundaries,
      FindEpisodeEnds(*table.schema, has_own ? view.options : table.views[0]->options));
  if (!request.has_total()) return keys;
  RR_ASSIGN_OR_RETURN(keys.total, RequireKey(schema, "total", request.total()));
  const Field& field = schema.fields()[*keys.total];
  if (IsOneNumber(field)) return keys;
  return Error(Reason::kBadRequest, "total: key ", KeyName(field.key),
               " must be one real number, not ", TypeName(field.dtype, field.shape));
}

// Lists those of one stream, as they were when `stream` was described.
class EpisodeLister {
 public:
  EpisodeLister(Table& table, const std::string& view, const EpisodeKeys& keys,
                const v1::StreamInfo& stream, v1::ListEpisodesResponse& response)
      : table_(table), view_(view), keys_(keys), stream_(stream), response_(response) {}

  // An episode begins at `resumed`, if that is given. Returns where the next page starts, if this
  // one has filled up.
  std::optional<int64_t> Run(std::optional<int64_t> resumed) {
    episode_ = {.start = resumed.value_or(-1)};
    for (position_ = episode_.start; position_ < stream_.end() && !is_full();) {
      if (!ListPiece()) return std::nullopt;
    }
    if (episode_.start < stream_.end() && is_full()) return episode_.start;
    End(/*is_finished=*/false);
    return std::nullopt;
  }

 private:
  struct Episode {
    int64_t start = 0;
    bool is_partial = false;
    double total = 0;
  };

  bool is_full() const { return response_.starts_size() >= kEpisodesPerPage; }

  // Returns false if the rest of the stream has gone.
  bool ListPiece() {
    constexpr int64_t kPieceRecords = 4096;
    std::optional<Boundaries> boundaries;
    std::optional<Tensor> terms;
    Range piece;
    {
      const Table::Lock lock(table_);
      const Stream* stream = lock->store.streams().FindById(stream_.id());
      if (stream == nullptr || stream->ring.oldest() >= stream_.end()) return false;
      if (position_ < stream->ring.oldest()) StartAtOldest(*lock, *stream);
      piece = stream->PieceFrom(position_, kPieceRecords).Within({0, stream_.end()});
      const TableSchema& schema = *lock->store.schema();
      const Slice slice{stream->slot, piece};
      boundaries = ReadBoundaries(lock->store, schema, keys_.boundaries, {&slice, 1});
      if (keys_.total) terms = ReadField(lock->store, schema, *keys_.total, {&slice, 1});
    }
    if (terms) terms = terms->Cast(DType::kFloat64).Contiguous();
    for (int64_t row = 0; row < piece.size();) {
      const Stretch stretch = Stretch::Next(*boundaries, row, piece.size(), last_);
      if (stretch.changes_id || stretch.is_init) End(stretch.changes_id);
      for (; terms && row < stretch.stop; ++row) episode_.total += terms->values<double>()[row];
      row = stretch.stop;
      position_ = piece.start + row;
      if (last_.ended) End(/*is_finished=*/true);
    }
    if (std::ranges::binary_search(stream_.gaps(), position_)) End(/*is_finished=*/false);
    return true;
  }

  void StartAtOldest(const TableState& table, const Stream& stream) {
    position_ = stream.ring.oldest();
    const View* view = table.views.Find(view_);
    const bool begins =
        stream.oldest_follows_gap() ||
        (view != nullptr && view->sampler().EpisodeBeginsAt(stream.slot, position_));
    episode_ = {.start = position_, .is_partial = !begins};
    last_ = {};
  }

  // Ends the episode before `position_`, and starts the next there.
  void End(bool is_finished) {
    const Episode episode = std::exchange(episode_, {.start = position_});
    if (episode.start == position_) return;
    if (!std::exchange(is_named_, true)) response_.add_stream_names(stream_.name());
    response_.add_streams(response_.stream_names_size() - 1);
    response_.add_starts(episode.start);
    response_.add_lengths(position_ - episode.start);
    response_.add_finished(is_finished);
    response_.add_partial(episode.is_partial);
    if (keys_.total) response_.add_totals(episode.total);
  }

  Table& table_;
  const std::string& view_;
  const EpisodeKeys& keys_;
  const v1::StreamInfo& stream_;
  v1::ListEpisodesResponse& response_;
  bool is_named_ = false;
  Episode episode_;
  int64_t position_ = 0;
  LastRecord last_;
};

}  // namespace

Attempt<v1::ListEpisodesResponse> ListEpisodes(Table& table, const v1::ListEpisodesRequest& request,
                                               const Caller& caller) {
  if (caller.must_be_quick) return Waiting::ForThread();
  // A page is a position, a space and a stream's name.
  const std::string& page = request.page();
  const size_t space = page.find(' ');
  const std::string first_stream = page.substr(space + 1);
  int64_t first_position = 0;
  if (!page.empty() &&
      (space == std::string::npos || !absl::SimpleAtoi(page.substr(0, space), &first_position))) {
    return Error(Reason::kBadRequest, "the page is not one that a daemon gave");
  }
  std::shared_ptr<const Definition> definition;
  std::shared_ptr<const ViewDefinition> view;
  {
    const Table::Lock lock(table);
    RR_RETURN_IF_ERROR(lock.retired());
    RR_ASSIGN_OR_RETURN(const View* found, lock->FindView(request.view()));
    definition = lock->definition();
    view = found->definition();
  }
  v1::ListEpisodesResponse response;
  if (definition->schema == nullptr) return response;
  RR_ASSIGN_OR_RETURN(const EpisodeKeys keys, FindEpisodeKeys(*definition, *view, request));
  for (const v1::StreamInfo& stream : table.ListStreams()) {
    if (stream.name() < first_stream) continue;
    const auto resumed =
        stream.name() == first_stream ? std::optional(first_position) : std::nullopt;
    if (const auto next =
            EpisodeLister(table, request.view(), keys, stream, response).Run(resumed)) {
      response.set_next_page(absl::StrCat(*next, " ", stream.name()));
      break;
    }
  }
  return response;
}

}  // namespace replayring
