package replayring

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// WriterOptions are the rarer arguments of opening streams. The zero value has the defaults.
type WriterOptions struct {
	// Resume leaves no gap if the stream's last writer was closed.
	Resume bool
	// Past MaxBytes of unconfirmed records, calls block. The default is 64 MiB.
	MaxBytes int64
	// Records are sent within MaxDelay. The default is 10 ms.
	MaxDelay time.Duration
}

// writer is what Writer and VectorWriter share.
type writer struct {
	table *Table
	rules writeRules
	// That of the last records.
	schema *pb.Layout
	// One for each shard that has some of the streams; and for each stream, which and its number there.
	senders []*sender
	places  []struct{ sender, number int }
	taken   int64
}

// Writer copies the records of one stream, returns, and sends them in the background, each exactly
// once and in order. A call that is refused stores nothing and leaves it usable. The records of any
// call may have or lack the keys that have defaults, also those that were added after it was opened.
// Use it from one goroutine at a time, and close it.
type Writer struct{ writer }

// VectorWriter is a Writer of several streams in step. Where a mask is false, nothing is stored and
// no gap is left. A nil mask stores everything.
type VectorWriter struct{ writer }

// NewWriter fences the writer that had the stream, and leaves a gap that no slice spans.
func (t *Table) NewWriter(ctx context.Context, stream string, options WriterOptions) (*Writer, error) {
	w := &Writer{writer{table: t}}
	if err := w.open(ctx, []string{stream}, options); err != nil {
		return nil, err
	}
	return w, nil
}

// NewVectorWriter is like NewWriter, with one stream for each environment of a vector environment.
func (t *Table) NewVectorWriter(ctx context.Context, streams []string, options WriterOptions) (*VectorWriter, error) {
	w := &VectorWriter{writer{table: t}}
	if err := w.open(ctx, streams, options); err != nil {
		return nil, err
	}
	return w, nil
}

// Append takes one step.
func (w *Writer) Append(ctx context.Context, record TensorDict) error {
	return w.write(ctx, record, nil, 1, nil)
}

// Extend takes records whose shapes start with [steps].
func (w *Writer) Extend(ctx context.Context, records TensorDict, steps int) error {
	return w.write(ctx, records, []int64{int64(steps)}, int64(steps), nil)
}

// Append takes records, and a mask, whose shapes start with [streams].
func (w *VectorWriter) Append(ctx context.Context, records TensorDict, mask []bool) error {
	return w.write(ctx, records, []int64{int64(len(w.places))}, 1, mask)
}

// Extend takes records, and a mask, whose shapes start with [streams, steps].
func (w *VectorWriter) Extend(ctx context.Context, records TensorDict, steps int, mask []bool) error {
	return w.write(ctx, records, []int64{int64(len(w.places)), int64(steps)}, int64(steps), mask)
}

// Flush returns once the records so far can be sampled.
func (w *writer) Flush(ctx context.Context) error {
	return w.finish(ctx, func(s *sender) func(context.Context) error { return s.beginFlush(false) })
}

// FlushDurably returns once they are safe from a crash of both sides.
func (w *writer) FlushDurably(ctx context.Context) error {
	return w.finish(ctx, func(s *sender) func(context.Context) error { return s.beginFlush(true) })
}

// Close flushes durably and gives up the streams. If the context ends first, sending goes on.
func (w *writer) Close(ctx context.Context) error { return w.finish(ctx, (*sender).beginClose) }

// Abandon stops sending, and discards the records that are not yet confirmed.
func (w *writer) Abandon() {
	for _, s := range w.senders {
		s.beginClose()
		s.stop()
	}
}

// RecordsTaken counts those of all calls so far. A call that fails takes none, unless it is too
// large for the buffer: it may then have taken some from its front.
func (w *writer) RecordsTaken() int64 { return w.taken }

