package workload

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"muster/internal/base/invalid"
)

func wantQuestion(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !invalid.Is(err) || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v; want bad input that says %q", err, part)
		}
	}
}

func demandError(t *testing.T, content string) error {
	t.Helper()
	_, err := ReadDemand(t.Context(), saved(t, content), ReadOptions{})
	return err
}

func TestEnginesLogsCountInferenceAlone(t *testing.T) {
	const startUp = "(APIServer pid=1) INFO 03-20 08:59:00 [launcher.py:46] Route: /v1/chat/completions, Methods: POST\n"
	for name, line := range map[string]func(at time.Time, method, path string) string{
		"vLLM with kubectl's times": func(at time.Time, method, path string) string {
			return fmt.Sprintf("[pod/llm-0/vllm] %s \x1b[0;36m(APIServer pid=1)\x1b[0m INFO:     10.0.0.1:5 - \"\x1b[1m%s %s HTTP/1.1\x1b[0m\" 200 OK", at.Format(time.RFC3339Nano), method, path)
		},
		"SGLang": func(at time.Time, method, path string) string {
			return fmt.Sprintf("[%[1]s] INFO:     10.0.0.1:5 - \"%[2]s %[3]s HTTP/1.1\" 200 OK\n[%[1]s TP0] Prefill batch. #new-seq: 1", at.Format(time.DateTime), method, path)
		},
		"Ollama, which logs the end": func(at time.Time, method, path string) string {
			took := time.Duration(at.Second()%40) * time.Second
			return fmt.Sprintf("[GIN] %s | 200 | %13v | %15s | %-7s  %q", at.Add(took).Format("2006/01/02 - 15:04:05"), took, "::1", method, path)
		},
		"llama.cpp from journalctl": func(at time.Time, method, path string) string {
			return fmt.Sprintf("%s gpu llama-server[7]: srv  log_server_r: done request: %s %s 127.0.0.1 200", at.Format("2006-01-02T15:04:05.000000-0700"), method, path)
		},
		"nginx with its error log": func(at time.Time, method, path string) string {
			return fmt.Sprintf("%[1]s [warn] 9#9: a client request body is buffered, client: ::1, request: \"%[3]s %[4]s HTTP/1.1\"\n%[1]s ::1 - - [%[2]s] \"%[3]s %[4]s HTTP/1.1\" 200 5",
				at.Format(time.RFC3339), at.Format("02/Jan/2006:15:04:05 -0700"), method, path)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := demandOf(t, burstLog(strings.Repeat(startUp, 1500), func(at time.Time) string {
				lines := []string{line(at, "POST", "/v1/chat/completions?a=1")}
				for _, probe := range []string{"GET /", "GET /llm/health/", "GET /v1/models/a", "OPTIONS /v1/chat/completions", "POST /api/show", "POST /v1/messages/count_tokens", "GET /v1/responses/a"} {
					lines = append(lines, line(at, strings.Fields(probe)[0], strings.Fields(probe)[1]))
				}
				return strings.Join(lines, "\n")
			}), ReadOptions{})
			wantPeak(t, d, 10*time.Second, 4)
			if d.Rows != 330 || !d.Start.Equal(morning) {
				t.Errorf("got %d requests from %s", d.Rows, d.Start)
			}
			wantNote(t, d.Notes, "2310 rows left out, as health checks")
		})
	}
	wantQuestion(t, demandError(t, startUp+`INFO:     10.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK`), "line 2", "kubectl logs --timestamps")
}

func TestUnknownRoutesAreAskedAboutOnlyBesideKnownOnes(t *testing.T) {
	log := func(request string) string {
		return burstLog("", func(at time.Time) string { return at.Format("[02/Jan/2006:15:04:05 -0700] ") + request })
	}
	chat, own := log(`"POST /v1/chat/completions HTTP/1.1" 200 5`), log(`"POST /ask HTTP/1.1" 200 5`)
	wantPeak(t, demandOf(t, own, ReadOptions{}), time.Minute, 1.5)
	wantPeak(t, demandOf(t, chat+log(`"POST /wp-login.php HTTP/1.1" 404 5`)+log(`"\x16\x03" 400 0`), ReadOptions{}), time.Minute, 1.5)
	wantQuestion(t, demandError(t, chat+own), "330 requests for inference", "/ask", "--path")
	wantPeak(t, demandOf(t, chat+own, ReadOptions{Path: "/"}), time.Minute, 3)
	wantPeak(t, demandOf(t, log(`"GET /ask?q=1 HTTP/1.1" 200 5`), ReadOptions{Path: "/ask"}), time.Minute, 1.5)

	connections := log("llm llm/a 1/0/6 275 -- 1/1/1/1/0 0/0")
	wantQuestion(t, demandError(t, connections), "--values requests")
	wantPeak(t, demandOf(t, connections, ReadOptions{Values: valuesRequests}), time.Minute, 1.5)
}

