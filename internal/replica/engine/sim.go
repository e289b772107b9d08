package engine

import (
	"context"

	"github.com/tidwall/gjson"

	"muster/internal/replica/sim"
	"muster/internal/traffic/wire"
)

// Sim is muster's simulated replica, which has vLLM's routes.
const Sim Kind = "sim"

func init() {
	register(driver{
		kind: Sim, owner: sim.Owner, scrapeEvery: usualScrape, tokenize: tokenizePrompt,
		describe: func(ctx context.Context, c *Client, id *Identity, entry gjson.Result) error {
			id.Simulated = true
			return describeVLLM(ctx, c, id, entry)
		},
		routes: wire.Routes{Messages: true},
	})
}
