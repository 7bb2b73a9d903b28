package replayring

import (
	"math"
	"slices"
	"testing"
)

func TestHalfPrecisionVersionsAreRead(t *testing.T) {
	want := []float64{1, -2.5, 0x1p-24, math.Inf(-1)}
	for _, tensor := range []Tensor{Of([]Float16{0x3c00, 0xc100, 1, 0xfc00}), Of([]BFloat16{0x3f80, 0xc020, 0x3380, 0xff80})} {
		if got := realNumbers(tensor); !slices.Equal(got, want) {
			t.Errorf("%s is read as %v, not %v", tensor, got, want)
		}
	}
}
