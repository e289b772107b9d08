package workload

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/tidwall/gjson"
)

// ReadTrace reads requests from the Azure, BurstGPT, Mooncake and Bailian
// formats, a Recorder's file, any CSV or JSON Lines with token counts, or JSON
// Lines of request bodies. Requests that failed are left out, with a note.
func ReadTrace(path string, opt ReadOptions) (*Trace, error) {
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
	requestOf, err := r.requestReader()
	if err != nil {
		return nil, err
	}
	t := &Trace{Name: name, Format: r.table.format, BlockTokens: r.blockTokens, Timed: r.time >= 0}
	size := 0
	err = r.each(func(row row) error {
		var at time.Duration
		if t.Timed {
			if at, err = r.timeOf(row); err != nil || (only != nil && (at < only.from || at >= only.to)) {
				return err
			}
		}
		request, err := requestOf(row)
		switch failed := err == nil && r.failed(request); {
		case only != nil && (failed || err != nil):
			request = Request{}
		case err != nil:
			return err
		case failed:
			r.notes.at(row.line, "left out, as requests that failed")
			return nil
		}
		request.At = at
		t.Requests = append(t.Requests, request)
		if size += requestBytes + 8*len(request.Blocks) + len(request.Body); size > MaxTraceBytes {
			r.notes.add("only the first %d requests were read, up to line %d: a trace is held to %d MiB", len(t.Requests), row.line, MaxTraceBytes>>20)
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
	t.arrange(r.notes)
	t.Notes = r.notes.list()
	return t, nil
}

// requestReader chooses between token counts and bodies.
func (r *reader) requestReader() (func(row) (Request, error), error) {
	read := r.countedRequest
	switch {
	case r.input < 0 && r.sample[0].json != "" && isBody(r.sample[0].json):
		r.table.format, read = formatBodies, r.bodyRequest
	case r.input < 0:
		return nil, fmt.Errorf("it has no token counts or request bodies; name the columns with --input-column and --output-column, from %s", listColumns(r.table.columns))
	case r.output < 0:
		r.notes.add("it has no column of output tokens, which suits embeddings only; --output-column names one")
	}
	if r.time >= 0 && r.findTimeUnit(false) != nil {
		// The lengths are still good, and they are what a measurement needs.
		r.notes.add("its times were not read, since they could be seconds or milliseconds; --time-unit says which")
		r.time = -1
	}
	if r.date < 0 && lacksDate(r.sample[0].cell(r.time)) {
		r.notes.add("its times were not read, since they have no date")
		r.time = -1
	}
	return read, nil
}

func (r *reader) countedRequest(row row) (request Request, err error) {
	if request.InputTokens, err = r.tokens(row, r.input); err != nil {
		return request, err
	}
	if request.OutputTokens, err = r.tokens(row, r.output); err != nil {
		return request, err
	}
	cell := row.cell(r.blocks)
	if cell == "" || r.blockTokens == 0 {
		return request, nil
	}
	if cell[0] != '[' || !validJSON(cell) {
		return request, r.badCell(row, r.blocks, errors.New("is not a list of block ids"))
	}
	gjson.Parse(cell).ForEach(func(_, id gjson.Result) bool {
		request.Blocks = append(request.Blocks, blockID(id))
		return true
	})
	return request, nil
}

// blockID keeps a small number as it is, and hashes any other name.
func blockID(id gjson.Result) uint64 {
	text := cellText(id)
	if value, ok := plainDigits(text); ok {
		return uint64(value)
	}
	if value := id.Float(); value >= 0 && value < 1<<53 && value == math.Trunc(value) && id.Type == gjson.Number {
		return uint64(value)
	}
	hash := fnv.New64a()
	hash.Write([]byte(text))
	return hash.Sum64()
}

// failed reports whether a request's lengths are the mark of a failure.
func (r *reader) failed(request Request) bool {
	return request.Body == nil && (request.InputTokens == 0 || (r.table.format == formatBurstGPT && request.OutputTokens == 0))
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
