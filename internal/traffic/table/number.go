package table

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

var (
	errNotNumber = errors.New("is not a number")
	// groupMarks part thousands and never decimals.
	groupMarks = strings.NewReplacer(" ", "", "\u00a0", "", "\u202f", "", "\u2009", "", "'", "", "’", "")
	thousands  = regexp.MustCompile(`^[+-]?[1-9]\d{0,2}([.,]\d{3})+$`)
)

// Number reads a finite number, with a decimal point or comma, grouped or not.
// whole says that the column holds whole numbers, which settles "1,234".
func (c *Cells) Number(line int, cell string, whole bool) (float64, error) {
	if value, ok := plainDigits(cell); ok {
		return float64(value), nil
	}
	text := cell
	if strings.ContainsFunc(text, func(r rune) bool { return r <= '\'' || r > '~' }) {
		text = width.Narrow.String(groupMarks.Replace(cell))
	}
	withPoint, isPoint := parseNumber(text, ".", ",")
	withComma, isComma := parseNumber(text, ",", ".")
	switch {
	case !isPoint && !isComma:
		return 0, errNotNumber
	case isPoint && isComma && (withPoint == withComma || c.decimal.settled):
	case isPoint && isComma && withPoint < withComma && (c.delimiter == ',' || c.delimiter == 0):
		// Whoever writes decimal commas does not part cells with them too.
		return withPoint, nil
	case isPoint && isComma && (!whole || strings.HasSuffix(text, "000")):
		c.decimal.guess(line, text)
	case isPoint && (!isComma || withPoint > withComma):
		c.decimal.show(Point)
		return withPoint, nil
	default:
		c.decimal.show(Comma)
		return withComma, nil
	}
	if c.decimal.value == Comma {
		return withComma, nil
	}
	return withPoint, nil
}

func parseNumber(text, decimal, group string) (value float64, ok bool) {
	before, after, hasDecimals := strings.Cut(text, decimal)
	if strings.Contains(after, group) || strings.ContainsAny(text, "xX_") || (strings.Contains(before, group) && !thousands.MatchString(before)) {
		return 0, false
	}
	if text = strings.ReplaceAll(before, group, ""); hasDecimals {
		text += "." + after
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil && !math.IsNaN(value) && !math.IsInf(value, 0)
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

// IsMissing reports whether a cell is one of the ways of writing "no value".
func IsMissing(cell string) bool {
	return slices.Contains([]string{"", "-", "nan", "null", "none", "n/a", "na", "#n/a", "undefined", "no data"}, strings.ToLower(cell))
}
