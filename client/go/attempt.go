package replayring

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// attempt is one call of a gatherer. The parts that it does not use are kept for the next.
type attempt struct {
	supply
	owner        *gatherer
	kind         string
	random       *rand.Rand
	known        known
	beginsEpochs bool
	// For each shard, why it gave no more in the last exchange.
	reasons []error
	// In the last exchange, each shard made an offer, was away, or lacked the view.
	hasAllOffers     bool
	hasDoubtedEpochs bool
	// The parts whose leases it holds, with those that it has dropped.
	leased []*part
}

func (a *attempt) end() {
	a.giveBack()
	a.owner.keep(a.kind, a.parts...)
}

// takeKeptParts also follows each exchange, since parts that came late may be the last of their epoch.
func (a *attempt) takeKeptParts(ctx context.Context) error {
	// CanSample drops nothing, as on one daemon.
	if kept := a.owner.takeKept(a.kind); len(kept) == 0 || a.request.MinVersion == nil || !a.beginsEpochs {
		a.parts = append(a.parts, kept...)
	} else if err := a.addUnlessStale(ctx, kept); err != nil {
		return err
	}
	if a.reasons != nil {
		a.dropOutdated()
	}
	a.owner.keep(a.kind, a.setAsideOtherEpochs()...)
	return nil
}

// fill tops the parts up. A shard that fails loses its offer, and so is not in the next plan.
func (a *attempt) fill(ctx context.Context) error {
	for range len(a.owner.shards.connections()) + 1 {
		plan := a.plan(a.random.Float64)
		if plan == nil {
			break
		}
		if err := a.exchange(ctx, plan); err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) exchange(ctx context.Context, plan map[int]share) error {
	if epoch, _ := a.epoch(); a.beginsEpochs && epoch != 0 {
		return a.exchangeIn(ctx, plan, &epoch)
	}
	return a.exchangeIn(ctx, plan, nil)
}

func (a *attempt) exchangeIn(ctx context.Context, plan map[int]share, epoch *uint64) error {
	g, kind, started := a.owner, a.kind, time.Now()
	var changes uint64
	g.locked(func() { changes = g.changes })
	a.reasons = a.exchangeWith(ctx, g.shards, plan, epoch, func(late *part) { g.takeLate(kind, late) })
	a.holdLeases()
	if isCancelled(ctx) {
		return context.Canceled
	}
	// The epoch may come from offers that were made before the view lost its epochs.
	isRefusal := func(reason error) bool { return errors.Is(reason, ErrInvalidArgument) }
	if epoch != nil && a.request.Epoch == nil && !a.hasDoubtedEpochs && slices.ContainsFunc(a.reasons, isRefusal) {
		a.hasDoubtedEpochs = true
		return a.exchangeIn(ctx, nil, nil)
	}
	if err := a.takeKeptParts(ctx); err != nil {
		return err
	}
	asksAgain, err := a.mend(ctx)
	if err != nil || asksAgain || !a.agrees() {
		started = time.Time{}
	}
	g.locked(func() {
		if g.changes == changes {
			g.offers, g.offeredAt = maps.Clone(a.offers), started
		}
	})
	if err == nil && asksAgain {
		return a.exchange(ctx, nil)
	}
	return err
}

// mend acts on what the last exchange showed: a longer list of shards, a view that is new or altered,
// or shards that lack it or disagree on it.
func (a *attempt) mend(ctx context.Context) (asksAgain bool, err error) {
	g, isLacking := a.owner, false
	a.hasAllOffers = true
	for shard, reason := range a.reasons {
		switch {
		case a.offers[shard] != nil || isAbsence(reason):
		case errors.Is(reason, ErrNotFound):
			isLacking = true
		case isTransient(reason) || errors.Is(reason, context.DeadlineExceeded):
			a.hasAllOffers = false
		default:
			return true, g.shards.refreshIfChanged(ctx, reason)
		}
	}
	if slices.ContainsFunc(a.reasons, isAbsence) {
		g.shards.reconsider(ctx)
	}
	isNews, mends := a.isNews(), false
	g.locked(func() { mends = isLacking && (len(a.offers) == 0 || time.Since(g.mendedAt) > time.Second) })
	if !isNews && !mends && a.agrees() {
		return false, nil
	}
	// Asking again gets the offers of the shards that were mended. It also shows that the view was not
	// altered between the offers and the description.
	return a.agrees() && (isNews || len(a.offers) > 0), a.describe(ctx, isLacking)
}

func (a *attempt) isNews() bool {
	if seen := a.fingerprint(); seen != nil && (a.known.fingerprint == nil || *seen != *a.known.fingerprint) {
		return true
	}
	for shard, offer := range a.offers {
		if generation, ok := a.known.generations[shard]; !ok || generation != offer.Generation {
			return true
		}
	}
	return false
}

func (a *attempt) describe(ctx context.Context, isMending bool) error {
	g := a.owner
	if err := g.shards.mendView(ctx, a.request.Table, a.request.View); err != nil {
		return err
	}
	generations := map[int]uint64{}
	maps.Copy(generations, a.known.generations)
	for shard, offer := range a.offers {
		generations[shard] = offer.Generation
	}
	if a.known = (known{nil, generations}); a.agrees() {
		a.known.fingerprint = a.fingerprint()
	}
	g.locked(func() {
		if g.known = a.known; isMending {
			g.mendedAt = time.Now()
		}
	})
	return nil
}

func (a *attempt) finish() (*Batch, error) {
	how := joinOptions{int(a.request.Slices), math.Inf(1), a.parts[0].offer.GetPriorityBeta()}
	for _, offer := range a.offers {
		if offer.SmallestWeight > 0 {
			how.smallestWeight = min(how.smallestWeight, offer.SmallestWeight)
		}
	}
	if a.request.PriorityBeta != nil {
		how.beta = *a.request.PriorityBeta
	}
	// By shard and not as they came, so that a seed repeats its batches.
	slices.SortStableFunc(a.parts, func(x, y *part) int { return cmp.Compare(x.offer.GetGeneration(), y.offer.GetGeneration()) })
	batch, err := join(a.parts, how, a.random)
	if err != nil {
		a.parts = nil
		return nil, err
	}
	a.handOver(batch)
	batch.Epoch, _ = a.epoch()
	batch.EndsEpoch = a.held() == 0 && a.hasAllOffers && a.isEpochOver()
	for shard, c := range a.owner.shards.connections() {
		if c.away.Load() {
			batch.MissingShards = append(batch.MissingShards, shard)
		}
	}
	return batch, nil
}
