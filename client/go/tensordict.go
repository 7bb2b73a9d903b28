package replayring

import (
	"maps"
	"slices"

	pb "replayring/v1"
)

// TensorDict is a tree of tensors that share their leading dimensions.
type TensorDict map[string]Entry

// Entry is a Tensor, a TensorDict or a NonTensor.
type Entry interface{ isEntry() }

// NonTensor is a JSON document that holds for a whole set of parameters.
type NonTensor string

func (Tensor) isEntry()     {}
func (TensorDict) isEntry() {}
func (NonTensor) isEntry()  {}

// At returns the tensor under a path of names, or the zero Tensor if there is none.
func (d TensorDict) At(key ...string) Tensor {
	var entry Entry = d
	for _, name := range key {
		node, _ := entry.(TensorDict)
		entry = node[name]
	}
	tensor, _ := entry.(Tensor)
	return tensor
}

// Key returns a path of names as the table options and the protocol have it.
func Key(path ...string) *pb.Key { return &pb.Key{Path: path} }

// visit goes through the entries in order of name, a node before its children.
func (d TensorDict) visit(parent []string, see func(key []string, entry Entry) error) error {
	if len(parent) >= maxNesting && len(d) > 0 {
		return invalid("a key has more than %d parts", maxNesting)
	}
	for _, name := range slices.Sorted(maps.Keys(d)) {
		key := append(slices.Clip(parent), name)
		if err := see(key, d[name]); err != nil {
			return err
		}
		if child, ok := d[name].(TensorDict); ok {
			if err := child.visit(key, see); err != nil {
				return err
			}
		}
	}
	return nil
}

type leaf struct {
	key    []string
	tensor Tensor
}

// leaves returns the tensors, checked, each of which must start with these dimensions.
func (d TensorDict) leaves(leading []int64) (leaves []leaf, err error) {
	err = d.visit(nil, func(key []string, entry Entry) error {
		switch tensor := entry.(type) {
		case TensorDict:
			return nil
		case Tensor:
			leaves = append(leaves, leaf{key, tensor})
			return blame(key, checkLeading(tensor, leading))
		}
		return invalid("key %q: expected a tensor, with one value for each record", key)
	})
	return leaves, err
}

func checkLeading(t Tensor, leading []int64) error {
	if len(t.Shape) < len(leading) || !slices.Equal(t.Shape[:len(leading)], leading) {
		return invalid("%s does not start with the dimensions %v", t, leading)
	}
	return t.check()
}

func (d TensorDict) set(key []string, entry Entry) error {
	if len(key) == 0 || len(key) > maxNesting {
		return invalid("a key has 1 to %d parts", maxNesting)
	}
	node, isNode := d[key[0]].(TensorDict)
	_, addsNode := entry.(TensorDict)
	switch {
	case d[key[0]] == nil && len(key) == 1:
		d[key[0]] = entry
	case d[key[0]] == nil:
		d[key[0]] = TensorDict{}
		return d.set(key, entry)
	case isNode && len(key) > 1:
		return node.set(key[1:], entry)
	case !isNode || !addsNode:
		return invalid("key %q is there twice", key)
	}
	return nil
}
