package replayring

import (
	"math"
	"slices"
	"sort"

	pb "replayring/v1"
)

type share struct{ slices, maxFresh int64 }

// split says how many slices of a batch each shard gives, or nil if they have too few.
// tests/vectors/split.json pins it for all clients.
func split(offers []*pb.Offer, wanted int64, fresh bool, uniform func() float64) []share {
	isPaced := fresh && slices.ContainsFunc(offers, func(offer *pb.Offer) bool { return offer.Allowance != nil })
	shares, edges := make([]share, len(offers)), make([]float64, len(offers))
	var queued int64
	var total float64
	for i, offer := range offers {
		switch {
		case fresh && offer.HeldBack:
		case isPaced && offer.FallbackWeight > 0:
			total += offer.GetAllowance()
		case fresh && !isPaced:
			shares[i] = share{offer.FreshQueued, offer.FreshQueued}
			queued += offer.FreshQueued
			fallthrough
		default:
			total += offer.FallbackWeight
		}
		edges[i] = total
	}
	if queued >= wanted {
		// In proportion, rounded up or down by the offset. None gets more than it has.
		offset := int64(uniform() * float64(queued))
		for i := range shares {
			offset += wanted * shares[i].slices
			shares[i], offset = share{offset / queued, offset / queued}, offset%queued
		}
		return shares
	}
	if !(total > 0) {
		return nil
	}
	for range wanted - queued {
		// Rounding must not reach past the last positive weight.
		target := min(uniform()*total, math.Nextafter(total, 0))
		drawn := &shares[sort.Search(len(edges), func(i int) bool { return edges[i] > target })]
		if drawn.slices++; isPaced {
			drawn.maxFresh++
		}
	}
	return shares
}
