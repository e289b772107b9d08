package workload

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	sessionAsRuns = `{"id":"a{","block_size":64,"tool_tokens":100,"system_tokens":28,"requests":[
{"t":0,"type":"n","in":200,"stop":"tool_use","out":5,"api_time":2,"think_time":0,"hash_runs":[[1,3]]},
{"t":9,"type":"subagent","duration_ms":7000,"requests":[{"t":0,"type":"s","in":64,"out":1,"hash_runs":[[9,1]]}]},
{"t":12,"type":"s","in":260,"out":6.0,"hash_runs":[[1,2],[4,2]]}]}`
	otherSession = `{"id":7,"requests":[{"in":0,"out":0},{"in":70,"out":2,"think_time":1.5,"hash_ids":[1.0]}]}`
)

func saveSessions(t *testing.T, files map[string]string) (folder string) {
	folder = t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestEveryFormOfASessionTraceReadsTheSame(t *testing.T) {
	want := []Session{
		{ID: "a{", BlockTokens: 64, SystemTokens: 128, Turns: []Turn{
			{InputTokens: 200, OutputTokens: 5, CalledTool: true, Blocks: []BlockRun{{1, 3}}},
			{
				Pause: 10 * time.Second, InputTokens: 260, OutputTokens: 6, Stream: true, Blocks: []BlockRun{{1, 2}, {4, 2}},
				SubagentTime: 7 * time.Second, Subagents: [][]Turn{{{InputTokens: 64, OutputTokens: 1, Stream: true, Blocks: []BlockRun{{9, 1}}}}},
			},
		}},
		{ID: "7", BlockTokens: 64, Turns: []Turn{{Pause: 1500 * time.Millisecond, InputTokens: 70, OutputTokens: 2, Stream: true, Blocks: []BlockRun{{1, 1}}}}},
	}
	lines := strings.ReplaceAll(sessionAsRuns, "\n", "") + "\n" + otherSession + "\n"
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	if _, err := w.Write([]byte(lines)); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	asIDs := strings.NewReplacer(`runs":[[1,3]]`, `ids":[1,2,3]`, `runs":[[9,1]]`, `ids":[9]`, `runs":[[1,2],[4,2]]`, `ids":[1,2,4,5]`).Replace(sessionAsRuns)
	files := saveSessions(t, map[string]string{
		"lines": lines, "zipped": zipped.String(), "list": "[" + sessionAsRuns + ",\n" + otherSession + "]",
		"joined": "\ufeff" + sessionAsRuns + "\r\n\ufeff" + otherSession,
	})
	folder := saveSessions(t, map[string]string{"1.json": asIDs, "2.JSON": otherSession, "._1.json": "\x00", "README.md": "words"})
	for _, path := range []string{files + "/lines", files + "/zipped", files + "/list", files + "/joined", folder} {
		got, err := ReadSessions(path)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got.Sessions); diff != "" || len(got.Notes) != 1 || !HoldsSessions(path) {
			t.Errorf("%s, with notes %q: %s", path, got.Notes, diff)
		}
	}
}

func TestBailianRowsJoinTheirParents(t *testing.T) {
	path := saveSessions(t, map[string]string{"chats": `
{"chat_id":1,"parent_chat_id":-1,"timestamp":1,"input_length":16,"output_length":3,"hash_ids":[5]}
{"chat_id":2,"parent_chat_id":-1,"timestamp":2,"input_length":16,"output_length":3,"hash_ids":[8]}
{"chat_id":3,"parent_chat_id":1,"timestamp":31,"input_length":32,"output_length":4,"hash_ids":[5,6]}`}) + "/chats"
	got, err := ReadSessions(path)
	if err != nil {
		t.Fatal(err)
	}
	want := Turn{Pause: 30 * time.Second, InputTokens: 32, OutputTokens: 4, Stream: true, Blocks: []BlockRun{{5, 2}}}
	if len(got.Sessions) != 2 || !cmp.Equal(got.Sessions[0].Turns[1:], []Turn{want}) || HoldsSessions(path) {
		t.Errorf("%+v", got.Sessions)
	}
}

func TestABadSessionTraceNamesItsFault(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                 "no session",
		"time,tokens\n1,2":                 "is not JSON",
		otherSession + otherSession[:40]:   "object 2: the file ends",
		`{"timestamp":1}`:                  "no list of requests",
		`{"requests":[{"in":"many"}]}`:     "requests.in cannot be a JSON string",
		`{"requests":[{"in":5}]}`:          "request 1: it lacks the tokens",
		`{"requests":[{"in":-5,"out":1}]}`: "not both counts",
		`{"requests":[{"in":5,"out":1}]}`:  "neither hash_ids nor hash_runs",
		`{"requests":[{"in":5,"out":1,"hash_runs":[[1]]}]}`: "a first id and a count",
	} {
		if _, err := ReadSessions(saveSessions(t, map[string]string{"a.json": text})); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestBlocksAgreeAsFarAsPromptsDo(t *testing.T) {
	s := &Session{BlockTokens: 64}
	first := &Turn{InputTokens: 520, Blocks: []BlockRun{{1, 8}}}
	rewritten := &Turn{InputTokens: 640, Blocks: []BlockRun{{1, 4}, {20, 1}, {6, 5}}}
	agree := func(a, b []uint64) (n int) {
		for n < min(len(a), len(b)) && a[n] == b[n] {
			n++
		}
		return n
	}
	base := s.AppendBlocks(nil, first, 128, 1, 128)
	got := []int{len(base), agree(base, s.AppendBlocks(nil, rewritten, 128, 1, 128)), agree(base, s.AppendBlocks(nil, first, 128, 2, 128))}
	if !slices.Equal(got, []int{4, 2, 1}) {
		t.Errorf("blocks, those shared with a rewrite, and with another playing: %v", got)
	}
}

func TestWithinEndsASessionAtTheContext(t *testing.T) {
	got := Within([]Session{
		{Turns: []Turn{{InputTokens: 200}}},
		{Turns: []Turn{{InputTokens: 50, Pause: time.Hour}, {InputTokens: 101}, {InputTokens: 20}}},
	}, 100, time.Minute)
	if diff := cmp.Diff([]Session{{Turns: []Turn{{InputTokens: 50, Pause: time.Minute}}}}, got); diff != "" {
		t.Error(diff)
	}
}
