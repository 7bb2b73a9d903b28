package replayring

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "replayring/v1"
)

// Table is a set of streams with one schema, and has the methods of its view "default". It is safe
// for concurrent use.
type Table struct{ *view }

func newTable(client *Client, name string, info *pb.TableInfo) (*Table, error) {
	own, err := newView(client, name, defaultView, info)
	return &Table{own}, err
}

// Name returns the table's name.
func (t *Table) Name() string { return t.table }

// ReadOptions select records by position, Stop excluded, and leaves or nodes by key. Nil is all.
// Negative positions count from the end.
type ReadOptions struct {
	Start, Stop *int64
	Keys        []*pb.Key
}

// Read returns those of a stream's records that are held, without marks.
func (t *Table) Read(ctx context.Context, stream string, options ReadOptions) (TensorDict, error) {
	response, data, err := t.read(ctx, &pb.ReadRequest{Table: t.Name(), Stream: stream, Start: options.Start, Stop: options.Stop, Keys: options.Keys, AcceptsRagged: true})
	if err != nil {
		return nil, err
	}
	records, _, err := decodeDict(response.Records, data)
	return records, err
}

// Handles returns the handles of the records that Read would return.
func (t *Table) Handles(ctx context.Context, stream string, options ReadOptions) ([]Handle, error) {
	held, _, err := t.read(ctx, &pb.ReadRequest{Table: t.Name(), Stream: stream, Start: options.Start, Stop: options.Stop, PositionsOnly: true, AcceptsRagged: true})
	switch {
	case err != nil:
		return nil, err
	case held.Start < 0 || held.Stop < held.Start:
		return nil, malformed(errors.New("its positions are no range"))
	case held.Stop-held.Start > maxRecords:
		return nil, newError(ErrInvalidArgument, "TOO_LARGE", "the range has %d records; the limit is %d", held.Stop-held.Start, maxRecords)
	}
	handles := make([]Handle, held.Stop-held.Start)
	for i := range handles {
		handles[i] = Handle{held.StreamId, held.Start + int64(i)}
	}
	return handles, nil
}

func (t *Table) read(ctx context.Context, read *pb.ReadRequest) (*pb.ReadResponse, []byte, error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	answers, err := t.client.shards.askSame(ctx, "Read", read, needOne)
	if err = cmp.Or(err, answers.notFound()); err != nil {
		return nil, nil, err
	}
	response := &pb.ReadResponse{}
	data, err := unseal(lowest(answers.found), response)
	return response, data, err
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
	defer t.client.forgetGatherers(t.Name())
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
