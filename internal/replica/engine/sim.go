package engine

import (
	"context"
	"fmt"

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
		steer: func(words int) string { return fmt.Sprint("sim:string=", words) },
		continuation: continuationQuirks{
			ways: []wire.Way{wire.ByIDs}, hidesReasoning: true, restartsGrammar: true, reasoningFix: "start the simulator without --no-token-ids",
		},
		routes: wire.Routes{Messages: true, NamesStop: true},
	})
}
