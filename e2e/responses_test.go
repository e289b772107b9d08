package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"muster/internal/testkit"
)

func responsesClient(url, key string) *responses.ResponseService {
	client := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(0))
	return &client.Responses
}

func turnOf(input responses.ResponseNewParamsInputUnion) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: "tiny", Input: input, Temperature: openai.Float(0), MaxOutputTokens: openai.Int(16)}
}

// respond takes one turn, and checks that a stream's deltas add up to its response.
func respond(t *testing.T, client *responses.ResponseService, turn responses.ResponseNewParams, streamed bool) *responses.Response {
	t.Helper()
	if !streamed {
		response, err := client.New(t.Context(), turn)
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	stream := client.NewStreaming(t.Context(), turn)
	defer stream.Close()
	var text strings.Builder
	var last responses.ResponseStreamEventUnion
	for stream.Next() {
		last = stream.Current()
		text.WriteString(last.Delta)
	}
	if stream.Err() != nil || last.Type != "response.completed" || last.Response.OutputText() != text.String() {
		t.Fatalf("the stream gave %q, and ended with %s (%v)", text.String(), last.RawJSON(), stream.Err())
	}
	return &last.Response
}

func TestAResponsesConversationOutlivesItsReplicasAndMuster(t *testing.T) {
	llamas := []*testkit.Process{testkit.StartLlama(t), testkit.StartLlama(t), testkit.StartLlama(t)}
	flags := []string{"--replica", llamas[0].URL, "--replica", llamas[1].URL, "--replica", llamas[2].URL}
	o := testkit.NewOperator(t)
	var mine, other struct{ Token string }
	o.JSON(&mine, "token", "create", "mine", "--scope", "infer")
	o.JSON(&other, "token", "create", "other", "--scope", "infer")
	server := o.Serve(flags...)
	o.AwaitServing(3)

	// The reference is the survivor, sent the whole conversation each time.
	const secret = "xyzzy"
	var whole responses.ResponseInputParam
	var last *responses.Response
	for n := 1; n <= 6; n++ {
		switch n {
		case 3:
			llamas[0].Kill()
		case 4:
			llamas[1].Kill()
		case 5:
			server.Kill()
			server = o.Serve(flags...)
			o.AwaitServing(1)
		}
		question := fmt.Sprintf("%s, turn %d", secret, n)
		turn := turnOf(responses.ResponseNewParamsInputUnion{OfString: openai.String(question)})
		if last != nil {
			turn.PreviousResponseID = openai.String(last.ID)
		}
		last = respond(t, responsesClient(server.URL, mine.Token), turn, n%2 == 0)

		whole = append(whole, responses.ResponseInputItemParamOfMessage(question, responses.EasyInputMessageRoleUser))
		want := respond(t, responsesClient(llamas[2].URL, "none"), turnOf(responses.ResponseNewParamsInputUnion{OfInputItemList: whole}), false)
		if last.OutputText() == "" || last.OutputText() != want.OutputText() || last.Usage.InputTokens != want.Usage.InputTokens {
			t.Fatalf("turn %d is %s,\nwant %s", n, last.RawJSON(), want.RawJSON())
		}
		whole = append(whole, responses.ResponseInputItemUnionParam{OfOutputMessage: new(want.Output[0].AsMessage().ToParam())})
	}

	client := responsesClient(server.URL, mine.Token)
	items, listed := client.InputItems.ListAutoPaging(t.Context(), last.ID, responses.InputItemListParams{Limit: openai.Int(4)}), 0
	for items.Next() {
		listed++
	}
	if items.Err() != nil || listed != 11 {
		t.Errorf("listed %d input items: %v", listed, items.Err())
	}
	stranger := responsesClient(server.URL, other.Token)
	_, err := stranger.Get(t.Context(), last.ID, responses.ResponseGetParams{})
	expectNotFound(t, err)
	expectNotFound(t, stranger.Delete(t.Context(), last.ID))
	expectNotExported(t, o, secret)
	if got, err := client.Get(t.Context(), last.ID, responses.ResponseGetParams{}); err != nil || got.RawJSON() != last.RawJSON() {
		t.Errorf("retrieved %v, %v", got, err)
	}
	if err := client.Delete(t.Context(), last.ID); err != nil {
		t.Error(err)
	}
	_, err = client.Get(t.Context(), last.ID, responses.ResponseGetParams{})
	expectNotFound(t, err)
}

func expectNotFound(t *testing.T, err error) {
	t.Helper()
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != http.StatusNotFound {
		t.Errorf("got %v, want a 404", err)
	}
}

func expectNotExported(t *testing.T, o *testkit.Operator, text string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "export")
	o.Run("export", dir)
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(readFile(t, path), text) {
			t.Errorf("%s holds the conversation", path)
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
