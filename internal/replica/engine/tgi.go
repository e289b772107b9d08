package engine

import (
	"context"

	"github.com/tidwall/gjson"
)

// TGI is Hugging Face's Text Generation Inference.
const TGI Kind = "tgi"

func init() {
	register(driver{
		kind: TGI, Traits: Traits{RefusesHighLimits: true}, marks: []mark{{"/info", "model_id"}}, imitated: true,
		describe: describeTGI,
		render: func(ctx context.Context, c *Client, _ Identity, chat conversation) (string, error) {
			reply, err := c.post(ctx, "/chat_tokenize", chat)
			return reply.Get("templated_text").Str, err
		},
		scrapeEvery: usualScrape,
		gauges:      map[string]figure{"tgi_batch_current_size": running, "tgi_queue_size": waiting},
		tokenize:    func(_, text string) tokenRequest { return tokenRequest{Inputs: text} },
		tokenList:   "#(stop>0)#", // It always adds the special tokens, which cover none of the text.
	})
}

func describeTGI(ctx context.Context, c *Client, id *Identity, _ gjson.Result) error {
	info, err := c.get(ctx, "/info")
	id.Version = info.Get("version").Str
	id.ContextLength = int(info.Get("max_total_tokens").Int())
	id.Slots = int(info.Get("max_concurrent_requests").Int())
	id.Weights = shortened(info.Get("model_sha").Str)
	return err
}
