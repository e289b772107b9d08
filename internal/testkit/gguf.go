package testkit

import (
	"encoding/binary"
	"math"
	"slices"
)

// gguf builds a file in version 3 of the GGUF format, with float32 tensors:
// a header, key-value pairs, a table of tensors, and then their aligned data.
type gguf struct {
	pairs, table, data []byte
	pairCount, tensors uint64
}

// The format's numbers for the types of values.
const (
	ggufUint32  = 4
	ggufInt32   = 5
	ggufFloat32 = 6
	ggufBool    = 7
	ggufString  = 8
	ggufArray   = 9
)

const ggufAlignment = 32

var little = binary.LittleEndian

func appendString(b []byte, s string) []byte {
	return append(little.AppendUint64(b, uint64(len(s))), s...)
}

func appendFloat(b []byte, f float32) []byte { return little.AppendUint32(b, math.Float32bits(f)) }

func aligned(b []byte) []byte {
	return append(b, make([]byte, -len(b)&(ggufAlignment-1))...)
}

func (g *gguf) set(key string, kind uint32, value []byte) {
	g.pairs = append(little.AppendUint32(appendString(g.pairs, key), kind), value...)
	g.pairCount++
}

func (g *gguf) setString(key, value string) { g.set(key, ggufString, appendString(nil, value)) }

func (g *gguf) setCount(key string, n int) {
	g.set(key, ggufUint32, little.AppendUint32(nil, uint32(n)))
}

// setArray takes the elements already encoded, one after another.
func (g *gguf) setArray(key string, kind uint32, count int, elements []byte) {
	g.set(key, ggufArray, append(little.AppendUint64(little.AppendUint32(nil, kind), uint64(count)), elements...))
}

// addTensor takes the dimensions innermost first: columns, then rows.
func (g *gguf) addTensor(name string, values []float32, dimensions ...int) {
	g.table = little.AppendUint32(appendString(g.table, name), uint32(len(dimensions)))
	for _, d := range dimensions {
		g.table = little.AppendUint64(g.table, uint64(d))
	}
	const float32Tensor = 0
	g.table = little.AppendUint64(little.AppendUint32(g.table, float32Tensor), uint64(len(g.data)))
	for _, v := range values {
		g.data = appendFloat(g.data, v)
	}
	g.data = aligned(g.data)
	g.tensors++
}

func (g *gguf) bytes() []byte {
	header := little.AppendUint64(little.AppendUint64(little.AppendUint32([]byte("GGUF"), 3), g.tensors), g.pairCount)
	return append(aligned(slices.Concat(header, g.pairs, g.table)), g.data...)
}
