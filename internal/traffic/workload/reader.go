package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/traffic/table"
)

// A reader gives one pass over a table its meaning.
type reader struct {
	*table.Table
	ctx    context.Context // ends the pass
	opt    ReadOptions
	cells  *table.Cells
	format format

	// The columns, each -1 if the file lacks it. date is set only beside a
	// column that holds the time of day.
	time, date, input, output, blocks, path, method, status int
	// Among the first seen columns, cached are those of prompt tokens that input leaves
	// out, and reused those of tokens that were read from a cache.
	cached, reused []int
	seen           int
	// clock is the key of a body's time.
	clock string
	// unit is that of times that are plain numbers, else zero.
	unit time.Duration
	// unitByFormat says that nothing but the format tells the unit.
	unitByFormat bool
	// blockTokens is the length of the blocks that hash_ids names.
	blockTokens int

	rows, timed      int
	earliest, latest time.Duration
	routes           routes
	// answer is the id of a transcript's latest answer, and amend sees its further lines.
	answer string
	amend  func(table.Row)
}

// readAgain ends a pass whose first cells were read in a way that later ones
// disproved. It says what would have made one pass enough.
type readAgain string

func (fix readAgain) Error() string {
	return "its first rows were ambiguous, and a pipe cannot be read twice; " + string(fix)
}

// errEnough ends a pass that has all it needs.
var errEnough = errors.New("enough rows")

// readFile runs read over a file. Whatever is wrong with the file is bad input.
func readFile[T any](ctx context.Context, path string, opt ReadOptions, read func(*reader) (T, error)) (result T, err error) {
	if err := opt.check(); err != nil {
		return result, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return result, invalid.Errorf("%s does not exist; check the path", path)
	} else if err != nil {
		return result, invalid.Errorf("%w", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return result, invalid.Errorf("%s is a folder; name one file in it, or join several with cat", path)
	}
	result, err = readPasses(ctx, file, opt, read)
	if err != nil && ctx.Err() == nil {
		err = invalid.Errorf("%s: %w", path, err)
	}
	return result, err
}

// readPasses reads once, and again for each choice of spelling that a late row settles.
func readPasses[T any](ctx context.Context, file io.ReadSeeker, opt ReadOptions, read func(*reader) (T, error)) (none T, _ error) {
	spelling := opt.spelling()
	for {
		t, err := table.Open(file, opt.isName, isLogLine)
		if err != nil {
			return none, err
		}
		r := &reader{Table: t, ctx: ctx, opt: opt, cells: t.Cells(spelling), path: -1}
		if len(t.Sample) == 0 {
			if err := r.each(func(table.Row) error { return nil }); err != nil {
				return none, err
			}
			return none, r.noRows()
		}
		if err := r.recognise(); err != nil {
			return none, err
		}
		result, err := read(r)
		if _, again := errors.AsType[readAgain](err); !again {
			return result, err
		}
		if _, noSeek := file.Seek(0, io.SeekStart); noSeek != nil {
			return none, err
		}
		spelling = r.cells.Spelling
	}
}

func (r *reader) noRows() error {
	return errors.New(strings.Join(append([]string{"it has no rows to read"}, r.Notes.List()...), "; "))
}

// badRow is a row's own fault, which --skip-bad-rows passes over.
type badRow struct{ error }

// leaveOut says why a sound row is not read. It must come from a fixed list.
type leaveOut string

func (why leaveOut) Error() string { return string(why) }

// badCell names a cell and what is wrong with it, which starts with a verb.
func (r *reader) badCell(row table.Row, column int, cause error) error {
	if row.Cell(column) == "" {
		return badRow{fmt.Errorf("it has nothing under %s", r.name(column))}
	}
	return badRow{fmt.Errorf("%s under %s %w", table.Quote(row.Cell(column)), r.name(column), cause)}
}

func (r *reader) name(column int) string { return table.Quote(r.Columns[column]) }

// each visits every row that counts, and then makes sure that none was read by a guess.
func (r *reader) each(visit func(table.Row) error) error {
	for ; ; r.rows++ {
		if r.rows%4096 == 0 && r.ctx.Err() != nil {
			return r.ctx.Err()
		}
		row, err := r.Next()
		switch {
		case err != nil:
		case r.rows >= table.MaxRows:
			err = fmt.Errorf("it has more than the limit of %d rows; keep the busiest weeks", table.MaxRows)
		case row.Bad != nil:
			err = badRow{row.Bad}
		default:
			if err = r.sift(row); err == nil {
				err = visit(row)
			}
		}
		if flag := r.cells.Wrong(); flag != "" {
			return readAgain("give " + flag)
		}
		if err == nil {
			continue
		}
		why, isLeftOut := errors.AsType[leaveOut](err)
		_, isBad := errors.AsType[badRow](err)
		switch {
		case isLeftOut:
			r.Notes.LeaveOut(row.Line, string(why))
		case isBad && r.opt.SkipBadRows:
			r.Notes.LeaveOut(row.Line, "bad rows")
		case isBad:
			return fmt.Errorf("line %d: %w; mend the row, or leave such rows out with --skip-bad-rows", row.Line, err)
		case errors.Is(err, io.EOF), errors.Is(err, errEnough):
			return r.endPass()
		default:
			return err
		}
	}
}

func (r *reader) endPass() error {
	if r.cells.MixedHour(r.earliest, r.latest) {
		r.cells.ShareHour = true
		return readAgain("save it as a file")
	}
	if r.cells.ShareHour {
		r.Notes.Add("the rows' order does not tell apart the two hours at the end of summer time, so each got every other row")
	}
	if r.Total > r.rows {
		r.Notes.Add("its pages hold %d of %d rows; join the other pages to it with cat", r.rows, r.Total)
	}
	return r.cells.Doubt()
}

// tokens reads a count of tokens; a column that the file lacks gives zero.
func (r *reader) tokens(row table.Row, column int) (int, error) {
	if column < 0 {
		return 0, nil
	}
	value, err := r.cells.Number(row.Line, row.Cell(column), true)
	if err != nil || value < 0 || value > MaxTokens || math.Abs(value-math.Round(value)) > 1e-6 {
		return 0, r.badCell(row, column, errors.New("is not a count of tokens"))
	}
	return int(math.Round(value)), nil
}

// numbers returns the numbers in a column's first cells, if they outnumber its
// other text. It leaves what the pass knows of the spelling as it is.
func (r *reader) numbers(rows []table.Row, column int) (values []float64) {
	cells, others := r.Cells(r.cells.Spelling), 0
	for _, row := range rows {
		number, _, _ := cutUnit(row.Cell(column))
		if value, err := cells.Number(row.Line, number, false); err == nil {
			values = append(values, value)
		} else if !table.IsMissing(row.Cell(column)) {
			others++
		}
	}
	if len(values) <= others {
		return nil
	}
	return values
}

func (r *reader) isNumeric(column int) bool { return r.numbers(r.Sample, column) != nil }
