package replayring

// Tensors whose elements are tensors that differ in their first dimension.

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	pb "replayring/v1"
)

// RaggedType says what each element of a ragged tensor is: any number of rows of this dtype and shape.
type RaggedType struct {
	DType DType
	Shape []int64
}

// String returns a name such as "ragged float32[* 4]".
func (r RaggedType) String() string {
	name, sizes, _ := strings.Cut(Tensor{DType: r.DType, Shape: r.Shape}.String(), "[")
	return fmt.Sprintf("ragged %s[%s", name, strings.Replace("* "+sizes, " ]", "]", 1))
}

func (r RaggedType) rowBytes() int64 { return count(r.Shape) * itemSizes[r.DType] }

func (r *RaggedType) equal(other *RaggedType) bool {
	return r == other || (r != nil && other != nil && r.DType == other.DType && slices.Equal(r.Shape, other.Shape))
}

func (r *RaggedType) encode() *pb.Tensor_Ragged {
	if r == nil {
		return nil
	}
	return &pb.Tensor_Ragged{Dtype: r.DType, Shape: r.Shape}
}

func raggedTypeOf(described *pb.Tensor) *RaggedType {
	if r := described.GetRagged(); r != nil {
		return &RaggedType{r.Dtype, r.Shape}
	}
	return nil
}

// checkRagged checks that each element is whole rows. The length of Data must have been checked.
func (t Tensor) checkRagged() error {
	row := Tensor{DType: t.Ragged.DType, Shape: slices.Concat([]int64{0}, t.Ragged.Shape)}
	if t.DType != pb.DType_D_TYPE_BYTES || row.isText() || row.check() != nil || count(t.Ragged.Shape) == 0 {
		return invalid("%s is no type that a tensor can have: it must be of bytes that hold rows of numbers", t)
	}
	for i := range count(t.Shape) {
		if size := int64(binary.LittleEndian.Uint32(t.Data[4*i:])); size%t.Ragged.rowBytes() != 0 {
			return invalid("element %d of %s has %d bytes, which are not whole rows", i, t, size)
		}
	}
	return nil
}

// OfRagged copies lists of numbers into a ragged tensor. Without a shape it has one dimension.
func OfRagged[T Element](lists [][]T, shape ...int64) Tensor {
	elements := make([][]byte, len(lists))
	for i, list := range lists {
		elements[i] = Of(list).Data
	}
	packed := OfBytes(elements, shape...)
	packed.Ragged = &RaggedType{DType: dtypeOf[T]()}
	return packed
}

// PackRagged is like OfRagged, for one or more tensors of numbers that differ only in their first dimension.
func PackRagged(elements []Tensor, shape ...int64) (Tensor, error) {
	if len(elements) == 0 {
		return Tensor{}, invalid("a ragged tensor needs an element to tell its type")
	}
	data := make([][]byte, len(elements))
	for i, element := range elements {
		if err := element.check(); err != nil {
			return Tensor{}, err
		}
		if element.isText() || len(element.Shape) == 0 || len(element.Data) > math.MaxUint32 {
			return Tensor{}, invalid("element %d is %s; it must be numbers, with a dimension, in under 4 GiB", i, element)
		}
		if element.DType != elements[0].DType || !slices.Equal(element.Shape[1:], elements[0].Shape[1:]) {
			return Tensor{}, invalid("element %d is %s, but the first is %s; only their first dimensions may differ", i, element, elements[0])
		}
		data[i] = element.Data
	}
	packed := OfBytes(data, shape...)
	packed.Ragged = &RaggedType{elements[0].DType, slices.Clone(elements[0].Shape[1:])}
	return packed, packed.check()
}

// Ragged is the elements of a ragged tensor, in row-major order.
type Ragged struct {
	// Values has their rows one after another.
	Values Tensor
	// Element i is the rows from Offsets[i] up to Offsets[i+1].
	Offsets []int64
}

// UnpackRagged takes a ragged tensor apart. The values share its memory.
func UnpackRagged(t Tensor) (Ragged, error) {
	if t.Ragged == nil {
		return Ragged{}, invalid("the tensor is %s, not ragged", t)
	}
	if err := t.check(); err != nil {
		return Ragged{}, err
	}
	elements := count(t.Shape)
	offsets := make([]int64, elements+1)
	for i := range elements {
		offsets[i+1] = offsets[i] + int64(binary.LittleEndian.Uint32(t.Data[4*i:]))/t.Ragged.rowBytes()
	}
	return Ragged{Tensor{DType: t.Ragged.DType, Shape: slices.Concat(offsets[elements:], t.Ragged.Shape), Data: t.Data[4*elements:]}, offsets}, nil
}

// Len returns the number of elements.
func (r Ragged) Len() int { return max(len(r.Offsets)-1, 0) }

// At returns element i, which shares the memory of the values.
func (r Ragged) At(i int) Tensor {
	row := RaggedType{r.Values.DType, r.Values.Shape[1:]}
	start, stop := r.Offsets[i]*row.rowBytes(), r.Offsets[i+1]*row.rowBytes()
	return Tensor{DType: row.DType, Shape: slices.Concat([]int64{r.Offsets[i+1] - r.Offsets[i]}, row.Shape), Data: r.Values.Data[start:stop:stop]}
}

func isRaggedKey(options *TableOptions, key []string) bool {
	return slices.ContainsFunc(options.GetRagged(), func(listed *pb.Key) bool { return slices.Equal(listed.GetPath(), key) })
}

// packPlainLeaves makes the plain tensors under ragged keys ragged. All their records then have as many rows.
func packPlainLeaves(leaves []leaf, leading []int64, options *TableOptions) error {
	for i, l := range leaves {
		if l.tensor.Ragged != nil || !isRaggedKey(options, l.key) {
			continue
		}
		shape := l.tensor.Shape[len(leading):]
		if l.tensor.isText() || len(shape) == 0 {
			return blame(l.key, invalid("it is ragged, so each record needs numbers with a dimension, but got %s", l.tensor))
		}
		width := count(shape) * itemSizes[l.tensor.DType]
		if width > maxRecordBytes {
			return newError(ErrInvalidArgument, "TOO_LARGE", "a record has %d bytes; the limit is %d", width, maxRecordBytes)
		}
		counts := slices.Repeat(binary.LittleEndian.AppendUint32(nil, uint32(width)), int(count(leading)))
		leaves[i].tensor = Tensor{pb.DType_D_TYPE_BYTES, leading, append(counts, l.tensor.Data...), &RaggedType{l.tensor.DType, slices.Clone(shape[1:])}}
		if err := leaves[i].tensor.check(); err != nil {
			return blame(l.key, err)
		}
	}
	return nil
}
