package replayring

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "replayring/v1"
)

// Table is a set of streams with one schema. It is safe for concurrent use.
type Table struct {
	client *Client
	info   *pb.TableInfo
}

// Name returns the table's name.
func (t *Table) Name() string { return t.info.GetName() }

// Options returns what it was created with, and the defaults.
func (t *Table) Options() *TableOptions { return proto.CloneOf(t.info.GetOptions()) }

// ReadOptions select records by position, Stop excluded, and leaves or nodes by key. Nil is all.
type ReadOptions struct {
	Start, Stop *int64
	Keys        []*pb.Key
}

// Read returns those of a stream's records that are held, without marks.
func (t *Table) Read(ctx context.Context, stream string, options ReadOptions) (TensorDict, error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	read := &pb.ReadRequest{Table: t.Name(), Stream: stream, Start: options.Start, Stop: options.Stop, Keys: options.Keys}
	answers, err := t.client.shards.askSame(ctx, "Read", read, needOne)
	if err = cmp.Or(err, answers.notFound()); err != nil {
		return nil, err
	}
	response := &pb.ReadResponse{}
	data, err := unseal(lowest(answers.found), response)
	if err != nil {
		return nil, err
	}
	records, _, err := decodeDict(response.Records, data)
	return records, err
}

// Stats returns the sums over the shards, and the shards that were away. Of the times of waiting,
// it has the longest.
func (t *Table) Stats(ctx context.Context) (sum *pb.TableStats, missingShards []int, err error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	all, answers, err := askAll[pb.StatsResponse](ctx, t.client.shards, "Stats", &pb.StatsRequest{Table: t.Name()}, needOne)
	sum = &pb.TableStats{Name: t.Name()}
	total := sum.ProtoReflect()
	for _, response := range all {
		for _, stats := range response.Tables {
			for field, value := range stats.ProtoReflect().Range {
				switch field.Kind() {
				case protoreflect.Int64Kind:
					total.Set(field, protoreflect.ValueOf(total.Get(field).Int()+value.Int()))
				case protoreflect.DoubleKind:
					total.Set(field, protoreflect.ValueOf(max(total.Get(field).Float(), value.Float())))
				}
			}
		}
	}
	return sum, answers.away, err
}

// Streams returns them in order of name.
func (t *Table) Streams(ctx context.Context) (streams []*pb.StreamInfo, err error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	describe := &pb.DescribeTableRequest{Table: t.Name(), ListStreams: true}
	all, _, err := askAll[pb.DescribeTableResponse](ctx, t.client.shards, "DescribeTable", describe, needAll)
	for _, response := range all {
		streams = append(streams, response.Streams...)
	}
	slices.SortFunc(streams, func(a, b *pb.StreamInfo) int { return cmp.Compare(a.Name, b.Name) })
	return streams, err
}

// Clear removes the records and resets the counts. Streams keep their positions and writers.
func (t *Table) Clear(ctx context.Context) error {
	defer t.client.gatherers.Delete(t.Name())
	return t.client.command(ctx, request{method: "ClearTable"}, &pb.ClearTableRequest{Table: t.Name()})
}

// DropStream removes one stream and its records.
func (t *Table) DropStream(ctx context.Context, stream string) error {
	defer t.noteChange()
	return t.client.command(ctx, request{method: "DropStream"}, &pb.DropStreamRequest{Table: t.Name(), Stream: stream})
}

// EndStreams leaves a gap after the newest stored record of every stream. Writers go on.
func (t *Table) EndStreams(ctx context.Context) error {
	defer t.noteChange()
	return t.client.command(ctx, request{method: "EndStreams"}, &pb.EndStreamsRequest{Table: t.Name()})
}
