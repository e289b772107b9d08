package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/config"
)

// A reader gives one pass over a table the meaning of its cells.
type reader struct {
	ctx     context.Context // ends the pass
	table   *table
	opt     ReadOptions
	notes   *notes
	sample  []row
	numbers numberReader
	times   timeReader

	// The columns, each -1 if the file lacks it. date is set only beside a
	// column that holds the time of day.
	time, date, input, output, blocks, path, method int
	// blockTokens is the length of the blocks that hash_ids names.
	blockTokens int

	// The earliest, latest and last times read.
	earliest, latest, previous time.Duration
	timed, stepsBack           int
	// backAnHour is the line at which times with no zone went back an hour.
	backAnHour int
}

// errAgain ends a pass that read cells by a guess which a later cell disproved.
var errAgain = errors.New("read it again")

// errEnough ends a pass that has all it needs.
var errEnough = errors.New("enough rows")

// readFile runs read over a file. Whatever is wrong with the file is bad input.
func readFile[T any](ctx context.Context, path string, opt ReadOptions, read func(*reader) (T, error)) (result T, err error) {
	if err := opt.check(); err != nil {
		return result, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return result, config.Invalid("%s does not exist; check the path", path)
	} else if err != nil {
		return result, config.Invalid("%w", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return result, config.Invalid("%s is a folder; name one file in it, or join several with cat", path)
	}
	result, err = readPasses(ctx, file, opt, read)
	if err != nil && ctx.Err() == nil {
		err = config.Invalid("%s: %w", path, err)
	}
	return result, err
}

// readPasses reads once, and again for each convention that it guessed wrong.
func readPasses[T any](ctx context.Context, file io.ReadSeeker, opt ReadOptions, read func(*reader) (T, error)) (none T, _ error) {
	for {
		r, err := newReader(ctx, file, opt)
		if err != nil {
			return none, err
		}
		result, err := read(r)
		if !errors.Is(err, errAgain) {
			return result, err
		}
		flag := "--decimal " + r.numbers.decimal.value
		if r.numbers.decimal.wrong {
			opt.Decimal = r.numbers.decimal.value
		} else {
			opt.DateOrder, flag = r.times.order.value, "--date-order "+r.times.order.value
		}
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return none, fmt.Errorf("its first rows were ambiguous, and a pipe cannot be read twice; give %s", flag)
		}
	}
}

func newReader(ctx context.Context, file io.Reader, opt ReadOptions) (*reader, error) {
	r := &reader{ctx: ctx, opt: opt, notes: &notes{}, date: -1, path: -1}
	var err error
	if r.table, err = openTable(file, opt, r.notes); err != nil {
		return nil, err
	}
	if r.sample = r.table.sample(); len(r.sample) == 0 {
		if err := r.each(func(row) error { return nil }); err != nil {
			return nil, err
		}
		return nil, r.noRows()
	}
	r.numbers = numberReader{decimal: newConvention(opt.Decimal, decimalPoint), delimiter: r.table.delimiter}
	r.times = timeReader{numbers: &r.numbers, order: newConvention(opt.DateOrder, dayFirst)}
	if opt.TimeZone != "" {
		r.times.zone, _ = time.LoadLocation(opt.TimeZone) // checked with the options
	}
	if err := r.findColumns(); err != nil {
		return nil, err
	}
	r.nameFormat()
	return r, r.findPath()
}

func (r *reader) noRows() error {
	return errors.New(strings.Join(append([]string{"it has no rows to read"}, r.notes.list()...), "; "))
}

// badRow is a row's own fault, which --skip-bad-rows passes over.
type badRow struct{ error }

// badCell names a cell and what is wrong with it, which starts with a verb.
func (r *reader) badCell(row row, column int, cause error) error {
	name := quote(r.table.columns[column])
	if row.cell(column) == "" {
		return badRow{fmt.Errorf("it has nothing under %s", name)}
	}
	return badRow{fmt.Errorf("%s under %s %w", quote(row.cell(column)), name, cause)}
}

// each visits every row, and then makes sure that none was read by a guess.
func (r *reader) each(visit func(row) error) error {
	for n := 0; ; n++ {
		if n%4096 == 0 && r.ctx.Err() != nil {
			return r.ctx.Err()
		}
		row, err := r.table.next()
		switch {
		case err != nil:
		case n >= MaxRows:
			err = fmt.Errorf("it has more than the limit of %d rows; keep the busiest weeks", MaxRows)
		case row.bad != nil:
			err = badRow{row.bad}
		case !r.leftOut(row):
			err = visit(row)
		}
		if r.numbers.decimal.wrong || r.times.order.wrong {
			return errAgain
		}
		if err == nil {
			continue
		}
		_, isBad := errors.AsType[badRow](err)
		switch {
		case isBad && r.opt.SkipBadRows:
			r.notes.at(row.line, "left out, as bad rows")
		case isBad:
			return fmt.Errorf("line %d: %w; mend the row, or leave such rows out with --skip-bad-rows", row.line, err)
		case errors.Is(err, io.EOF), errors.Is(err, errEnough):
			return r.checkGuesses()
		default:
			return err
		}
	}
}

