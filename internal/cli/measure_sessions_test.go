package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/replica/sim"
)

func TestSessionsAreMeasuredAndThenSized(t *testing.T) {
	dir := t.TempDir()
	replica := sim.Start(t, sim.Options{ContextLength: 2048, KVTokens: 8192, Slots: 2, Speed: 20})
	code, out, progress := runMeasure(t, dir, "--url", replica.URL, "--workload", "agent", "--target", "ttft=20s,p50", "--max-requests", "60", "--budget", "30s", "--json")
	carried := gjson.Get(out, "sessions").Int()
	if code != 0 || carried < 1 || gjson.Get(out, "session_limit.binds").Str == "" || !strings.Contains(out, "were shrunk") || gjson.Get(out, "workload.sessions").Exists() {
		t.Fatalf("exit code %d\n%s\n%s", code, out, progress)
	}
	var sized, errs bytes.Buffer
	code = newApp(nil, &sized, &errs).run(t.Context(), []string{"--dir", dir, "--as", "tester", "size", "--peak-sessions", "1", "--json"})
	if out := sized.String(); code != 0 || gjson.Get(out, "sessions").Int() != carried || gjson.Get(out, "session_replay.base").Int() != 1 {
		t.Errorf("exit code %d\n%s\n%s", code, out, &errs)
	}
}

func TestMeasureNamesWhatIsWrongWithItsTraffic(t *testing.T) {
	url := sim.Start(t, sim.Options{}).URL
	for cause, args := range map[string]string{
		"no built-in workload":      "--workload chat --url " + url,
		"--workload gives":          "--workload agent --input-tokens 9 --url " + url,
		"no record of traffic":      "--history 1d --url " + url,
		"--history gives":           "--history 1d --workload agent --url " + url,
		"not a count of sessions":   "--workload agent --confirm --url " + url,
		"leave out --url":           "--vary slots=1,2 --url " + url,
		"two values or more":        "--vary slots=1 -- true {port}",
		"one side of it is empty":   "-- true {port} --versus",
		"needs an engine's command": "--vary slots=1,2",
	} {
		if code, _, errs := runMeasure(t, t.TempDir(), strings.Fields("--target ttft=1s "+args)...); code != 2 || !strings.Contains(errs, cause) {
			t.Errorf("%s: exit code %d, and %q; want %q", args, code, errs, cause)
		}
	}
}
