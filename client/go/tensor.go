package replayring

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	pb "replayring/v1"
)

// DType is the type of a tensor's elements.
type DType = pb.DType

// Float16 and BFloat16 hold the bits of numbers for which Go has no type.
type (
	Float16  uint16
	BFloat16 uint16
)

// Element is any type of which a tensor of numbers can be made.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 |
		Float16 | BFloat16 | float32 | float64 | complex64 | complex128
}

// Tensor is an array in row-major order. Data is laid out as tensor.proto describes.
type Tensor struct {
	DType DType
	Shape []int64
	Data  []byte
	// Ragged is nil unless each element is a tensor of its own. DType is then BYTES; see UnpackRagged.
	Ragged *RaggedType
}

// In the order of DType.
var (
	zeros = []any{nil, false, int8(0), int16(0), int32(0), int64(0), uint8(0), uint16(0), uint32(0), uint64(0),
		Float16(0), BFloat16(0), float32(0), float64(0), complex64(0), complex128(0)}
	itemSizes = []int64{0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 4, 4, 4}
)

func dtypeOf[T Element]() DType {
	var zero T
	return DType(slices.Index(zeros, any(zero)))
}

// Of returns a tensor that shares the memory of values. Without a shape it has one dimension.
func Of[T Element](values []T, shape ...int64) Tensor {
	if shape == nil {
		shape = []int64{int64(len(values))}
	}
	dtype := dtypeOf[T]()
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), int64(len(values))*itemSizes[dtype])
	return Tensor{dtype, shape, data, nil}
}

// Scalar returns a tensor without dimensions.
func Scalar[T Element](value T) Tensor { return Of([]T{value}, []int64{}...) }

// OfStrings returns a tensor of text. Without a shape it has one dimension.
func OfStrings(values []string, shape ...int64) Tensor {
	return ofTexts(pb.DType_D_TYPE_STRING, values, shape)
}

// OfBytes is like OfStrings, for values that need not be UTF-8.
func OfBytes(values [][]byte, shape ...int64) Tensor {
	return ofTexts(pb.DType_D_TYPE_BYTES, values, shape)
}

// OfJSON is like OfStrings, for JSON documents.
func OfJSON(documents []string, shape ...int64) Tensor {
	return ofTexts(pb.DType_D_TYPE_JSON, documents, shape)
}

func ofTexts[T string | []byte](dtype DType, values []T, shape []int64) Tensor {
	if shape == nil {
		shape = []int64{int64(len(values))}
	}
	var data []byte
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, uint32(len(value)))
	}
	for _, value := range values {
		data = append(data, value...)
	}
	return Tensor{dtype, shape, data, nil}
}

// Values returns the elements of a tensor of T's dtype. They share its memory if that is aligned.
func Values[T Element](t Tensor) ([]T, error) {
	if t.DType != dtypeOf[T]() {
		return nil, invalid("the tensor is %s, not %s", t, Tensor{DType: dtypeOf[T](), Shape: t.Shape})
	}
	if err := t.check(); err != nil || len(t.Data) == 0 {
		return nil, err
	}
	var zero T
	if start := unsafe.Pointer(&t.Data[0]); uintptr(start)%unsafe.Alignof(zero) == 0 {
		return unsafe.Slice((*T)(start), count(t.Shape)), nil
	}
	values := make([]T, count(t.Shape))
	copy(Of(values).Data, t.Data)
	return values, nil
}

// Strings returns the elements of a tensor of strings, bytes or JSON documents.
func (t Tensor) Strings() ([]string, error) {
	if !t.isText() || t.Ragged != nil {
		return nil, invalid("the tensor is %s, not text", t)
	}
	if err := t.check(); err != nil {
		return nil, err
	}
	values := make([]string, count(t.Shape))
	rest := t.Data[4*len(values):]
	for i := range values {
		size := binary.LittleEndian.Uint32(t.Data[4*i:])
		values[i], rest = string(rest[:size]), rest[size:]
	}
	return values, nil
}

// String returns its dtype and shape, such as "float32[3 4]".
func (t Tensor) String() string {
	if t.Ragged != nil {
		return fmt.Sprint(t.Shape, " of ", t.Ragged)
	}
	return fmt.Sprint(strings.ToLower(strings.TrimPrefix(t.DType.String(), "D_TYPE_")), t.Shape)
}

func (t Tensor) isText() bool { return t.DType >= pb.DType_D_TYPE_STRING }

func count(shape []int64) int64 {
	product := int64(1)
	for _, size := range shape {
		product *= size
	}
	return product
}

// check says whether Data is as long as the dtype and shape need.
func (t Tensor) check() error {
	if t.DType <= 0 || int(t.DType) >= len(itemSizes) || len(t.Shape) > maxRank {
		return invalid("%s is no dtype and shape that a tensor can have", t)
	}
	bound := 1.0
	for _, size := range t.Shape {
		if bound *= math.Max(float64(size), 1); size < 0 || bound > 1<<56 {
			return invalid("%s is no shape that a tensor can have", t)
		}
	}
	elements := count(t.Shape)
	size := elements * itemSizes[t.DType]
	if t.isText() && size <= int64(len(t.Data)) {
		for i := range elements {
			size += int64(binary.LittleEndian.Uint32(t.Data[4*i:]))
		}
	}
	if size != int64(len(t.Data)) {
		return invalid("%s needs %d bytes, but has %d", t, size, len(t.Data))
	}
	if t.Ragged != nil {
		return t.checkRagged()
	}
	return nil
}

// rows gives the bytes of any rows of a tensor that has been checked.
type rows struct {
	dtype  DType
	ragged *RaggedType
	// Of one row.
	shape []int64
	width int64
	// For text, fixed has the lengths, and offsets where each row's texts start.
	fixed, texts []byte
	offsets      []int64
}

// rowsOf takes the first `leading` dimensions as one that counts rows.
func rowsOf(t Tensor, leading int) rows {
	total := count(t.Shape[:leading])
	r := rows{dtype: t.DType, ragged: t.Ragged, shape: t.Shape[leading:], width: count(t.Shape[leading:]) * itemSizes[t.DType]}
	r.fixed, r.texts = t.Data[:total*r.width], t.Data[total*r.width:]
	if len(r.texts) > 0 {
		r.offsets = make([]int64, total+1)
		for row := range total {
			r.offsets[row+1] = r.offsets[row]
			for at := row * r.width; at < (row+1)*r.width; at += 4 {
				r.offsets[row+1] += int64(binary.LittleEndian.Uint32(r.fixed[at:]))
			}
		}
	}
	return r
}

func (r rows) cut(first, n int64) (fixed, texts []byte) {
	if r.offsets != nil {
		texts = r.texts[r.offsets[first]:r.offsets[first+n]]
	}
	return r.fixed[first*r.width : (first+n)*r.width], texts
}

// span is consecutive rows of one of several sources.
type span struct {
	source   int
	first, n int64
}

func gather(sources []rows, spans []span) Tensor {
	var total int64
	for _, s := range spans {
		total += s.n
	}
	data, tail := make([]byte, 0, total*sources[0].width), []byte(nil)
	for _, s := range spans {
		fixed, texts := sources[s.source].cut(s.first, s.n)
		data, tail = append(data, fixed...), append(tail, texts...)
	}
	return Tensor{sources[0].dtype, append([]int64{total}, sources[0].shape...), append(data, tail...), sources[0].ragged}
}
