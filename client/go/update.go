package replayring

import (
	"context"
	"errors"
	"math"
	"slices"

	pb "replayring/v1"
)

// Outcome is what became of one handle of an update.
type Outcome uint8

// A handle is skipped if it is stale or masked out, or if its shard is away. One that was only
// slow may still apply its part.
const (
	Skipped Outcome = iota
	Applied
	LostToVersion
)

// UpdateOptions are the rarer arguments of Update. Their tensors start with the same dimensions as
// the patch.
type UpdateOptions struct {
	// Size is those dimensions, such as a batch's Size. The default is one, of all handles.
	Size []int64
	// Mask is bool. The patch is taken only where it is true.
	Mask *Tensor
	// A record takes the patch, and its entry of Versions, only if that is at least the one stored
	// under VersionKey, or with RequireNewer above it.
	VersionKey   *pb.Key
	Versions     *Tensor
	RequireNewer bool
}

func pairsOf(handles []Handle) Tensor {
	pairs := make([]int64, 0, 2*len(handles))
	for _, handle := range handles {
		pairs = append(pairs, int64(handle.Stream), handle.Position)
	}
	return Of(pairs, int64(len(handles)), 2)
}

// spansByShard sends handles that no shard could have given to shard 0, which finds them stale.
func spansByShard(handles []Handle) map[int][]span {
	if len(handles) == 0 {
		return map[int][]span{0: nil}
	}
	spans := map[int][]span{}
	for row, handle := range handles {
		shard := int(handle.Stream >> shardShift)
		if shard >= maxShards {
			shard = 0
		}
		if own := spans[shard]; len(own) > 0 && own[len(own)-1].first+own[len(own)-1].n == int64(row) {
			own[len(own)-1].n++
		} else {
			spans[shard] = append(own, span{0, int64(row), 1})
		}
	}
	return spans
}

func (o *UpdateOptions) check(handles int) error {
	if o.Size == nil {
		o.Size = []int64{int64(handles)}
	}
	if count(o.Size) != int64(handles) {
		return invalid("the size %v is not that of %d handles", o.Size, handles)
	}
	for _, tensor := range []*Tensor{o.Mask, o.Versions} {
		if tensor != nil {
			if err := checkLeading(*tensor, o.Size); err != nil {
				return err
			}
		}
	}
	// Left to the daemons, one shard would refuse it while the others applied their rows.
	if o.Versions != nil && slices.ContainsFunc(numbersIn(*o.Versions), math.IsNaN) {
		return invalid("a version must not be NaN")
	}
	return nil
}

// Update patches keys of the records that are still held, at one instant on each shard.
func (t *Table) Update(ctx context.Context, handles []Handle, patch TensorDict, options UpdateOptions) ([]Outcome, error) {
	if err := options.check(len(handles)); err != nil {
		return nil, err
	}
	leaves, err := patch.leaves(options.Size)
	if err != nil {
		return nil, err
	}
	spans, messages, pairs := spansByShard(handles), map[int]message{}, rowsOf(pairsOf(handles), 1)
	for shard, own := range spans {
		var data payload
		add := func(tensor *Tensor) *pb.Tensor {
			if tensor == nil {
				return nil
			}
			return data.add(gather([]rows{rowsOf(*tensor, len(options.Size))}, own))
		}
		update := &pb.UpdateRequest{Table: t.Name(), Handles: data.add(gather([]rows{pairs}, own)), Patch: &pb.Layout{},
			Mask: add(options.Mask), VersionKey: options.VersionKey, Versions: add(options.Versions), RequireNewer: options.RequireNewer}
		for _, l := range leaves {
			update.Patch.Leaves = append(update.Patch.Leaves, &pb.Layout_Leaf{Key: Key(l.key...), Tensor: add(&l.tensor)})
		}
		if messages[shard], err = seal(update, data); err != nil {
			return nil, err
		}
	}
	return t.sendUpdate(ctx, "Update", handles, func(shard int) (message, []span) { return messages[shard], spans[shard] })
}

// UpdatePriorities gives each record a priority. A slice is drawn by that of its first record.
func (v *view) UpdatePriorities(ctx context.Context, handles []Handle, priorities []float64) ([]Outcome, error) {
	var data payload
	update := &pb.UpdatePrioritiesRequest{Table: v.table, View: v.name, Handles: data.add(pairsOf(handles)), Priorities: data.add(Of(priorities))}
	sealed, err := seal(update, data)
	if err != nil {
		return nil, err
	}
	// Every shard gets all of it, and so learns of the largest priority.
	all := []span{{0, 0, int64(len(handles))}}
	return v.sendUpdate(ctx, "UpdatePriorities", handles, func(int) (message, []span) { return sealed, all })
}

func (v *view) sendUpdate(ctx context.Context, method string, handles []Handle, shareOf func(shard int) (message, []span)) ([]Outcome, error) {
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	all := v.client.shards
	if slices.Max(inOrder(spansByShard(handles))) >= len(all.connections()) {
		if _, err := all.refresh(ctx); err != nil {
			return nil, err
		}
	}
	answers, err := all.ask(ctx, request{method: method}, func(shard int) message {
		sealed, _ := shareOf(shard)
		return sealed
	}, needNone)
	if err == nil && answers.notFound() != nil {
		// It fails, unless these shards have only been emptied.
		err = all.mendView(ctx, v.table, v.name)
	}
	if err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, len(handles))
	for shard, reply := range answers.found {
		// An UpdateResponse is the first of its fields.
		response := &pb.UpdatePrioritiesResponse{}
		if _, err := unseal(reply, response); err != nil {
			return nil, err
		}
		_, spans := shareOf(shard)
		codes, sent := response.Outcomes, int64(0)
		for _, s := range spans {
			sent += s.n
		}
		if int64(len(codes)) != sent {
			return nil, malformed(errors.New("it does not answer for each handle"))
		}
		for _, s := range spans {
			for row := s.first; row < s.first+s.n; row, codes = row+1, codes[1:] {
				outcomes[row] |= Outcome(codes[0])
			}
		}
		if response.Offer != nil {
			v.gatherer().note(shard, response.Offer)
		}
	}
	return outcomes, nil
}
