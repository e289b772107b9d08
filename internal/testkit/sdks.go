package testkit

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

// An SDKKind is one kind of the thinker's answers in one protocol, as e2e/clients/kinds.py names them.
type SDKKind struct {
	Protocol string `json:"protocol"`
	Kind     string `json:"kind"`
}

// EverySDKKind lists what the OpenAI and Anthropic SDKs can ask for.
func EverySDKKind() []SDKKind {
	kinds := []SDKKind{{"chat", "hidden"}, {"chat", "choices"}}
	for _, protocol := range []string{"chat", "responses", "messages"} {
		for _, kind := range []string{"reasoning", "calls", "forced", "object"} {
			kinds = append(kinds, SDKKind{protocol, kind})
		}
	}
	return kinds
}

// telling is a part of each kind's answer that shows the thinker to have written that kind.
var telling = map[string]string{
	"reasoning": "Okay A An", "hidden": "Hello Be", "choices": "Hello Be", "call": "Paris Apple", "calls": "Rome Sand", "forced": "Paris Apple", "object": `{\"answer\": \"yes`,
}

type kindJob struct {
	SDKKind
	URL string `json:"url"`
	// Cut is how many events a front lets through, or zero for all.
	Cut int `json:"cut"`
}

// SDKs asks for kinds of answer through the official Python clients, at temperature 0.
type SDKs struct {
	// Script is the path of kinds.py.
	Script string
	Kinds  []SDKKind
	// MayReplay accepts an engine that can only write a cut answer again from its start.
	MayReplay bool
}

// run returns the distinct answers to each job. If meanwhile is set, the jobs repeat until it returns.
func (s SDKs) run(t *testing.T, jobs []kindJob, atOnce int, meanwhile func()) (answers [][]string) {
	t.Helper()
	var output, complaints bytes.Buffer
	cmd := exec.CommandContext(t.Context(), Need(t, "python-with-sdks"), s.Script, strconv.Itoa(atOnce))
	cmd.Stdout, cmd.Stderr, cmd.Env = &output, &complaints, append(os.Environ(), "no_proxy=*", "NO_PROXY=*")
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil || json.NewEncoder(input).Encode(jobs) != nil {
		t.Fatalf("%s did not start: %v", s.Script, err)
	}
	if meanwhile != nil {
		meanwhile()
	}
	input.Close()
	if err := cmd.Wait(); err != nil || json.Unmarshal(output.Bytes(), &answers) != nil || len(answers) != len(jobs) {
		t.Fatalf("%s: %v\n%s%s", s.Script, err, &complaints, &output)
	}
	return answers
}

// jobs asks for each kind at url, once for each cut.
func (s SDKs) jobs(url string, cuts ...int) (jobs []kindJob) {
	for _, cut := range cuts {
		for _, kind := range s.Kinds {
			jobs = append(jobs, kindJob{kind, url, cut})
		}
	}
	return jobs
}

// wantAlike checks each job's answers against the uninterrupted one of its kind.
func (s SDKs) wantAlike(t *testing.T, jobs []kindJob, answers, whole [][]string) {
	t.Helper()
	for i, job := range jobs {
		if want := whole[i%len(s.Kinds)]; !slices.Equal(answers[i], want) || !strings.Contains(want[0], telling[job.Kind]) {
			t.Errorf("%+v:\n got %q\nwant %q", job, answers[i], want)
		}
	}
}

// CutEach puts a muster before an engine that runs the thinker, and breaks each
// kind of answer off in its reasoning, at the end of that, and in what follows.
// The client must get what it gets of an answer that is not cut.
func (s SDKs) CutEach(t *testing.T, engineURL string, cuts ...int) {
	t.Helper()
	const fronts = 12 // which share the blame, so that some always serve
	f := &front{engine: engineURL, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	flags := []string{"--policy", "round-robin", "--model", "thinker"}
	for range fronts {
		server := httptest.NewServer(f)
		t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
		flags = append(flags, "--replica", server.URL)
	}
	o := NewOperator(t)
	server := o.Serve(flags...)
	o.AwaitServing(fronts)
	o.AwaitKinds()
	jobs := s.jobs(server.URL, append([]int{0}, cuts...)...)
	answers := s.run(t, jobs, 4, nil)
	s.wantAlike(t, jobs, answers, answers)
	if made := int(f.made.Load()); made != len(cuts)*len(s.Kinds) {
		t.Errorf("%d answers were cut, not %d", made, len(cuts)*len(s.Kinds))
	}
	if n := f.replayed.Load(); n > 0 && !s.MayReplay {
		t.Errorf("%d answers were asked for again from their start", n)
	}
	server.Stop()
}

// Outlive keeps that many streams of all the kinds going through a muster until
// fault returns. Every one must be the answer that comes when nothing happens.
func (s SDKs) Outlive(t *testing.T, url string, streams int, fault func()) {
	t.Helper()
	whole := s.run(t, s.jobs(url, 0), len(s.Kinds), nil)
	jobs := s.jobs(url, make([]int, streams/len(s.Kinds)+1)...)[:streams]
	s.wantAlike(t, jobs, s.run(t, jobs, streams, fault), whole)
}

// A front stands before an engine, and breaks off the first attempt at each request
// after as many events as its X-Cut header says, or else before its finish.
type front struct {
	engine         string
	client         *http.Client
	seen           sync.Map // first bodies, by request id
	made, replayed atomic.Int32
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request, _ := http.NewRequestWithContext(r.Context(), r.Method, f.engine+r.RequestURI, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	response, err := f.client.Do(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
	w.WriteHeader(response.StatusCode)
	reply, _ := io.ReadAll(response.Body)
	cut, _ := strconv.Atoi(r.Header.Get("X-Cut"))
	if first, again := f.seen.LoadOrStore(r.Header.Get("X-Request-Id"), string(body)); again || cut == 0 {
		if cut > 0 && first == string(body) {
			f.replayed.Add(1)
		}
		_, _ = w.Write(reply)
		return
	}
	separator, ending := "\n\n", 4 // the finish, the usage, [DONE] and what follows the last separator
	if r.URL.Path == "/api/chat" {
		separator, ending = "\n", 2
	}
	events := strings.SplitAfter(string(reply), separator)
	f.made.Add(1)
	_, _ = io.WriteString(w, strings.Join(events[:max(min(cut, len(events)-ending), 0)], ""))
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

// AwaitKinds waits until the probe has decided every kind of answer, in each pool
// that continues chat. On a slow machine, replicas serve before that.
func (o *Operator) AwaitKinds() {
	o.t.Helper()
	Eventually(o.t, "every kind of answer to be probed", func() bool {
		return !slices.ContainsFunc(gjson.Get(o.Run("--json", "status"), "pools.#.continuation").Array(), func(proof gjson.Result) bool {
			return proof.Get("chat").Bool() && !proof.Get("choices").Exists()
		})
	})
}
