package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// splitCommand splits text into words as a shell would, with its quotes,
// backslashes and comments, but a line break only separates words. No shell runs
// the result, so it expands nothing and refuses what needs one. folds are the
// offsets of spaces that stand for line breaks.
func splitCommand(text string, folds ...int) ([]string, error) {
	text += "\n"
	lineEnd := func(from int) int {
		for text[from] != '\n' && !slices.Contains(folds, from) {
			from++
		}
		return from
	}
	var words []string
	var word []byte
	var quote byte
	inWord := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quote != '\'':
			if end := lineEnd(i + 1); end < len(text)-1 && strings.TrimSpace(text[i+1:end]) == "" {
				i = end
				continue
			}
			if i++; quote == '"' && strings.IndexByte("\"\\$`", text[i]) < 0 {
				word = append(word, '\\')
			}
			word, inWord = append(word, text[i]), true
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote, inWord = c, true
		case c == '#' && !inWord:
			i = lineEnd(i)
		case strings.IndexByte("|&;<>$`", c) >= 0:
			return nil, fmt.Errorf("%q needs a shell, and muster runs the command without one; write it as sh -c '...'", string(c))
		case strings.IndexByte(" \t\r\n", c) < 0:
			word, inWord = append(word, c), true
		case inWord:
			words, word, inWord = append(words, string(word)), word[:0], false
		}
	}
	if quote != 0 || inWord {
		return nil, errors.New("a quote is not closed, or a backslash ends it")
	}
	return words, nil
}
