package store

import (
	"context"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// search is List for a query by name or text. It matches here and not in SQL, so
// that both databases agree, and so that it sees only the form that the reader may:
// a search of the public thread must not confirm a guess at what is withheld.
func (t Thread) search(ctx context.Context, q Query) (found []Entry, err error) {
	name, text, limit := fold(q.Actor), fold(q.Text), q.Limit
	if name+text == "" { // It has no letter that an entry could hold.
		return nil, nil
	}
	q.Limit = 0
	for e, err := range Batches(ctx, q, t.list) {
		if err != nil {
			return nil, err
		}
		if e.isBy(name) && e.holds(text) {
			if found = append(found, e); len(found) == limit {
				break
			}
		}
	}
	return found, nil
}

func (e Entry) isBy(folded string) bool {
	return folded == "" || strings.Contains(fold(e.Actor.Credential), folded) || strings.Contains(fold(e.Actor.Declared), folded)
}

func (e Entry) holds(folded string) bool {
	has := func(text string) bool { return len(text) > 0 && strings.Contains(fold(text), folded) }
	return folded == "" || has(e.Summary) || has(e.Why) || has(string(e.Kind)) || e.isBy(folded) || anyText(gjson.ParseBytes(e.Data), has)
}

// anyText reports whether some text in value passes test. A list of words is read as one line, as a command is shown.
func anyText(value gjson.Result, test func(string) bool) bool {
	if value.Type != gjson.JSON {
		return test(value.Str)
	}
	var words []string
	isList := value.IsArray()
	for _, inner := range value.ForEach {
		if isList && inner.Type == gjson.String {
			words = append(words, inner.Str)
		} else if anyText(inner, test) {
			return true
		}
	}
	return test(strings.Join(words, " "))
}

// plainLetters has the letters whose stroke or ligature Unicode does not take apart.
var plainLetters = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ı", "i", "æ", "ae", "œ", "oe", "’", "'", "“", `"`, "”", `"`)

// fold drops what a search ignores: letter case, accents, backquotes, and how words are set apart.
func fold(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		text = plainLetters.Replace(cases.Fold().String(norm.NFKD.String(text)))
	}
	afterSpace := false
	return strings.Map(func(r rune) rune {
		space := r == '-' || unicode.IsSpace(r)
		if r == '`' || space && afterSpace || r >= '\u0300' && r <= '\u036f' {
			return -1
		}
		if afterSpace = space; space {
			return ' '
		}
		return unicode.ToLower(r)
	}, text)
}
