package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"iter"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"replayring"
)

type command struct {
	ID        int
	Do        string
	Timeout   float64
	Address   string
	Token     string
	TokenFile string `json:"token_file"`
	CA        string

	Stream   string
	Streams  []string
	Writer   int
	Resume   bool
	MaxBytes int64 `json:"max_bytes"`
	Durable  bool
	First    int64
	Count    int64
	Salt     int
	Texts    []string

	Slices  int
	Ahead   int
	Peek    bool
	Handles [][2]int64
	Values  []int64
	Shard   int
	Folder  string
}

type writer struct {
	extend func(ctx context.Context, first, count int64) error
	anyWriter
}

type anyWriter interface {
	Flush(context.Context) error
	FlushDurably(context.Context) error
	Close(context.Context) error
	RecordsTaken() int64
}

type peer struct {
	client  *replayring.Client
	table   *replayring.Table
	writers sync.Map
	next    func() (*replayring.Batch, error, bool)
}

func (p *peer) run(c command) (any, error) {
	ctx, timeout := context.Background(), time.Duration(c.Timeout*float64(time.Second))
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	if w, ok := p.writers.Load(c.Writer); ok {
		return w.(writer).run(ctx, c)
	}
	switch c.Do {
	case "connect":
		return nil, p.connect(c, timeout)
	case "table":
		table, err := p.client.Table(ctx, "t")
		if err == nil {
			p.table = table
		}
		return nil, err
	case "open":
		return c.ID, p.open(ctx, c)
	case "sample":
		return describe(p.table.Sample(ctx, c.Slices, replayring.SampleOptions{Peek: c.Peek}))
	case "prefetch":
		p.next, _ = iter.Pull2(p.table.Batches(context.Background(), c.Slices, c.Ahead, replayring.SampleOptions{}))
		return nil, nil
	case "next":
		batch, err, _ := p.next()
		return describe(batch, err)
	case "can_sample":
		return p.table.CanSample(ctx, c.Slices, replayring.SampleOptions{})
	case "read":
		records, err := p.table.Read(ctx, c.Stream, replayring.ReadOptions{})
		if err != nil {
			return nil, err
		}
		return replayring.Values[int64](records.At("value"))
	case "update":
		return p.update(ctx, c)
	case "stats":
		stats, missing, err := p.table.Stats(ctx)
		return map[string]any{"size": stats.GetSize(), "missing": append([]int{}, missing...)}, err
	case "clear":
		return nil, p.table.Clear(ctx)
	case "drop_stream":
		return nil, p.table.DropStream(ctx, c.Stream)
	case "drop_table":
		return nil, p.client.DropTable(ctx, "t")
	case "drain":
		return nil, p.client.Drain(ctx, c.Shard, true)
	case "shards":
		shards, err := p.client.Shards(ctx)
		var states []map[string]any
		for _, shard := range shards {
			states = append(states, map[string]any{"address": shard.Address, "up": shard.Up, "draining": shard.Draining})
		}
		return states, err
	case "write_patterns":
		w := must(p.table.NewWriter(ctx, c.Stream, replayring.WriterOptions{}))
		check(w.Extend(ctx, patterns(c.Salt, c.Texts), 2))
		return nil, w.Close(ctx)
	case "save_sample":
		batch := must(p.table.Sample(ctx, c.Slices, replayring.SampleOptions{Peek: true}))
		leaves(batch.Data, func(name string, leaf replayring.Tensor) { check(os.WriteFile(c.Folder+"/"+name, leaf.Data, 0o600)) })
		return streamsOf(batch), nil
	case "collect_garbage":
		// A sync.Pool, such as gRPC's of buffers, lets go only in the second collection.
		runtime.GC()
		debug.FreeOSMemory()
		return nil, nil
	}
	panic("there is no command " + c.Do)
}

func (p *peer) connect(c command, timeout time.Duration) (err error) {
	options := replayring.Options{Token: c.Token, TokenFile: c.TokenFile, Timeout: timeout}
	if c.CA != "" {
		options.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		options.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(c.CA)))
	}
	p.client, err = replayring.NewClient(options, c.Address)
	return err
}

func (p *peer) open(ctx context.Context, c command) error {
	options := replayring.WriterOptions{Resume: c.Resume, MaxBytes: c.MaxBytes}
	if len(c.Streams) == 1 {
		w, err := p.table.NewWriter(ctx, c.Streams[0], options)
		p.writers.Store(c.ID, writer{func(ctx context.Context, first, count int64) error {
			return w.Extend(ctx, steps(first, count), int(count))
		}, w})
		return err
	}
	w, err := p.table.NewVectorWriter(ctx, c.Streams, options)
	p.writers.Store(c.ID, writer{func(ctx context.Context, first, count int64) error {
		return w.Extend(ctx, steps(first, count, int64(len(c.Streams))), int(count), nil)
	}, w})
	return err
}

func (w writer) run(ctx context.Context, c command) (any, error) {
	switch {
	case c.Do == "extend":
		return nil, w.extend(ctx, c.First, c.Count)
	case c.Do == "taken":
		return w.RecordsTaken(), nil
	case c.Do == "close":
		return nil, w.Close(ctx)
	case c.Durable:
		return nil, w.FlushDurably(ctx)
	}
	return nil, w.Flush(ctx)
}

func (p *peer) update(ctx context.Context, c command) (applied []bool, err error) {
	var handles []replayring.Handle
	for _, pair := range c.Handles {
		handles = append(handles, replayring.Handle{Stream: uint64(pair[0]), Position: pair[1]})
	}
	outcomes, err := p.table.Update(ctx, handles, replayring.TensorDict{"value": replayring.Of(c.Values)}, replayring.UpdateOptions{})
	for _, outcome := range outcomes {
		applied = append(applied, outcome == replayring.Applied)
	}
	return applied, err
}

func streamsOf(batch *replayring.Batch) (streams []string) {
	for _, slice := range batch.Slices {
		streams = append(streams, slice.Stream)
	}
	return streams
}

func describe(batch *replayring.Batch, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	var starts []int64
	var fresh []bool
	for _, slice := range batch.Slices {
		starts, fresh = append(starts, slice.First.Position), append(fresh, slice.Fresh)
	}
	var handles [][2]int64
	for _, handle := range batch.Handles() {
		handles = append(handles, [2]int64{int64(handle.Stream), handle.Position})
	}
	return map[string]any{
		"streams": streamsOf(batch), "starts": starts, "fresh": fresh, "handles": handles,
		"values": must(replayring.Values[int64](batch.Data.At("value"))), "missing": append([]int{}, batch.MissingShards...),
	}, nil
}