// minutes is an hour of rows, with 6 requests a second in one minute and about 2 in the others.
func minutes(header string, row func(at time.Time, requests int) string) string {
	for i := range 60 {
		requests := 120 + i*5%7
		if i == 30 {
			requests = 360
		}
		header += "\n" + row(morning.Add(time.Duration(i)*time.Minute), requests)
	}
	return header + "\n"
}

func TestRollUpIsNeverReadAsSingleRequests(t *testing.T) {
	row := func(at time.Time, n int) string {
		return fmt.Sprintf("%s,%d,%d,%d", at.Format(time.DateTime), n, 150*n, 15*n)
	}
	wantPeak(t, demandOf(t, minutes("Timestamp,Invocations,InputTokenCount,OutputTokenCount", row), ReadOptions{}), time.Minute, 6)
	for _, header := range []string{"minute,total,input_tokens,output_tokens", "time,load,bytes,latency", "time,Anfragen,input_tokens,output_tokens"} {
		content := minutes(header, row)
		wantQuestion(t, demandError(t, content), "--value")
		wantPeak(t, demandOf(t, content, ReadOptions{ValueColumns: []string{"2"}, Values: valuesCount}), time.Minute, 6)
	}
	sums := minutes("time,input_tokens,output_tokens", func(at time.Time, n int) string { return fmt.Sprintf("%d,%d,%d", at.Unix(), 150*n, n) })
	wantQuestion(t, demandError(t, sums), "1m apart", "--values requests")
	_, err := ReadTrace(saved(t, sums), ReadOptions{})
	wantQuestion(t, err, "sums over many")
	for _, content := range []string{
		minutes("time,input_tokens,output_tokens", func(at time.Time, n int) string { return fmt.Sprintf("%d.5,900,%d", at.Unix()+int64(n%7), n) }),
		minutes("time,user,input_tokens", func(at time.Time, _ int) string { return strings.Repeat(fmt.Sprint(at.Unix(), ",a,900\n"), 1100) }),
		burstLog("time,model,Anfragen,input_tokens", laidOut(time.DateTime, ",a,5,900\n"+morning.Format(time.DateTime)+",b,5,900")),
	} {
		wantQuestion(t, demandError(t, content), "--values requests")
	}
	byPath := minutes("time,path,count", func(at time.Time, n int) string {
		return fmt.Sprintf("%d,/v1/completions,%d\n%[1]d,/health,600", at.Unix(), n)
	})
	wantQuestion(t, demandError(t, byPath), "--value-column")
	wantPeak(t, demandOf(t, byPath, ReadOptions{ValueColumns: []string{"count"}}), time.Minute, 6)
}

func TestAccessLogsFieldNamedLikeACountIsNotDemand(t *testing.T) {
	log := func(field, layout string) string {
		return burstLog("", func(at time.Time) string {
			at = at.Add(time.Duration(at.Second()*at.Second()%7) * 30 * time.Millisecond)
			return fmt.Sprintf(`{"time":%q,"method":"POST","path":"/v1/completions",%q:%d}`, at.Format(layout), field, 1+at.Second())
		})
	}
	for _, field := range []string{"connection_requests", "retry_count", "upstream_calls", "requests", "count", "rate"} {
		wantPeak(t, demandOf(t, log(field, time.RFC3339Nano), ReadOptions{}), time.Minute, 1.5)
	}
	wantPeak(t, demandOf(t, log("connection_requests", time.RFC3339), ReadOptions{}), time.Minute, 1.5)
	// In whole seconds, this could be a count for each second.
	wantQuestion(t, demandError(t, log("count", time.RFC3339)), "--values requests")
}

