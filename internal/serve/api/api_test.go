package api

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
)

func TestOnlyALiveServerIsFound(t *testing.T) {
	dir := t.TempDir()
	withdraw, err := Announce(dir, Server{AdminURL: LocalURL(&net.TCPAddr{IP: net.IPv6unspecified, Port: 9}, false)})
	if err != nil {
		t.Fatal(err)
	}
	if found, err := Find(dir); err != nil || found.AdminURL != "http://127.0.0.1:9" {
		t.Errorf("got %+v, %v", found, err)
	}
	path := filepath.Join(dir, serverFile)
	left, _ := os.ReadFile(path)
	withdraw()
	if _, err := Find(dir); !errors.Is(err, ErrNoServer) {
		t.Errorf("after a clean exit: %v", err)
	}
	if err := os.WriteFile(path, left, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Find(dir); !errors.Is(err, ErrNoServer) {
		t.Errorf("with the file that a killed server leaves: %v", err)
	}
}

func TestLocalClientTrustsOnlyTheAnnouncedCertificate(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	if _, err := (Server{AdminURL: server.URL, Certificate: server.Certificate().Raw}).Client("t").Status(t.Context(), ""); err != nil {
		t.Error(err)
	}
	_, err := Server{AdminURL: server.URL, Certificate: []byte("another")}.Client("t").Status(t.Context(), "")
	if err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("got %v", err)
	}
}

func TestAnotherKindOfServerIsCalledThat(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	if _, err := NewClient(server.URL, "t", nil).Status(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "not the listen port") {
		t.Errorf("got %v", err)
	}
}

func TestStatusAnswersTheOperatorsThreeQuestions(t *testing.T) {
	for _, c := range []struct {
		serving            int
		perReplica, demand unit.Rate
		met, requests      int64
		want               string
	}{
		{4, 1, 3, 99, 100, "[true,0.25,true]"},
		{4, 1, 3.5, 98, 100, "[false,0.125,false]"},
		{2, 1, 3, 0, 0, "[null,-0.5,false]"},
		{2, 0, 3, 0, 0, "[null,null,null]"},
		{1, 0, 0, 0, 0, "[null,null,false]"},
	} {
		var status Status
		status.Add(PoolFacts{
			Settings: &config.Pool{PerReplica: c.perReplica, Target: slo.Target{E2E: time.Second}},
			Pool:     pool.Status{Serving: c.serving},
			Live:     telemetry.Live{Demand: c.demand},
			Recent:   slo.Recent{Met: c.met, Ended: c.requests},
		})
		data, err := json.Marshal(status.Only(""))
		if got := gjson.GetBytes(data, "pools.0.[inside_target,headroom,can_lose_one]").Raw; err != nil || got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
		if got := gjson.GetBytes(data, "replicas").Raw; got != "[]" {
			t.Errorf("a pool with no replicas lists %s", got)
		}
	}
}

func TestOutcomeKeepsTheWholeReport(t *testing.T) {
	got, _ := change.OutcomeOf(drain.DeployReport{Outcome: drain.Outcome{Summary: "Undone.", Warnings: []string{"slow"}}, Result: drain.RolledBack}, nil)
	if got.Summary != "Undone." || len(got.Warnings) != 1 || gjson.GetBytes(got.Result, "result").Str != "rolled-back" {
		t.Errorf("got %+v", got)
	}
	if refused, _ := change.OutcomeOf(drain.DeployReport{}, nil); refused.Result != nil {
		t.Errorf("a refused change has the result %s", refused.Result)
	}
}
