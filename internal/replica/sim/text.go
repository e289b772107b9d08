package sim

import (
	"iter"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxTokenBytes splits long runs of letters, so that no text is one huge token.
const maxTokenBytes = 16

// The template's marks, each one token.
const (
	assistantMark = "<|assistant|>"
	mediaMark     = "<|media|>"
	thinkMark     = "<think>"
	thoughtMark   = "</think>"
	callMark      = "<tool_call>"
	calledMark    = "</tool_call>"
)

var marks = []string{assistantMark, mediaMark, thinkMark, thoughtMark, callMark, calledMark}

// tokenID is the same on every replica. The model reads only ids.
func tokenID(token string) uint32 {
	const firstMark, firstWord = 256, 512
	switch {
	case len(token) == 1:
		return uint32(token[0])
	case token[0] == '<':
		return firstMark + uint32(slices.Index(marks, token))
	}
	return firstWord + uint32(emptyDigest.add(token).mixed()>>40)
}

func tokenIDs(text string) []uint32 {
	ids := make([]uint32, 0, len(text)/4)
	for token := range tokens(text) {
		ids = append(ids, tokenID(token))
	}
	return ids
}

// tokens splits text into marks, words, each with the space before it, and single
// other characters. Every piece that a writer emits is exactly one token
// whatever precedes it, so generated text tokenizes back to the same pieces.
func tokens(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for text != "" {
			n := 1
			if text[0] == ' ' || inWord(text[0]) {
				for n < len(text) && inWord(text[n]) && (n < maxTokenBytes || !utf8.RuneStart(text[n])) {
					n++
				}
			} else if text[0] == '<' {
				for _, mark := range marks {
					if strings.HasPrefix(text, mark) {
						n = len(mark)
					}
				}
			}
			if !yield(text[:n]) {
				return
			}
			text = text[n:]
		}
	}
}

func inWord(c byte) bool {
	return c >= utf8.RuneSelf || 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9'
}

// CountTokens is the length of text under the simulator's tokenizer.
func CountTokens(text string) int {
	n := 0
	for range tokens(text) {
		n++
	}
	return n
}

// digest is a running FNV-1a hash, of text or of token ids.
type digest uint64

const emptyDigest digest = 14695981039346656037

func (d digest) add(text string) digest {
	for i := range len(text) {
		d = (d ^ digest(text[i])) * 1099511628211
	}
	return d
}

func (d digest) addID(id uint32) digest { return digest(((d ^ digest(id)) * 1099511628211).mixed()) }

// mixed spreads the digest's entropy over all its bits.
func (d digest) mixed() uint64 {
	d = (d ^ d>>32) * 0x9e3779b97f4a7c15
	return uint64(d ^ d>>29)
}

// vocabulary has multi-byte words and bare newlines, which are where relays
// and continuations go wrong.
var vocabulary = func() []string {
	pieces := []string{".", ".", ".", ",", ",", ",", "\n", "\n", "\n"}
	for word := range strings.FieldsSeq(`the a of and to in with over under near past every some
		harbor lantern meadow signal winter copper orchard valley engine bridge garden letter
		morning island thunder willow market candle forest anchor ribbon window summer pebble
		carries follows gathers watches crosses mends counts opens turns holds finds keeps
		quiet bright steady narrow early gentle distant simple golden hollow slowly often again
		café naïve über señor fjörd 東京 河 мир γειά 🌊`) {
		pieces = append(pieces, " "+word)
	}
	return pieces
}()

// spelled gives the token of each id that the model writes of its own accord.
var spelled = func() map[uint32]string {
	known := map[uint32]string{}
	for _, token := range slices.Concat(marks, vocabulary, []string{"answer", "text", "true", "null"}) {
		known[tokenID(token)] = token
	}
	for c := range rune(utf8.RuneSelf) {
		known[uint32(c)] = string(c)
	}
	return known
}()

// word is the token that follows all that d has seen. A draw above zero picks
// another in its place, which differs for each draw.
func (d digest) word(draw int) string {
	const punctuation = 9 // the pieces that the vocabulary starts with
	at := d.mixed() % uint64(len(vocabulary))
	if draw != 0 {
		at = punctuation + (max(at, punctuation)-punctuation+uint64(draw))%uint64(len(vocabulary)-punctuation)
	}
	return vocabulary[at]
}

// prompt is a tokenized prompt.
type prompt struct {
	ids    []uint32
	digest digest
	tokens int
	blocks []uint64 // one id for each whole block
}

func readPrompt(seed digest, text string, blockTokens int) prompt {
	return promptOf(seed, tokenIDs(text), blockTokens)
}

func promptOf(seed digest, ids []uint32, blockTokens int) prompt {
	p := prompt{ids: ids, digest: seed}
	for _, id := range ids {
		p.digest = p.digest.addID(id)
		if p.tokens++; blockTokens > 0 && p.tokens%blockTokens == 0 {
			p.blocks = append(p.blocks, uint64(p.digest))
		}
	}
	return p
}

// stopper ends text at a stop string. Like a real engine it withholds any
// tail that might turn out to begin one.
type stopper struct {
	stops []string
	held  string
	met   string // the one that ended the text
}

// push takes the next piece and returns the text that is now safe to send.
func (s *stopper) push(piece string) (text string, stopped bool) {
	text = s.held + piece
	end := len(text)
	for _, stop := range s.stops {
		if i := strings.Index(text, stop); i >= 0 && i < end && stop != "" {
			end, stopped, s.met = i, true, stop
		}
	}
	if stopped {
		s.held = ""
		return text[:end], true
	}
	for _, stop := range s.stops {
		for i := max(0, len(text)-len(stop)); i < end; i++ {
			if strings.HasPrefix(stop, text[i:]) {
				end = i
			}
		}
	}
	s.held = text[end:]
	return text[:end], false
}
