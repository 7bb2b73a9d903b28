package replayring

// The calls by which a gatherer gets parts and offers from the shards.

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

const poll = 500 * time.Millisecond

func offerRequest(sample *pb.SampleRequest, slices int64) *pb.CanSampleRequest {
	return &pb.CanSampleRequest{Table: sample.Table, View: sample.View, Slices: slices, Fresh: sample.Fresh}
}

func requestOf(method string, header proto.Message) (request, error) {
	sealed, err := seal(header)
	return request{method: method, message: sealed}, err
}

func (s *supply) callFor(own share, epoch *uint64) (request, error) {
	if own.slices == 0 {
		header := offerRequest(s.request, s.request.Slices)
		header.Epoch = epoch
		return requestOf("CanSample", header)
	}
	sample := proto.CloneOf(s.request)
	sample.Slices, sample.MaxFresh, sample.TimeoutSeconds = own.slices, &own.maxFresh, new(0.0)
	sample.Epoch, sample.AtLeast, sample.SparePadding = epoch, nil, true
	if sample.MinVersion != nil {
		// Its offer counts the stale units too.
		sample.AtLeast = new(int64(1))
	}
	return requestOf("Sample", sample)
}

// receive returns what keeps the shard from giving more.
func (s *supply) receive(ended outcome, isPart bool) (err error) {
	answer := &pb.CanSampleResponse{}
	if err = ended.err; err == nil && isPart {
		var p *part
		if p, err = decodePartFor(s.request, ended.reply); err != nil {
			return err
		}
		if answer.Offer = p.offer; p.left() > 0 {
			s.parts = append(s.parts, p)
		}
	} else if err == nil {
		_, err = unseal(ended.reply, answer)
	}
	if err != nil {
		return err
	}
	s.offers[ended.shard] = cmp.Or(answer.Offer, &pb.Offer{})
	return timedOut("%s", cmp.Or(answer.WaitingFor, "a batch"))
}

// exchangeWith asks each shard for its part of the plan, or else for its offer, and returns why each
// gave no more. Every call names the epoch, unless that is nil, so that all shards begin it together.
func (s *supply) exchangeWith(ctx context.Context, all *shards, plan map[int]share, epoch *uint64, keepLate func(*part)) (reasons []error) {
	calls := newFanOut()
	s.offers = map[int]*pb.Offer{}
	for shard, c := range all.connections() {
		call, err := s.callFor(plan[shard], epoch)
		reasons = append(reasons, cmp.Or(err, silence(c.address)))
		if err == nil && c.overdue.Load() == 0 {
			calls.start(shard, c, call, time.Time{})
		}
	}
	for ended, ok := calls.next(ctx); ok; ended, ok = calls.next(ctx) {
		reasons[ended.shard] = s.receive(ended, plan[ended.shard].slices > 0)
	}
	calls.leave(func(shard int, reply []byte) {
		if p, err := decodePartFor(s.request, reply); plan[shard].slices > 0 && err == nil {
			keepLate(p)
		}
	})
	return reasons
}

// awaitOffers returns once a shard has more to offer, or after a while. It is false if there is none
// to wait for.
func (s *supply) awaitOffers(ctx context.Context, all *shards) bool {
	if len(s.offers) == 0 || !s.agrees() {
		return false
	}
	// For the shards to make up what is lacking, one must gain at least its share of that.
	gain := max((s.shortfall()-1)/int64(len(s.offers))+1, 1)
	deadline, _ := ctx.Deadline()
	seconds, calls := min(poll, max(time.Until(deadline), 0)).Seconds(), newFanOut()
	defer calls.abort()
	for shard, c := range all.connections() {
		offer := s.offers[shard]
		// One that has only finished its part of an epoch would answer at once.
		if offer == nil || (offer.Epoch != nil && s.hasUnits(offer)) {
			continue
		}
		header := offerRequest(s.request, min(offer.FreshQueued+gain, s.request.Slices))
		header.TimeoutSeconds = &seconds
		if call, err := requestOf("CanSample", header); err == nil {
			calls.start(shard, c, call, time.Time{})
		}
	}
	waits := len(calls.pending) > 0
	calls.next(ctx)
	return waits
}

// obstacle is the error for a request that ran out of time, from the reasons of its last exchange.
// It prefers a lack of room, and names a shard that is away only if all are.
func (s *supply) obstacle(reasons []error) error {
	if !s.agrees() {
		return timedOut("a batch: the shards differ in the options of view %q, or in their keys; if a change was interrupted, repeating it finishes it", s.request.View)
	}
	best := 0
	for shard, reason := range reasons {
		if !isAbsence(reason) && (isAbsence(reasons[best]) || errors.Is(reasons[best], ErrNotFound) || isTransient(reason)) {
			best = shard
		}
	}
	if reason := reasons[best]; reasonOf(reason) != "TIMEOUT" {
		return reason
	}
	return newError(context.DeadlineExceeded, "TIMEOUT", "%s (on shard %d; the others have no batch either)", messageOf(reasons[best]), best)
}
