package pages

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/unit"
)

// A rate is written in the unit that suits it alone. A page restates them all
// in one, so that 570/min is not taken for more than 40/s.
var (
	rateText    = regexp.MustCompile(`(^|[\s(])(\d+(?:\.\d+)?)/(s|min|h)\b`)
	unitSeconds = map[string]float64{"s": 1, "min": 60, "h": 3600}
)

// rateUnit is a page's unit, such as "min". It is that of the first rate that it is shown.
type rateUnit string

func unitOf(texts ...string) *rateUnit {
	u := new(rateUnit)
	for _, text := range texts {
		u.restate(text)
	}
	return u
}

// restate is for muster's own words. It leaves commands, in backquotes, as they are.
func (u *rateUnit) restate(text string) string {
	parts := strings.Split(text, "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = rateText.ReplaceAllStringFunc(parts[i], func(rate string) string {
			found := rateText.FindStringSubmatch(rate)
			count, _ := strconv.ParseFloat(found[2], 64)
			if *u == "" {
				*u = rateUnit(found[3])
			}
			if found[3] == string(*u) {
				return rate
			}
			return found[1] + unit.Number(count/unitSeconds[found[3]]*unitSeconds[string(*u)]) + "/" + string(*u)
		})
	}
	return strings.Join(parts, "`")
}

func (u *rateUnit) restateAll(texts []string) []string {
	texts = slices.Clone(texts)
	for i := range texts {
		texts[i] = u.restate(texts[i])
	}
	return texts
}

func (u *rateUnit) restateBlock(b *block) {
	for i, f := range b.Facts {
		if !slices.Contains([]string{"Command", "Version", "Tried", "Kept"}, f.Name) {
			b.Facts[i].Value = u.restate(f.Value)
		}
	}
	for i, t := range b.Sum {
		b.Sum[i].Value = u.restate(t.Value)
	}
	for i := 0; b.Table != nil && i < len(b.Table.Rows); i++ {
		b.Table.Rows[i] = u.restateAll(b.Table.Rows[i])
	}
	for i := range b.Plots {
		u.restatePlot(&b.Plots[i])
	}
}

func (u *rateUnit) restatePlot(p *plot) {
	p.Description = u.restate(p.Description)
	for i, r := range p.Rules {
		p.Rules[i].Name = u.restate(r.Name)
	}
	for _, a := range []*axis{&p.X, &p.Y} {
		if strings.HasPrefix(a.Unit, "requests/") && *u != "" {
			a.Unit, a.Scale = "requests/"+string(*u), unitSeconds[string(*u)]
		}
	}
}
