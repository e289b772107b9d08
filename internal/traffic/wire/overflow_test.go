package wire

import "testing"

func TestEachEnginesOverflowIsRead(t *testing.T) {
	for words, want := range map[string]Overflow{
		"max_completion_tokens=128000 cannot be greater than max_model_len=65536. Please request fewer output tokens.":                        {Context: 65536},
		"max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=4096.":                                                         {Context: 4096},
		"This model's maximum context length is 4096 tokens. However, your prompt contains at least 4097 input tokens, which":                 {4096, 4097, false},
		"This model's maximum context length is 4096 tokens. However, your prompt contains 9 characters (the upper bound for 7 input tokens)": {4096, 7, false},
		"This model's maximum context length is 4096 tokens and your request has 600 input tokens (4000 > 4096 - 600).":                       {4096, 600, true},
		"This model's maximum context length is 4096 tokens. However, you requested 4600 tokens (600 in the messages, 4000 in the":            {4096, 600, true},
		"The decoder prompt (length 5000) is longer than the maximum model length of 4096.":                                                   {4096, 5000, true},
		"The engine prompt length 5000 exceeds the max_model_len 4096. Please reduce prompt.":                                                 {4096, 5000, true},
		"The input (5000 tokens) is longer than the model's context length (4096 tokens).":                                                    {4096, 5000, true},
		"max_completion_tokens is too large: 9000.This model supports at most 4096 completion tokens.":                                        {Context: 4096},
		"request (5019 tokens) exceeds the available context size (4096 tokens), try increasing it":                                           {4096, 5019, true},
		"Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 600 `inputs` tokens and 4000":                     {4096, 600, true},
		"the input length exceeds the context length":                                                                                         {},
	} {
		e := ReadError(0, []byte(`{"error":{"message":`+quoted(words)+`}}`))
		if got, is := e.Overflow(); !is || got != want || e.Status != 400 {
			t.Errorf("%s\ngot %d, %+v, %t; want %+v", words, e.Status, got, is, want)
		}
	}
	if _, is := (&Error{Message: "Context size has been exceeded."}).Overflow(); is {
		t.Error("llama.cpp's full cache, which another replica may not have, was taken for an overflow")
	}
}

// Some versions of vLLM say only that the prompt is longer than the limit leaves.
func TestALimitIsFoundWithoutThePromptsSize(t *testing.T) {
	const context, useful = 65536, 1024
	for _, prompt := range []int{10, 40000, context - useful, context - useful + 1} {
		limit, refusals := context, 0
		for ; limit > 0 && prompt+limit > context; refusals++ {
			limit = Overflow{Context: context, Prompt: context - limit + 1}.Lower(limit, useful)
		}
		if room := context - prompt; refusals > 7 || (limit == 0) != (room < useful) || limit > 0 && limit < room/2 {
			t.Errorf("a prompt of %d got %d after %d refusals", prompt, limit, refusals)
		}
	}
}

func TestMovingMarksLeaveAChatPromptAPrefixOfTheNext(t *testing.T) {
	prompt := func(messages string) string {
		return string(Body(mustRead(t, Chat, `{"messages":[`+messages+`]}`).Request().Prompt).Bytes())
	}
	marked := func(text string) string {
		return `{"role":"user","content":[{"cache_control":{"type":"ephemeral"},"type":"text","text":"` + text + `"}]}`
	}
	if first, next := prompt(marked("a")), prompt(`{"role":"user","content":"a"},`+marked("b")); first != "a" || next != "ab" {
		t.Errorf("%s, and then %s", first, next)
	}
}