func TestQueryInAColumnsNameGivesItsUnit(t *testing.T) {
	export := func(query string, factor float64) string {
		return minutes(`"Time","`+strings.ReplaceAll(query, `"`, `""`)+`"`, func(at time.Time, n int) string { return fmt.Sprintf("%d,%g", at.UnixMilli(), float64(n)/60*factor) })
	}
	for query, factor := range map[string]float64{
		"sum(increase(vllm:request_success_total[5m]))":                              300,
		"sum(increase(vllm:request_success_total[1h30m])) / 90":                      60,
		"60 * sum(rate(vllm:request_success_total[5m]))":                             60,
		`sum by (model) (irate(http_requests_total{path=~"/v1/.*"}[1m])) * 3600`:     3600,
		"sum(rate(vllm:e2e_request_latency_seconds_count[$__rate_interval])) by (a)": 1,
	} {
		t.Run(query, func(t *testing.T) { wantPeak(t, demandOf(t, export(query, factor), ReadOptions{}), time.Minute, 6) })
	}
	for _, name := range []string{
		"rate(vllm:generation_tokens_total[1m])", "rate(vllm:prefix_cache_queries_total[1m])", "rate(vllm:inter_token_latency_seconds_count[1m])",
		"avg(rate(http_requests_total[1m]))", "rate(http_requests_total[1m]) / rate(x_total[1m])", "increase(http_requests_total[$__interval])",
		"A-series", "requests per day", "requests per 5 minutes", "error rate", "rps * 60",
	} {
		t.Run(name, func(t *testing.T) { wantQuestion(t, demandError(t, export(name, 1)), "--value") })
	}
}

func TestSeriesAreSummedOnceEach(t *testing.T) {
	all := ReadOptions{ValueColumns: []string{"all"}, Values: valuesPerSecond}
	file := func(header, row string) string {
		return minutes(header, func(at time.Time, n int) string {
			return strings.NewReplacer("NOW", fmt.Sprint(at.Unix()), "LATER", fmt.Sprint(at.Unix()+17), "HALF", fmt.Sprint(float64(n)/120), "WHOLE", fmt.Sprint(float64(n)/60)).Replace(row)
		})
	}
	for name, c := range map[string]struct {
		content string
		opt     ReadOptions
	}{
		"by status code":    {file("Time,200,429", "NOW,HALF,HALF"), all},
		"beside a total":    {file("time,rps a,rps b,Total", "NOW,HALF,HALF,WHOLE"), all},
		"buckets":           {file(`Time,{le="5"},{le="+Inf"}`, "NOW,HALF,WHOLE"), all},
		"a numeric label":   {file("time,tenant_id,rps", "NOW,1,HALF\nNOW,2,HALF"), ReadOptions{}},
		"staggered scrapes": {file("time,pod,rps", "NOW,a,HALF\nLATER,b,HALF"), ReadOptions{}},
		"exports overlap":   {file("time,rps", "NOW,WHOLE\nNOW,WHOLE"), ReadOptions{}},
	} {
		t.Run(name, func(t *testing.T) { wantPeak(t, demandOf(t, c.content, c.opt), time.Minute, 6) })
	}
	wantQuestion(t, demandError(t, file("time,rps", "NOW,HALF\nNOW,WHOLE")), "different values for the same time")
	wantQuestion(t, demandError(t, file("time,statistic,count", "NOW,Sum,7\nNOW,Average,1")), `both "Sum" and "Average"`)

	bucket := func(le string) string {
		return `{"metric":{"le":"` + le + `"},"values":[[1710925200,"2"],[1710925260,"6"]]}`
	}
	histogram := `{"status":"success","data":{"resultType":"matrix","result":[` + bucket("5.0") + "," + bucket("+Inf") + `]}}`
	wantPeak(t, demandOf(t, histogram, ReadOptions{Values: valuesPerSecond}), time.Minute, 6)
}

func TestCountsKeepTheirStepWhenEmptyOnesAreLeftOut(t *testing.T) {
	wantPeak(t, demandOf(t, "t_s,requests\n0,60\n60,360\n240,30\n480,90\n720,12\n900,60\n", ReadOptions{}), time.Minute, 6)
}

