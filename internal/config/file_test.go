package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"muster/internal/base/invalid"
)

// load resolves a file's text with the flags in line, which may hold --pool and a command.
func load(t *testing.T, text, line string) (*Config, error) {
	t.Helper()
	set := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	in := Inputs{Dir: t.TempDir()}
	set.StringVar(&in.Pool, "pool", "", "")
	flags := Register(set)
	words, err := splitCommand(line)
	if err != nil {
		t.Fatal(err)
	}
	if err := set.Parse(words); err != nil {
		return nil, invalid.Errorf("%w", err)
	}
	if in.Command = set.Args(); text != "" {
		if err := os.WriteFile(filepath.Join(in.Dir, FileName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return flags.Resolve(in)
}

func mustLoad(t *testing.T, text, line string) *Config {
	t.Helper()
	c, err := load(t, text, line)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/pools.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestFileNamesSeveralPools(t *testing.T) {
	c := mustLoad(t, sample(t), "")
	chat, embed := c.Pools[0], c.Pools[1]
	if want := []string{"llama-server", "-m", "my model.gguf", "--port", "{port}", "--temp", "0.10"}; !cmp.Equal(chat.Command, want) {
		t.Errorf("command: %q", chat.Command)
	}
	if c.Listen != "127.0.0.1:9000" || chat.Name != "chat" || chat.Replicas != 3 || chat.Target.TPOT != 80*time.Millisecond ||
		chat.Procedure.Peak != 2 || chat.Continuation || chat.RequireWhy || chat.MaxWait != 10*time.Second {
		t.Errorf("chat: %+v", chat)
	}
	if len(embed.Replica) != 2 || embed.MaxWait != 2*time.Second || !embed.Continuation || !embed.RequireWhy {
		t.Errorf("embed: %+v", embed)
	}
}

func TestFileReadsAsPeopleSaveIt(t *testing.T) {
	clean := sample(t)
	encoded := func(e encoding.Encoding) string {
		text, err := e.NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	edited := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	const command = `llama-server -m "my model.gguf" --port {port} --temp 0.10`
	want := mustLoad(t, clean, "").InForce()
	for name, text := range map[string]string{
		"BOM":                       "\ufeff" + clean,
		"CRLF":                      edited("\n", "\r\n"),
		"CR":                        edited("\n", "\r"),
		"UTF-16":                    encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"Windows-1252 in a comment": "# caf\xe9\n" + clean,
		"document marks":            "%YAML 1.1\n---\n" + clean + "...\n",
		"other key spellings":       edited("max-wait: 10s", "MAX_WAIT: 10 s", "require-why: true", "requireWhy: yes", "alias", "aliases"),
		"command as a list":         edited(command, `[llama-server, -m, my model.gguf, --port, {port}, --temp, 0.10]`),
		"command in lines":          edited(command, "|\n      llama-server -m 'my model.gguf' \\\n        --port {port} --temp 0.10"),
		"target as a mapping":       edited("ttft=2s,tpot=80ms", "{ttft: 2s, tpot: 80ms}"),
		"anchor":                    edited("continuation: off", "continuation: &no off") + "keep-replicas: *no\n",
		"tab after a colon":         edited(": ", ":\t"),
		"merge key":                 "x-quick: &quick {max-wait: 2s, continuation: off}\n" + edited("max-wait: 2s", "<<: *quick\n    continuation: on"),
		"YAML 1.2":                  "%YAML 1.2\n---\n" + clean,
		"empty value":               clean + "store:\n",
	} {
		got, err := load(t, text, "")
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if changes := got.InForce().Since(want).Changes; changes != nil {
			t.Errorf("%s reads differently: %v", name, changes)
		}
	}
}

func TestBadFileNamesItsLineAndCause(t *testing.T) {
	for text, phrases := range map[string][]string{
		"spare: 1\ndrain-timeuot: 5s":              {"line 2", `"drain-timeuot"`, `"drain-timeout"`},
		"pools:\n  a:\n    targte: e2e=1s":         {"line 3", `"target"`},
		"replcas: 1\npolcy: work":                  {"line 1", `"replicas"`, "line 2", `"policy"`},
		"spare: 1\n\nSpare: 2":                     {"line 3", "already given on line 1"},
		"pools:\n  a:\n    listen: :80":            {"line 3", "top level"},
		"model: m\npools:\n  a:\n    spare: 1":     {"line 1", "cannot share model"},
		"pools:\n  - name: a":                      {"line 2", "each pool's name"},
		"pools:\n  a/b:\n    spare: 1":             {"line 2", "cannot name a pool"},
		"replicas: [http://a:1]":                   {"line 1", "the key replica"},
		"drain-timeout: 60":                        {"line 1", "with its unit"},
		"peak: 120":                                {"line 1", "no unit"},
		"target: ttft=2":                           {"line 1", "ttft=2s"},
		"growth: 20":                               {"line 1", "20%"},
		"spare: [1, 2]":                            {"line 1", "one value"},
		"command: run | tee log":                   {"line 1", "sh -c"},
		"command: run 'a":                          {"line 1", "not closed"},
		"spare: 1\nmodel: \"open":                  {"line 2", "not valid YAML"},
		"pools:\n  a:\n\tspare: 1":                 {"line 3", "a tab"},
		"listen:8080":                              {"line 1", "space after the colon"},
		"pools:\n\ta:\n\t\tspare: 1":               {"line 2", "a tab"},
		"pools:\n\u00a0\u00a0a: {}":                {"line 2", "no-break space"},
		"spare: 1\nmodel: caf\xe9":                 {"line 2", "not Unicode", "UTF-8"},
		"s\x00p\x00":                               {"line 1", "UTF-8"},
		"```yaml\nspare: 1\n```":                   {"line 1", "not valid YAML"},
		"spare: 1\nspare: 2":                       {"line 2", "already given on line 1"},
		"spare: 1\nzones: *n\npeak: &n 2":          {"line 2", "unknown anchor"},
		"pools: &p\n  <<: *p":                      {"line 1", "contains itself"},
		"command: 'run\n  # --fast\n  -v'":         {"line 1", "comment inside its quotes"},
		"spare: 1\n---\nspare: 2":                  {"line 3", "second document"},
		"model: &a [*a]":                           {"line 1", "one value"},
		"model: " + strings.Repeat("[", 10_001):    {"line 1", "max depth"},
		"# " + strings.Repeat("x", maxFileBytes):   {"larger than 1 MiB"},
		"command: run\nreplica: http://a:1":        {"line 1", "line 2", "remove one"},
		"pools:\n a: {gpus: 0}\n b: {gpus: [0,1]}": {"pools a and b", "GPU 0"},
	} {
		_, err := load(t, text, "")
		wantInvalid(t, err, phrases...)
	}
}

func TestACommandReachesTheEngineAsItWasWritten(t *testing.T) {
	usual := []string{"run", "--port", "{port}", "--ctx", "4096"}
	for text, want := range map[string][]string{
		"|\n  run --port {port}\n  # --flash-attn on\n  --ctx 4096 # it's enough\n":  usual,
		"|\n  run --port {port} \\  \n  # --key $KEY \\\n  --ctx 4096\n":             usual,
		">\n  run --port {port} \\\n  --ctx 4096\n":                                  usual,
		">\n  run --port {port}\n  # --ctx 1\n\n  # --ctx 2\n  --ctx 4096\nspare: 1": usual,
		">\r\n  run --port {port} # --ctx\r\n  --ctx 4096\r\n":                       usual,
		"run --port {port} \\\n  --ctx 4096 # for agents\n":                          usual,
		"'run --port {port} \\\n  --ctx 4096'\n":                                     usual,
		">\n  run My\\ Model a#b '# c\n  d' ~/e \"$F\" * {port}\n":                   {"run", "My Model", "a#b", "# c d", "~/e", "$F", "*", "{port}"},
		"[run, {port}, \"a\u00a0b\", 'c:\td', 'e-\tf', \"g\th\", “i”, null, 010]":    {"run", "{port}", "a\u00a0b", "c:\td", "e-\tf", "g\th", "“i”", "null", "010"},
		"[&a one, *a, &a two, *a, {port}]":                                           {"one", "one", "two", "two", "{port}"},
	} {
		if got := mustLoad(t, "command: "+text, "").Pools[0].Command; !cmp.Equal(got, want) {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

func TestPathsInTheFileAreRelativeToIt(t *testing.T) {
	c := mustLoad(t, "engine-key-file: key.txt\naccess-log: '-'", "--record-trace t.jsonl")
	if p := c.Pools[0]; p.EngineKey.File != filepath.Join(c.Dir, "key.txt") || p.RecordTrace != "t.jsonl" || c.AccessLog != "-" {
		t.Errorf("got %q, %q and %q", p.EngineKey.File, p.RecordTrace, c.AccessLog)
	}
}

func FuzzFile(f *testing.F) {
	for _, seed := range []string{sample(f), "command: [a, {port}]\ntarget: {ttft: 1s}", "model: &a *a", "? [a]\n: !!str b", "\xff\xfea\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		source, err := parseFile(FileName, string(data))
		var c *Config
		if err == nil {
			c, err = new(Flags).resolve(Inputs{}, source)
		}
		if err != nil {
			wantInvalid(t, err)
		} else if listing := c.InForce(); len(c.Pools) == 0 || listing.Since(listing).Changes != nil {
			t.Errorf("accepted as %+v", listing)
		}
	})
}
