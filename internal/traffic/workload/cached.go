package workload

import (
	"regexp"
	"strings"

	"muster/internal/traffic/table"
)

// Anthropic, Bedrock and llama.cpp count a prompt's cached tokens beside its
// input tokens. OpenAI's prompt_tokens and cached_tokens are the whole and a part.
var (
	uncachedName = regexp.MustCompile(`^(input(tokens|tokencount)?|promptn)$`)
	cachedName   = regexp.MustCompile(`^cache((read|creation|write)(input)?(tokens|tokencount)?|n)$`)
	reusedName   = regexp.MustCompile(`^cache(read(input)?(tokens|tokencount)?|n|dtokens)$`)
)

// cacheBlockTokens is the length of the blocks that stand for cached tokens.
const cacheBlockTokens = 256

// promptTokens counts the whole prompt, and the start of it that came from a cache.
func (r *reader) promptTokens(row table.Row) (whole, reused int, err error) {
	for ; r.seen < len(r.Columns); r.seen++ {
		input := r.Columns[r.input]
		parent := input[:strings.LastIndexByte(input, '.')+1]
		name, beside := strings.CutPrefix(r.Columns[r.seen], parent)
		if beside && !strings.Contains(name, ".") && cachedName.MatchString(normalName(name)) && uncachedName.MatchString(normalName(input[len(parent):])) {
			r.cached = append(r.cached, r.seen)
		}
		if beside && r.blocks < 0 && reusedName.MatchString(normalName(name[strings.LastIndexByte(name, '.')+1:])) {
			r.reused = append(r.reused, r.seen)
		}
	}
	whole, err = r.tokens(row, r.input)
	for _, column := range r.cached {
		if err == nil && !table.IsMissing(row.Cell(column)) {
			var cached int
			cached, err = r.tokens(row, column)
			whole += cached
		}
	}
	for _, column := range r.reused {
		if !table.IsMissing(row.Cell(column)) {
			tokens, _ := r.tokens(row, column) // zero if it is bad
			reused = max(reused, tokens)
		}
	}
	whole = min(whole, MaxTokens)
	return whole, min(reused, whole), err
}

// shareCached makes each prompt's cached tokens the start of an earlier prompt. A
// turn reads from the cache about what the turn before it sent, so that is the recent
// prompt nearest to them in length. Sessions thus stay apart, each with a cache of its own.
func (t *Trace) shareCached(notes *table.Notes) {
	const lookBack = 256
	var lastID uint64
	for i := range t.Requests {
		r := &t.Requests[i]
		r.Blocks = make([]uint64, r.InputTokens/cacheBlockTokens)
		var earlier []uint64
		for j, nearest := i-1, r.CachedTokens; j >= max(0, i-lookBack); j-- {
			if over := t.Requests[j].InputTokens - r.CachedTokens; earlier == nil || max(over, -over) < nearest {
				earlier, nearest = t.Requests[j].Blocks, max(over, -over)
			}
		}
		for n := copy(r.Blocks[:r.CachedTokens/cacheBlockTokens], earlier); n < len(r.Blocks); n++ {
			lastID++
			r.Blocks[n] = lastID
		}
	}
	t.BlockTokens = cacheBlockTokens
	notes.Add("the tokens that a prompt read from a cache are sent as the start of an earlier prompt")
}