func TestTracesUnitIsNotTakenFromItsBlocks(t *testing.T) {
	for name, c := range map[string]struct {
		time, unit string
		block      int
		clock      func(time.Time) float64
	}{
		"Mooncake's in seconds":       {"%.3f", "s", 512, seconds},
		"Mooncake's in whole seconds": {"%.0f", "s", 512, func(at time.Time) float64 { return float64(int(seconds(at))) }},
		"Bailian's in milliseconds":   {"%.0f", "ms", 16, millis},
	} {
		t.Run(name, func(t *testing.T) {
			content := burstLog("", printed(fmt.Sprintf(`{"timestamp":%s,"input_length":%d,"output_length":9,"hash_ids":[0,1]}`, c.time, 2*c.block), c.clock))
			wantQuestion(t, demandError(t, content), "--time-unit")
			wantPeak(t, demandOf(t, content, ReadOptions{TimeUnit: c.unit}), time.Minute, 1.5)
		})
	}
}

func TestAQuietDayInMooncakesFieldsIsNotTakenForAMinute(t *testing.T) {
	for _, apart := range []int{50, 60, 300, 3600} {
		var day strings.Builder
		for at := 0; at < 86400; at += apart {
			fmt.Fprintf(&day, `{"timestamp":%d,"input_length":1024,"output_length":9,"hash_ids":[0,1]}`+"\n", at)
		}
		wantQuestion(t, demandError(t, day.String()), "--time-unit s")
		wantPeak(t, demandOf(t, day.String(), ReadOptions{TimeUnit: "s"}), time.Hour, 1/float64(apart))
		wantPeak(t, demandOf(t, day.String(), ReadOptions{TimeUnit: "ms"}), 72*time.Second, 1000/float64(apart))
	}
	wantNote(t, demandOf(t, requestFiles()["mooncake"], ReadOptions{}).Notes, "read as milliseconds")
}

func TestPagesOfLiteLLMAreJoined(t *testing.T) {
	rows := strings.Fields(burstLog("", laidOut(`{"request_id":"a","call_type":"acompletion","startTime":"2006-01-02T15:04:05.000Z"`, `,"prompt_tokens":9,"completion_tokens":2,"messages":{},"metadata":{"usage":{"prompt_tokens":9}}}`)))
	page := func(rows []string) string {
		return "{\"total\": 330, \"data\": [\n" + strings.Join(rows, ",\n") + "\n], \"page\": 1}\n"
	}
	d := demandOf(t, page(rows[:200])+page(rows[200:]), ReadOptions{})
	if wantPeak(t, d, time.Minute, 1.5); d.Format != "litellm" || len(d.Notes) > 0 {
		t.Errorf("got %s with notes %q", d.Format, d.Notes)
	}
	wantNote(t, demandOf(t, strings.ReplaceAll(page(rows[:200]), "\n", ""), ReadOptions{}).Notes, "200 of 330 rows")
}

func lengthsOf(trace *Trace) (lengths []Lengths) {
	for _, r := range trace.Requests {
		lengths = append(lengths, Lengths{r.InputTokens, r.OutputTokens})
	}
	return lengths
}

func TestWholePromptCountsWhereverItsUsageIs(t *testing.T) {
	const cached = `"usage":{"input_tokens":3,"cache_creation_input_tokens":97,"cache_read_input_tokens":900,"cache_creation":{"ephemeral_5m_input_tokens":97},"output_tokens":%d}`
	answer := func(output int) string {
		return fmt.Sprintf(`{"type":"assistant","message":{"id":"a",`+cached+"}}\n", output)
	}
	for name, content := range map[string]string{
		"Anthropic":        fmt.Sprintf("{"+cached+"}", 9),
		"all of it cached": "Input Tokens,Cache Read Tokens,Output Tokens\n0,1000,9",
		"OpenAI":           `{"usage":{"prompt_tokens":1000,"prompt_tokens_details":{"cached_tokens":900},"completion_tokens":9}}`,
		"Responses":        `{"usage":{"input_tokens":1000,"input_tokens_details":{"cached_tokens":900},"output_tokens":9}}`,
		"LiteLLM":          `{"usage":{"prompt_tokens":1000,"cache_read_input_tokens":900,"completion_tokens":9}}`,
		"Bedrock":          `{"usage":{"inputTokens":100,"cacheReadInputTokens":900,"outputTokens":9}}`,
		"llama.cpp":        `{"timings":{"cache_n":900,"prompt_n":100,"predicted_n":9}}`,
		"transcript":       `{"type":"user","message":{"content":"hi"}}` + "\n" + answer(1) + `{"type":"user","toolUseResult":{"usage":{"input_tokens":5}}}` + "\n" + answer(9),
		"batch output": `{"custom_id":"a","response":null,"error":{"code":"x"}}` + "\n" +
			`{"custom_id":"b","response":{"status_code":200,"body":{"created":1710925200,"usage":{"prompt_tokens":1000,"completion_tokens":9}}}}`,
		"Anthropic's batch": `{"custom_id":"a","result":{"type":"expired"}}` + "\n" + fmt.Sprintf(`{"custom_id":"b","result":{"type":"succeeded","message":{`+cached+"}}}", 9),
	} {
		t.Run(name, func(t *testing.T) {
			if got := lengthsOf(traceOf(t, content)); !slices.Equal(got, []Lengths{{1000, 9}}) {
				t.Errorf("got %v", got)
			}
		})
	}
	late := strings.Repeat(`{"input_tokens":1,"output_tokens":1}`+"\n", 1200) + `{"input_tokens":1,"cache_read_input_tokens":7,"output_tokens":1}`
	if got := lengthsOf(traceOf(t, late))[1200]; got.Input != 8 {
		t.Errorf("a key that came late gave %v", got)
	}
}

