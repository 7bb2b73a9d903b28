package replayring

import (
	"math"
	"slices"

	pb "replayring/v1"
)

func schemaOf(leaves []leaf, leading int) *pb.Layout {
	schema := &pb.Layout{}
	for _, l := range leaves {
		schema.Leaves = append(schema.Leaves, &pb.Layout_Leaf{Key: Key(l.key...), Tensor: &pb.Tensor{Dtype: l.tensor.DType, Shape: l.tensor.Shape[leading:], Ragged: l.tensor.Ragged.encode()}})
	}
	return schema
}

// columns are the records of one write, in the order of the schema's leaves.
type columns []rows

func (c columns) measure(first, n int64) (size int64) {
	for _, column := range c {
		fixed, texts := column.cut(first, n)
		size += int64(len(fixed) + len(texts))
	}
	return size
}

// columnsOf checks all that the daemon would refuse, since its refusal would end the writer.
func columnsOf(leaves []leaf, leading []int64, schema *pb.Layout, info *pb.TableInfo) (columns, error) {
	result, hasText := make(columns, len(leaves)), false
	// Both are in order of key.
	for i := range max(len(leaves), len(schema.Leaves)) {
		if i == len(leaves) || (i < len(schema.Leaves) && slices.Compare(schema.Leaves[i].GetKey().GetPath(), leaves[i].key) < 0) {
			return nil, blame(schema.Leaves[i].GetKey().GetPath(), invalid("it is missing"))
		}
		if i == len(schema.Leaves) || !slices.Equal(schema.Leaves[i].GetKey().GetPath(), leaves[i].key) {
			return nil, blame(leaves[i].key, invalid("it is not in the schema"))
		}
		if err := checkColumn(leaves[i], leading, schema.Leaves[i].Tensor, info); err != nil {
			return nil, blame(leaves[i].key, err)
		}
		result[i], hasText = rowsOf(leaves[i].tensor, len(leading)), hasText || leaves[i].tensor.isText()
	}
	limit := int64(maxRecordBytes)
	if options := info.GetOptions(); options != nil && options.MaxBytes != nil {
		limit = min(limit, *options.MaxBytes)
	}
	for row := int64(0); hasText && row < count(leading); row++ {
		if size := result.measure(row, 1); size > limit {
			return nil, newError(ErrInvalidArgument, "TOO_LARGE", "a record has %d bytes; the limit is %d", size, limit)
		}
	}
	return result, nil
}

func checkColumn(l leaf, leading []int64, field *pb.Tensor, info *pb.TableInfo) error {
	shape := l.tensor.Shape[len(leading):]
	// A flag may come as [] or [1].
	isFlag := field.GetDtype() == pb.DType_D_TYPE_BOOL && len(shape)+len(field.GetShape()) == 1 && count(shape)*count(field.GetShape()) == 1
	if l.tensor.DType != field.GetDtype() || !l.tensor.Ragged.equal(raggedTypeOf(field)) || (!isFlag && !slices.Equal(shape, field.GetShape())) {
		return invalid("expected %s, got %s", Tensor{DType: field.GetDtype(), Shape: slices.Concat(leading, field.GetShape()), Ragged: raggedTypeOf(field)}, l.tensor)
	}
	for _, v := range info.GetViews() {
		if err := checkPriorities(l, v.Options); err != nil {
			return err
		}
	}
	return checkPriorities(l, info.GetOptions())
}

func checkPriorities(l leaf, options *TableOptions) error {
	if !slices.Equal(l.key, options.GetPriorityKey().GetPath()) {
		return nil
	}
	for _, priority := range numbersIn(l.tensor) {
		if !(priority >= 0 && !math.IsInf(priority, 0) && math.Pow(priority, options.GetPriorityAlpha()) < 1e289) {
			return invalid("a priority must be finite and not negative, but is %v", priority)
		}
	}
	return nil
}

func convert[T Element](t Tensor, toFloat func(T) float64) []float64 {
	values, _ := Values[T](t)
	numbers := make([]float64, len(values))
	for i, value := range values {
		numbers[i] = toFloat(value)
	}
	return numbers
}

func widen[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64](t Tensor) []float64 {
	return convert(t, func(value T) float64 { return float64(value) })
}

var converters = map[DType]func(Tensor) []float64{
	pb.DType_D_TYPE_INT8:     widen[int8],
	pb.DType_D_TYPE_INT16:    widen[int16],
	pb.DType_D_TYPE_INT32:    widen[int32],
	pb.DType_D_TYPE_INT64:    widen[int64],
	pb.DType_D_TYPE_UINT8:    widen[uint8],
	pb.DType_D_TYPE_UINT16:   widen[uint16],
	pb.DType_D_TYPE_UINT32:   widen[uint32],
	pb.DType_D_TYPE_UINT64:   widen[uint64],
	pb.DType_D_TYPE_FLOAT16:  func(t Tensor) []float64 { return convert(t, Float16.Float64) },
	pb.DType_D_TYPE_BFLOAT16: func(t Tensor) []float64 { return convert(t, BFloat16.Float64) },
	pb.DType_D_TYPE_FLOAT32:  widen[float32],
	pb.DType_D_TYPE_FLOAT64:  widen[float64],
}

// numbersIn returns nothing unless the tensor has real numbers.
func numbersIn(t Tensor) []float64 {
	if converter := converters[t.DType]; converter != nil {
		return converter(t)
	}
	return nil
}

// Float64 returns the number that the bits stand for.
func (b BFloat16) Float64() float64 { return float64(math.Float32frombits(uint32(b) << 16)) }

// Float64 returns the number that the bits stand for.
func (f Float16) Float64() float64 {
	bits := uint32(f&0x8000)<<16 | uint32(f&0x7fff)<<13
	if f&0x7c00 == 0x7c00 {
		bits |= 0x7f800000
	}
	// The two exponents' biases differ by 112.
	return math.Ldexp(float64(math.Float32frombits(bits)), 112)
}
