package wire

import "bytes"

const (
	// mediaBytes is what an inline image or sound counts for in a prompt. An
	// engine makes about a thousand tokens of it, however large the file is.
	mediaBytes = 4 << 10
	// Text is only sampled, once a stride, for a run of base64. Prose fails that
	// within a word, so a long prompt costs a few comparisons for each kilobyte.
	mediaStride = 2 << 10
	mediaRun    = 64
)

// appendWithoutMedia appends a list of messages to a prompt's parts, with each
// inline file cut down to mediaBytes. It keeps the middle, since files of one
// format start alike and must still hash differently.
func appendWithoutMedia(parts [][]byte, messages []byte) [][]byte {
	kept := 0
	for at := mediaStride; at+mediaRun <= len(messages); at += mediaStride {
		if !isBase64(messages[at : at+mediaRun]) {
			continue
		}
		from, n := bytes.LastIndexByte(messages[:at], '"')+1, bytes.IndexByte(messages[at:], '"')
		if n < 0 {
			break
		}
		at += n
		if at-from > mediaBytes && from > 0 && isMedia(messages[:from-1], messages[from:at]) {
			middle := from + (at-from-mediaBytes)/2
			parts, kept = append(parts, messages[kept:from], messages[middle:middle+mediaBytes]), at
		}
	}
	return append(parts, messages[kept:])
}

func isBase64(text []byte) bool {
	for i, c := range text {
		switch {
		case 'a' <= c|0x20 && c|0x20 <= 'z', '0' <= c && c <= '9', c == '+', c == '/':
		case c == '\\' && (i+1 == len(text) || text[i+1] == '/'): // as PHP writes a slash
		default:
			return false
		}
	}
	return true
}

// isMedia tells a file from base64 that is pasted into text, which the model
// does read. It goes by what comes before the string's opening quote.
func isMedia(before, value []byte) bool {
	before = bytes.TrimRight(before, jsonSpace)
	key, isMember := bytes.CutSuffix(before, []byte(":"))
	if !isMember { // Ollama's list of images
		return bytes.HasSuffix(before, []byte("[")) || bytes.HasSuffix(before, []byte(","))
	}
	key = bytes.TrimRight(key, jsonSpace)
	if bytes.HasSuffix(key, []byte(`"text"`)) || bytes.HasSuffix(key, []byte(`"content"`)) {
		return false
	}
	return bytes.HasPrefix(value, []byte("data:")) || bytes.HasSuffix(key, []byte(`data"`))
}
