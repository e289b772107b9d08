package workload

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
)

func TestRequestsOwnCountIsNotTakenForDemand(t *testing.T) {
	uneven := func(at time.Time) float64 { return epoch(at) + float64(at.Second()%3)/5 }
	for name, content := range map[string]string{
		"messages":   burstLog("time,input_tokens,output_tokens,message_count", printed("%.3f,10,5,12", epoch)),
		"tool calls": burstLog("", printed(`{"created":%.3f,"usage":{"prompt_tokens":5,"completion_tokens":2},"tool_calls":3}`, epoch)),
		"a body's n": burstLog("", printed(`{"timestamp":%.3f,"n":2,"messages":[]}`, epoch)),
		"no lengths": burstLog("time,image_count", printed("%.3f,4", uneven)),
	} {
		t.Run(name, func(t *testing.T) {
			d := demandOf(t, content, ReadOptions{})
			if d.IsSeries() || d.Rows != 330 {
				t.Errorf("got %d rows, series %t; want 330 requests", d.Rows, d.IsSeries())
			}
		})
	}
	usage := "start_time,num_model_requests,input_tokens\n1710925200,7200,900000\n1710928800,3600,500000\n"
	wantPeak(t, demandOf(t, usage, ReadOptions{}), time.Hour, 2)
}

// reply has two series of a hundred minutes.
func reply(name string, value func(minute int) int) string {
	var samples []string
	for i := range 100 {
		samples = append(samples, fmt.Sprintf(`[%d,"%d"]`, morning.Unix()+60*int64(i), value(i)))
	}
	series := fmt.Sprintf(`{"metric":{"__name__":%q},"values":[%s]}`, name, strings.Join(samples, ","))
	return `{"status":"success","data":{"resultType":"matrix","result":[` + series + "," + series + `]}}`
}

func TestSeriesOfSomethingElseIsNotTakenForARate(t *testing.T) {
	climbing := func(minute int) int { return 60 * minute }
	for name, c := range map[string]struct {
		content, says string
		opt           ReadOptions
		peak          float64
	}{
		"summed counters":   {reply("", climbing), "running total", ReadOptions{Values: valuesCounter}, 2},
		"one that is reset": {reply("", func(minute int) int { return 60 * (minute % 70) }), "running total", ReadOptions{Values: valuesCounter}, 2},
		"requests in flight": {reply("vllm:num_requests_running", func(minute int) int { return minute % 5 }), "--peak-concurrent",
			ReadOptions{Values: valuesPerSecond}, 8},
		"tokens": {reply("vllm:prompt_tokens_total", climbing), "does not count requests", ReadOptions{Values: valuesCounter}, 2},
		"tokens in Grafana": {"Time,Tokens per second\n2024-03-20 09:00:00,900.5\n2024-03-20 09:01:00,800\n", "--value-column",
			ReadOptions{ValueColumns: []string{"2"}, Values: valuesPerSecond}, 900.5},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := ReadDemand(t.Context(), saved(t, c.content), ReadOptions{}); !invalid.Is(err) || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v; want bad input that says %q", err, c.says)
			}
			wantPeak(t, demandOf(t, c.content, c.opt), time.Minute, c.peak)
		})
	}
	// A histogram's count is of requests, whatever the histogram is of.
	wantPeak(t, demandOf(t, reply("vllm:request_prompt_tokens_count", climbing), ReadOptions{}), time.Minute, 2)
}

func TestStructuredAccessLogLeavesOutProbesAndHeedsPath(t *testing.T) {
	for name, c := range map[string]struct{ header, row string }{
		"request line": {"", `{"time":"%s","request":"%s %s HTTP/1.1"}`},
		"columns":      {"time,method,path", "%s,%s,%s?a=1"},
		"URL":          {"", `{"time":"%s","http":{"method":"%s","url":"https://llm.example%s"}}`},
		"container":    {"", `{"time":"%s","log":"10.0.0.1 - - [20/Mar/2024:09:00:00 +0000] \"%s %s HTTP/1.1\" 200 5\n"}`},
	} {
		t.Run(name, func(t *testing.T) {
			content := burstLog(c.header, func(at time.Time) string {
				var rows []string
				for _, r := range [][2]string{{"POST", "/v1/completions"}, {"POST", "/v1/embeddings"}, {"GET", "/health"}, {"OPTIONS", "/"}} {
					rows = append(rows, fmt.Sprintf(c.row, at.Format(time.RFC3339Nano), r[0], r[1]))
				}
				return strings.Join(rows, "\n")
			})
			d := demandOf(t, content, ReadOptions{})
			wantPeak(t, d, time.Minute, 3)
			wantNote(t, d.Notes, "health checks")
			wantPeak(t, demandOf(t, content, ReadOptions{Path: "/v1/comp"}), time.Minute, 1.5)
		})
	}
	if _, err := ReadDemand(t.Context(), saved(t, requestFiles()["azure"]), ReadOptions{Path: "/v1"}); !invalid.Is(err) {
		t.Errorf("--path on a file with no paths gave %v", err)
	}
}

func TestTimesThatExcelCutToMinutesStillGiveLengths(t *testing.T) {
	path := saved(t, "TIMESTAMP,ContextTokens,GeneratedTokens\n15:46.7,374,44\n45:50.9,396,109\n")
	if _, err := ReadDemand(t.Context(), path, ReadOptions{}); !invalid.Is(err) || !strings.Contains(err.Error(), "format the column") {
		t.Errorf("got %v", err)
	}
	if trace, err := ReadTrace(path, ReadOptions{}); err != nil || len(trace.Requests) != 2 || trace.Timed {
		t.Errorf("got %+v and %v", trace, err)
	}
}