func (r *reader) checkGuesses() error {
	switch {
	case r.numbers.decimal.open():
		return fmt.Errorf("%s, whose mark could part thousands or decimals, and no other cell shows which; give --decimal point or --decimal comma", r.numbers.decimal.doubt)
	case r.times.order.open():
		return fmt.Errorf("%s, which could have the day or the month first, and no other row shows which; give --date-order dmy or --date-order mdy", r.times.order.doubt)
	}
	if r.backAnHour > 0 && r.stepsBack*100 < r.timed {
		r.notes.add("the time goes back an hour at line %d; if summer time ended there, two hours are counted as one until you give --time-zone", r.backAnHour)
	}
	return nil
}

// timeOf reads a row's time, and holds the file to MaxSpan.
func (r *reader) timeOf(row row) (time.Duration, error) {
	cell := row.cell(r.time)
	if r.date >= 0 {
		cell = row.cell(r.date) + " " + cell
	}
	at, err := r.times.read(row.line, cell)
	if err != nil {
		// No other row will have a date either, so leaving this one out is no cure.
		if r.timed == 0 && lacksDate(cell) && lacksDate(r.sample[len(r.sample)-1].cell(r.time)) && r.date < 0 {
			return 0, fmt.Errorf("line %d: %s under %s has no date; export the times with their dates (in Excel, format the column as yyyy-mm-dd hh:mm:ss.000 "+
				"before you save), or name another column with --time-column", row.line, quote(cell), quote(r.table.columns[r.time]))
		}
		return 0, r.badCell(row, r.time, err)
	}
	if r.timed++; r.timed == 1 {
		r.earliest, r.latest, r.previous = at, at, at
	}
	if back := r.previous - at; back > time.Minute {
		r.stepsBack++
		if r.times.zoneless && back > 40*time.Minute && back <= time.Hour {
			r.backAnHour = row.line
		}
	}
	r.earliest, r.latest, r.previous = min(r.earliest, at), max(r.latest, at), at
	if r.latest-r.earliest > MaxSpan && !r.times.order.open() {
		return 0, fmt.Errorf("line %d: with %s its times span %s, and the limit is %s; remove the stray row, check --time-unit, or keep a shorter stretch",
			row.line, quote(cell), config.Seconds(r.latest-r.earliest), config.Seconds(MaxSpan))
	}
	return at, nil
}

func lacksDate(cell string) bool {
	date, _, hasClock := cutClock(cell)
	return hasClock && date == ""
}

// start is the date of the earliest time read, or zero if times are relative.
func (r *reader) start() time.Time {
	if r.times.unit != 0 && r.earliest < earliestEpoch*time.Second {
		return time.Time{}
	}
	return time.Unix(0, int64(r.earliest)).UTC()
}

// tokens reads a count of tokens; a column that the file lacks gives zero.
func (r *reader) tokens(row row, column int) (int, error) {
	if column < 0 {
		return 0, nil
	}
	value, err := r.numbers.read(row.line, row.cell(column), true)
	if err != nil || value < 0 || value > MaxTokens || math.Abs(value-math.Round(value)) > 1e-6 {
		return 0, r.badCell(row, column, errors.New("is not a count of tokens"))
	}
	return int(math.Round(value)), nil
}

// sampleNumbers returns the numbers in a column's first cells, and whether they
// outnumber its other text. It leaves the file's conventions as they are.
func (r *reader) sampleNumbers(column int) (values []float64, numeric bool) {
	scratch, others := r.numbers, 0
	for _, row := range r.sample {
		number, _, _ := cutUnit(row.cell(column))
		if value, err := scratch.read(row.line, number, false); err == nil {
			values = append(values, value)
		} else if !isMissing(row.cell(column)) {
			others++
		}
	}
	return values, len(values) > others
}

func (r *reader) isNumeric(column int) bool {
	_, numeric := r.sampleNumbers(column)
	return numeric
}

func hasFraction(values []float64) bool {
	return slices.ContainsFunc(values, func(v float64) bool { return v != math.Trunc(v) })
}
