package config

import (
	"slices"

	"github.com/spf13/pflag"

	"muster/internal/base/invalid"
)

// Flags is what a command line said about the settings. The zero Flags said nothing.
type Flags struct{ given layer }

// Register adds every flag of `serve` to set. A flag that set already has
// keeps its owner and is also read here, so `up` can register the flags of
// `measure` and `size` first and still give --target once.
func Register(set *pflag.FlagSet) *Flags {
	f := &Flags{given: layer{}}
	for _, s := range allSettings() {
		if existing := set.Lookup(s.key); existing != nil {
			existing.Value = recorded{existing.Value, f, s}
			continue
		}
		if s.is(noFlag) {
			continue
		}
		flag := set.VarPF(recorded{&checked{setting: s}, f, s}, s.key, "", s.help)
		if s.field.shape == flagOnOff {
			flag.NoOptDefVal = "true"
		}
		if s.field.shape == several {
			flag.Usage += " (repeatable)"
		}
	}
	return f
}

// Set gives a setting as if its flag had been passed, for a command such as
// `demo` that supplies some itself. Resolve checks the value.
func (f *Flags) Set(key string, texts ...string) {
	if f.given == nil {
		f.given = layer{}
	}
	f.given[key] = given{texts, Origin{Source: FromFlag, Where: "--" + key}}
}

// recorded notes each text that a flag is given.
type recorded struct {
	pflag.Value
	flags   *Flags
	setting setting
}

func (r recorded) Set(text string) error {
	texts := append(slices.Clone(r.flags.given[r.setting.key].texts), text)
	if r.setting.field.shape == argv {
		var err error
		if texts, err = splitCommand(text); err != nil {
			return err
		}
	}
	r.flags.Set(r.setting.key, texts...)
	return r.Value.Set(text)
}

// checked refuses a bad value while the flags are parsed, and keeps nothing.
type checked struct{ setting }

func (c *checked) Set(text string) error {
	if c.field.shape == argv {
		return nil // splitting it was the check
	}
	return c.field.set([]string{text})
}

// String is the default that --help shows.
func (c *checked) String() string {
	if c.fallback == "off" {
		return ""
	}
	return c.fallback
}

func (c *checked) Type() string {
	if c.field.shape == flagOnOff {
		return "bool"
	}
	return "value"
}

// FillFlags gives each flag of set that was not passed the value that the file
// has for the key of the same name. It lets `measure` and `size` follow
// muster.yaml with flags of their own. Call it before Flags.Resolve, never after.
func (p *Pool) FillFlags(set *pflag.FlagSet) error {
	var setAside []string
	set.Visit(func(flag *pflag.Flag) { setAside = append(setAside, rivals[flag.Name]...) })
	for _, s := range p.settings() {
		flag, origin := set.Lookup(s.key), p.origins[s.key]
		if flag == nil || flag.Changed || origin.Source != FromFile || slices.Contains(setAside, s.key) {
			continue
		}
		if s.field.shape == several || s.field.shape == argv {
			continue // measure's --replica names a member, where the key lists URLs
		}
		owner := flag.Value
		if r, ok := owner.(recorded); ok {
			owner = r.Value // the value stays the file's, so that a reload can change it
		}
		if err := owner.Set(s.field.show()); err != nil {
			return invalid.Errorf("%s: %s: %w", origin.Where, s.key, err)
		}
		flag.Changed = true
	}
	return nil
}
