package replayring

// What a table accepts, and how a writer learns that.

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "replayring/v1"
)

// writeRules is what a writer knows of its table.
type writeRules struct {
	info *pb.TableInfo
	// Nil until the table has a schema.
	layout *pb.Layout
	full   []*pb.Layout_Leaf
	// The keys that have defaults.
	optional map[string]bool
}

func keyName(key []string) string { return fmt.Sprintf("%q", key) }

// learn keeps the agreed schema if info has none, since a shard gets it only with its first records.
func (r *writeRules) learn(info *pb.TableInfo, agreed *pb.Layout) {
	r.info, r.layout, r.optional = info, cmp.Or(info.GetSchema(), agreed), map[string]bool{}
	r.full = fullSchema(r.layout, info.GetOptions())
	for _, entry := range info.GetOptions().GetDefaults() {
		r.optional[keyName(entry.GetKey().GetPath())] = true
	}
}

func (r *writeRules) isUnknown(l leaf) bool {
	_, isListed := slices.BinarySearchFunc(r.full, l.key, func(field *pb.Layout_Leaf, key []string) int { return slices.Compare(field.GetKey().GetPath(), key) })
	return !isListed
}

// schemaFor returns the table's schema, less the keys that have defaults and that the leaves lack.
func (r *writeRules) schemaFor(leaves []leaf) *pb.Layout {
	schema := &pb.Layout{Nodes: r.layout.GetNodes()}
	for _, field := range r.full {
		key := field.GetKey().GetPath()
		_, isGiven := slices.BinarySearchFunc(leaves, key, func(l leaf, key []string) int { return slices.Compare(l.key, key) })
		if isGiven || !r.optional[keyName(key)] {
			schema.Leaves = append(schema.Leaves, field)
		}
	}
	return schema
}

// admit checks the records, and gives the senders their schema if it is not that of the last ones.
func (w *writer) admit(ctx context.Context, leaves []leaf, leading []int64) (columns, error) {
	if w.rules.layout == nil {
		if err := w.agreeOnSchema(ctx, leaves, leading); err != nil {
			return nil, err
		}
	}
	checked, refusal := w.columnsOf(leaves, leading)
	if refusal == nil {
		return checked, nil
	}
	// The table may have been altered. Only a new key is worth waiting for a daemon that is away.
	once, cancel := context.WithTimeout(ctx, 0)
	defer cancel()
	if slices.ContainsFunc(leaves, w.rules.isUnknown) {
		if err := w.lookAgain(ctx); err != nil {
			return nil, withContext(err, "looking for added keys")
		}
	} else if w.lookAgain(once) != nil {
		return nil, refusal
	}
	return w.columnsOf(leaves, leading)
}

func (w *writer) columnsOf(leaves []leaf, leading []int64) (columns, error) {
	info := w.rules.info
	if err := packPlainLeaves(leaves, leading, info.GetOptions()); err != nil {
		return nil, err
	}
	if w.schema != nil {
		if checked, err := columnsOf(leaves, leading, w.schema, info); err == nil {
			return checked, nil
		}
	}
	schema := w.rules.schemaFor(leaves)
	checked, err := columnsOf(leaves, leading, schema, info)
	if err != nil {
		return nil, err
	}
	w.schema = schema
	for _, s := range w.senders {
		s.setSchema(schema, w.rules.schemaFor(nil))
	}
	return checked, nil
}

func (w *writer) lookAgain(ctx context.Context) error {
	info, err := w.table.describe(ctx)
	if err == nil {
		w.rules.learn(info, w.rules.layout)
	}
	return err
}

func (w *writer) agreeOnSchema(ctx context.Context, leaves []leaf, leading []int64) error {
	if err := w.lookAgain(ctx); err != nil || w.rules.layout != nil {
		return err
	}
	if err := packPlainLeaves(leaves, leading, w.rules.info.GetOptions()); err != nil {
		return err
	}
	// Records that are refused must not give the table its schema. Shard 0 decides.
	proposal, agreed := &pb.ProposeSchemaRequest{Table: w.table.Name(), Schema: schemaOf(leaves, len(leading))}, &pb.ProposeSchemaResponse{}
	_, err := columnsOf(leaves, leading, proposal.Schema, w.rules.info)
	if err == nil {
		_, err = w.table.client.call(ctx, 0, request{method: "ProposeSchema"}, proposal, nil, agreed)
	}
	if err == nil {
		w.rules.learn(w.rules.info, agreed.Schema)
	}
	return err
}
