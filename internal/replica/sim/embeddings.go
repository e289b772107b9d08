package sim

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math"
	"net/http"
)

const embeddingDimensions = 16

type embedding struct {
	Object    string          `json:"object"`
	Index     int             `json:"index"`
	Embedding json.RawMessage `json:"embedding"`
}

type embeddingList struct {
	Object string      `json:"object"`
	Model  string      `json:"model"`
	Data   []embedding `json:"data"`
	Usage  struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

// embeddings costs one prefill of all the inputs together.
func (s *Server) embeddings(w http.ResponseWriter, r *http.Request) (abandoned bool) {
	var body struct {
		Input  stringList `json:"input"`
		Format string     `json:"encoding_format"`
	}
	if !readBody(w, r, &body) {
		return false
	}
	if len(body.Input) == 0 {
		writeError(w, r, http.StatusBadRequest, "'input' is required")
		return false
	}
	list := embeddingList{Object: "list", Model: s.options.Model}
	for i, text := range body.Input {
		p := readPrompt(s.seed, text, 0)
		if p.tokens > s.options.ContextLength {
			writeError(w, r, http.StatusBadRequest, s.tooLong(p.tokens).Error())
			return false
		}
		list.Usage.PromptTokens += p.tokens
		list.Data = append(list.Data, embedding{"embedding", i, encodeVector(unitVector(p.digest), body.Format)})
	}
	list.Usage.TotalTokens = list.Usage.PromptTokens

	j := newJob(prompt{tokens: list.Usage.PromptTokens}, 1)
	defer s.pacer.submit(j)()
	for !j.done.Load() {
		select {
		case <-j.wake:
		case <-r.Context().Done():
			return true
		}
	}
	writeJSON(w, http.StatusOK, list)
	return false
}

func unitVector(d digest) []float32 {
	vector := make([]float32, embeddingDimensions)
	var squares float64
	for i := range vector {
		d = d.add(".")
		vector[i] = float32(int32(d.mixed()))
		squares += float64(vector[i]) * float64(vector[i])
	}
	for i := range vector {
		vector[i] /= float32(math.Sqrt(squares))
	}
	return vector
}

// encodeVector writes a list of numbers, or the base64 that the SDKs ask for.
// Finite floats always encode, so there is no error to return.
func encodeVector(vector []float32, format string) json.RawMessage {
	if format == "base64" {
		raw, _ := binary.Append(nil, binary.LittleEndian, vector)
		return json.RawMessage(`"` + base64.StdEncoding.EncodeToString(raw) + `"`)
	}
	list, _ := json.Marshal(vector)
	return list
}
