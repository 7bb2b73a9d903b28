package replayring

import (
	"cmp"
	"maps"
	"slices"

	pb "replayring/v1"
)

// supply is what one request has from the shards so far, their parts and their offers, and what
// follows from that. It makes no calls.
type supply struct {
	request *pb.SampleRequest
	parts   []*part
	offers  map[int]*pb.Offer
	// An epoch that this request begins, and that the offers may not show yet.
	begun uint64
}

func (s *supply) offered() []*pb.Offer { return slices.Collect(maps.Values(s.offers)) }

// allOffers adds those that came with the parts.
func (s *supply) allOffers() []*pb.Offer {
	offers := s.offered()
	for _, p := range s.parts {
		offers = append(offers, p.offer)
	}
	return offers
}

func agree(offers []*pb.Offer) bool {
	options, schemas := map[uint64]bool{}, map[uint64]bool{0: true}
	for _, offer := range offers {
		options[offer.GetOptionsFingerprint()], schemas[offer.GetSchemaFingerprint()] = true, true
	}
	return len(options) <= 1 && len(schemas) <= 2
}

// agrees says whether the parts could be joined, with each other and with more from any shard.
func (s *supply) agrees() bool { return agree(s.allOffers()) }

// fingerprint is that of the options, which all share if they agree. It is nil without an offer.
func (s *supply) fingerprint() *uint64 {
	if offers := s.allOffers(); len(offers) > 0 {
		return new(offers[0].GetOptionsFingerprint())
	}
	return nil
}

// dropOutdated drops the parts from before a table was cleared, or before an alteration that all
// offers show.
func (s *supply) dropOutdated() {
	offered := s.offered()
	isSettled := agree(offered)
	s.parts = slices.DeleteFunc(s.parts, func(p *part) bool {
		own := s.offers[int(p.offer.GetGeneration()>>shardShift)]
		return (own != nil && own.Generation != p.offer.GetGeneration()) || (isSettled && !agree(append(offered, p.offer)))
	})
}

// setAsideOtherEpochs removes and returns the parts that are not of the epoch to draw from.
func (s *supply) setAsideOtherEpochs() (others []*part) {
	epoch, _ := s.epoch()
	s.parts = slices.DeleteFunc(s.parts, func(p *part) bool {
		if p.Epoch != epoch {
			others = append(others, p)
		}
		return p.Epoch != epoch
	})
	return others
}

func (s *supply) held() (held int64) {
	for _, p := range s.parts {
		held += int64(p.left())
	}
	return held
}

// least is the fewest slices that make a batch.
func (s *supply) least() int64 {
	hasFallback := func(offer *pb.Offer) bool { return offer.FallbackWeight > 0 || offer.Epoch != nil }
	if s.request.AtLeast == nil || len(s.offers) == 0 || slices.ContainsFunc(s.offered(), hasFallback) {
		return s.request.Slices
	}
	return *s.request.AtLeast
}

// suffices says whether the parts make a batch. Fewer will do at the end of an epoch.
func (s *supply) suffices() bool { return s.held() >= s.least() && s.agrees() }

// shortfall is the slices that the queues must gain before there is a plan.
func (s *supply) shortfall() int64 {
	lacks := s.least() - s.held()
	for _, offer := range s.offers {
		if !offer.HeldBack {
			lacks -= offer.FreshQueued
		}
	}
	return lacks
}

// plan says what to ask each shard for. It is nil if there are too few slices, or none are needed.
func (s *supply) plan(uniform func() float64) (plan map[int]share) {
	asked := demand{s.request.Slices - s.held(), s.request.GetFresh(), max(s.least()-s.held(), 1), nil}
	if asked.slices <= 0 || !s.agrees() {
		return nil
	}
	order := inOrder(s.offers)
	offers := make([]*pb.Offer, len(order))
	for i, shard := range order {
		offers[i] = s.offers[shard]
	}
	if epoch, hasEpochs := s.epoch(); hasEpochs {
		asked.epoch = &epoch
	}
	shares := split(offers, asked, uniform)
	if shares != nil {
		plan = map[int]share{}
	}
	for i, own := range shares {
		plan[order[i]] = own
	}
	return plan
}

// epoch is the one to draw from: that of the request, or else of the parts, or else the highest on
// offer. It is 0 before the first.
func (s *supply) epoch() (epoch uint64, hasEpochs bool) {
	if s.request.Epoch != nil {
		return *s.request.Epoch, true
	}
	if len(s.parts) > 0 {
		epoch = slices.MinFunc(s.parts, func(a, b *part) int { return cmp.Compare(a.Epoch, b.Epoch) }).Epoch
		return epoch, epoch != 0
	}
	for _, offer := range s.offers {
		if offer.Epoch != nil {
			epoch, hasEpochs = max(epoch, *offer.Epoch, s.begun), true
		}
	}
	return epoch, hasEpochs
}

// isEpochOver goes by the shards that have made offers.
func (s *supply) isEpochOver() bool {
	epoch, hasEpochs := s.epoch()
	if !hasEpochs || len(s.offers) == 0 || !s.agrees() {
		return false
	}
	hasBegun := len(s.parts) > 0
	for _, offer := range s.offers {
		if unitsLeft(offer, epoch) > 0 {
			return false
		}
		hasBegun = hasBegun || offer.GetEpoch() >= epoch
	}
	return hasBegun
}

// hasUnits says whether a shard has units for a new epoch, and may serve them.
func (s *supply) hasUnits(offer *pb.Offer) bool {
	return offer.FallbackWeight > 0 && !(s.request.GetFresh() && offer.HeldBack)
}

func (s *supply) canBeginEpoch() bool { return slices.ContainsFunc(s.offered(), s.hasUnits) }
