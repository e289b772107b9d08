package table

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

var errNotNumber = errors.New("is not a number")

// groupMarks part thousands and never decimals.
var groupMarks = strings.NewReplacer(" ", "", "\u00a0", "", "\u202f", "", "\u2009", "", "'", "", "’", "")

// Number reads a finite number, with a decimal point or comma, grouped or not.
// whole says that the column holds whole numbers, which settles "1,234".
func (c *Cells) Number(line int, cell string, whole bool) (float64, error) {
	if value, ok := plainDigits(cell); ok {
		return float64(value), nil
	}
	text := cell
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == '\'' || r > '~' }) {
		text = width.Narrow.String(groupMarks.Replace(text))
	}
	if mark := strings.LastIndexAny(text, ".,"); mark >= 0 {
		var ok bool
		if text, ok = c.withPoint(line, text, mark, whole); !ok {
			return 0, errNotNumber
		}
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) || strings.ContainsAny(text, "xX_") {
		return 0, errNotNumber
	}
	return value, nil
}

// plainDigits is the quick way for the commonest cell.
func plainDigits(text string) (value int64, ok bool) {
	const safeDigits = 18
	for i := range len(text) {
		if !isDigit(text[i]) {
			return 0, false
		}
		value = 10*value + int64(text[i]-'0')
	}
	return value, len(text) > 0 && len(text) <= safeDigits
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// withPoint rewrites a number whose last point or comma is at the given index
// in Go's notation.
func (c *Cells) withPoint(line int, text string, at int, whole bool) (_ string, ok bool) {
	mark, other := ".", ","
	asDecimal, asGroup := Point, Comma // what the file's decimal is in each case
	if text[at] == ',' {
		mark, other, asDecimal, asGroup = other, mark, asGroup, asDecimal
	}
	before, after := text[:at], text[at+1:]
	var decimal string
	switch {
	case strings.Contains(before, mark):
		decimal = asGroup
	case strings.Contains(before, other), !isGrouped(text, mark):
		decimal = asDecimal
	case c.decimal.settled:
		decimal = c.decimal.value
	case mark == "." && (c.delimiter == ',' || c.delimiter == 0):
		// Whoever writes decimal commas does not part cells with them too.
		return text, true
	case whole && after != "000":
		decimal = asGroup
	default:
		if c.decimal.guess(line, text) == asGroup {
			return before + after, true
		}
		return before + "." + after, true
	}
	if decimal == asGroup {
		ok, text = isGrouped(text, mark), strings.ReplaceAll(text, mark, "")
	} else if ok = !strings.Contains(before, other) || isGrouped(before, other); mark == "," || strings.Contains(before, other) {
		text = strings.ReplaceAll(before, other, "") + "." + after
	}
	if ok && !c.decimal.settled {
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			c.decimal.show(decimal)
		}
	}
	return text, ok
}

// isGrouped reports whether text is digits in thousands, as in 12,345,678.
func isGrouped(text, mark string) bool {
	head, rest, _ := strings.Cut(strings.TrimLeft(text, "+-"), mark)
	if _, ok := plainDigits(head); !ok || len(head) > 3 || head[0] == '0' {
		return false
	}
	for group := range strings.SplitSeq(rest, mark) {
		if _, ok := plainDigits(group); !ok || len(group) != 3 {
			return false
		}
	}
	return true
}

// IsMissing reports whether a cell is one of the ways of writing "no value".
func IsMissing(cell string) bool {
	switch strings.ToLower(cell) {
	case "", "-", "nan", "null", "none", "n/a", "na", "#n/a", "undefined", "no data":
		return true
	default:
		return false
	}
}
