package serve

import (
	"cmp"
	"encoding/json"
	"fmt"

	"muster/internal/base/printable"
	"muster/internal/traffic/workload"
)

// CurlLine is a request to the first pool, ready to paste into a shell.
func (s *Server) CurlLine() string {
	p := s.allPools()[0]
	identity, _ := p.pool.Identity()
	model, _ := json.Marshal(cmp.Or(identity.Model, p.name)) // a string always encodes
	path, body := workload.ChatPath, fmt.Sprintf(`{"model":%s,"stream":true,"max_tokens":32,"messages":[{"role":"user","content":"Hello"}]}`, model)
	if p.traffic().Mix.Embeddings() {
		path, body = workload.EmbeddingsPath, fmt.Sprintf(`{"model":%s,"input":"Hello"}`, model)
	}
	line := "curl -N " + printable.Command([]string{s.ListenURL() + path, "-H", "Content-Type: application/json", "-d", body})
	if !s.guard.IsOpen() {
		line += ` -H "Authorization: Bearer $MUSTER_KEY"  # make one with: muster token create NAME --scope infer`
	}
	return line
}
