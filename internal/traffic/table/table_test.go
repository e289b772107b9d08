package table

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func open(t *testing.T, content string) *Table {
	t.Helper()
	// A byte at a time splits every line end and byte order mark.
	table, err := Open(iotest.OneByteReader(strings.NewReader(content)),
		func(name string) bool { return name == "time" || name == "rps" }, func(line string) bool { return strings.Contains(line, "POST") })
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestEveryLayoutGivesTheSameRows(t *testing.T) {
	for name, content := range map[string]string{
		"commas":              "time,rps\n1,2\n3,4",
		"CRLF and a mark":     "\ufefftime,rps\r\n1,2\r\n3,4\r\n",
		"CR":                  "time,rps\r1,2\r3,4\r",
		"semicolons, quoted":  "sep=;\n\"time\";\"rps\"\n\"1\"; 2\n;\n3;\"4\"\n",
		"a title and a total": "time\nExported,2024-03-21\n\ntime,rps\n1,2\n# note\n3,4\nTotal:,6\n",
		"joined":              "time\trps\n1\t2\n\ufefftime\trps\n3\t4\n",
		"JSON Lines":          "{\"time\":1,\"rps\":2}\n\n{\"rps\":\"4\",\"time\":3}\n{\"time\":5,",
		"an array":            `[{"time":1,"rps":2},{"time":3,"rps":4}]`,
		"an array, pasted":    "// export\n```json\n[{\"time\":1,\"rps\":2},\n{\"time\":3,\"rps\":4}]\n```\n",
		"indented objects":    "{\n \"time\": 1,\n \"rps\": 2\n}\n{\n \"time\": 3, \"rps\": 4}",
		"pages":               `{"data":[{"time":1,"rps":2}],"total":2}` + "\n" + `{"data":[],"total":2}` + "\n" + `{"total":2,"data":[{"time":3,"rps":4}]}`,
		"pages, run together": `{"data":[{"time":1,"rps":2}],"total":2}{"data":[{"time":3,"rps":4}],"total":2}`,
	} {
		t.Run(name, func(t *testing.T) {
			table := open(t, content)
			got := [][]string{table.Columns}
			for row, err := table.Next(); !errors.Is(err, io.EOF); row, err = table.Next() {
				if err != nil || row.Bad != nil {
					t.Fatal(err, row.Bad)
				}
				got = append(got, []string{row.Cell(0), row.Cell(1)})
			}
			if diff := cmp.Diff([][]string{{"time", "rps"}, {"1", "2"}, {"3", "4"}}, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestNumberIsReadOrLeftInDoubt(t *testing.T) {
	const doubt, bad = -1, -2
	for _, c := range []struct {
		delimiter, cell string
		whole           bool
		want            float64
	}{
		{";", "1.234,5", false, 1234.5}, {";", "1,234.5", false, 1234.5}, {";", "1 234,5", false, 1234.5}, {";", "1'234", false, 1234},
		{";", "0,125", false, 0.125}, {";", "1.234.567", false, 1234567}, {";", "1,5E+3", false, 1500}, {";", "１２", false, 12},
		{";", "1.234", true, 1234}, {",", "1,234", true, 1234}, {",", "1.234", false, 1.234},
		{";", "1.234", false, doubt}, {"\t", "1.234", false, doubt}, {",", "1,234", false, doubt}, {";", "2.000", true, doubt},
		{";", "1.2.3", false, bad}, {";", "12,34.5", false, bad}, {";", "inf", false, bad}, {";", "0x10", false, bad}, {";", "", false, bad},
	} {
		cells := open(t, "time"+c.delimiter+"rps\n").Cells(Spelling{})
		got, err := cells.Number(2, c.cell, c.whole)
		if err != nil {
			got = bad
		} else if cells.Doubt() != nil {
			got = doubt
		}
		if got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestOnlyAnHourThatSomeCountryRepeatsNeedsAZone(t *testing.T) {
	for cell, want := range map[string]bool{
		"2024-10-27 01:30": true, "2024-10-27 03:59:59": true, "2024-11-03 01:00": true, "2024-04-07 02:30": true,
		"2024-10-27 02:30Z": false, "2024-10-27 09:00": false, "2024-10-20 02:30": false, "2024-03-31 02:30": false, "2024-10-27": false,
	} {
		cells := open(t, "time\n").Cells(Spelling{})
		if _, err := cells.Time(7, cell); err != nil || (cells.MayRepeat == 7) != want {
			t.Errorf("%s: got line %d and %v", cell, cells.MayRepeat, err)
		}
	}
	got := open(t, "time\n").Cells(Spelling{}).ExcelTime(1, 45371.375)
	if want := time.Date(2024, 3, 20, 9, 0, 0, 0, time.UTC); int64(got) != want.UnixNano() {
		t.Errorf("got %s, want %s", time.Unix(0, int64(got)).UTC(), want)
	}
}
