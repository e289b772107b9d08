package sim

import (
	"iter"
	"strings"
	"unicode/utf8"
)

// maxTokenBytes splits long runs of letters, so that no text is one huge token.
const maxTokenBytes = 16

// tokens splits text into words, each with the space before it, and single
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

// digest is a running FNV-1a hash of text. It does not depend on how the text
// was split, which is what makes an answer a function of the text before it.
type digest uint64

const emptyDigest digest = 14695981039346656037

func (d digest) add(text string) digest {
	for i := range len(text) {
		d = (d ^ digest(text[i])) * 1099511628211
	}
	return d
}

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

// next extends the text by one token and returns that token.
func (d *digest) next() string {
	piece := vocabulary[d.mixed()%uint64(len(vocabulary))]
	*d = d.add(piece)
	return piece
}

// prompt is a tokenized prompt.
type prompt struct {
	digest digest
	tokens int
	blocks []uint64 // one id for each whole block
}

func readPrompt(seed digest, text string, blockTokens int) prompt {
	p := prompt{digest: seed}
	for token := range tokens(text) {
		p.digest = p.digest.add(token)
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
