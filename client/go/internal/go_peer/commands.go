package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"iter"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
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

	Slices   int
	Ahead    int
	Peek     bool
	Handles  [][2]int64
	Values   []int64
	Shard    int
	Folder   string
	AtLeast  int      `json:"at_least"`
	PadValue *float64 `json:"pad_value"`
	Number   uint64
	Start    *int64
	Key      string

	Receipt    []byte
	MinVersion *float64 `json:"min_version"`

	View    string
	Options map[string]any
	Evict   bool
	Name    string
	Value   int64
	Extra   bool

	Keys       [][]string
	NStep      *int64 `json:"n_step"`
	Gamma      *float64
	RewardKey  []string `json:"reward_key"`
	Leaves     []leaf
	NextOf     []struct{ Key, Of []string } `json:"next_of"`
	FrameStack []struct {
		Key         []string
		Count, Axis int64
	} `json:"frame_stack"`
}

type writer struct {
	extend func(context.Context, command) error
	anyWriter
}

type anyWriter interface {
	Flush(context.Context) error
	FlushDurably(context.Context) error
	Close(context.Context) error
	RecordsTaken() int64
}

type peer struct {
	client         *replayring.Client
	table          *replayring.Table
	writers, views sync.Map
	next           func() (*replayring.Batch, error, bool)
	stopPrefetch   func()
	// Batches by their receipts.
	leased sync.Map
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
	c.View, c.Key = cmp.Or(c.View, "default"), cmp.Or(c.Key, "value")
	switch c.Do {
	case "connect":
		return nil, p.connect(c, timeout)
	case "table":
		table, err := p.client.Table(ctx, "t")
		if err == nil {
			p.table = table
			p.views.Store("default", table)
		}
		return nil, err
	case "create_table":
		_, err := p.client.CreateTable(ctx, "t", c.options(), nil)
		return nil, err
	case "open":
		return c.ID, p.open(ctx, c)
	case "prefetch":
		p.next, p.stopPrefetch = iter.Pull2(p.table.Batches(context.Background(), c.Slices, c.Ahead, c.sampleOptions()))
		return nil, nil
	case "next":
		batch, err, _ := p.next()
		return describe(batch, err)
	case "stop_prefetch":
		p.stopPrefetch()
		return nil, nil
	case "disconnect":
		p.client.Close()
		return nil, nil
	case "read":
		records, err := p.table.Read(ctx, c.Stream, replayring.ReadOptions{Start: c.Start})
		if err != nil {
			return nil, err
		}
		return replayring.Values[int64](records.At(c.Key))
	case "handles":
		handles, err := p.table.Handles(ctx, c.Stream, replayring.ReadOptions{Start: c.Start})
		return pairsOf(handles), err
	case "update":
		return applied(p.table.Update(ctx, c.handles(), replayring.TensorDict{c.Key: replayring.Of(c.Values)}, replayring.UpdateOptions{}))
	case "add_key":
		return nil, p.table.AddKeys(ctx, replayring.TensorDict{c.Name: replayring.Scalar(c.Value)})
	case "add_ragged_key":
		return nil, p.table.AddKeys(ctx, replayring.TensorDict{c.Name: must(replayring.PackRagged([]replayring.Tensor{replayring.Of(c.Values)}, []int64{}...))})
	case "update_leaves":
		return applied(p.table.Update(ctx, c.handles(), recordsOf(c.Leaves), replayring.UpdateOptions{}))
	case "keys":
		fields, err := p.table.Schema(ctx)
		var names []string
		for _, field := range fields {
			names = append(names, field.Key[len(field.Key)-1])
		}
		slices.Sort(names)
		return names, err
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
	case "write_leaves":
		w := must(p.table.NewWriter(ctx, c.Stream, replayring.WriterOptions{}))
		return nil, cmp.Or(w.Extend(ctx, recordsOf(c.Leaves), int(c.Leaves[0].Shape[0])), w.Close(ctx))
	case "read_leaves":
		records, err := p.table.Read(ctx, c.Stream, replayring.ReadOptions{})
		return leavesOf(records), err
	case "save_sample":
		batch := must(p.table.Sample(ctx, c.Slices, replayring.SampleOptions{Peek: true}))
		for _, l := range leavesOf(batch.Data) {
			check(os.WriteFile(c.Folder+"/"+l.Key[len(l.Key)-1], l.Data, 0o600))
		}
		return streamsOf(batch), nil
	case "collect_garbage":
		// A sync.Pool, such as gRPC's of buffers, lets go only in the second collection.
		runtime.GC()
		debug.FreeOSMemory()
		return nil, nil
	}
	return p.runOnViews(ctx, c)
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
		p.writers.Store(c.ID, writer{func(ctx context.Context, c command) error {
			return w.Extend(ctx, c.records(), int(c.Count))
		}, w})
		return err
	}
	streams := int64(len(c.Streams))
	w, err := p.table.NewVectorWriter(ctx, c.Streams, options)
	p.writers.Store(c.ID, writer{func(ctx context.Context, c command) error {
		return w.Extend(ctx, c.records(streams), int(c.Count), nil)
	}, w})
	return err
}

func (w writer) run(ctx context.Context, c command) (any, error) {
	switch {
	case c.Do == "extend":
		return nil, w.extend(ctx, c)
	case c.Do == "taken":
		return w.RecordsTaken(), nil
	case c.Do == "close":
		return nil, w.Close(ctx)
	case c.Durable:
		return nil, w.FlushDurably(ctx)
	}
	return nil, w.Flush(ctx)
}
