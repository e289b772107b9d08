package engine

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Load is the engine's own count of its requests, whoever sent them.
type Load struct {
	Running int `json:"running"`
	Waiting int `json:"waiting"`
	// KV is the share of the KV cache in use, from 0 to 1. It stays 0 on
	// engines that do not show it.
	KV float64 `json:"kv"`
	// PromptTokens counts those that the engine has looked for in its prefix cache
	// since it started, and CachedTokens those that it found.
	PromptTokens int64 `json:"prompt_tokens"`
	CachedTokens int64 `json:"cached_tokens"`
}

type figure int

const (
	running figure = iota
	waiting
	kvShare
	finished // a count of the requests that have ended
	promptTokens
	cachedTokens
)

// loadMetrics holds every driver's gauges, since other servers borrow their names.
var loadMetrics = map[string]figure{}

// Load reads the engine's metrics. It fails with ErrNoMetrics where there are
// none or they are switched off. Call it no more often than
// Kind.ScrapeInterval, and after the first Generate: some engines show their
// gauges only once they have run a request.
func (c *Client) Load(ctx context.Context) (Load, error) {
	id := c.Identity()
	if id.Kind.ScrapeInterval() == 0 {
		return Load{}, ErrNoMetrics
	}
	text, err := c.fetch(ctx, http.MethodGet, "/metrics"+id.query(), nil)
	switch flag := id.Kind.driver().metricsFlag; {
	case absent(err) && flag != "":
		return Load{}, fmt.Errorf("%w; start it with %s", ErrNoMetrics, flag)
	case absent(err):
		return Load{}, ErrNoMetrics
	case err != nil:
		return Load{}, err
	}
	load, ended, err := parseLoad(text)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.slots.note(load, ended)
	}
	return load, err
}

// parseLoad adds up the counts of an engine's data-parallel ranks. Several
// series of one rank, such as SGLang's tensor-parallel workers, repeat one
// another, so the highest stands for them all.
func parseLoad(text []byte) (load Load, ended float64, err error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(loadLines(text))
	if err != nil {
		return Load{}, 0, fmt.Errorf("read the engine's metrics: %w", err)
	}
	ranks := [...]map[string]float64{running: {}, waiting: {}, kvShare: {}, finished: {}}
	for name, family := range families {
		f := loadMetrics[strings.ReplaceAll(name, ":", "_")]
		if total := map[figure]*int64{promptTokens: &load.PromptTokens, cachedTokens: &load.CachedTokens}[f]; total != nil {
			for _, series := range family.GetMetric() { // one for each rank, and each tier of the cache
				if value := series.GetUntyped().GetValue(); value >= 0 && value < 1<<53 {
					*total += int64(value)
				}
			}
			continue
		}
		byRank := ranks[f]
		for _, series := range family.GetMetric() {
			rank := ""
			for _, label := range series.GetLabel() {
				if label.GetName() == "engine" || label.GetName() == "dp_rank" {
					rank = label.GetValue()
				}
			}
			if value := series.GetUntyped().GetValue(); value >= 0 && value <= math.MaxInt32 {
				byRank[rank] = max(byRank[rank], value)
			}
		}
	}
	if len(ranks[running])+len(ranks[waiting]) == 0 {
		return Load{}, 0, ErrNoMetrics
	}
	for _, value := range ranks[finished] {
		ended += value
	}
	for _, value := range ranks[running] {
		load.Running += int(value)
	}
	for _, value := range ranks[waiting] {
		load.Waiting += int(value)
	}
	for _, value := range ranks[kvShare] {
		load.KV = max(load.KV, min(value, 1))
	}
	return load, ended, nil
}

// loadLines keeps the few samples wanted out of pages of histograms, so that
// a scrape is cheap and an odd line elsewhere does not spoil it.
func loadLines(text []byte) *bytes.Buffer {
	var kept bytes.Buffer
	for line := range bytes.Lines(text) {
		name := line[:max(0, bytes.IndexAny(line, "{ "))]
		if _, ok := loadMetrics[strings.ReplaceAll(string(name), ":", "_")]; ok {
			kept.Write(bytes.TrimSpace(line))
			kept.WriteByte('\n')
		}
	}
	return &kept
}
