package replayring

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

const (
	// After a pause this long, another round trip costs little and the offers may be far off.
	offerLifetime = time.Second
	poll          = 500 * time.Millisecond
)

// gatherer samples one table from several shards, as docs/shards.md describes.
type gatherer struct {
	shards *shards

	mutex               sync.Mutex
	random              *rand.Rand
	offers              map[int]*pb.Offer
	offeredAt, mendedAt time.Time
	// Counts calls of noteChange. Offers that were asked for before the last one are out of date.
	changes uint64
	// What was sampled for calls that failed or had gone on, by the kind of request.
	kept map[string][]*part
}

func (t *Table) gatherer() *gatherer {
	options, seed := t.info.GetOptions(), rand.Uint64()
	if options != nil && options.Seed != nil {
		seed = *options.Seed
	}
	g, _ := t.client.gatherers.LoadOrStore(t.Name(), &gatherer{
		shards: t.client.shards, random: rand.New(rand.NewPCG(seed, 0)), kept: map[string][]*part{}})
	return g.(*gatherer)
}

func (g *gatherer) locked(do func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	do()
}

// noteChange is for when this process has changed the table: the next sample asks first.
func (t *Table) noteChange() {
	g := t.gatherer()
	g.locked(func() { g.offeredAt, g.changes = time.Time{}, g.changes+1 })
}

func (g *gatherer) note(shard int, offer *pb.Offer) {
	g.locked(func() {
		if g.offers[shard] != nil {
			g.offers[shard] = offer
		}
	})
}

func (g *gatherer) keep(kind string, parts ...*part) {
	g.locked(func() {
		g.kept[kind] = append(g.kept[kind], slices.DeleteFunc(parts, func(p *part) bool { return p.left() == 0 })...)
	})
}

// attempt is one call of a gatherer.
type attempt struct {
	owner   *gatherer
	request *pb.SampleRequest
	kind    string
	random  *rand.Rand
	parts   []*part
	offers  map[int]*pb.Offer
	// For each shard, why it gave no more.
	reasons []error
}

func (g *gatherer) begin(sample *pb.SampleRequest) (a *attempt, hasOffers bool, err error) {
	if sample.Slices < 1 || sample.Slices > maxSlices {
		return nil, false, invalid("the number of slices must be from 1 to %d, but is %d", maxSlices, sample.Slices)
	}
	general := proto.CloneOf(sample)
	general.Slices, general.PriorityBeta = 0, nil
	kind, err := proto.Marshal(general)
	a = &attempt{owner: g, request: sample, kind: string(kind)}
	g.locked(func() {
		a.parts, a.offers, a.random = g.kept[a.kind], maps.Clone(g.offers), rand.New(rand.NewPCG(g.random.Uint64(), 0))
		delete(g.kept, a.kind)
		hasOffers = time.Since(g.offeredAt) < offerLifetime
	})
	return a, hasOffers, err
}

func (a *attempt) end() { a.owner.keep(a.kind, a.parts...) }

