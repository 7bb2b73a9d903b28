package replayring

import (
	"context"
	"errors"
	"slices"
)

// broadcast asks several shards, and asks those that fail again, until enough of them have answered.
type broadcast struct {
	replies
	shards     *shards
	request    request
	messageFor func(shard int) message
	need       need
	calls      *fanOut
	// Why each shard that has yet to answer has not, and whether it was not yet known to be away.
	obstacles map[int]error
	wereThere map[int]bool
}

func (b *broadcast) run(ctx context.Context) error {
	for pause := (pauses{}); ; {
		b.start(ctx)
		changed, err := b.collect(ctx)
		if err == nil && changed {
			_, err = b.shards.refresh(ctx)
		}
		if err != nil || (!changed && len(b.obstacles) == 0) {
			return err
		}
		if changed {
			continue
		}
		isLate := ctx.Err() != nil && len(b.calls.pending) == 0
		if b.canGoOn(isLate) {
			// The call to a shard that has been removed meanwhile may have ended too.
			listed := len(b.shards.connections())
			b.away = slices.DeleteFunc(inOrder(b.obstacles), func(shard int) bool { return shard >= listed })
			return nil
		}
		if isLate {
			return lowest(b.obstacles)
		}
		b.reconsider(ctx)
		pause.wait(ctx)
	}
}

func (b *broadcast) reconsider(ctx context.Context) {
	if b.request.method != "DescribeShard" {
		b.shards.reconsider(ctx)
	}
}

func (b *broadcast) start(ctx context.Context) {
	b.obstacles, b.wereThere = map[int]error{}, map[int]bool{}
	deadline, _ := ctx.Deadline()
	for shard, c := range b.shards.connections() {
		call := b.request
		_, hasAnswered := b.found[shard]
		if call.message = b.messageFor(shard); hasAnswered || b.lacking[shard] != nil || call.message == nil {
			continue
		}
		b.obstacles[shard], b.wereThere[shard] = silence(c.address), !c.away.Load()
		isPassedOver := b.need != needAll && c.overdue.Load() > 0
		if _, isPending := b.calls.pending[shard]; !isPending && !isPassedOver {
			b.calls.start(shard, c, call, deadline)
		}
	}
}

// collect returns whether a shard has said that the list has grown.
func (b *broadcast) collect(ctx context.Context) (changed bool, err error) {
	for ended, ok := b.calls.next(ctx); ok; ended, ok = b.calls.next(ctx) {
		delete(b.obstacles, ended.shard)
		switch {
		case ended.err == nil:
			b.found[ended.shard] = ended.reply
		case errors.Is(ended.err, ErrNotFound):
			b.lacking[ended.shard] = ended.err
		case reasonOf(ended.err) == shardsChanged:
			changed = true
		case b.request.retries(ended.err) || isAbsence(ended.err):
			b.obstacles[ended.shard] = ended.err
		default:
			return false, ended.err
		}
	}
	if isCancelled(ctx) {
		return false, context.Canceled
	}
	return changed, nil
}

func (b *broadcast) canGoOn(isLate bool) bool {
	if b.need == needAll || (b.need == needOne && len(b.found) == 0) {
		return false
	}
	for shard, obstacle := range b.obstacles {
		// A shard whose connection has only just broken gets a second try.
		_, isPending := b.calls.pending[shard]
		if !isAbsence(obstacle) || (b.wereThere[shard] && !isPending && !isLate) {
			return false
		}
	}
	return true
}
