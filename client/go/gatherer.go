package replayring

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// After a pause this long, another round trip costs little and the offers may be far off.
const offerLifetime = time.Second

// A learner that changes gamma at each call never asks for the same kind of request again.
const maxKeptKinds = 16

// kept has the parts that calls of one kind did not use, since they failed or had stopped waiting.
type kept struct {
	kind  string
	parts []*part
}

type viewKey struct{ table, view string }

func (v *view) key() viewKey { return viewKey{v.table, v.name} }

// known is the state of the shards when the table was last described. If offers differ from it, the
// table is described again.
type known struct {
	fingerprint *uint64
	// It is replaced, and never changed.
	generations map[int]uint64
}

// gatherer samples one view from several shards, as docs/shards.md describes.
type gatherer struct {
	shards *shards
	leases *leases
	view   viewKey

	mutex               sync.Mutex
	random              *rand.Rand
	offers              map[int]*pb.Offer
	offeredAt, mendedAt time.Time
	known               known
	// Counts calls of expire. Offers that were asked for before the last one are out of date.
	changes uint64
	// The oldest kind is first.
	kept []kept
}

func (v *view) gatherer() *gatherer {
	g, _ := v.client.gatherers.LoadOrStore(v.key(), &gatherer{
		shards: v.client.shards, leases: v.client.leases, view: v.key(), random: v.newRandom()})
	return g.(*gatherer)
}

// newRandom starts from the view's seed, if it has one.
func (v *view) newRandom() *rand.Rand {
	seed := rand.Uint64()
	if own := v.options.Load().Seed; own != nil {
		seed = *own
	}
	return rand.New(rand.NewPCG(seed, 0))
}

func (c *Client) forgetGatherers(table string) {
	for key := range c.gatherers.Range {
		if key.(viewKey).table == table {
			c.gatherers.Delete(key)
		}
	}
}

// noteChange is for when this process has changed the table: the next sample of each view asks first.
func (v *view) noteChange() {
	for key, value := range v.client.gatherers.Range {
		if key.(viewKey).table == v.table {
			value.(*gatherer).expire()
		}
	}
}

func (g *gatherer) expire() {
	g.locked(func() { g.offeredAt, g.changes = time.Time{}, g.changes+1 })
}

func (g *gatherer) locked(do func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	do()
}

func (g *gatherer) note(shard int, offer *pb.Offer) {
	g.locked(func() {
		if g.offers[shard] != nil {
			g.offers[shard] = offer
		}
	})
}

func (g *gatherer) keep(kind string, parts ...*part) {
	if parts = slices.DeleteFunc(parts, func(p *part) bool { return p.left() == 0 || p.isLeased() }); len(parts) == 0 {
		return
	}
	g.locked(func() {
		if i := g.placeOf(kind); i >= 0 {
			g.kept[i].parts = append(g.kept[i].parts, parts...)
		} else if g.kept = append(g.kept, kept{kind, slices.Clone(parts)}); len(g.kept) > maxKeptKinds {
			g.kept = slices.Delete(g.kept, 0, 1)
		}
	})
}

func (g *gatherer) placeOf(kind string) int {
	return slices.IndexFunc(g.kept, func(k kept) bool { return k.kind == kind })
}

func (g *gatherer) takeKept(kind string) (parts []*part) {
	g.locked(func() {
		if i := g.placeOf(kind); i >= 0 {
			parts = g.kept[i].parts
			g.kept = slices.Delete(g.kept, i, i+1)
		}
	})
	return parts
}

func (g *gatherer) begin(sample *pb.SampleRequest) (a *attempt, hasOffers bool, err error) {
	if sample.Slices < 1 || sample.Slices > maxSlices {
		return nil, false, invalid("the number of slices must be from 1 to %d, but is %d", maxSlices, sample.Slices)
	}
	if least := sample.AtLeast; least != nil && (*least < 1 || *least > sample.Slices) {
		return nil, false, invalid("at_least must be from 1 to the number of slices, %d, but is %d", sample.Slices, *least)
	}
	general := proto.CloneOf(sample)
	general.Slices, general.AtLeast, general.Epoch, general.PriorityBeta, general.MinVersion = 0, nil, nil, nil, nil
	kind, err := proto.Marshal(general)
	a = &attempt{supply: supply{request: sample}, owner: g, kind: string(kind)}
	g.locked(func() {
		a.known, a.random = g.known, rand.New(rand.NewPCG(g.random.Uint64(), 0))
		if hasOffers = time.Since(g.offeredAt) < offerLifetime; hasOffers {
			a.offers = maps.Clone(g.offers)
		}
	})
	return a, hasOffers, err
}

func (g *gatherer) sample(ctx context.Context, sample *pb.SampleRequest) (*Batch, error) {
	a, hasOffers, err := g.begin(sample)
	if err != nil {
		return nil, err
	}
	defer a.end()
	a.beginsEpochs = true
	if err := a.takeKeptParts(ctx); err != nil {
		return nil, err
	}
	for pause, isCurrent, mayHurry := (pauses{}), !hasOffers || a.isNews(), true; ; isCurrent = true {
		if isCurrent {
			err = a.exchange(ctx, nil)
		}
		if err == nil {
			err = a.fill(ctx)
		}
		waits, isOver := isCurrent, a.hasAllOffers && a.isEpochOver()
		switch {
		case err != nil:
			return nil, err
		case a.suffices() || (isOver && a.held() > 0):
			return a.finish()
		case isOver && sample.Epoch != nil:
			return &Batch{Epoch: *sample.Epoch, EndsEpoch: true}, nil
		case isOver && a.canBeginEpoch():
			last, _ := a.epoch()
			// It hurries only once, since others may empty each epoch before this learner gets a part.
			a.begun, waits, mayHurry = last+1, waits && !mayHurry, false
		}
		if waits && ctx.Err() != nil {
			return nil, a.obstacle(a.reasons)
		}
		if waits {
			a.giveBack()
		}
		if waits && (a.plan(a.random.Float64) != nil || !a.awaitOffers(ctx, g.shards)) {
			pause.wait(ctx)
		}
	}
}

func (g *gatherer) canSample(ctx context.Context, sample *pb.SampleRequest) (bool, error) {
	a, _, err := g.begin(sample)
	if err != nil {
		return false, err
	}
	defer a.end()
	for pause := (pauses{}); ; pause.wait(ctx) {
		switch err := a.exchange(ctx, nil); {
		case err != nil:
			return false, err
		case a.suffices() || a.plan(a.random.Float64) != nil:
			return true, nil
		case len(a.offers) > 0:
			return a.isEpochOver() && (a.held() > 0 || a.canBeginEpoch()), nil
		case ctx.Err() != nil:
			return false, a.obstacle(a.reasons)
		}
	}
}
