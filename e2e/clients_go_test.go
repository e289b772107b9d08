package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

const sdkPrompt = "tell me about the river"

// runInGo does with OpenAI's Go SDK what the scripts in clients/ do with theirs.
func runInGo(t *testing.T, jobs []job) (results []result) {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	for _, j := range jobs {
		client := openai.NewClient(option.WithBaseURL(j.URL+"/v1"), option.WithAPIKey(j.Key), option.WithMaxRetries(0),
			option.WithHeader("X-Cut", j.Cut), option.WithHTTPClient(&http.Client{Transport: transport}))
		got, err := goCalls[j.Call](t.Context(), &client, j)
		if refusal, ok := errors.AsType[*openai.Error](err); ok {
			got = result{Status: refusal.StatusCode, Error: refusal.Message}
		} else if err != nil {
			got = result{Error: err.Error()}
		}
		results = append(results, got)
	}
	return results
}

var goCalls = map[string]func(context.Context, *openai.Client, job) (result, error){
	"chat": chatInGo, "completions": completeInGo,
	"embeddings": func(ctx context.Context, client *openai.Client, j job) (result, error) {
		reply, err := client.Embeddings.New(ctx, openai.EmbeddingNewParams{Model: j.Model, Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String(sdkPrompt)}})
		if err != nil {
			return result{}, err
		}
		return result{Text: fmt.Sprint(reply.Data[0].Embedding[:4])}, nil
	},
	"models": func(ctx context.Context, client *openai.Client, j job) (got result, _ error) {
		pages := client.Models.ListAutoPaging(ctx)
		for pages.Next() {
			if pages.Current().ID == j.Model {
				got.Text = j.Model
			}
		}
		return got, pages.Err()
	},
}

func chatInGo(ctx context.Context, client *openai.Client, j job) (result, error) {
	request := openai.ChatCompletionNewParams{
		Model: j.Model, MaxTokens: openai.Int(j.Tokens), Temperature: openai.Float(0),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(sdkPrompt)},
	}
	var all openai.ChatCompletionAccumulator
	var err error
	reply := &all.ChatCompletion
	if j.Stream {
		request.StreamOptions.IncludeUsage = openai.Bool(true)
		stream := client.Chat.Completions.NewStreaming(ctx, request)
		defer stream.Close()
		for stream.Next() {
			all.AddChunk(stream.Current()) // which drops a chunk with another id
		}
		err = stream.Err()
	} else {
		reply, err = client.Chat.Completions.New(ctx, request)
	}
	if err != nil || len(reply.Choices) == 0 {
		return result{}, err
	}
	return result{Text: reply.Choices[0].Message.Content, Finish: reply.Choices[0].FinishReason, InputTokens: reply.Usage.PromptTokens, OutputTokens: reply.Usage.CompletionTokens}, nil
}

func completeInGo(ctx context.Context, client *openai.Client, j job) (got result, _ error) {
	request := openai.CompletionNewParams{
		Model: openai.CompletionNewParamsModel(j.Model), MaxTokens: openai.Int(j.Tokens), Temperature: openai.Float(0),
		Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(sdkPrompt)},
	}
	add := func(reply openai.Completion) {
		for _, choice := range reply.Choices {
			got.Text, got.Finish = got.Text+choice.Text, got.Finish+string(choice.FinishReason)
		}
	}
	if !j.Stream {
		reply, err := client.Completions.New(ctx, request)
		if err == nil {
			add(*reply)
		}
		return got, err
	}
	stream := client.Completions.NewStreaming(ctx, request)
	defer stream.Close()
	for stream.Next() {
		add(stream.Current())
	}
	return got, stream.Err()
}
