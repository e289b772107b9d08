package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// request is the part of a chat or completions body that the simulator heeds.
type request struct {
	Messages []message  `json:"messages"`
	Prompt   stringList `json:"prompt"`

	MaxTokens           *int       `json:"max_tokens"`
	MaxCompletionTokens *int       `json:"max_completion_tokens"`
	IgnoreEOS           bool       `json:"ignore_eos"`
	Stop                stringList `json:"stop"`
	N                   *int       `json:"n"`

	Stream        bool `json:"stream"`
	StreamOptions struct {
		IncludeUsage    bool `json:"include_usage"`
		ContinuousUsage bool `json:"continuous_usage_stats"`
	} `json:"stream_options"`

	ContinueFinalMessage bool `json:"continue_final_message"`
	AddGenerationPrompt  bool `json:"add_generation_prompt"`

	Tools      []tool          `json:"tools"`
	ToolChoice json.RawMessage `json:"tool_choice"`

	chat        bool
	thinkingOff bool
}

type tool struct {
	Function struct {
		Name string `json:"name"`
	} `json:"function"`
}

type message struct {
	Role    string  `json:"role"`
	Content content `json:"content"`
}

// content is a message's text, given as a string or as a list of parts.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var parts []struct {
		Text string `json:"text"`
	}
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	*c = content(text.String())
	return nil
}

// stringList is a field given as one string or as a list of them.
type stringList []string

func (l *stringList) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(l))
	}
	*l = make([]string, 1)
	return json.Unmarshal(data, &(*l)[0])
}

func (r *request) validate() error {
	limit, limited := r.limit()
	switch {
	case r.chat && len(r.Messages) == 0:
		return errors.New("'messages' is required")
	case !r.chat && len(r.Prompt) != 1:
		return errors.New("'prompt' must be one string")
	case limited && limit < 1:
		return fmt.Errorf("max_tokens must be at least 1, got %d", limit)
	case r.choices() < 1 || r.choices() > maxChoices:
		return fmt.Errorf("n must be from 1 to %d, got %d", maxChoices, r.choices())
	case r.ContinueFinalMessage && r.AddGenerationPrompt:
		return errors.New("continue_final_message and add_generation_prompt cannot both be true")
	}
	return nil
}

func (r *request) limit() (tokens int, limited bool) {
	for _, limit := range []*int{r.MaxCompletionTokens, r.MaxTokens} {
		if limit != nil {
			return *limit, true
		}
	}
	return 0, false
}

func (r *request) choices() int {
	if r.N == nil {
		return 1
	}
	return *r.N
}

// lastText is the last thing that the client said.
func (r *request) lastText() string {
	if r.chat {
		return string(r.Messages[len(r.Messages)-1].Content)
	}
	return r.Prompt[0]
}

// tool names the function to call, or is empty for an answer in text.
func (r *request) tool(willing bool) string {
	choice := string(r.ToolChoice)
	if !r.chat || len(r.Tools) == 0 || choice == `"none"` {
		return ""
	}
	if choice == `"required"` || willing && r.Messages[len(r.Messages)-1].Role != "tool" {
		return r.Tools[0].Function.Name
	}
	return ""
}

// render applies the chat template. It also returns the part of the prompt
// that is already the answer's: a trailing assistant message, or the whole of
// a completion's prompt.
func (r *request) render(canContinue bool) (text, begun string) {
	messages := r.Messages
	switch {
	case !r.chat && canContinue:
		return r.Prompt[0], r.Prompt[0]
	case !r.chat:
		messages = []message{{Role: "user", Content: content(r.Prompt[0])}}
	case canContinue && messages[len(messages)-1].Role == "assistant":
		messages, begun = messages[:len(messages)-1], r.lastText()
	}
	var b strings.Builder
	for _, m := range messages {
		b.WriteString(m.Role + "\n")
		b.WriteString(string(m.Content))
		b.WriteString("\n")
	}
	b.WriteString("assistant\n")
	b.WriteString(begun)
	return b.String(), begun
}