func TestBodyGoesToItsOwnRouteWithItsSystemPrompt(t *testing.T) {
	const hello = `"messages":[{"role":"user","content":"Hello"}]`
	rules := strings.Repeat("rule ", 800)
	for name, c := range map[string]struct{ record, path, system string }{
		"Responses":         {`{"instructions":"RULES","input":"Hello","max_output_tokens":9}`, ResponsesPath, "instructions"},
		"Responses' items":  {`{"input":[{"role":"system","content":"RULES"}],"max_output_tokens":9}`, ResponsesPath, "input.0.content"},
		"Responses' batch":  {`{"url":"/v1/responses","body":{"input":"RULES","max_output_tokens":9}}`, ResponsesPath, "input"},
		"Messages":          {`{"system":[{"type":"text","text":"RULES"}],` + hello + `,"max_tokens":9}`, MessagesPath, "system.0.text"},
		"Anthropic's batch": {`{"custom_id":"a","params":{"system":"RULES",` + hello + `,"max_tokens":9}}`, MessagesPath, "system"},
		"Azure's batch":     {`{"url":"/chat/completions","body":{"messages":[{"role":"system","content":"RULES"}],"max_tokens":9}}`, ChatPath, "messages.0.content"},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewPrompts(TraceMix(traceOf(t, strings.ReplaceAll(c.record, "RULES", rules))), "m", 1).Next()
			system := gjson.GetBytes(r.Body, c.system).Str
			if r.Path != c.path || r.InputTokens < 1000 || r.OutputTokens != 9 || !strings.HasSuffix(system, " "+rules) ||
				gjson.GetBytes(r.Body, "stream_options").Exists() != (c.path == ChatPath) {
				t.Errorf("got %d in and %d out to %s: %.200s", r.InputTokens, r.OutputTokens, r.Path, r.Body)
			}
		})
	}
	bare := saved(t, `{"model":"m","input":"Hello"}`)
	_, err := ReadTrace(bare, ReadOptions{})
	wantQuestion(t, err, "--route responses")
	if trace, err := ReadTrace(bare, ReadOptions{Route: "embeddings"}); err != nil || trace.Requests[0].Path != EmbeddingsPath {
		t.Errorf("got %+v and %v", trace, err)
	}
}

func TestShareGPTGivesARequestForEachAnswer(t *testing.T) {
	trace := traceOf(t, `[{"id":"a","conversations":[{"from":"gpt","value":"..."},{"from":"human","value":"Hi \"you\""},{"from":"gpt","value":"12345678"},
		{"from":"human","value":"More"},{"from":"gpt","value":"123456789012"},{"from":"human","value":"Bye"}]},
		{"id":"b","conversations":[]}]`)
	var got []string
	for _, r := range trace.Requests {
		got = append(got, string(r.Body))
	}
	const first = `{"messages":[{"role":"user","content":"Hi \"you\""}`
	if diff := cmp.Diff([]string{first + `],"max_tokens":2}`, first + `,{"role":"assistant","content":"12345678"},{"role":"user","content":"More"}],"max_tokens":3}`}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	wantNote(t, TraceMix(trace).Notes, "1 row left out, as conversations with no answer")
}
