package replayring

import (
	"context"
	"errors"
	"slices"
)

// question is one ask of several shards.
type question struct {
	replies
	shards     *shards
	request    request
	messageFor func(shard int) message
	need       need
	calls      *round
	// Why each shard that has yet to answer has not, and whether it was there before.
	obstacles map[int]error
	wereThere map[int]bool
}

func (q *question) put(ctx context.Context) error {
	for pause := (pauses{}); ; {
		q.start(ctx)
		changed, err := q.collect(ctx)
		if err == nil && changed {
			_, err = q.shards.refresh(ctx)
		}
		if err != nil || (!changed && len(q.obstacles) == 0) {
			return err
		}
		if changed {
			continue
		}
		isLate := ctx.Err() != nil && len(q.calls.pending) == 0
		if q.canGoOn(isLate) {
			// The call to a shard that has been removed meanwhile may have ended too.
			listed := len(q.shards.connections())
			q.away = slices.DeleteFunc(inOrder(q.obstacles), func(shard int) bool { return shard >= listed })
			return nil
		}
		if isLate {
			return lowest(q.obstacles)
		}
		q.reconsider(ctx)
		pause.wait(ctx)
	}
}

func (q *question) reconsider(ctx context.Context) {
	if q.request.method != "DescribeShard" {
		q.shards.reconsider(ctx)
	}
}

func (q *question) start(ctx context.Context) {
	q.obstacles, q.wereThere = map[int]error{}, map[int]bool{}
	deadline, _ := ctx.Deadline()
	for shard, c := range q.shards.connections() {
		call := q.request
		_, hasAnswered := q.found[shard]
		if call.message = q.messageFor(shard); hasAnswered || q.lacking[shard] != nil || call.message == nil {
			continue
		}
		q.obstacles[shard], q.wereThere[shard] = silence(c.address), !c.away.Load()
		isPassedOver := q.need != needAll && c.overdue.Load() > 0
		if _, isPending := q.calls.pending[shard]; !isPending && !isPassedOver {
			q.calls.start(shard, c, call, deadline)
		}
	}
}

// collect returns whether a shard has said that the list has grown.
func (q *question) collect(ctx context.Context) (changed bool, err error) {
	for ended, ok := q.calls.next(ctx); ok; ended, ok = q.calls.next(ctx) {
		delete(q.obstacles, ended.shard)
		switch {
		case ended.err == nil:
			q.found[ended.shard] = ended.reply
		case errors.Is(ended.err, ErrNotFound):
			q.lacking[ended.shard] = ended.err
		case reasonOf(ended.err) == shardsChanged:
			changed = true
		case isTransient(ended.err) || isAbsence(ended.err):
			q.obstacles[ended.shard] = ended.err
		default:
			return false, ended.err
		}
	}
	if isCancelled(ctx) {
		return false, context.Canceled
	}
	return changed, nil
}

func (q *question) canGoOn(isLate bool) bool {
	if q.need == needAll || (q.need == needOne && len(q.found) == 0) {
		return false
	}
	for shard, obstacle := range q.obstacles {
		// A shard whose connection has only just broken gets a second try.
		_, isPending := q.calls.pending[shard]
		if !isAbsence(obstacle) || (q.wereThere[shard] && !isPending && !isLate) {
			return false
		}
	}
	return true
}
