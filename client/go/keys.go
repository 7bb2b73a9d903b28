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
	// Ragged is nil unless the key is. It is then one element of BYTES.
	Ragged *RaggedType
}

// Schema returns all present keys in order, with those that have defaults. It is nil before the
// table has a schema.
func (t *Table) Schema(ctx context.Context) (fields []Field, err error) {
	info, err := t.describe(ctx)
	if err != nil || info.Schema == nil {
		return nil, err
	}
	for _, l := range fullSchema(info.Schema, info.Options) {
		fields = append(fields, Field{l.GetKey().GetPath(), l.GetTensor().GetDtype(), l.GetTensor().GetShape(), raggedTypeOf(l.GetTensor())})
	}
	return fields, nil
}

// Defaults makes TableOptions.Defaults from one record: keys that writes may lack, and the values
// that their records then get. The value of a ragged key may be a plain tensor.
func Defaults(values TensorDict) (defaults []*pb.TableOptions_Default, err error) {
	leaves, err := values.leaves(nil)
	if err != nil {
		return nil, err
	}
	for _, l := range leaves {
		if l.tensor.Ragged != nil {
			elements, err := UnpackRagged(l.tensor)
			if err != nil || len(l.tensor.Shape) != 0 {
				return nil, blame(l.key, invalid("a default is one record's, and so has no dimensions if it is ragged, but got %s", l.tensor))
			}
			l.tensor = elements.Values
		}
		defaults = append(defaults, &pb.TableOptions_Default{Key: Key(l.key...), Dtype: l.tensor.DType, Shape: slices.Clone(l.tensor.Shape), Value: slices.Clone(l.tensor.Data)})
	}
	return defaults, nil
}

// AddKeys takes one record of new keys. The records that are held get its values, and so do later
// writes that lack the keys. If that would evict records, give Alter the Defaults and Evict instead.
// A ragged tensor makes a ragged key.
func (t *Table) AddKeys(ctx context.Context, values TensorDict) error {
	defaults, err := Defaults(values)
	if err != nil {
		return err
	}
	if len(defaults) == 0 {
		return invalid("there is no key to add")
	}
	change := Change{Fields: []string{"defaults"}, Options: &TableOptions{Defaults: defaults}}
	for _, entry := range defaults {
		if values.At(entry.Key.Path...).Ragged != nil {
			change.Fields, change.Options.Ragged = []string{"defaults", "ragged"}, append(change.Options.Ragged, entry.Key)
		}
	}
	return t.Alter(ctx, change)
}

// fullSchema returns the leaves of schema and of the defaults, in order of key.
func fullSchema(schema *pb.Layout, options *TableOptions) []*pb.Layout_Leaf {
	all := slices.Clone(schema.GetLeaves())
	for _, entry := range options.GetDefaults() {
		field := &pb.Tensor{Dtype: entry.Dtype, Shape: entry.Shape}
		if len(entry.Shape) > 0 && isRaggedKey(options, entry.GetKey().GetPath()) {
			field = &pb.Tensor{Dtype: pb.DType_D_TYPE_BYTES, Ragged: &pb.Tensor_Ragged{Dtype: entry.Dtype, Shape: entry.Shape[1:]}}
		}
		all = append(all, &pb.Layout_Leaf{Key: entry.Key, Tensor: field})
	}
	byKey := func(a, b *pb.Layout_Leaf) int { return slices.Compare(a.GetKey().GetPath(), b.GetKey().GetPath()) }
	slices.SortStableFunc(all, byKey)
	return slices.CompactFunc(all, func(a, b *pb.Layout_Leaf) bool { return byKey(a, b) == 0 })
}
