package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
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

	Tools         []tool          `json:"tools"`
	ToolChoice    json.RawMessage `json:"tool_choice"`
	ParallelCalls *bool           `json:"parallel_tool_calls"`
	Format        json.RawMessage `json:"response_format"`
	Seed          int             `json:"seed"`
	Echo          bool            `json:"echo"`

	Effort            string `json:"reasoning_effort"`
	ThinkingBudget    *int   `json:"thinking_token_budget"`
	IncludeReasoning  *bool  `json:"include_reasoning"`
	SeparateReasoning *bool  `json:"separate_reasoning"` // SGLang's
	Template          struct {
		Thinking *bool `json:"enable_thinking"`
	} `json:"chat_template_kwargs"`

	ReturnIDs bool `json:"return_token_ids"`
	Transfer  struct {
		PromptIDs []uint32 `json:"prompt_token_ids"`
	} `json:"kv_transfer_params"`

	chat bool
}

// tool is one that is offered, or a call of one.
type tool struct {
	Function function `json:"function"`
}

type function struct {
	Name       string          `json:"name"`
	Parameters json.RawMessage `json:"parameters"`
	Arguments  json.RawMessage `json:"arguments"`
}

type message struct {
	Role             string  `json:"role"`
	Content          content `json:"content"`
	Reasoning        string  `json:"reasoning"`
	ReasoningContent string  `json:"reasoning_content"`
	Calls            []tool  `json:"tool_calls"`
}

// content is a message's text, given as a string or as a list of parts.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var parts []struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	var text strings.Builder
	for _, part := range parts {
		if text.WriteString(part.Text); part.Type == "input_audio" || strings.HasSuffix(part.Type, "_url") {
			text.WriteString(mediaMark)
		}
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
	case r.namedTool() != "" && !slices.ContainsFunc(r.Tools, func(t tool) bool { return t.Function.Name == r.namedTool() }):
		return errors.New("the tool specified in `tool_choice` does not match any of the specified `tools`")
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

func (r *request) namedTool() string { return gjson.GetBytes(r.ToolChoice, "function.name").Str }

// callable lists the tools that may be called, and reports whether one must be.
func (r *request) callable() (offered []tool, forced bool) {
	switch choice, name := string(r.ToolChoice), r.namedTool(); {
	case !r.chat || len(r.Tools) == 0 || choice == `"none"`:
		return nil, false
	case name != "":
		return slices.DeleteFunc(slices.Clone(r.Tools), func(t tool) bool { return t.Function.Name != name }), true
	default:
		return r.Tools, choice == `"required"`
	}
}

// answersTool reports whether the turn follows a tool's result.
func (r *request) answersTool() bool {
	for _, m := range slices.Backward(r.Messages) {
		if m.Role != "assistant" {
			return m.Role == "tool"
		}
	}
	return false
}

// schema is what the answer's grammar holds it to, if it has one.
func (r *request) schema() (schema gjson.Result, structured bool) {
	format := gjson.ParseBytes(r.Format)
	if schema = format.Get("json_schema.schema"); !schema.IsObject() {
		schema = usualSchema
	}
	return schema, strings.HasPrefix(format.Get("type").Str, "json_")
}

func (r *request) thinkingOff() bool {
	return r.Effort == "none" || r.Template.Thinking != nil && !*r.Template.Thinking
}

func (r *request) hidesReasoning() bool { return r.IncludeReasoning != nil && !*r.IncludeReasoning }
