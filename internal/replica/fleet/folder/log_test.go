package folder

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

func readLog(t *testing.T, dir, name string, lines int) string {
	t.Helper()
	var out strings.Builder
	must(t, WriteLog(t.Context(), &out, dir, "", name, LogOptions{Lines: lines}))
	return out.String()
}

func TestALogIsShownWithoutSecretsOrControlSequences(t *testing.T) {
	dir := t.TempDir()
	folder := Of(dir, "")
	// As when the server, another process, wrote the records.
	recorded := map[string]fleet.Spec{"spec": {Command: []string{"engine", "--api-key", "plainwordsecret"}}}
	must(t, Records[map[string]fleet.Spec]{Replicas: []map[string]fleet.Spec{recorded}}.Write(filepath.Join(folder, ChildrenFile)))
	must(t, os.WriteFile(LogPath(folder, "r1"), []byte("one\r\n\x1b[31mgot plainwordsecret\x1b[0m\n10%\r100%\nno newline"), 0o600))

	if got, want := readLog(t, dir, "r1", 3), "got ***\n100%\nno newline\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := readLog(t, dir, "r1", 99); !strings.HasPrefix(got, "one\ngot") {
		t.Errorf("got %q", got)
	}
	err := WriteLog(t.Context(), &strings.Builder{}, dir, "", "../default/r1", LogOptions{})
	if !invalid.Is(err) || !strings.Contains(err.Error(), "logs for r1") {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestALogKeepsNoSecretForThoseWhoNoLongerKnowIt(t *testing.T) {
	const word = "mouldy"
	secret.Register(word)
	path := LogPath(t.TempDir(), "r1")
	child, err := OpenLog(path)
	must(t, err)
	defer child.Close()
	var masked int64
	for _, step := range []struct{ written, file, want string }{
		{"using " + word + ", and " + word[:5], path, "using ***\x7f\x7f\x7f, and " + word[:5]},
		{word[5:] + "\n", path, "using ***\x7f\x7f\x7f, and ***\x7f\x7f\x7f\n"},
		{strings.Repeat(word+" ", 10), path + olderSuffix, strings.Repeat("***\x7f\x7f\x7f ", 5)},
		{word, path, "***\x7f\x7f\x7f"},
	} {
		_, err := child.WriteString(step.written)
		must(t, err)
		masked = TendLog(path, 35, masked)
		if got, _ := os.ReadFile(step.file); string(got) != step.want {
			t.Errorf("got %q, want %q", got, step.want)
		}
	}
}

type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w <- string(p)
	}
	return len(p), nil
}

func TestFollowingSurvivesARotation(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := LogPath(Of(dir, ""), "r1")
	NoteLog(path, "a long first line")
	ctx, cancel := context.WithCancel(t.Context())
	lines, ended := make(lineWriter), make(chan error)
	go func() { ended <- WriteLog(ctx, lines, dir, "", "r1", LogOptions{Follow: true}) }()
	<-lines
	TendLog(path, 1, 0)
	NoteLog(path, "next")
	if line := <-lines; !strings.HasPrefix(line, notePrefix) || !strings.HasSuffix(line, " next\n") {
		t.Errorf("after the rotation came %q", line)
	}
	cancel()
	must(t, <-ended)
}

func TestOnlyTheNewestLogsOfGoneReplicasAreKept(t *testing.T) {
	folder := t.TempDir()
	for i := range keptLogs + 10 {
		NoteLog(LogPath(folder, fmt.Sprint("r", i)), "hello")
	}
	PruneLogs(folder, func(name string) bool { return name == "r0" })
	if _, err := os.Stat(LogPath(folder, "r0")); err != nil || len(LogsByAge(folder)) != keptLogs+1 {
		t.Errorf("kept %v", LogsByAge(folder))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
