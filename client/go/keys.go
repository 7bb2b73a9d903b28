package replayring

// A table's keys, and those of them that have defaults.

import (
	"context"
	"slices"

	pb "replayring/v1"
)

// Field is one leaf of a record.
type Field struct {
	Key   []string
	DType DType
	Shape []int64
}

// Schema returns all present keys in order, with those that have defaults. It is nil before the
// table has a schema.
func (t *Table) Schema(ctx context.Context) (fields []Field, err error) {
	info, err := t.describe(ctx)
	if err != nil || info.Schema == nil {
		return nil, err
	}
	for _, l := range fullSchema(info.Schema, info.Options) {
		fields = append(fields, Field{l.GetKey().GetPath(), l.GetTensor().GetDtype(), l.GetTensor().GetShape()})
	}
	return fields, nil
}

// Defaults makes the option of that name from one record: keys that writes may lack, and the values
// that their records then get.
func Defaults(values TensorDict) (defaults []*pb.TableOptions_Default, err error) {
	leaves, err := values.leaves(nil)
	if err != nil {
		return nil, err
	}
	for _, l := range leaves {
		defaults = append(defaults, &pb.TableOptions_Default{Key: Key(l.key...), Dtype: l.tensor.DType, Shape: slices.Clone(l.tensor.Shape), Value: slices.Clone(l.tensor.Data)})
	}
	return defaults, nil
}

// AddKeys takes one record of new keys. The records that are held get its values, and so do later
// writes that lack the keys. If that would evict records, give Alter the Defaults and Evict instead.
func (t *Table) AddKeys(ctx context.Context, values TensorDict) error {
	defaults, err := Defaults(values)
	if err != nil {
		return err
	}
	if len(defaults) == 0 {
		return invalid("there is no key to add")
	}
	return t.Alter(ctx, Change{Fields: []string{"defaults"}, Options: &TableOptions{Defaults: defaults}})
}

// fullSchema returns the leaves of schema and of the defaults, in order of key.
func fullSchema(schema *pb.Layout, options *TableOptions) []*pb.Layout_Leaf {
	all := slices.Clone(schema.GetLeaves())
	for _, entry := range options.GetDefaults() {
		all = append(all, &pb.Layout_Leaf{Key: entry.Key, Tensor: &pb.Tensor{Dtype: entry.Dtype, Shape: entry.Shape}})
	}
	byKey := func(a, b *pb.Layout_Leaf) int { return slices.Compare(a.GetKey().GetPath(), b.GetKey().GetPath()) }
	slices.SortStableFunc(all, byKey)
	return slices.CompactFunc(all, func(a, b *pb.Layout_Leaf) bool { return byKey(a, b) == 0 })
}
