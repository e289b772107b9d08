package workload

import (
	"fmt"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
)

// maxPairs bounds a list of lengths.
const maxPairs = 10_000

// Pairs lists requests by their token counts: the prompt's, then the answer's.
type Pairs [][2]int

// ParsePairs reads pairs such as "512/128 40/300".
func ParsePairs(text string) (Pairs, error) {
	var lengths Pairs
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		in, out, _ := strings.Cut(word, "/")
		input, inErr := strconv.Atoi(in)
		output, outErr := strconv.Atoi(out)
		if inErr != nil || outErr != nil || min(input, output) < 0 || max(input, output) > 1<<24 {
			return nil, invalid.Errorf("%q is not the tokens of a prompt and its answer; write pairs like 512/128 40/300", word)
		}
		lengths = append(lengths, [2]int{input, output})
	}
	if len(lengths) == 0 || len(lengths) > maxPairs {
		return nil, invalid.Errorf("give from 1 to %d pairs, like 512/128 40/300; more belong in a trace", maxPairs)
	}
	return lengths, nil
}

// String writes what ParsePairs reads.
func (l Pairs) String() string {
	words := make([]string, len(l))
	for i, pair := range l {
		words[i] = fmt.Sprintf("%d/%d", pair[0], pair[1])
	}
	return strings.Join(words, " ")
}

// Set implements pflag.Value.
func (l *Pairs) Set(text string) (err error) {
	*l, err = ParsePairs(text)
	return err
}

// Type implements pflag.Value.
func (*Pairs) Type() string { return "pairs" }
