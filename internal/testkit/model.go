package testkit

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// ModelOptions varies the tiny model. The zero value is TinyModel's.
type ModelOptions struct {
	// Seed picks the weights, and so the text.
	Seed uint64
	// Ragged makes it write single letters, which tokenize back to other
	// tokens than it produced, as happens now and then with real models.
	Ragged bool
	// Layers makes it slower, for a test that needs long streams; default 2.
	Layers int
	// Width makes its steps as long as a real model's; default 128. It is a multiple of 64.
	Width int
	// Embedding marks it as a model for embeddings, with mean pooling.
	Embedding bool
}

// TinyModel returns the path of tiny.gguf, written once for this test binary.
func TinyModel(t testing.TB) string {
	t.Helper()
	path, err := writeSharedModel()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var writeSharedModel = sync.OnceValues(func() (string, error) {
	dir, err := sharedDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir.path, "tiny.gguf")
	return path, WriteTinyModel(path, ModelOptions{})
})

const (
	headWidth    = 64
	modelContext = 8192
)

const chatTemplate = `{% for message in messages %}` +
	`{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

// WriteTinyModel writes a 2 MB llama-architecture model with random weights.
// It writes whole words, punctuation and newlines, so that its text tokenizes
// back to the tokens that it produced. It never ends a turn by itself; a
// logit_bias on token 2 makes it.
func WriteTinyModel(path string, options ModelOptions) error {
	layers, width := cmp.Or(options.Layers, 2), cmp.Or(options.Width, 128)
	vocabulary := tinyVocabulary(options.Ragged)

	var g gguf
	g.setString("general.architecture", "llama")
	g.setString("general.name", "tiny")
	g.setCount("general.file_type", 0) // all float32
	g.setCount("llama.context_length", modelContext)
	g.setCount("llama.embedding_length", width)
	g.setCount("llama.block_count", layers)
	g.setCount("llama.feed_forward_length", 2*width)
	g.setCount("llama.attention.head_count", width/headWidth)
	g.setCount("llama.attention.head_count_kv", width/headWidth)
	g.setCount("llama.rope.dimension_count", headWidth)
	g.setCount("llama.vocab_size", len(vocabulary))
	g.set("llama.attention.layer_norm_rms_epsilon", ggufFloat32, appendFloat(nil, 1e-5))
	if options.Embedding {
		g.setCount("llama.pooling_type", 1)
	}
	addTokenizer(&g, vocabulary)
	addWeights(&g, vocabulary, layers, width, rand.New(rand.NewPCG(options.Seed, 1)))

	if err := os.WriteFile(path, g.bytes(), 0o644); err != nil {
		return fmt.Errorf("write the tiny model: %w", err)
	}
	return nil
}

type token struct {
	text string
	kind uint32
	// voice scales the token's output weights; at 0 it is never chosen.
	voice float64
}

// The format's numbers for the kinds of tokens.
const (
	normalToken  = 1
	unknownToken = 2
	controlToken = 3
	addedToken   = 4
	byteToken    = 6
)

// space is how a SentencePiece vocabulary spells one.
const space = "▁"

const tinyWords = `a an the and or but if so as at by for from in into near of off on over to under up with
	i you we they it this that these each all some few both is are was be has have can may will not now then here
	ask bake bring build call carry climb count cross draw dream fill find fold grow hear hide hold keep lead lift
	meet mend open paint pass pull push reach rest ride row run sail say see send sing sit sleep speak stay swim
	tell turn wait walk wash watch wave apple barn bell bird boat book bread brick cart chair coat corn door drum
	farm field fire fish flag gate glass goat hill horse lake lamp leaf map milk moon nest oak path pond rain river
	road roof rope salt sand sea ship snow song star storm sun tent tide town tree wall wheel wind wood wool yard
	blue brave calm cold dark deep dry fast flat gold gray late loud mild old pale red slow soft tall warm wide wild`

func tinyVocabulary(ragged bool) []token {
	vocabulary := []token{
		{"<unk>", unknownToken, 0}, {"<s>", controlToken, 0}, {"<|im_end|>", controlToken, 0}, {"<|im_start|>", controlToken, 0},
	}
	for b := range 256 {
		vocabulary = append(vocabulary, token{fmt.Sprintf("<0x%02X>", b), byteToken, 0})
		if b == '\n' && !ragged {
			vocabulary[len(vocabulary)-1].voice = 1.6 // a line every few dozen words
		}
	}
	words := strings.Fields(tinyWords)
	pieces := []string{space}
	for c := '!'; c <= '~'; c++ {
		pieces = append(pieces, string(c))
	}
	// The tokenizer merges pairs, so it reaches a word only through its prefixes.
	for _, word := range words {
		for n := range len(word) {
			pieces = append(pieces, space+word[:n+1])
		}
	}
	slices.Sort(pieces)
	for _, piece := range slices.Compact(pieces) {
		bare, spaced := strings.CutPrefix(piece, space)
		spoken := spaced && slices.Contains(words, bare) || piece == "." || piece == ","
		if ragged {
			spoken = len(bare) == 1 && bare >= "a" && bare <= "z"
		}
		vocabulary = append(vocabulary, token{piece, normalToken, 0})
		if spoken {
			vocabulary[len(vocabulary)-1].voice = 1
		}
	}
	return vocabulary
}

func addTokenizer(g *gguf, vocabulary []token) {
	var texts, scores, kinds []byte
	for _, t := range vocabulary {
		texts = appendString(texts, t.text)
		scores = appendFloat(scores, float32(len(t.text))) // the longer merge wins
		kinds = little.AppendUint32(kinds, t.kind)
	}
	g.setString("tokenizer.ggml.model", "llama")
	g.setString("tokenizer.ggml.pre", "default")
	g.setArray("tokenizer.ggml.tokens", ggufString, len(vocabulary), texts)
	g.setArray("tokenizer.ggml.scores", ggufFloat32, len(vocabulary), scores)
	g.setArray("tokenizer.ggml.token_type", ggufInt32, len(vocabulary), kinds)
	g.setCount("tokenizer.ggml.unknown_token_id", 0)
	g.setCount("tokenizer.ggml.bos_token_id", 1)
	g.setCount("tokenizer.ggml.eos_token_id", 2)
	g.set("tokenizer.ggml.add_bos_token", ggufBool, []byte{0})
	g.set("tokenizer.ggml.add_space_prefix", ggufBool, []byte{0})
	g.setString("tokenizer.chat_template", chatTemplate)
}

func addWeights(g *gguf, vocabulary []token, layers, width int, rng *rand.Rand) {
	// Each row turns an input of unit size into an output of about gain(row).
	matrix := func(name string, rows, columns int, gain func(row int) float64) {
		values := make([]float32, rows*columns)
		for i := range values {
			values[i] = float32(rng.NormFloat64() * gain(i/columns) / math.Sqrt(float64(columns)))
		}
		g.addTensor(name+".weight", values, columns, rows)
	}
	even := func(gain float64) func(int) float64 { return func(int) float64 { return gain } }
	norm := func(name string) { g.addTensor(name+".weight", slices.Repeat([]float32{1}, width), width) }

	matrix("token_embd", len(vocabulary), width, even(math.Sqrt(float64(width))))
	norm("output_norm")
	matrix("output", len(vocabulary), width, func(row int) float64 { return 4 * vocabulary[row].voice })
	for layer := range layers {
		block := fmt.Sprintf("blk.%d.", layer)
		norm(block + "attn_norm")
		// Sharp attention makes each word depend on the whole text before it,
		// so that a wrong continuation does not look right by chance.
		matrix(block+"attn_q", width, width, even(1.6))
		matrix(block+"attn_k", width, width, even(1.6))
		matrix(block+"attn_v", width, width, even(1))
		matrix(block+"attn_output", width, width, even(1.2))
		norm(block + "ffn_norm")
		matrix(block+"ffn_gate", 2*width, width, even(1))
		matrix(block+"ffn_up", 2*width, width, even(1))
		matrix(block+"ffn_down", width, 2*width, even(1))
	}
}
