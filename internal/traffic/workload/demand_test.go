package workload

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"muster/internal/base/invalid"
	"muster/internal/traffic/table"
)

func saved(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func demandOf(t *testing.T, content string, opt ReadOptions) *Demand {
	t.Helper()
	d, err := ReadDemand(t.Context(), saved(t, content), opt)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func wantPeak(t *testing.T, d *Demand, window time.Duration, want float64) {
	t.Helper()
	if got := d.Peak(window).Rate; math.Abs(got-want) > 1e-7*want {
		t.Errorf("peak over %s is %v, want %v (notes: %q)", window, got, want, d.Notes)
	}
}

func wantNote(t *testing.T, notes []string, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(notes, "\n"), part) {
		t.Errorf("notes %q do not say %q", notes, part)
	}
}

var morning = time.Date(2024, 3, 20, 9, 0, 0, 0, time.UTC)

// burstLog is five minutes at 1/s, with 30 more requests in the ten seconds from 9:02.
func burstLog(header string, row func(at time.Time) string) string {
	lines := []string{header}
	for second := range 300 {
		repeats := 1
		if second >= 120 && second < 130 {
			repeats = 4
		}
		for i := range repeats {
			lines = append(lines, row(morning.Add(time.Duration(second)*time.Second+time.Duration(i)*250*time.Millisecond)))
		}
	}
	return strings.TrimPrefix(strings.Join(lines, "\n"), "\n") + "\n"
}

func laidOut(layout, rest string) func(time.Time) string {
	return func(at time.Time) string { return at.Format(layout) + rest }
}

func printed(format string, number func(time.Time) float64) func(time.Time) string {
	return func(at time.Time) string { return fmt.Sprintf(format, number(at)) }
}

func epoch(at time.Time) float64       { return float64(at.UnixMilli()) / 1000 }
func epochMillis(at time.Time) float64 { return float64(at.UnixMilli()) }
func seconds(at time.Time) float64     { return at.Sub(morning).Seconds() }
func millis(at time.Time) float64      { return 1000 * seconds(at) }

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func inUTF16(text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	encoded, _ := unicode.UTF16(order, bom).NewEncoder().String(text)
	return encoded
}

func reversedRows(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	slices.Reverse(lines[1:])
	return strings.Join(lines, "\n")
}

// requestFiles is burstLog in every form that must give the same result.
func requestFiles() map[string]string {
	azure := burstLog("TIMESTAMP,ContextTokens,GeneratedTokens", laidOut("2006-01-02 15:04:05.0000000", ",1200,30"))
	mooncake := burstLog("", printed(`{"timestamp": %.0f, "input_length": 600, "output_length": 30, "hash_ids": [0, 1]}`, millis))
	dated := func(layout string) string { return burstLog("time;note", laidOut(layout, ";x")) }
	return map[string]string{
		"azure":    azure,
		"mooncake": mooncake,
		"burstgpt": burstLog("Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type", printed("%g,GPT-4,10,5,15,API log", seconds)),
		"bailian": burstLog("", printed(`{"chat_id":1,"parent_chat_id":-1,"timestamp":%g,"input_length":40,"output_length":3,"hash_ids":[0,1,2]}`,
			seconds)),
		"nginx": burstLog("", laidOut("[02/Jan/2006:15:04:05 -0700]", ` "POST /v1/chat/completions HTTP/1.1" 200 5 "-" "a, b; c"`)),
		"haproxy": burstLog("Mar 20 08:59:00 lb haproxy[14]: Proxy llm started.", func(at time.Time) string {
			return "Mar 20 09:00:00 lb haproxy[14]: 10.0.0.2:3331 [" + at.Format("02/Jan/2006:15:04:05.000") +
				`] llm llm/a 1/0/3/6/9 200 275 - - ---- 1/1/1/1/0 0/0 "POST https://llm.example/v1/completions HTTP/2.0"`
		}),
		"nginx as JSON": burstLog("", func(at time.Time) string {
			return `{"time_iso8601":"` + at.Format(time.RFC3339) + `","status":200,"request_time":0.25,"request":"POST /v1/completions"}`
		}),
		"Kibana":       burstLog(`"@timestamp","url.path"`, laidOut(`"Jan 2, 2006 @ 15:04:05.000"`, ",/v1/chat/completions")),
		"nested usage": burstLog("", printed(`{"created":%.3f,"usage":{"prompt_tokens":5,"completion_tokens":2}}`, epoch)),
		"JSON array":   "[\n" + strings.ReplaceAll(strings.TrimSpace(mooncake), "\n", ",\n") + "\n]",

		"CRLF":                strings.ReplaceAll(azure, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(azure, "\n", "\r"),
		"BOM":                 "\ufeff" + azure,
		"UTF-16":              inUTF16(azure, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":            inUTF16(mooncake, unicode.BigEndian, unicode.UseBOM),
		"gzip":                gzipped(azure),
		"tabs":                strings.ReplaceAll(azure, ",", "\t"),
		"decimal commas":      strings.NewReplacer(",", ";", ".", ",", "1200", "1.200").Replace(azure),
		"title and total":     "sep=,\nRequests by time\nExported,2024-03-21\n\n" + azure + ",,\nTotal,1,2\n",
		"lower case":          strings.ToLower(azure),
		"unsorted":            reversedRows(azure),
		"joined files":        strings.Replace(azure, "\n2024-03-20 09:03", "\n\ufeffTIMESTAMP,ContextTokens,GeneratedTokens\n2024-03-20 09:03", 1),
		"quoted line ends":    burstLog("prompt,time", func(at time.Time) string { return "\"a, \"\"b\"\"\nc\"," + at.Format(time.RFC3339Nano) }),
		"no header":           burstLog("", laidOut(time.RFC3339Nano, "")),
		"unknown names":       burstLog("Zeitpunkt;Modell", laidOut("02.01.2006 15:04:05,000", ";klein")),
		"date beside time":    burstLog("Date,Time", laidOut("2006-01-02,15:04:05.000", "")),
		"unit in a row":       burstLog("time,model\n(ms),", printed("%.0f,a", millis)),
		"epoch":               burstLog("ts", printed("%.3f", epoch)),
		"epoch milliseconds":  burstLog("ts", printed("%.0f", epochMillis)),
		"epoch nanoseconds":   burstLog("ts", printed("%.0f000000", epochMillis)),
		"day first":           dated("02/01/2006 15:04:05.000"),
		"month first, AM":     dated("1/2/06 3:04:05.000 PM"),
		"month name":          dated("Mon, 02 Jan 2006 15:04:05.000 GMT"),
		"Go's own time stamp": dated("2006-01-02 15:04:05.999 -0700 MST"),
		"mixed offsets": burstLog("time", func(at time.Time) string {
			return at.In(time.FixedZone("", (at.Second()%5-2)*5400)).Format(time.RFC3339Nano)
		}),
	}
}

func TestEveryFormOfARequestLogGivesTheSamePeaks(t *testing.T) {
	for name, content := range requestFiles() {
		t.Run(name, func(t *testing.T) {
			d := demandOf(t, content, ReadOptions{})
			wantPeak(t, d, 10*time.Second, 4)
			wantPeak(t, d, time.Minute, 1.5)
			if d.Rows != 330 || d.IsSeries() || (!d.Start.IsZero() && !d.Start.Equal(morning)) {
				t.Errorf("got %d rows from %s, series %t; want 330 requests from %s", d.Rows, d.Start, d.IsSeries(), morning)
			}
		})
	}
}

// seriesFile is the rates 2, 2.5, 20.5 and 3 a second, a minute apart.
func seriesFile(header string, row func(at time.Time, rate float64) string) string {
	for i, rate := range []float64{2, 2.5, 20.5, 3} {
		header += "\n" + row(morning.Add(time.Duration(i)*time.Minute), rate)
	}
	return header + "\n"
}

func seriesFiles() map[string]string {
	scaledBy := func(format string, scale float64) func(time.Time, float64) string {
		return func(at time.Time, rate float64) string {
			return at.Format(time.DateTime) + fmt.Sprintf(format, rate*scale)
		}
	}
	matrix := func(series ...string) string {
		return `{"status":"success","data":{"resultType":"matrix","result":[` + strings.Join(series, ",") + `]}}`
	}
	counter := func(start int) string {
		return fmt.Sprintf(`{"metric":{"__name__":"vllm:request_success_total"},"values":[[1710925200,"%d"],[1710925260,"%d"],[1710925320,"%d"],[1710925380,"%d"],[1710925440,"%d"]]}`,
			start, start+60, start+135, start+750, start+840)
	}
	return map[string]string{
		"rate":              seriesFile("t_seconds,rate", func(at time.Time, rate float64) string { return fmt.Sprintf("%g,%g", seconds(at), rate) }),
		"count":             seriesFile("time,requests", scaledBy(",%g", 60)),
		"per minute":        seriesFile("time,Requests/min", scaledBy(",%g", 60)),
		"per hour":          seriesFile("time,requests per hour", scaledBy(",%g", 3600)),
		"decimal commas":    strings.ReplaceAll(seriesFile("time;qps", scaledBy(";%.2f", 1)), ".", ","),
		"grouped thousands": strings.Replace(seriesFile("time,count", scaledBy(",%g", 60)), "1230", `"1,230"`, 1),
		"unsorted":          reversedRows(seriesFile("time,rps", scaledBy(",%g", 1))),
		"grafana":           seriesFile(`"Time","sum(rate(http_requests_total{job=""a""}[5m]))"`, scaledBy(",%g", 1)),
		"grafana, units":    strings.Replace(seriesFile("Time,chat", scaledBy(",%g req/m", 60)), "1230 ", "1.23K ", 1),
		"one row a replica": seriesFile("time,pod,rps", func(at time.Time, rate float64) string {
			return scaledBy(",a,%g\n", 0.25)(at, rate) + scaledBy(",b,%g", 0.75)(at, rate)
		}),
		"prometheus, pasted":  "```json\n" + matrix(counter(0), counter(50)) + "\n```\n",
		"prometheus counters": matrix(counter(0), counter(9000)),
	}
}

func TestEveryFormOfASeriesGivesTheSamePeaks(t *testing.T) {
	for name, content := range seriesFiles() {
		t.Run(name, func(t *testing.T) {
			d := demandOf(t, content, ReadOptions{})
			wantPeak(t, d, time.Minute, 20.5)
			wantPeak(t, d, 90*time.Second, (20.5*60+3*30)/90)
			if got := d.Peak(time.Second).Window; got != time.Minute || d.Rows != 4 || math.Abs(d.Mean()-7) > 1e-9 {
				t.Errorf("got %d rows with a mean of %v and a finest window of %s; want 4, 7 and 1m", d.Rows, d.Mean(), got)
			}
		})
	}
}

func TestAmbiguousFileNamesTheFlagThatSettlesIt(t *testing.T) {
	for name, c := range map[string]struct {
		content, flag string
		opt           ReadOptions
		peak          float64
	}{
		"day or month":    {"date,count\n01/02/2024,86400\n01/03/2024,0\n", "--date-order", ReadOptions{DateOrder: "mdy"}, 1},
		"seconds or less": {"time\n0\n400\n1000\n1500\n", "--time-unit", ReadOptions{TimeUnit: "ms"}, 2},
		"excel":           {"time,rps\n45371.375,1\n45371.3756944444,3\n", "--time-unit excel", ReadOptions{TimeUnit: "excel"}, 3},
		"decimal mark":    {"t_s;rate\n0;1.250\n60;2.500\n", "--decimal", ReadOptions{Decimal: "comma"}, 2500},
		"which value":     {"t_s,rps a,rps b\n0,1,2\n60,3,4\n", "--value-column", ReadOptions{ValueColumns: []string{"RPS A"}}, 3},
		"summed values":   {"t_s,rps a,rps b\n0,1,2\n60,3,4\n", "--value-column all", ReadOptions{ValueColumns: []string{"all"}}, 7},
		"rate per what":   {"time,rate\n1710925200,60\n1710925260,120\n", "--values", ReadOptions{Values: "per-minute"}, 2},
		"any name":        {"Time,A-series\n1710925200,1.5\n1710925260,2.5\n", "--values", ReadOptions{Values: "per-second"}, 2.5},
		"fractions":       {"time\n0.5\n0.9\n1.5\n2\n", "--time-unit", ReadOptions{TimeUnit: "s"}, 2},
		"a query's reply": {`{"data":{"resultType":"matrix","result":[{"metric":{},"values":[[1710925200,"2.5"],[1710925260,"2"]]}]}}`, "--values", ReadOptions{Values: "per-second"}, 2.5},
		"rate or count":   {"t_s,load\n0,60\n60,120\n", "--values", ReadOptions{Values: "count"}, 2},
		"which time":      {"a,b,rps\n1710925200,1710925201,1\n1710925260,1710925261,2\n", "--time-column", ReadOptions{TimeColumn: "2"}, 2},
		"zone by name":    {"time,rps\n2024-03-20 09:00 CET,1\n2024-03-20 09:01 CET,2\n", "--time-zone", ReadOptions{TimeZone: "UTC"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ReadDemand(t.Context(), saved(t, c.content), ReadOptions{})
			if !invalid.Is(err) || !strings.Contains(err.Error(), c.flag) {
				t.Errorf("got %v; want bad input that names %s", err, c.flag)
			}
			wantPeak(t, demandOf(t, c.content, c.opt), time.Minute, c.peak)
		})
	}
}

func TestLateRowSettlesWhatEarlyRowsLeftOpen(t *testing.T) {
	var dates, decimals strings.Builder
	for hour := range 24 * 14 {
		for minute := 0; minute < 60; minute += 10 {
			at := time.Date(2024, 3, 1, hour, minute, 0, 0, time.UTC)
			fmt.Fprintf(&dates, "%s,1\n", at.Format("01/02/2006 15:04"))
			fmt.Fprintf(&decimals, "%d;1,250\n", at.Unix())
		}
	}
	if d := demandOf(t, "time,rps\n"+dates.String(), ReadOptions{}); d.Duration != 14*day || len(d.Gaps) != 0 {
		t.Errorf("the 13th shows that months lead, yet got %s with %d gaps", d.Duration, len(d.Gaps))
	}
	wantPeak(t, demandOf(t, "time;rps\n"+decimals.String()+"1710460800;0,5\n", ReadOptions{}), time.Minute, 1.25)
}

func TestBadRowIsReportedWithItsLine(t *testing.T) {
	const content = "t_s,rate\n0,1\n\n60,lots\n120,3\n180,-2\n240,1,5\n"
	_, err := ReadDemand(t.Context(), saved(t, content), ReadOptions{})
	if !invalid.Is(err) || !strings.Contains(err.Error(), `line 4: "lots" under "rate"`) || !strings.Contains(err.Error(), "--skip-bad-rows") {
		t.Errorf("got %v", err)
	}
	d := demandOf(t, content, ReadOptions{SkipBadRows: true})
	wantPeak(t, d, time.Minute, 3)
	wantNote(t, d.Notes, "bad rows: lines 4, 6, 7")
}

func TestFileThatCannotBeUsedSaysWhy(t *testing.T) {
	azure := requestFiles()["azure"]
	for cause, content := range map[string]string{
		"it is empty":                "\n\n",
		"no rows":                    "time,rate\n",
		"Excel workbook":             "PK\x03\x04\x14\x00",
		"not a text file":            "\x7fELF\x02\x01\x01\x00",
		"cut short":                  gzipped(azure)[:400],
		"line 2: it is longer":       "time\n" + strings.Repeat("1", table.MaxLineBytes+1),
		"line 3: a quote opens":      "time,note\n1710925200,a\n1710925201,\"b\n1710925202,c\n",
		"the limit is 800d":          "time\n2024-01-01T00:00:00Z\n1999-01-01T00:00:00Z\n",
		"no column of times":         "input_tokens,output_tokens\n5,5\n",
		"same time":                  "time\n1710925200\n1710925200\n",
		"instant query":              `{"status":"success","data":{"resultType":"vector","result":[]}}`,
		"an error from Prometheus":   `{"status":"error","errorType":"bad_data","error":"parse error"}`,
		"never closes":               `[{"time":1710925200},{"time":1710925201}`,
		`line 3: "soon" under`:       "[\n{\"time\":1710925200},\n{\"time\":\"soon\"},\n{\"time\":1710925201}]",
		"line 1: \"{\\\"a\\\":[[[[[": `{"a":` + strings.Repeat("[", 1<<16) + "\n",
	} {
		if _, err := ReadDemand(t.Context(), saved(t, content), ReadOptions{}); !invalid.Is(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %.200v; want bad input that says %q", err, cause)
		}
	}
}

func TestGapIsUnknownNotZero(t *testing.T) {
	for name, content := range map[string]string{
		"absent rows":  "t_s,rate\n0,4\n60,4\n120,4\n300,4\n360,4\n",
		"empty values": "t_s,rate\n0,4\n60,4\n120,4\n180,\n240,NaN\n300,4\n360,4\n",
	} {
		d := demandOf(t, content, ReadOptions{})
		wantPeak(t, d, 5*time.Minute, 4)
		_, rates := d.Curve(time.Minute)
		if !slices.Equal(d.Gaps, []Gap{{3 * time.Minute, 5 * time.Minute}}) || d.Mean() != 4 || !math.IsNaN(rates[3]) || rates[5] != 4 {
			t.Errorf("%s: gaps %v, mean %v, curve %v", name, d.Gaps, d.Mean(), rates)
		}
	}
}

func TestCounterResetIsUnknown(t *testing.T) {
	d := demandOf(t, "t_s,n\n0,1000\n60,1060\n120,5\n180,125\n", ReadOptions{Values: "counter"})
	wantPeak(t, d, time.Minute, 2)
	if len(d.Gaps) != 1 || d.Mean() != 1.5 {
		t.Errorf("gaps %v, mean %v; want the reset left out", d.Gaps, d.Mean())
	}
}

func TestSilenceAmidSteadyTrafficIsAGap(t *testing.T) {
	content := "t_s\n"
	for second := range 100 {
		content += fmt.Sprintf("%d\n%d\n", second, 3600+second)
	}
	if d := demandOf(t, content, ReadOptions{}); len(d.Gaps) != 1 || math.Abs(d.Mean()-1) > 0.02 {
		t.Errorf("gaps %v, mean %v; want one gap and 1/s", d.Gaps, d.Mean())
	}
	if d := demandOf(t, content, ReadOptions{MaxGap: 2 * time.Hour}); len(d.Gaps) != 0 || d.Mean() > 0.06 {
		t.Errorf("with --max-gap: gaps %v, mean %v; want the silence to count", d.Gaps, d.Mean())
	}
}

func TestEvenArrivalsGiveTheirExactRate(t *testing.T) {
	content := "time\n"
	for i := range 600 {
		content += fmt.Sprintf("%.1f\n", 1710925200+float64(i)/10)
	}
	d := demandOf(t, content, ReadOptions{})
	for _, window := range []time.Duration{time.Second, time.Minute, time.Hour} {
		wantPeak(t, d, window, 10)
	}
}

func TestHourThatRepeatsInAutumnIsNotCountedTwice(t *testing.T) {
	for name, from := range map[string]time.Time{
		"Europe/Berlin":    time.Date(2024, 10, 26, 23, 0, 0, 0, time.UTC),
		"America/Chicago":  time.Date(2024, 11, 3, 5, 0, 0, 0, time.UTC),
		"Pacific/Auckland": time.Date(2024, 4, 6, 12, 0, 0, 0, time.UTC),
	} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		for header, rest := range map[string]string{"time\n": "\n", "time,requests\n": ",1\n"} {
			var rows []string
			for i := range 4 * 360 {
				rows = append(rows, from.Add(time.Duration(i)*10*time.Second).In(zone).Format(time.DateTime)+rest)
			}
			asWritten := header + strings.Join(rows, "")
			for _, content := range []string{asWritten, reversedRows(asWritten), header + strings.Join(slices.Sorted(slices.Values(rows)), "")} {
				wantQuestion(t, demandError(t, content), "--time-zone")
				d := demandOf(t, content, ReadOptions{TimeZone: name})
				if wantPeak(t, d, time.Minute, 0.1); len(d.Gaps) > 0 {
					t.Errorf("%s: gaps %v", name, d.Gaps)
				}
			}
		}
	}
}

func TestAccessLogLeavesOutProbesAndSaysSo(t *testing.T) {
	content := requestFiles()["nginx"] + `[20/Mar/2024:09:02:01 +0000] "GET /health?x=1 HTTP/1.1" 200 2` + "\n"
	d := demandOf(t, content, ReadOptions{})
	wantPeak(t, d, 10*time.Second, 4)
	wantNote(t, d.Notes, "line 331")
	if _, err := ReadDemand(t.Context(), saved(t, content), ReadOptions{Path: "/api/"}); err == nil || !strings.Contains(err.Error(), "outside --path") {
		t.Errorf("got %v; want to hear that --path left nothing", err)
	}
}

func TestReadingStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := ReadDemand(ctx, saved(t, requestFiles()["azure"]), ReadOptions{}); !errors.Is(err, context.Canceled) || invalid.Is(err) {
		t.Errorf("got %v", err)
	}
}

func TestSeriesPeakMatchesTryingEveryWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const step = 5
		rates := rapid.SliceOfN(rapid.IntRange(0, 50), 2, 30).Draw(t, "rates")
		window := rapid.IntRange(step, step*len(rates)).Draw(t, "window")
		var samples []Sample
		for i, rate := range rates {
			samples = append(samples, Sample{time.Duration(i) * step * time.Second, float64(rate)})
		}
		most := 0
		for start := range step*len(rates) - window + 1 {
			sum := 0
			for second := start; second < start+window; second++ {
				sum += rates[second/step]
			}
			most = max(most, sum)
		}
		got := NewSeries("", time.Time{}, step*time.Second, samples).Peak(time.Duration(window) * time.Second).Rate
		if want := float64(most) / float64(window); math.Abs(got-want) > 1e-6 {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
