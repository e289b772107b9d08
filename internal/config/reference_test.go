package config

import (
	"strings"
	"testing"

	"muster/internal/testkit/manual"
)

func TestReferenceHasEverySetting(t *testing.T) {
	rows := map[string]string{}
	for i, s := range allSettings() {
		part, notes := "pool", ""
		if i < len(new(Config).settings()) {
			part = "server"
		} else if s.is(noFlag) && s.key != "command" {
			part = "steps"
		}
		meaning, otherwise, _ := strings.Cut(strings.ReplaceAll(s.help, "`", ""), " (default: ")
		if s.field.shape == several {
			notes = " (list)"
		}
		if s.is(own) {
			notes += " (not shared)"
		}
		if s.is(fixed) && part != "server" {
			notes += " (hands over)"
		}
		rows[part] += manual.Row("`"+s.key+"`", manual.Escape(s.fallback+strings.TrimSuffix(otherwise, ")")), manual.Escape(meaning)+notes)
	}
	var page string
	for part, table := range rows {
		page = manual.Check(t, "settings.md", part, manual.Header("Key", "Default", "Meaning")+table)
	}
	for _, block := range strings.Split(page, "```yaml\n")[1:] {
		example, _, _ := strings.Cut(block, "```")
		if err := mustLoad(t, example, "").CheckServable(); err != nil {
			t.Error(err)
		}
	}
}
