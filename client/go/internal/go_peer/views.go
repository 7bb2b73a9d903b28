package main

import (
	"context"
	"iter"
	"maps"
	"slices"

	"replayring"
	pb "replayring/v1"
)

// anyView is a View or a Table.
type anyView interface {
	Sample(context.Context, int, replayring.SampleOptions) (*replayring.Batch, error)
	CanSample(context.Context, int, replayring.SampleOptions) (bool, error)
	Epoch(context.Context, int, uint64, replayring.SampleOptions) iter.Seq2[*replayring.Batch, error]
	ListEpisodes(context.Context, *pb.Key) ([]replayring.Episode, error)
	UpdatePriorities(context.Context, []replayring.Handle, []float64) ([]replayring.Outcome, error)
	Ack(context.Context, replayring.Receipt) (bool, error)
	Release(context.Context, replayring.Receipt) error
	Alter(context.Context, replayring.Change) error
	Stats(context.Context) (*pb.TableStats, []int, error)
}

func (p *peer) remember(view *replayring.View, err error) (any, error) {
	if err == nil {
		p.views.Store(view.Name(), view)
	}
	return nil, err
}

func (p *peer) runOnViews(ctx context.Context, c command) (any, error) {
	switch c.Do {
	case "create_view":
		return p.remember(p.table.CreateView(ctx, c.View, c.options()))
	case "join_view":
		return p.remember(p.table.View(ctx, c.View))
	case "list_views":
		return p.table.ListViews(ctx)
	case "drop_view":
		return nil, p.table.DropView(ctx, c.View)
	}
	view, _ := p.views.Load(c.View)
	return p.runOnView(ctx, view.(anyView), c)
}

func (p *peer) runOnView(ctx context.Context, view anyView, c command) (any, error) {
	options, listed := c.sampleOptions(), []any{}
	switch c.Do {
	case "sample":
		batch, err := view.Sample(ctx, c.Slices, options)
		if err == nil && len(batch.Receipt) > 0 {
			p.leased.Store(string(batch.Receipt), batch)
		}
		return describe(batch, err)
	case "ack":
		if c.Values == nil {
			return view.Ack(ctx, c.Receipt)
		}
		kept, _ := p.leased.Load(string(c.Receipt))
		batch := kept.(*replayring.Batch)
		return batch.Ack(ctx, replayring.TensorDict{"value": replayring.Of(c.Values, batch.Size...)})
	case "release":
		return nil, view.Release(ctx, c.Receipt)
	case "can_sample":
		return view.CanSample(ctx, c.Slices, options)
	case "epoch":
		for batch, err := range view.Epoch(ctx, c.Slices, c.Number, options) {
			if err != nil {
				return nil, err
			}
			listed = append(listed, must(describe(batch, nil)))
		}
		return listed, nil
	case "episodes":
		episodes, err := view.ListEpisodes(ctx, replayring.Key("value"))
		for _, e := range episodes {
			listed = append(listed, []any{e.Stream, e.Start, e.Length, e.Finished, e.Total})
		}
		return listed, err
	case "prioritize":
		var priorities []float64
		for _, value := range c.Values {
			priorities = append(priorities, float64(value))
		}
		return applied(view.UpdatePriorities(ctx, c.handles(), priorities))
	case "alter":
		return nil, view.Alter(ctx, replayring.Change{Fields: slices.Sorted(maps.Keys(c.Options)), Options: c.options(), Evict: c.Evict})
	case "stats":
		stats, missing, err := view.Stats(ctx)
		queue := stats.GetQueue()
		units := []int64{queue.GetLeased(), queue.GetFinished(), queue.GetGivenUp(), queue.GetStaleDropped()}
		return map[string]any{"size": stats.GetSize(), "units": units, "queued": stats.GetFreshQueued(), "epoch": stats.GetEpoch(), "missing": append([]int{}, missing...)}, err
	}
	panic("there is no command " + c.Do)
}
