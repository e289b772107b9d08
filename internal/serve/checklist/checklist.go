// Package checklist distils a pool's thread into a page to post and a
// muster.yaml that another team can run, and sets that team's figures beside
// the original's. It takes figures only: no command, address, path, person,
// reason or note. What such a file may set when it is read is config's to say.
package checklist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
	"muster/internal/step/drill"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

// PageName is the file that Write gives the page.
const PageName = "checklist.md"

// Artifacts are what the steps left. Those of steps not taken are nil.
type Artifacts struct {
	Measurement *measure.Measurement
	Sizing      *size.Sizing
	Drill       *drill.Report
}

// Checklist is both forms. The page holds the file, so it can be posted alone.
type Checklist struct {
	Page string `json:"markdown"`
	File string `json:"yaml"`
	// Warnings name the steps that are missing, stale or failed.
	Warnings []string `json:"warnings,omitempty"`
}

// Distil makes the checklist of a pool, which need not be named if it is the
// only one. source must give the thread's public form.
func Distil(ctx context.Context, source pages.Source, pool string) (Checklist, error) {
	steps, err := stepsOf(ctx, source, pool)
	if err != nil {
		return Checklist{}, err
	}
	var a Artifacts
	var errs [3]error
	a.Measurement, errs[0] = artifact[measure.Measurement](ctx, source, steps, "measure")
	a.Sizing, errs[1] = artifact[size.Sizing](ctx, source, steps, "size")
	a.Drill, errs[2] = artifact[drill.Report](ctx, source, steps, "drill")
	if err := errors.Join(errs[:]...); err != nil {
		return Checklist{}, err
	}
	if a.Measurement == nil {
		return Checklist{}, errNotMeasured
	}
	list := Checklist{File: a.file()}
	list.Page = a.page(steps, list.File)
	for _, step := range steps {
		if step.State != pages.Current {
			list.Warnings = append(list.Warnings, fmt.Sprintf("the checklist marks %s as %s; `%s` mends that", step.Name, step.State, step.Command))
		}
	}
	return list, nil
}

var errNotMeasured = invalid.Errorf("the pool has no measurement, which gives a checklist its target and workload; run `muster measure --target LIMITS -- COMMAND` first")

func stepsOf(ctx context.Context, source pages.Source, pool string) ([]pages.Step, error) {
	top, err := source.Thread(ctx, store.Query{Limit: 1})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, overview := range top.Overviews {
		names = append(names, overview.Pool)
	}
	if pool != "" && !slices.Contains(names, pool) {
		// A removed pool shows its steps only when asked for by name.
		if own, err := source.Thread(ctx, store.Query{Pool: pool, Limit: 1}); err == nil && len(own.Overviews) == 1 && own.Overviews[0].Removed {
			return own.Overviews[0].Steps, nil
		}
	}
	if len(names) == 0 {
		return nil, errNotMeasured
	}
	if pool, err = config.ChoosePool(pool, names); err != nil {
		return nil, err
	}
	return top.Overviews[slices.Index(names, pool)].Steps, nil
}

// artifact reads a step's current artifact, or gives nil if it has none.
func artifact[T any](ctx context.Context, source pages.Source, steps []pages.Step, name string) (*T, error) {
	at := slices.IndexFunc(steps, func(s pages.Step) bool { return s.Name == name && s.Entry != 0 })
	if at < 0 {
		return nil, nil
	}
	page, err := source.Entry(ctx, steps[at].Entry)
	if err != nil {
		return nil, err
	}
	value, err := store.Decode[T](page.Entry)
	return &value, err
}

// Write puts the page and muster.yaml in dir. It replaces an earlier checklist
// and no other file, least of all the operator's own muster.yaml.
func (c Checklist) Write(dir string) error {
	page, file := filepath.Join(dir, PageName), filepath.Join(dir, config.FileName)
	for _, path := range []string{page, file} {
		if _, err := os.Lstat(path); err == nil && !config.IsChecklist(path) {
			return invalid.Errorf("%s is there already and is not a checklist; name another folder", path)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return invalid.Errorf("cannot write the checklist: %w; name a folder", err)
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return invalid.Errorf("cannot write the checklist: %w; name another folder", err)
	}
	if err := cmp.Or(os.WriteFile(page, []byte(c.Page), 0o644), os.WriteFile(file, []byte(c.File), 0o644)); err != nil {
		return fmt.Errorf("write the checklist: %w", err)
	}
	return nil
}
