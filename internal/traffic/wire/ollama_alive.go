package wire

import (
	"fmt"
	"time"
)

// appendKeepAlive appends a line that says nothing, since JSON lines have no comments.
func (c *ollamaCall) appendKeepAlive(dst []byte) []byte {
	said := `"message":{"role":"assistant","content":""}`
	if c.route == ollamaGenerate {
		said = `"response":""`
	}
	return fmt.Appendf(dst, `{"model":%s,"created_at":%q,%s,"done":false}`+"\n", quote(c.request.Model), time.Now().UTC().Format(time.RFC3339Nano), said)
}

func (s *ollamaStream) AppendKeepAlive(dst []byte) []byte {
	return s.dialect.(*ollamaCall).appendKeepAlive(dst)
}

func (o *ollamaOver) AppendKeepAlive(dst []byte) []byte { return o.client.appendKeepAlive(dst) }
