package replayring

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "replayring/v1"
)

// locate returns the shard of each stream, and the candidates among which new ones were placed.
func (s *shards) locate(ctx context.Context, table string, streams []string) (places []int, candidates []uint32, err error) {
	for wanted := needOne; ; {
		located, answers, err := askAll[pb.LocateResponse](ctx, s, "Locate", &pb.LocateRequest{Table: table, Streams: streams, Candidates: candidates}, wanted)
		if err == nil {
			places, err = holders(streams, located)
		}
		if err != nil || !slices.Contains(places, -1) {
			return places, candidates, err
		}
		if len(answers.away) > 0 {
			wanted = needAll
			continue
		}
		actual := s.candidatesIn(located)
		if len(actual) == 0 {
			return nil, nil, newError(ErrResourceExhausted, "DRAINING", "every shard is draining, so none takes a stream")
		}
		if !slices.Equal(actual, candidates) {
			candidates = actual
			continue
		}
		for i := range places {
			if places[i] < 0 {
				places[i] = int(slices.MaxFunc(actual, func(a, b uint32) int { return cmp.Compare(located[int(a)].Scores[i], located[int(b)].Scores[i]) }))
			}
		}
		return places, candidates, nil
	}
}

// holders has -1 for a stream that no shard holds.
func holders(streams []string, located map[int]*pb.LocateResponse) ([]int, error) {
	places := slices.Repeat([]int{-1}, len(streams))
	for _, shard := range inOrder(located) {
		if len(located[shard].Held) != len(streams) || len(located[shard].Scores) != len(streams) {
			return nil, malformed(errors.New("it does not answer for each stream"))
		}
		for i, isHeld := range located[shard].Held {
			if isHeld && places[i] >= 0 {
				return nil, newError(ErrAlreadyExists, "", "stream %q is on both shard %d and shard %d: use another name, or drop it from both", streams[i], places[i], shard)
			}
			if isHeld {
				places[i] = shard
			}
		}
	}
	return places, nil
}

func (s *shards) candidatesIn(located map[int]*pb.LocateResponse) (candidates []uint32) {
	listedByAll := len(located)
	for _, answer := range located {
		listedByAll = min(listedByAll, s.countOf(answer.Shard))
	}
	for _, shard := range inOrder(located) {
		if shard < listedByAll && !located[shard].GetShard().GetDraining() {
			candidates = append(candidates, uint32(shard))
		}
	}
	return candidates
}
