package workload

import (
	"bufio"
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	// packedTurns bounds the turns that a stored Mix keeps of its sessions.
	packedTurns = 12_000
	packVersion = 1
	packedTick  = 100 * time.Millisecond
	// mostUnpacked bounds the numbers that a Packed is read from, in bytes.
	mostUnpacked = 4 << 20
)

const (
	packedStream = 1 << iota
	packedTool
	packedFlags = iota
)

// Packed is sessions that are stored as one short text: a bounded sample of them,
// with their lengths, pauses and sharing, and no ids.
type Packed []Session

// MarshalText writes varints, deflated, in base64.
func (p Packed) MarshalText() ([]byte, error) {
	sessions := sample(p, packedTurns)
	var w packer
	w.put(packVersion, len(sessions))
	for _, s := range sessions {
		w.earlier, w.blockTokens = nil, s.BlockTokens
		w.put(s.BlockTokens)
		w.turns(s.Turns)
	}
	var packed bytes.Buffer
	deflater, _ := flate.NewWriter(&packed, flate.DefaultCompression) // the level is valid
	_, err := deflater.Write(w.data)
	err = errors.Join(err, deflater.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}

type packer struct {
	data        []byte
	blockTokens int
	earlier     []*Turn
}

func (w *packer) put(numbers ...int) {
	for _, n := range numbers {
		w.data = binary.AppendVarint(w.data, int64(n))
	}
}

// turns writes each one's lengths against those of the turn that it builds on.
func (w *packer) turns(turns []Turn) {
	w.put(len(turns))
	for i := range turns {
		t := &turns[i]
		w.put(len(t.Subagents)<<packedFlags | map[bool]int{true: packedStream}[t.Stream] | map[bool]int{true: packedTool}[t.CalledTool])
		for _, sub := range t.Subagents {
			w.turns(sub)
		}
		back, shared := nearest(w.earlier, t)
		before := 0
		if back > 0 {
			before = w.earlier[len(w.earlier)-back].InputTokens
		}
		w.put(back, t.InputTokens-before, before/max(w.blockTokens, 1)-shared, t.OutputTokens,
			int(t.Pause.Round(packedTick)/packedTick), int(t.SubagentTime.Round(packedTick)/packedTick))
		w.earlier = append(w.earlier, t)
	}
}

// UnmarshalText reads what MarshalText wrote.
func (p *Packed) UnmarshalText(text []byte) error {
	inflated := flate.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(text)))
	r := unpacker{data: bufio.NewReader(io.LimitReader(inflated, mostUnpacked))}
	r.get(packVersion, packVersion)
	*p = nil
	for n := r.get(0, mostUnpacked); n > 0 && r.err == nil; n-- {
		r.earlier, r.blockTokens = nil, r.get(1, MaxTokens)
		*p = append(*p, Session{BlockTokens: r.blockTokens, Turns: r.turns(0)})
	}
	if r.err != nil {
		return fmt.Errorf("the workload's sessions are damaged: %w", r.err)
	}
	return nil
}

type unpacker struct {
	data        *bufio.Reader
	err         error
	blockTokens int
	earlier     []Turn
	nextBlock   uint64
}

// get gives least after an error.
func (r *unpacker) get(least, most int) int {
	if r.err != nil {
		return least
	}
	n, err := binary.ReadVarint(r.data)
	if err == nil && (n < int64(least) || n > int64(most)) {
		err = fmt.Errorf("%d is not from %d to %d", n, least, most)
	}
	if r.err = err; err != nil {
		return least
	}
	return int(n)
}

func (r *unpacker) turns(depth int) (turns []Turn) {
	const deepest, longestTicks = 16, int(MaxSpan / packedTick)
	for n := r.get(1, mostUnpacked*min(deepest-depth, 1)); n > 0 && r.err == nil; n-- {
		flags := r.get(0, mostUnpacked)
		t := Turn{Stream: flags&packedStream != 0, CalledTool: flags&packedTool != 0}
		for subs := flags >> packedFlags; subs > 0 && r.err == nil; subs-- {
			t.Subagents = append(t.Subagents, r.turns(depth+1))
		}
		var before Turn
		if back := r.get(0, len(r.earlier)); back > 0 {
			before = r.earlier[len(r.earlier)-back]
		}
		t.InputTokens = before.InputTokens + r.get(1-before.InputTokens, MaxTokens-before.InputTokens)
		shared := before.InputTokens/r.blockTokens - r.get(-MaxTokens, MaxTokens)
		t.Blocks = following(before.Blocks, shared, t.InputTokens/r.blockTokens, &r.nextBlock)
		t.OutputTokens = r.get(0, MaxTokens)
		t.Pause = time.Duration(r.get(0, longestTicks)) * packedTick
		t.SubagentTime = min(time.Duration(r.get(0, longestTicks))*packedTick, t.Pause)
		turns, r.earlier = append(turns, t), append(r.earlier, t)
	}
	return turns
}
