package testkit

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

// Thinker returns a folder, written once for this test binary, that holds a
// model which reasons and calls tools: in Hugging Face's layout, and as
// thinker.gguf. See Ramble for what it writes.
func Thinker(t testing.TB) string {
	t.Helper()
	dir, err := writeSharedThinker()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var writeSharedThinker = sync.OnceValues(func() (string, error) {
	shared, err := sharedDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(shared.path, "thinker")
	return dir, WriteThinker(dir)
})

// WriteThinker writes what Thinker returns, 10 MB in all.
func WriteThinker(dir string) error {
	s := thinkerScript()
	v := newThinkerVocabulary(s)
	width, tensors := s.weights(v.texts)
	err := os.MkdirAll(dir, 0o755)
	for name, content := range map[string][]byte{
		"thinker.gguf":      thinkerGGUF(v, width, tensors),
		"model.safetensors": safetensors(tensors),
		"tokenizer.json":    v.huggingFace(),
		"tokenizer_config.json": fmt.Appendf(nil, `{"tokenizer_class":"PreTrainedTokenizerFast","eos_token":%q,"chat_template":%q}`,
			turnEnd, thinkerTemplate),
		"config.json": fmt.Appendf(nil, `{"architectures":["LlamaForCausalLM"],"model_type":"llama","torch_dtype":"float32",
			"vocab_size":%d,"hidden_size":%d,"intermediate_size":%d,"head_dim":%[3]d,"max_position_embeddings":%d,"eos_token_id":%d,
			"num_hidden_layers":1,"num_attention_heads":1,"num_key_value_heads":1,
			"rope_theta":1e9,"rms_norm_eps":1e-9,"tie_word_embeddings":false}`,
			len(v.texts), width, thinkerHead, ThinkerContext, slices.Index(v.texts, turnEnd)),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return err
}

// thinkerVocabulary is a byte-level BPE that merges pairs of letters. The
// script's longer tokens are added to it, and so always tokenize back whole.
type thinkerVocabulary struct {
	// texts is what each token stands for, and spellings how files name it.
	texts, spellings []string
	merges           []string
	firstAdded       int
}

func newThinkerVocabulary(s *script) (v thinkerVocabulary) {
	add := func(text, spelling string) {
		v.texts, v.spellings = append(v.texts, text), append(v.spellings, spelling)
	}
	substitute := rune(256) // for bytes that do not print
	for b := range rune(256) {
		spelling := b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			spelling = substitute
			substitute++
		}
		add(string([]byte{byte(b)}), string(spelling))
	}
	for first := 'a'; first <= 'z'; first++ {
		for second := 'a'; second <= 'z'; second++ {
			pair := string(first) + string(second)
			add(pair, pair)
			v.merges = append(v.merges, string(first)+" "+string(second))
		}
	}
	v.firstAdded = len(v.texts)
	for _, token := range append([]string{turnStart}, s.said...) {
		if len(token) > 1 {
			add(token, token)
		}
	}
	return v
}

func isControl(token string) bool { return token == turnStart || token == turnEnd }

func (v thinkerVocabulary) huggingFace() []byte {
	ids := map[string]int{}
	var added []json.RawMessage
	for id, spelling := range v.spellings {
		if id < v.firstAdded {
			ids[spelling] = id
			continue
		}
		added = append(added, fmt.Appendf(nil,
			`{"id":%d,"content":%q,"special":%t,"single_word":false,"lstrip":false,"rstrip":false,"normalized":false}`, id, spelling, isControl(spelling)))
	}
	// Strings, numbers and valid JSON always encode.
	addedJSON, _ := json.Marshal(added)
	idsJSON, _ := json.Marshal(ids)
	mergesJSON, _ := json.Marshal(v.merges)
	const byteLevel = `{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":false,"use_regex":true}`
	return fmt.Appendf(nil, `{"version":"1.0","pre_tokenizer":%s,"decoder":%[1]s,"added_tokens":%s,"model":{"type":"BPE","vocab":%s,"merges":%s}}`,
		byteLevel, addedJSON, idsJSON, mergesJSON)
}

// safetensors is a JSON table of the tensors, after its length, and then their data.
func safetensors(tensors []tensor) []byte {
	table, data := []byte(`{"__metadata__":{"format":"pt"}`), []byte(nil)
	for _, t := range tensors {
		shape := fmt.Sprintf("%d,%d", t.rows, t.columns)
		if t.rows == 0 {
			shape = fmt.Sprint(t.columns)
		}
		table = fmt.Appendf(table, `,%q:{"dtype":"F32","shape":[%s],"data_offsets":[%d,%d]}`, t.safetensors, shape, len(data), len(data)+4*len(t.values))
		for _, value := range t.values {
			data = appendFloat(data, value)
		}
	}
	return append(appendString(nil, string(table)+"}"), data...)
}

func thinkerGGUF(v thinkerVocabulary, width int, tensors []tensor) []byte {
	var g gguf
	g.setString("general.architecture", "llama")
	g.setString("general.name", "thinker")
	g.setCount("general.file_type", 0) // all float32
	g.setCount("llama.context_length", ThinkerContext)
	g.setCount("llama.embedding_length", width)
	g.setCount("llama.vocab_size", len(v.texts))
	for _, key := range []string{"block_count", "attention.head_count", "attention.head_count_kv"} {
		g.setCount("llama."+key, 1)
	}
	for _, key := range []string{"feed_forward_length", "attention.key_length", "attention.value_length", "rope.dimension_count"} {
		g.setCount("llama."+key, thinkerHead)
	}
	g.set("llama.rope.freq_base", ggufFloat32, appendFloat(nil, 1e9))
	g.set("llama.attention.layer_norm_rms_epsilon", ggufFloat32, appendFloat(nil, 1e-9))

	var spellings, kinds, merges []byte
	for id, spelling := range v.spellings {
		kind := uint32(normalToken)
		if isControl(spelling) {
			kind = controlToken
		} else if id >= v.firstAdded {
			kind = addedToken
		}
		spellings, kinds = appendString(spellings, spelling), little.AppendUint32(kinds, kind)
	}
	for _, merge := range v.merges {
		merges = appendString(merges, merge)
	}
	g.setString("tokenizer.ggml.model", "gpt2")
	g.setString("tokenizer.ggml.pre", "gpt-2")
	g.setArray("tokenizer.ggml.tokens", ggufString, len(v.spellings), spellings)
	g.setArray("tokenizer.ggml.token_type", ggufInt32, len(v.spellings), kinds)
	g.setArray("tokenizer.ggml.merges", ggufString, len(v.merges), merges)
	g.setCount("tokenizer.ggml.bos_token_id", slices.Index(v.texts, turnStart))
	g.setCount("tokenizer.ggml.eos_token_id", slices.Index(v.texts, turnEnd))
	g.set("tokenizer.ggml.add_bos_token", ggufBool, []byte{0})
	g.setString("tokenizer.chat_template", thinkerTemplate)

	for _, t := range tensors {
		if t.rows == 0 {
			g.addTensor(t.gguf, t.values, t.columns)
		} else {
			g.addTensor(t.gguf, t.values, t.columns, t.rows)
		}
	}
	return g.bytes()
}
