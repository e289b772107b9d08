package testkit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shirou/gopsutil/v4/process"
	"github.com/tidwall/gjson"
)

func post(t *testing.T, url string, body map[string]any) gjson.Result {
	t.Helper()
	encoded, _ := json.Marshal(body)
	response, err := http.Post(url, "application/json", bytes.NewReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s %s (%v)", url, response.Status, reply, err)
	}
	return gjson.ParseBytes(reply)
}

func TestOnlyTheRaggedModelsTextTokenizesDifferently(t *testing.T) {
	for _, ragged := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "model.gguf")
		if err := WriteTinyModel(path, ModelOptions{Ragged: ragged}); err != nil {
			t.Fatal(err)
		}
		llama := StartLlama(t, "-m", path)
		reply := post(t, llama.URL+"/completion", map[string]any{"prompt": "the river", "n_predict": 300, "temperature": 0, "return_tokens": true})
		text := reply.Get("content").Str
		again := post(t, llama.URL+"/tokenize", map[string]any{"content": text})
		t.Logf("%.0f tokens/s: %q", reply.Get("timings.predicted_per_second").Float(), text)
		if n := reply.Get("tokens.#").Int(); n != 300 {
			t.Errorf("ragged %v: wrote %d tokens, want 300", ragged, n)
		}
		if same := again.Get("tokens").Raw == reply.Get("tokens").Raw; same == ragged {
			t.Errorf("ragged %v: tokenizes back the same: %v", ragged, same)
		}
		if !ragged && !strings.Contains(text, "\n") {
			t.Error("wrote no newline")
		}
	}
}

func TestOnlyOllamasOpenModelContinues(t *testing.T) {
	ollama := StartOllama(t)
	for model, want := range map[string]bool{"open": true, "tiny": false} {
		chat := func(tokens int, begun ...map[string]string) string {
			return post(t, ollama.URL+"/v1/chat/completions", map[string]any{
				"model": model, "temperature": 0, "max_tokens": tokens,
				"messages": append([]map[string]string{{"role": "user", "content": "tell of the river"}}, begun...),
			}).Get("choices.0.message.content").Str
		}
		whole, begun := chat(24), chat(8)
		joined := begun + chat(16, map[string]string{"role": "assistant", "content": begun})
		if (joined == whole) != want || whole == "" {
			t.Errorf("%s: continuing should work: %v\n whole %q\njoined %q", model, want, whole, joined)
		}
	}

	runners, err := (&process.Process{Pid: int32(ollama.PID)}).Children()
	if err != nil || len(runners) == 0 {
		t.Fatalf("found no model runner: %v", err)
	}
	ollama.Kill()
	for _, runner := range runners {
		Eventually(t, "the runner to die with Ollama", func() bool { return gone(int(runner.Pid)) })
	}
}

// gone counts a zombie too, since a container's init may never reap it.
func gone(pid int) bool {
	status, err := (&process.Process{Pid: int32(pid)}).Status()
	return err != nil || status[0] == process.Zombie
}

func TestNothingOutlivesAKilledTestBinary(t *testing.T) {
	if os.Getenv("TESTKIT_VICTIM") != "" {
		sleeper := Start(t, []string{"sleep", "600"})
		fmt.Printf("started %d %s\n", sleeper.PID, TinyModel(t))
		t.Fatal("the sleeper ended first:", sleeper.Wait())
	}
	victim := Start(t, []string{os.Args[0], "-test.run=^" + t.Name() + "$"}, "TESTKIT_VICTIM=1", "TMPDIR="+t.TempDir())
	var pid int
	var model string
	Eventually(t, "the victim to start a child", func() bool {
		_, err := fmt.Sscanf(victim.Output(), "started %d %s\n", &pid, &model)
		return err == nil
	})
	if _, err := os.Stat(model); err != nil || gone(pid) {
		t.Fatalf("the child or its model is missing before the kill: %v", err)
	}
	if err := victim.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "the child and the shared folder to go", func() bool {
		_, err := os.Stat(filepath.Dir(model))
		return gone(pid) && os.IsNotExist(err)
	})
}

func TestPostgresEndsWithAKilledTestBinary(t *testing.T) {
	postgresBin(t)
	if os.Getenv("TESTKIT_VICTIM") != "" {
		p := StartPostgres(t)
		fmt.Printf("started %d %s\n", p.server.Process.Pid, p.dir)
		t.Fatal("PostgreSQL ended first:", p.server.Wait())
	}
	victim := Start(t, []string{os.Args[0], "-test.run=^" + t.Name() + "$"}, "TESTKIT_VICTIM=1")
	var pid int
	var dir string
	Eventually(t, "the victim to start PostgreSQL", func() bool {
		_, err := fmt.Sscanf(victim.Output(), "started %d %s\n", &pid, &dir)
		return err == nil
	})
	defer os.RemoveAll(dir)
	if err := victim.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "PostgreSQL to end", func() bool { return gone(pid) })
}
