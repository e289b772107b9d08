package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSizePrintsTheSumAndItsHeadroom(t *testing.T) {
	dir := t.TempDir()
	run := func(line string) commandRun { return runLine(t.Context(), t, dir, "size --per-replica 40/min "+line) }
	run("--peak 120/min").want(0, "120/min ÷ 40/min a replica = 3, plus 1 spare = 4 replicas", "entry 1")
	run("--peak 2/s --json").want(0, `"replicas": 4`, `"peak_per_s": 2`)
	run("--peak 2/s --availability 90% --cost 2.5 --dry-run").want(0, "3 of 4 are up 94.8%", "7300.00 a month", "Not recorded")
	run("--peak 2/s --zones 2 --growth 0.2").want(0, "grown by 20%", "= 8 replicas", "at most 4 in each of 2 zones")

	file := filepath.Join(t.TempDir(), "demand.csv")
	if err := os.WriteFile(file, []byte("Datum;Last\r\n01/02/2024 09:00;60\r\n01/02/2024 09:05;90,5\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	run("--demand "+file).want(2, "line 2", "--date-order")
	run("--demand "+file+" --date-order dmy --values per-minute").want(0, "90.5/min", "2024-02-01 09:05", "too coarse", "too little to say")
}

func TestSizeRefusesBadInputWithTheFix(t *testing.T) {
	for line, fix := range map[string]string{
		"":                                     "--peak 120/min",
		"--peak 120":                           "no unit",
		"--peak 2/s":                           "muster measure",
		"--peak 2/s --demand a.csv":            "keep one",
		"--peak 2/s --spare -1":                "--spare",
		"--peak 2/s --zones 1":                 "--zones 2",
		"--peak 2/s --growth 20":               "like 20%",
		"--peak 2/s --availability 120%":       "up to 100%",
		"--peak 2/s --cost NaN":                "--cost",
		"--peak 2/s --use-replay":              "--demand",
		"--peak 1e12/s --per-replica 1/h":      "check the units",
		"--peak-concurrent 50":                 "--concurrency",
		"--demand nowhere.csv":                 "does not exist",
		"--demand a.csv --window 0s":           "above zero",
		"--demand a.csv --time-unit fortnight": "one of s, ms",
		"--history 7d --per-replica 1/s":       "no history",
	} {
		runLine(t.Context(), t, t.TempDir(), "size "+line).want(2, fix)
	}
}
