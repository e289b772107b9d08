package engine

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// describe fills in what each engine shows beyond its listing. entry is the
// listing's entry for the model.
func (c *Client) describe(ctx context.Context, id *Identity, entry gjson.Result) error {
	id.ContextLength = int(entry.Get("max_model_len").Int())
	switch id.Kind {
	case VLLM, Sim:
		return c.describeVLLM(ctx, id, entry)
	case SGLang:
		return c.describeSGLang(ctx, id)
	case LlamaCpp:
		return c.describeLlamaCpp(ctx, id, entry)
	case Ollama:
		return c.describeOllama(ctx, id)
	case TGI:
		return c.describeTGI(ctx, id)
	default:
		return nil
	}
}

// getFirst fetches the first of paths that the engine has. With none of them,
// the result has no fields.
func (c *Client) getFirst(ctx context.Context, paths ...string) (gjson.Result, error) {
	for _, path := range paths {
		if reply, err := c.get(ctx, path); !absent(err) {
			return reply, err
		}
	}
	return gjson.Result{}, nil
}

// describeVLLM also serves for the simulator, which adds slots and weights to
// vLLM's listing.
func (c *Client) describeVLLM(ctx context.Context, id *Identity, entry gjson.Result) error {
	version, err := c.getFirst(ctx, "/version")
	id.Version = version.Get("version").Str
	id.Slots = int(entry.Get("slots").Int())
	id.Weights = cmp.Or(entry.Get("weights").Str, baseName(entry.Get("root").Str))
	return err
}

func (c *Client) describeSGLang(ctx context.Context, id *Identity) error {
	model, err := c.getFirst(ctx, "/model_info", "/get_model_info")
	if err != nil {
		return err
	}
	server, err := c.getFirst(ctx, "/server_info", "/get_server_info")
	id.Version = server.Get("version").Str
	id.Slots = int(server.Get("max_running_requests").Int())
	id.Weights = words(baseName(model.Get("model_path").Str), model.Get("weight_version").Str,
		server.Get("revision").Str, server.Get("quantization").Str)
	return err
}

func (c *Client) describeLlamaCpp(ctx context.Context, id *Identity, entry gjson.Result) error {
	props, err := c.getFirst(ctx, "/props"+modelQuery(*id))
	if err != nil {
		return err
	}
	id.Version = props.Get("build_info").Str
	id.Slots = int(props.Get("total_slots").Int())
	id.ContextLength = int(props.Get("default_generation_settings.n_ctx").Int())
	id.Template = digest(props.Get("chat_template").Str)
	if meta := entry.Get("meta"); meta.IsObject() {
		id.Weights = fmt.Sprintf("%d parameters in %d bytes", meta.Get("n_params").Int(), meta.Get("size").Int())
	}

	adapters, err := c.getFirst(ctx, "/lora-adapters"+modelQuery(*id))
	for _, adapter := range adapters.Array() {
		if file := adapter.Get("path").Str; file != "" {
			id.Adapters = append(id.Adapters, fmt.Sprintf("%s at scale %g", baseName(file), adapter.Get("scale").Float()))
		}
	}
	slices.Sort(id.Adapters)
	return err
}

// modelQuery names the model to a llama.cpp server that fronts several.
func modelQuery(id Identity) string {
	if id.Kind != LlamaCpp || len(id.Models) < 2 {
		return ""
	}
	return "?model=" + url.QueryEscape(id.Model)
}

func (c *Client) describeTGI(ctx context.Context, id *Identity) error {
	info, err := c.get(ctx, "/info")
	id.Version = info.Get("version").Str
	id.ContextLength = int(info.Get("max_total_tokens").Int())
	id.Slots = int(info.Get("max_concurrent_requests").Int())
	id.Weights = shortened(info.Get("model_sha").Str)
	return err
}

func shortened(hexDigest string) string { return hexDigest[:min(len(hexDigest), 12)] }

// words joins the parts that are not empty.
func words(parts ...string) string {
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}
