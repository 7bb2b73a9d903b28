package replayring

// Keeps a table, its views and its alterations the same on all shards.

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// optionsAtCreation tell a table from a later one of its name, however it has been altered.
func optionsAtCreation(info *pb.TableInfo) *TableOptions {
	return cmp.Or(info.GetCreatedWith(), info.GetOptions())
}

// merge also returns the shard that gave the most. A change reaches shard 0 first, so of those that
// are altered the lowest is the most recent.
func merge(name string, described map[int]*pb.DescribeTableResponse) (merged *pb.TableInfo, fullest int) {
	merged, fullest = &pb.TableInfo{Name: name, Options: lowest(described).GetInfo().GetOptions()}, inOrder(described)[0]
	views := map[string]*pb.ViewInfo{}
	for _, shard := range inOrder(described) {
		own := described[shard].GetInfo()
		if merged.Schema == nil && own.GetSchema() != nil {
			if merged.Schema = own.Schema; merged.CreatedWith == nil {
				fullest = shard
			}
		}
		if merged.CreatedWith == nil && own.GetCreatedWith() != nil {
			merged.Options, merged.CreatedWith, fullest = own.Options, own.CreatedWith, shard
		}
		for _, v := range own.GetViews() {
			if known := views[v.Name]; known == nil || (known.CreatedWith == nil && v.CreatedWith != nil) {
				views[v.Name] = v
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(views)) {
		merged.Views = append(merged.Views, views[name])
	}
	return merged, fullest
}

// isBehind says whether a copy of merged would bring the shard a view or an alteration.
func isBehind(own, merged *pb.TableInfo) bool {
	return (own.GetCreatedWith() == nil) != (merged.GetCreatedWith() == nil) ||
		!slices.EqualFunc(own.GetViews(), merged.GetViews(), func(a, b *pb.ViewInfo) bool { return (a.CreatedWith == nil) == (b.CreatedWith == nil) })
}

func isSame(own, merged *pb.TableInfo) bool {
	return proto.Equal(merged, &pb.TableInfo{Name: merged.Name, Options: own.GetOptions(), Schema: cmp.Or(own.GetSchema(), merged.Schema),
		CreatedWith: own.GetCreatedWith(), Views: own.GetViews()})
}

// describeTable fails if the shards disagree, and has the views of any. Those that lack the table,
// a view or an alteration get them, if the token allows.
func (s *shards) describeTable(ctx context.Context, name string) (*pb.TableInfo, error) {
	described, answers, err := askAll[pb.DescribeTableResponse](ctx, s, "DescribeTable", &pb.DescribeTableRequest{Table: name}, needOne)
	if err != nil {
		return nil, err
	}
	info, fullest := merge(name, described)
	var behind []int
	for _, shard := range inOrder(described) {
		own := described[shard].GetInfo()
		if isSame(own, info) {
			continue
		}
		// The daemon knows which differences count, and how to name them.
		_, err := s.askSome(ctx, request{method: "DescribeTable"}, &pb.DescribeTableRequest{Table: name, Expected: info}, []int{shard})
		if errors.Is(err, ErrAlreadyExists) {
			err = newError(ErrAlreadyExists, reasonOf(err), "shards %d and %d disagree; on shard %d, %s", fullest, shard, shard, messageOf(err))
		}
		if err != nil {
			return nil, err
		}
		if isBehind(own, info) {
			behind = append(behind, shard)
		}
	}
	if err = s.copyTable(ctx, info, inOrder(answers.lacking), false); err != nil {
		return nil, err
	}
	// A shard that has no room for a view can still serve the table.
	if err = s.copyTable(ctx, info, behind, true); err != nil && reasonOf(err) != "NO_ROOM" {
		return nil, err
	}
	return info, nil
}

// mendView does what describeTable does to the shards. It fails if none has the view.
func (s *shards) mendView(ctx context.Context, table, name string) error {
	info, err := s.describeTable(ctx, table)
	if err == nil && optionsIn(info, name) == nil {
		return noSuchView(table, name)
	}
	return err
}

func (s *shards) copyTable(ctx context.Context, info *pb.TableInfo, receivers []int, needsRoomNow bool) error {
	if len(receivers) == 0 {
		return nil
	}
	copied := &pb.CreateTableRequest{Table: info.Name, Options: info.Options, Schema: info.Schema, Copy: true, CreatedWith: info.CreatedWith, Views: info.Views}
	answers, err := s.askSome(ctx, request{method: "CreateTable", needsRoomNow: needsRoomNow}, copied, receivers)
	if errors.Is(err, ErrPermissionDenied) {
		return nil
	}
	return cmp.Or(err, lowest(answers.lacking))
}

func (s *shards) askSome(ctx context.Context, r request, header proto.Message, some []int) (replies, error) {
	sealed, err := seal(header)
	if err != nil {
		return replies{}, err
	}
	return s.ask(ctx, r, func(shard int) message {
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
	check := &pb.DescribeTableRequest{Table: create.Table, Expected: &pb.TableInfo{Options: create.Options, Schema: create.Schema}}
	existing, err := s.askSame(ctx, "DescribeTable", check, needOne)
	if errors.Is(err, ErrAlreadyExists) {
		// A new shard may have yet to learn what the table was created with.
		if _, failure := s.describeTable(ctx, create.Table); failure == nil {
			existing, err = s.askSame(ctx, "DescribeTable", check, needOne)
		}
	}
	wanted := needOne
	if err == nil && len(existing.found) == 0 {
		// Of two clients with different options, the one that wins here wins everywhere.
		_, err = s.call(ctx, 0, call, response)
		wanted = needAll
	} else if err == nil && len(existing.lacking) > 0 {
		// Only a copy has the options at creation too. A shard that dropped the table refuses one.
		if _, err = s.describeTable(ctx, create.Table); errors.Is(err, ErrNotFound) {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	created, _, err := askAll[pb.CreateTableResponse](ctx, s, "CreateTable", create, wanted)
	first := lowest(created).GetInfo()
	for _, other := range created {
		if err == nil && isBehind(other.Info, first) {
			return s.describeTable(ctx, create.Table)
		}
	}
	return first, err
}

// change creates a view or alters one. No shard changes until all are there and have checked it.
func (s *shards) change(ctx context.Context, method, table string, response proto.Message, header func(checkOnly bool) proto.Message) error {
	sealed, err := seal(header(false))
	check, checkErr := seal(header(true))
	if err = cmp.Or(err, checkErr); err != nil {
		return err
	}
	call := request{method: method, message: sealed, needsRoomNow: true}
	if reply, isOnly, err := s.callOnly(ctx, call); isOnly {
		if err == nil {
			_, err = unseal(reply, response)
		}
		return err
	}
	if _, err = s.askSame(ctx, "ListTables", &pb.ListTablesRequest{}, needAll); err != nil {
		return err
	}
	if _, err = s.describeTable(ctx, table); err != nil {
		return err
	}
	answers, err := s.ask(ctx, call, func(int) message { return check }, needAll)
	if err = cmp.Or(err, lowest(answers.lacking)); err != nil {
		return err
	}
	// Of two clients with different options for a new view, the one that wins here wins everywhere.
	if _, err = s.call(ctx, 0, call, response); err != nil {
		return err
	}
	answers, err = s.ask(ctx, call, func(shard int) message {
		if shard == 0 {
			return nil
		}
		return sealed
	}, needAll)
	return withContext(cmp.Or(err, lowest(answers.lacking)), "only some shards have the change, and repeating it finishes it")
}