func (w *writer) finish(ctx context.Context, begin func(*sender) func(context.Context) error) (err error) {
	ctx, cancel := w.table.client.limit(ctx)
	defer cancel()
	defer w.table.noteChange()
	var waits []func(context.Context) error
	for _, s := range w.senders {
		waits = append(waits, begin(s))
	}
	for _, wait := range waits {
		err = cmp.Or(err, wait(ctx))
	}
	return err
}

func (w *writer) open(ctx context.Context, streams []string, options WriterOptions) error {
	if len(streams) == 0 {
		return invalid("a writer needs at least one stream")
	}
	ctx, cancel := w.table.client.limit(ctx)
	defer cancel()
	options.MaxBytes, options.MaxDelay = cmp.Or(options.MaxBytes, 64<<20), cmp.Or(options.MaxDelay, 10*time.Millisecond)
	// The id stays the same if the streams have to be located again, so that no gap is added.
	claim := &pb.WriteRequest_Open{Table: w.table.Name(), WriterId: rand.Uint64()>>1 | 1, Resume: options.Resume}
	for {
		err := w.tryOpen(ctx, claim, streams, options)
		if err == nil {
			return nil
		}
		for _, s := range w.senders {
			s.stop()
		}
		if err = w.table.client.shards.refreshIfChanged(ctx, err); err != nil {
			return err
		}
	}
}

func (w *writer) tryOpen(ctx context.Context, claim *pb.WriteRequest_Open, streams []string, options WriterOptions) (err error) {
	all, homes := w.table.client.shards, make([]int, len(streams))
	w.senders, w.places = nil, make([]struct{ sender, number int }, len(streams))
	if len(all.connections()) > 1 {
		if _, err = all.describeTable(ctx, claim.Table); err != nil {
			return err
		}
		if homes, claim.Candidates, err = all.locate(ctx, claim.Table, streams); err != nil {
			return err
		}
	}
	members := map[int][]int{}
	for stream, shard := range homes {
		members[shard] = append(members[shard], stream)
	}
	for shard, own := range members {
		open := proto.CloneOf(claim)
		for number, stream := range own {
			open.Streams = append(open.Streams, streams[stream])
			w.places[stream].sender, w.places[stream].number = len(w.senders), number
		}
		w.senders = append(w.senders, startSender(all, shard, open, options, float64(len(own))/float64(len(streams))))
	}
	for _, s := range w.senders {
		info, err := s.awaitOpening(ctx)
		if err != nil {
			return err
		}
		w.rules.learn(info, w.rules.layout)
	}
	return nil
}

// runs goes step by step, so that windows queue up in the same order as after single appends.
func (w *writer) runs(steps int64, mask []bool) (runs []run) {
	if len(w.places) == 1 && mask == nil {
		return []run{{0, 0, steps}}
	}
	for step := range steps {
		for stream := range w.places {
			if row := int64(stream)*steps + step; mask == nil || mask[row] {
				runs = append(runs, run{stream, row, 1})
			}
		}
	}
	return runs
}

func (w *writer) write(ctx context.Context, records TensorDict, leading []int64, steps int64, mask []bool) error {
	ctx, cancel := w.table.client.limit(ctx)
	defer cancel()
	if mask != nil && int64(len(mask)) != count(leading) {
		return invalid("the mask has %d flags, for records of the shape %v", len(mask), leading)
	}
	leaves, err := records.leaves(leading)
	if err != nil {
		return err
	}
	checked, err := w.admit(ctx, leaves, leading)
	if err != nil {
		return err
	}
	runs, loads := w.runs(steps, mask), make([]struct{ bytes, records int64 }, len(w.senders))
	for _, r := range runs {
		loads[w.places[r.stream].sender].bytes += checked.measure(r.first, r.n)
		loads[w.places[r.stream].sender].records += r.n
	}
	for i, s := range w.senders {
		if err := s.reserve(ctx, loads[i].bytes, loads[i].records); err != nil {
			return err
		}
	}
	for _, r := range runs {
		place := w.places[r.stream]
		taken, err := w.senders[place.sender].putRun(ctx, checked, run{place.number, r.first, r.n})
		if w.taken += taken; err != nil {
			return err
		}
	}
	return nil
}
