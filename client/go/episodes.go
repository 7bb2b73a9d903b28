package replayring

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "replayring/v1"
)

// Episode is an episode, or as much of it as the table still holds.
type Episode struct {
	Stream        string
	Start, Length int64
	// Finished says that it ended with an end flag or a change of trajectory id.
	Finished bool
	// Partial says that its first records may have been evicted.
	Partial bool
	// Total is the sum of the key that was asked for, or else 0.
	Total float64
}

// ListEpisodes returns the held episodes, unfinished ones too, in order of stream name and
// position. Unless it is nil, total is a key to sum over each.
func (v *view) ListEpisodes(ctx context.Context, total *pb.Key) (episodes []Episode, err error) {
	list := &pb.ListEpisodesRequest{Table: v.table, View: v.name, Total: total}
	pages, err := v.firstPages(ctx, list)
	if err != nil {
		return nil, err
	}
	for shard, page := range pages {
		for {
			if episodes, err = addPage(episodes, page, total != nil); err != nil {
				return nil, err
			}
			if list.Page = page.NextPage; len(list.Page) == 0 {
				break
			}
			if _, err = v.client.call(ctx, shard, request{method: "ListEpisodes"}, list, nil, page); err != nil {
				return nil, err
			}
		}
	}
	if len(pages) > 1 {
		slices.SortStableFunc(episodes, func(a, b Episode) int { return cmp.Compare(a.Stream, b.Stream) })
	}
	return episodes, nil
}

func (v *view) firstPages(ctx context.Context, list *pb.ListEpisodesRequest) (map[int]*pb.ListEpisodesResponse, error) {
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	// A shard that lacks the view may still hold records.
	if all := v.client.shards; len(all.connections()) > 1 {
		if err := all.mendView(ctx, v.table, v.name); err != nil {
			return nil, err
		}
	}
	pages, _, err := askAll[pb.ListEpisodesResponse](ctx, v.client.shards, "ListEpisodes", list, needAll)
	return pages, err
}

func addPage(episodes []Episode, page *pb.ListEpisodesResponse, hasTotals bool) ([]Episode, error) {
	n := len(page.Streams)
	if len(page.Starts) != n || len(page.Lengths) != n || len(page.Finished) != n || len(page.Partial) != n ||
		(hasTotals && len(page.Totals) != n) || (n > 0 && int(slices.Max(page.Streams)) >= len(page.StreamNames)) {
		return nil, malformed(errors.New("it does not answer for each episode"))
	}
	for i, stream := range page.Streams {
		episode := Episode{page.StreamNames[stream], page.Starts[i], page.Lengths[i], page.Finished[i], page.Partial[i], 0}
		if hasTotals {
			episode.Total = page.Totals[i]
		}
		episodes = append(episodes, episode)
	}
	return episodes, nil
}
