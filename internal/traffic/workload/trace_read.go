package workload

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/table"
)

// ReadTrace reads requests from a file of token counts, request bodies or
// conversations. Requests that failed are left out, with a note.
func ReadTrace(path string, opt ReadOptions) (*Trace, error) {
	// `up` gives these for its demand file.
	if opt.Path, opt.ValueColumns = "", nil; opt.Values != valuesRequests {
		opt.Values = ""
	}
	return readTrace(context.Background(), path, opt, nil)
}

// A stretch picks the requests that arrived in [from, to), on the file's clock.
type stretch struct{ from, to time.Duration }

func readTrace(ctx context.Context, path string, opt ReadOptions, only *stretch) (*Trace, error) {
	return readFile(ctx, path, opt, func(r *reader) (*Trace, error) { return r.trace(filepath.Base(path), only) })
}

// trace reads the requests. Those of a stretch stand for demand, so one that
// failed stays, with the lengths of another.
func (r *reader) trace(name string, only *stretch) (*Trace, error) {
	const requestBytes = 96
	requestsOf, err := r.requestReader(only != nil)
	if err != nil {
		return nil, err
	}
	t := &Trace{Name: name, Format: r.formatName(), BlockTokens: r.blockTokens, Timed: r.time >= 0}
	size := 0
	err = r.each(func(row table.Row) (err error) {
		var at time.Duration
		r.amend = nil
		if t.Timed {
			if at, err = r.timeOf(row); err != nil || (only != nil && (at < only.from || at >= only.to)) {
				return err
			}
		}
		requests, err := requestsOf(row)
		if err != nil && only == nil {
			return err
		} else if err != nil {
			requests = []Request{{}}
		}
		for _, request := range requests {
			request.At = at
			t.Requests = append(t.Requests, request)
			size += requestBytes + 8*len(request.Blocks) + len(request.Body)
			if r.reused != nil {
				size += 8 * (request.InputTokens / cacheBlockTokens)
			}
		}
		if r.format.name == formatTranscript {
			r.amend = func(row table.Row) {
				last := &t.Requests[len(t.Requests)-1]
				output, _ := r.tokens(row, r.output) // zero if it is bad
				last.OutputTokens = max(last.OutputTokens, output)
			}
		}
		if size > MaxTraceBytes {
			r.Notes.Add("the rows after line %d were left out, since a trace is held to %d MiB", row.Line, MaxTraceBytes>>20)
			return errEnough
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !lendLengths(t.Requests) {
		return nil, r.noRows()
	}
	t.arrange(&r.Notes)
	if slices.ContainsFunc(t.Requests, func(r Request) bool { return r.CachedTokens >= cacheBlockTokens }) {
		t.shareCached(&r.Notes)
	}
	t.Notes = r.Notes.List()
	return t, nil
}

// requestReader chooses between token counts, bodies and conversations. isDemand
// says that the file has been read as single requests before.
func (r *reader) requestReader(isDemand bool) (func(table.Row) ([]Request, error), error) {
	if r.time >= 0 {
		r.clock, _, _ = strings.Cut(r.Columns[r.time], ".")
		// The lengths are good without the times, and they are what a measurement needs.
		if r.checkTimes() != nil || (r.format.name == formatBatch && !isDemand) {
			r.time = -1
		}
	}
	switch {
	case r.format.name == formatShareGPT:
		return shareGPTRequests, nil
	case r.format.name == formatBodies:
		return r.bodyRequests, nil
	case r.input < 0:
		return nil, fmt.Errorf("it has no token counts or request bodies; name the columns with --input-column and --output-column, from %s", listColumns(r.Columns))
	case !isDemand && r.format.name == "" && r.opt.Values != valuesRequests && r.mayBeSums():
		return nil, errors.New("its rows come at equal steps or count requests, so their tokens could be sums over many; " +
			"give a file of single requests, or --values requests if it is one")
	}
	if r.output < 0 && !isDemand && r.opt.Route != "embeddings" {
		return nil, fmt.Errorf("it has no column of output tokens; name one with --output-column, from %s, or give --embeddings", listColumns(r.Columns))
	}
	return r.countedRequests, nil
}

func (r *reader) mayBeSums() bool {
	if r.time < 0 {
		return slices.ContainsFunc(r.Columns, func(name string) bool { return measureByName(name).kind == valuesCount && name != "n" })
	}
	step, _ := r.rhythm()
	series, unsure := r.valueColumns()
	return step > 0 && (series != nil || unsure != nil)
}

var errFailed = leaveOut("requests that failed")

func (r *reader) countedRequests(row table.Row) (_ []Request, err error) {
	var request Request
	if r.format.name == formatBatch && row.Cell(r.input) == "" {
		return nil, errFailed
	}
	if request.InputTokens, request.CachedTokens, err = r.promptTokens(row); err != nil {
		return nil, err
	}
	if request.OutputTokens, err = r.tokens(row, r.output); err != nil {
		return nil, err
	}
	switch cell := row.Cell(r.blocks); {
	case request.InputTokens == 0, r.format.name == formatBurstGPT && request.OutputTokens == 0:
		return nil, errFailed
	case cell == "" || r.blockTokens == 0:
	case cell[0] != '[' || !table.ValidJSON(cell):
		return nil, r.badCell(row, r.blocks, errors.New("is not a list of block ids"))
	default:
		gjson.Parse(cell).ForEach(func(_, id gjson.Result) bool {
			request.Blocks = append(request.Blocks, blockID(id))
			return true
		})
	}
	return []Request{request}, nil
}

// blockID keeps a whole number as it is, and hashes any other name.
func blockID(id gjson.Result) uint64 {
	if value := id.Float(); id.Type == gjson.Number && value >= 0 && value < 1<<53 && value == math.Trunc(value) {
		return uint64(value)
	}
	hash := fnv.New64a()
	hash.Write([]byte(id.String()))
	return hash.Sum64()
}

// lendLengths gives each request without lengths those of one that has them.
// It reports whether any has.
func lendLengths(requests []Request) bool {
	lender, lent := -1, slices.ContainsFunc(requests, func(r Request) bool { return r.InputTokens > 0 })
	for i := 0; lent && i < len(requests); i++ {
		if requests[i].InputTokens > 0 {
			continue
		}
		// Lenders take turns, so that a run of refusals gets the usual mix.
		for lender = (lender + 1) % len(requests); requests[lender].InputTokens == 0; {
			lender = (lender + 1) % len(requests)
		}
		requests[i].InputTokens, requests[i].OutputTokens = requests[lender].InputTokens, requests[lender].OutputTokens
	}
	return lent
}
