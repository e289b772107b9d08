package engine

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

const formBoundary = "muster-probe-form"

// silenceForm is the upload of a tenth of a second of silence, for a model that
// only transcribes.
func silenceForm(model string) []byte {
	const rate, size = 16000, 3200 // 16-bit samples, one channel
	const part = "--" + formBoundary + "\r\nContent-Disposition: form-data; name="
	form := fmt.Appendf(nil, part+"\"model\"\r\n\r\n%s\r\n"+part+"\"file\"; filename=\"silence.wav\"\r\nContent-Type: audio/wav\r\n\r\n", model)
	form = append(binary.LittleEndian.AppendUint32(append(form, "RIFF"...), 36+size), "WAVEfmt "...)
	// The format's length; PCM and channels; rates in samples and bytes; a sample's bytes and bits.
	for _, word := range []uint32{16, 1 | 1<<16, rate, 2 * rate, 2 | 16<<16} {
		form = binary.LittleEndian.AppendUint32(form, word)
	}
	form = append(binary.LittleEndian.AppendUint32(append(form, "data"...), size), make([]byte, size)...)
	return append(form, "\r\n--"+formBoundary+"--\r\n"...)
}

// contentType labels a body that muster wrote: that form, or JSON.
func contentType(body []byte) string {
	if bytes.HasPrefix(body, []byte("--"+formBoundary)) {
		return "multipart/form-data; boundary=" + formBoundary
	}
	return "application/json"
}