func (g *gatherer) sample(ctx context.Context, sample *pb.SampleRequest) (*Batch, error) {
	a, hasOffers, err := g.begin(sample)
	if err != nil {
		return nil, err
	}
	defer a.end()
	for pause, isCurrent := (pauses{}), !hasOffers; ; isCurrent = true {
		if isCurrent {
			err = a.exchange(ctx, nil)
		}
		if err == nil {
			err = a.fill(ctx)
		}
		switch {
		case err != nil:
			return nil, err
		case a.lacks() <= 0:
			return a.finish()
		case isCurrent && ctx.Err() != nil:
			return nil, a.obstacle()
		case isCurrent:
			a.wait(ctx, &pause)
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
		if err := a.exchange(ctx, nil); err != nil || len(a.offers) > 0 {
			return err == nil && (a.lacks() <= 0 || a.plan() != nil), err
		}
		if ctx.Err() != nil {
			return false, a.obstacle()
		}
	}
}

func (a *attempt) lacks() int64 {
	lacks := a.request.Slices
	for _, p := range a.parts {
		lacks -= int64(p.left())
	}
	return lacks
}

func (a *attempt) plan() (plan map[int]share) {
	order := inOrder(a.offers)
	offers := make([]*pb.Offer, len(order))
	for i, shard := range order {
		offers[i] = a.offers[shard]
	}
	shares := split(offers, a.lacks(), a.request.GetFresh(), a.random.Float64)
	if shares != nil {
		plan = map[int]share{}
	}
	for i, own := range shares {
		plan[order[i]] = own
	}
	return plan
}

// fill tops the parts up. A shard that fails loses its offer, and so is not in the next plan.
func (a *attempt) fill(ctx context.Context) error {
	for tries := len(a.owner.shards.connections()); tries >= 0 && a.lacks() > 0; tries-- {
		plan := a.plan()
		if plan == nil {
			break
		}
		if err := a.exchange(ctx, plan); err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) callFor(own share) (request, error) {
	if own.slices == 0 {
		return canSampleRequest(a.request, a.request.Slices, nil)
	}
	sample := proto.CloneOf(a.request)
	sample.Slices, sample.MaxFresh, sample.TimeoutSeconds = own.slices, &own.maxFresh, new(0.0)
	sealed, err := seal(sample)
	return request{method: "Sample", message: sealed}, err
}

// receive returns what keeps the shard from giving more.
func (a *attempt) receive(ended outcome, isPart bool) (err error) {
	answer := &pb.CanSampleResponse{}
	if err = ended.err; err == nil && isPart {
		var batch *Batch
		if batch, answer.Offer, err = decodeBatch(ended.reply); err == nil {
			a.parts = append(a.parts, &part{Batch: batch, offer: answer.Offer})
		}
	} else if err == nil {
		_, err = unseal(ended.reply, answer)
	}
	if err != nil {
		return err
	}
	a.offers[ended.shard] = cmp.Or(answer.Offer, &pb.Offer{})
	return timedOut("%s", cmp.Or(answer.WaitingFor, "a batch"))
}

// exchange asks each shard for its part, or else for its offer.
func (a *attempt) exchange(ctx context.Context, plan map[int]share) error {
	g, kind, calls, started := a.owner, a.kind, newFanOut(), time.Now()
	a.offers, a.reasons = map[int]*pb.Offer{}, nil
	var changes uint64
	g.locked(func() { changes = g.changes })
	for shard, c := range g.shards.connections() {
		call, err := a.callFor(plan[shard])
		a.reasons = append(a.reasons, cmp.Or(err, silence(c.address)))
		if err == nil && c.overdue.Load() == 0 {
			calls.start(shard, c, call, time.Time{})
		}
	}
	for ended, ok := calls.next(ctx); ok; ended, ok = calls.next(ctx) {
		a.reasons[ended.shard] = a.receive(ended, plan[ended.shard].slices > 0)
	}
	calls.leave(func(shard int, reply []byte) {
		if batch, offer, err := decodeBatch(reply); plan[shard].slices > 0 && err == nil {
			g.keep(kind, &part{Batch: batch, offer: offer})
		}
	})
	if isCancelled(ctx) {
		return context.Canceled
	}
	g.locked(func() {
		if g.changes == changes {
			g.offers, g.offeredAt = maps.Clone(a.offers), started
		}
	})
	return a.mend(ctx)
}

func (a *attempt) agree() bool {
	offers := slices.Collect(maps.Values(a.offers))
	for _, p := range a.parts {
		offers = append(offers, p.offer)
	}
	options, schemas := map[uint64]bool{}, map[uint64]bool{0: true}
	for _, offer := range offers {
		options[offer.GetOptionsFingerprint()], schemas[offer.GetSchemaFingerprint()] = true, true
	}
	return len(options) <= 1 && len(schemas) <= 2
}

// mend acts on what the last exchange showed: a longer list of shards, a table that was cleared, or
// shards that lack the table or disagree on it.
func (a *attempt) mend(ctx context.Context) error {
	g, isLacking := a.owner, false
	for _, reason := range a.reasons {
		if errors.Is(reason, ErrNotFound) {
			isLacking = true
		} else if !isTransient(reason) && !errors.Is(reason, context.DeadlineExceeded) {
			if err := g.shards.refreshIfChanged(ctx, reason); err != nil {
				return err
			}
			return a.exchange(ctx, nil)
		}
	}
	if slices.ContainsFunc(a.reasons, isAbsence) {
		g.shards.reconsider(ctx)
	}
	a.parts = slices.DeleteFunc(a.parts, func(p *part) bool {
		offer := a.offers[int(p.offer.GetGeneration()>>shardShift)]
		return offer != nil && offer.Generation != p.offer.GetGeneration()
	})
	agree, isDue := a.agree(), false
	g.locked(func() {
		if isDue = !agree || (isLacking && (len(a.offers) == 0 || time.Since(g.mendedAt) > time.Second)); isDue {
			g.mendedAt, g.offeredAt = time.Now(), time.Time{}
		}
	})
	if !isDue {
		return nil
	}
	if !agree {
		// If they agree by now, the table has been replaced and these may be the old one's.
		a.parts, a.offers = nil, nil
	}
	_, err := g.shards.describeTable(ctx, a.request.Table)
	return err
}

// wait returns once a shard has more to offer, or after a while.
func (a *attempt) wait(ctx context.Context, pause *pauses) {
	if len(a.offers) == 0 || a.plan() != nil {
		pause.wait(ctx)
		return
	}
	// For the shards to make up what is lacking, one must gain at least its share of that.
	lacks := a.lacks()
	for _, offer := range a.offers {
		if !offer.HeldBack {
			lacks -= offer.FreshQueued
		}
	}
	gain := max((lacks-1)/int64(len(a.offers))+1, 1)
	deadline, _ := ctx.Deadline()
	seconds, calls := min(poll, max(time.Until(deadline), 0)).Seconds(), newFanOut()
	defer calls.abort()
	for shard, c := range a.owner.shards.connections() {
		call, err := canSampleRequest(a.request, min(a.offers[shard].GetFreshQueued()+gain, a.request.Slices), &seconds)
		if err == nil && a.offers[shard] != nil {
			calls.start(shard, c, call, time.Time{})
		}
	}
	calls.next(ctx)
}

// obstacle prefers a lack of room, and names a shard that is away only if all are.
func (a *attempt) obstacle() error {
	best := 0
	for shard, reason := range a.reasons {
		if !isAbsence(reason) && (isAbsence(a.reasons[best]) || isTransient(reason)) {
			best = shard
		}
	}
	if reason := a.reasons[best]; reasonOf(reason) != "TIMEOUT" {
		return reason
	}
	return newError(context.DeadlineExceeded, "TIMEOUT", "%s (on shard %d; the others have no batch either)", messageOf(a.reasons[best]), best)
}

func (a *attempt) finish() (*Batch, error) {
	smallest, beta := math.Inf(1), a.parts[0].offer.GetPriorityBeta()
	for _, offer := range a.offers {
		if offer.SmallestWeight > 0 {
			smallest = min(smallest, offer.SmallestWeight)
		}
	}
	if a.request.PriorityBeta != nil {
		beta = *a.request.PriorityBeta
	}
	// By shard and not as they came, so that a seed repeats its batches.
	slices.SortStableFunc(a.parts, func(x, y *part) int { return cmp.Compare(x.offer.GetGeneration(), y.offer.GetGeneration()) })
	batch, err := join(a.parts, int(a.request.Slices), smallest, beta, a.random)
	if err != nil {
		a.parts = nil
		return nil, err
	}
	for shard, c := range a.owner.shards.connections() {
		if c.away.Load() {
			batch.MissingShards = append(batch.MissingShards, shard)
		}
	}
	return batch, nil
}
