package replayring

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "replayring/v1"
)

const defaultView = "default"

// view is what Table and View share.
type view struct {
	client      *Client
	table, name string
	options     atomic.Pointer[TableOptions]
	// The records were seen to have no "steps_to_next_obs" of their own.
	storesNoSteps atomic.Bool
}

// View is a named way of sampling a table's records. It is safe for concurrent use.
type View struct{ *view }

// Name returns the view's name.
func (v *View) Name() string { return v.name }

func newView(client *Client, table, name string, info *pb.TableInfo) (*view, error) {
	v := &view{client: client, table: table, name: name}
	return v, v.adopt(info)
}

// optionsIn returns nil if the table has no such view.
func optionsIn(info *pb.TableInfo, name string) *TableOptions {
	if name == defaultView {
		return cmp.Or(info.GetOptions(), &TableOptions{})
	}
	for _, other := range info.GetViews() {
		if other.Name == name {
			return cmp.Or(other.Options, &TableOptions{})
		}
	}
	return nil
}

func noSuchView(table, name string) error {
	return newError(ErrNotFound, "NOT_FOUND", "table %q has no view %q", table, name)
}

func (v *view) adopt(info *pb.TableInfo) error {
	options := optionsIn(info, v.name)
	if options == nil {
		return noSuchView(v.table, v.name)
	}
	v.options.Store(options)
	return nil
}

// Options returns the options, with their defaults, as of when this value was made, or last altered or
// refreshed. Calls always follow the daemon's present options.
func (v *view) Options() *TableOptions { return proto.CloneOf(v.options.Load()) }

// Refresh learns of what others have altered.
func (v *view) Refresh(ctx context.Context) error {
	info, err := v.describe(ctx)
	if err != nil {
		return err
	}
	return v.adopt(info)
}

func (v *view) describe(ctx context.Context) (*pb.TableInfo, error) {
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	return v.client.shards.describeTable(ctx, v.table)
}

// Change is an alteration of a table or a view.
type Change struct {
	// Fields names, as in table.proto, the options that take their values from Options. One that is
	// not set there goes back to its default.
	Fields  []string
	Options *TableOptions
	// Evict allows a change that evicts records. It needs the role admin.
	Evict bool
}

// Alter changes options while writers and learners go on. Over shards, a call that failed is
// finished by repeating it.
func (v *view) Alter(ctx context.Context, change Change) error {
	// The daemon would pass over an option that is set but not named.
	for field := range change.Options.ProtoReflect().Range {
		if !slices.Contains(change.Fields, string(field.Name())) {
			return newError(ErrInvalidArgument, "BAD_OPTIONS", "the option %s is set, but not named among those that change", field.Name())
		}
	}
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	defer v.noteChange()
	response := &pb.AlterResponse{}
	err := v.client.shards.change(ctx, "Alter", v.table, response, func(checkOnly bool) proto.Message {
		return &pb.AlterRequest{Table: v.table, View: v.name, Options: change.Options, Changed: change.Fields, Evict: change.Evict, CheckOnly: checkOnly}
	})
	if err == nil {
		err = v.adopt(response.Info)
	}
	if err == nil && slices.Contains(change.Fields, "seed") {
		g := v.gatherer()
		g.locked(func() { g.random = v.newRandom() })
	}
	return err
}

// Stats returns the sums over the shards, and the shards that were away. Times of waiting are the
// longest of any shard, and the epoch is the latest. A table lists its other views in Views.
func (v *view) Stats(ctx context.Context) (sum *pb.TableStats, missingShards []int, err error) {
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	all, answers, err := askAll[pb.StatsResponse](ctx, v.client.shards, "Stats", &pb.StatsRequest{Table: v.table}, needOne)
	sum = &pb.TableStats{Name: v.table}
	for _, response := range all {
		for _, stats := range response.Tables {
			addStats(stats, sum)
		}
	}
	if v.name == defaultView {
		return sum, answers.away, err
	}
	if place, isThere := findStats(sum.Views, v.name); isThere {
		return sum.Views[place], answers.away, err
	}
	return nil, answers.away, cmp.Or(err, noSuchView(v.table, v.name))
}

func findStats(views []*pb.TableStats, name string) (int, bool) {
	return slices.BinarySearchFunc(views, name, func(stats *pb.TableStats, name string) int { return cmp.Compare(stats.Name, name) })
}

func addFigures(shard, total protoreflect.Message) {
	for field, value := range shard.Range {
		switch field.Kind() {
		case protoreflect.Int64Kind:
			total.Set(field, protoreflect.ValueOf(total.Get(field).Int()+value.Int()))
		case protoreflect.DoubleKind:
			total.Set(field, protoreflect.ValueOf(max(total.Get(field).Float(), value.Float())))
		}
	}
}

func addStats(shard, sum *pb.TableStats) {
	addFigures(shard.ProtoReflect(), sum.ProtoReflect())
	if shard.Queue != nil {
		sum.Queue = cmp.Or(sum.Queue, &pb.TableStats_Queue{})
		addFigures(shard.Queue.ProtoReflect(), sum.Queue.ProtoReflect())
	}
	if shard.Epoch != nil {
		sum.Epoch = new(max(sum.GetEpoch(), *shard.Epoch))
	}
	for _, own := range shard.Views {
		place, isThere := findStats(sum.Views, own.Name)
		if !isThere {
			sum.Views = slices.Insert(sum.Views, place, &pb.TableStats{Name: own.Name})
		}
		addStats(own, sum.Views[place])
	}
}

// CreateView returns the view that exists, if it has the same options. A new one starts with the
// records that are held.
func (t *Table) CreateView(ctx context.Context, name string, options *TableOptions) (*View, error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	defer t.noteChange()
	response := &pb.CreateViewResponse{}
	err := t.client.shards.change(ctx, "CreateView", t.table, response, func(checkOnly bool) proto.Message {
		return &pb.CreateViewRequest{Table: t.table, View: name, Options: options, CheckOnly: checkOnly}
	})
	if err != nil {
		return nil, err
	}
	return t.viewIn(response.Info, name)
}

// View returns a view that exists. The table's own is called "default".
func (t *Table) View(ctx context.Context, name string) (*View, error) {
	info, err := t.describe(ctx)
	if err != nil {
		return nil, err
	}
	return t.viewIn(info, name)
}

func (t *Table) viewIn(info *pb.TableInfo, name string) (*View, error) {
	v, err := newView(t.client, t.table, name, info)
	if err != nil {
		return nil, err
	}
	return &View{v}, nil
}

// ListViews returns "default", and then the others in order of name.
func (t *Table) ListViews(ctx context.Context) ([]string, error) {
	info, err := t.describe(ctx)
	if err != nil {
		return nil, err
	}
	names := []string{defaultView}
	for _, other := range info.Views {
		names = append(names, other.Name)
	}
	return names, nil
}

// DropView removes a view. Calls that wait on it fail.
func (t *Table) DropView(ctx context.Context, name string) error {
	err := t.client.command(ctx, request{method: "DropView"}, &pb.DropViewRequest{Table: t.table, View: name})
	if err == nil {
		t.client.gatherers.Delete(viewKey{t.table, name})
	}
	return err
}
