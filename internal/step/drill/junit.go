package drill

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

type junitSuite struct {
	XMLName   xml.Name    `xml:"testsuite"`
	Name      string      `xml:"name,attr"`
	Tests     int         `xml:"tests,attr"`
	Failures  int         `xml:"failures,attr"`
	Skipped   int         `xml:"skipped,attr"`
	Time      string      `xml:"time,attr"`
	Timestamp string      `xml:"timestamp,attr"`
	Cases     []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
}

// WriteJUnit writes one test case for each scenario. A drill that did not pass
// although no scenario failed gets a failing case of its own, so that a
// pipeline which reads only this file agrees with the exit code.
func (r *Report) WriteJUnit(w io.Writer) error {
	class := "muster.drill." + r.Pool
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
	suite := junitSuite{
		Name: class, Failures: len(r.with(Failed)), Skipped: len(r.with(Skipped)),
		Time: seconds(r.Took.Duration()), Timestamp: r.Date.UTC().Format("2006-01-02T15:04:05"),
	}
	for _, s := range r.Scenarios {
		c := junitCase{Name: s.Name, Class: class, Time: seconds(s.Took.Duration()), Output: r.details(s)}
		switch message := (&junitMessage{strings.Join(s.Reasons, "; ")}); s.Status {
		case Failed:
			c.Failure = message
		case Skipped:
			c.Skipped = message
		}
		suite.Cases = append(suite.Cases, c)
	}
	if !r.Passed && suite.Failures == 0 {
		suite.Failures++
		suite.Cases = append(suite.Cases, junitCase{Name: "drill", Class: class, Time: seconds(0), Failure: &junitMessage{r.cause()}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}

func (r *Report) details(s Scenario) string {
	lines, columns := []string{r.Load()}, Columns()
	for i, cell := range s.Row() {
		lines = append(lines, columns[i]+": "+cell)
	}
	for _, p := range s.Problems {
		lines = append(lines, p.String())
	}
	return strings.Join(slices.Concat(lines, s.Notes), "\n")
}
