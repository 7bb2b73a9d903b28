package replayring

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// describeTable fails if the shards disagree. Those that lack the table get it, if the token allows.
func (s *shards) describeTable(ctx context.Context, name string) (*pb.TableInfo, error) {
	described, answers, err := askAll[pb.DescribeTableResponse](ctx, s, "DescribeTable", &pb.DescribeTableRequest{Table: name}, needOne)
	if err != nil {
		return nil, err
	}
	order := inOrder(described)
	first := order[max(slices.IndexFunc(order, func(shard int) bool { return described[shard].GetInfo().GetSchema() != nil }), 0)]
	info := described[first].GetInfo()
	for _, shard := range order {
		other := described[shard].GetInfo()
		if proto.Equal(other.GetOptions(), info.GetOptions()) && (other.GetSchema() == nil || proto.Equal(other, info)) {
			continue
		}
		// The daemon knows which differences count, and how to name them.
		_, err := s.askSome(ctx, "DescribeTable", &pb.DescribeTableRequest{Table: name, Expected: info}, []int{shard})
		if errors.Is(err, ErrAlreadyExists) {
			err = newError(ErrAlreadyExists, reasonOf(err), "shards %d and %d disagree; on shard %d, %s", first, shard, shard, messageOf(err))
		}
		if err != nil {
			return nil, err
		}
	}
	if len(answers.lacking) == 0 {
		return info, nil
	}
	copied := &pb.CreateTableRequest{Table: name, Options: info.GetOptions(), Schema: info.GetSchema(), Copy: true}
	if answers, err = s.askSome(ctx, "CreateTable", copied, inOrder(answers.lacking)); errors.Is(err, ErrPermissionDenied) {
		return info, nil
	}
	return info, cmp.Or(err, lowest(answers.lacking))
}

func (s *shards) askSome(ctx context.Context, method string, header proto.Message, some []int) (replies, error) {
	sealed, err := seal(header)
	if err != nil {
		return replies{}, err
	}
	return s.ask(ctx, request{method: method}, func(shard int) message {
		if slices.Contains(some, shard) {
			return sealed
		}
		return nil
	}, needNone)
}

func (s *shards) createTable(ctx context.Context, create *pb.CreateTableRequest) (*pb.TableInfo, error) {
	sealed, err := seal(create)
	if err != nil {
		return nil, err
	}
	call, response := request{method: "CreateTable", message: sealed}, &pb.CreateTableResponse{}
	if reply, isOnly, err := s.callOnly(ctx, call); isOnly {
		if err == nil {
			_, err = unseal(reply, response)
		}
		return response.GetInfo(), err
	}
	expected := &pb.TableInfo{Options: create.Options, Schema: create.Schema}
	existing, err := s.askSame(ctx, "DescribeTable", &pb.DescribeTableRequest{Table: create.Table, Expected: expected}, needOne)
	wanted := needOne
	if err == nil && len(existing.found) == 0 {
		// Of two clients with different options, the one that wins here wins everywhere.
		_, err = s.call(ctx, 0, call, response)
		wanted = needAll
	}
	if err != nil {
		return nil, err
	}
	created, _, err := askAll[pb.CreateTableResponse](ctx, s, "CreateTable", create, wanted)
	return lowest(created).GetInfo(), err
}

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
