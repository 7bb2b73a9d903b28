package replayring

import (
	"cmp"
	"encoding/json"
	"os"
	"testing"

	pb "replayring/v1"
)

func TestTheSplitFollowsTheSharedVectors(t *testing.T) {
	var cases []struct {
		Name     string
		Offers   []*pb.Offer
		Slices   int64
		AtLeast  int64 `json:"at_least"`
		Epoch    *uint64
		Fresh    bool
		Uniforms []float64
		Shares   [][2]int64
	}
	check(json.Unmarshal(must(os.ReadFile("../../tests/vectors/split.json")), &cases))
	equal(t, len(cases) > 0, true)
	for _, c := range cases {
		var shares [][2]int64
		drawn := 0
		for _, own := range split(c.Offers, demand{c.Slices, c.Fresh, cmp.Or(c.AtLeast, c.Slices), c.Epoch}, func() float64 { drawn++; return c.Uniforms[drawn-1] }) {
			shares = append(shares, [2]int64{own.slices, own.maxFresh})
		}
		equal(t, []any{c.Name, shares}, []any{c.Name, c.Shares})
	}
}
