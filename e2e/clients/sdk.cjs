// Makes calls with OpenAI's Node SDK as an application would. It reads a JSON
// list of jobs, and writes a list of what each returned or raised.
// e2e/clients_test.go defines both, and judges them.
"use strict";
const { readFileSync } = require("node:fs");
const { OpenAI, APIError } = require("openai");

/** @typedef {{call: string, url: string, key: string, model: string, stream: boolean, tokens: number, cut: string}} Job */
/** @typedef {{text?: string, finish?: string, input_tokens?: number, output_tokens?: number, status?: number, error?: string}} Result */

const prompt = "tell me about the river";

/** @type {Record<string, (client: OpenAI, job: Job) => Promise<Result>>} */
const calls = {
  async chat(client, job) {
    const request = { model: job.model, max_tokens: job.tokens, temperature: 0, messages: [{ role: /** @type {const} */ ("user"), content: prompt }] };
    if (!job.stream) {
      const { choices, usage } = await client.chat.completions.create(request);
      return { text: choices[0].message.content ?? "", finish: choices[0].finish_reason, input_tokens: usage?.prompt_tokens, output_tokens: usage?.completion_tokens };
    }
    // The plain iterator, since the stream() helper would notice a missing end by itself.
    const result = { text: "", finish: "", input_tokens: 0, output_tokens: 0 };
    for await (const { choices, usage } of await client.chat.completions.create({ ...request, stream: true, stream_options: { include_usage: true } })) {
      result.text += choices[0]?.delta.content ?? "";
      result.finish += choices[0]?.finish_reason ?? "";
      result.input_tokens = usage?.prompt_tokens ?? result.input_tokens;
      result.output_tokens = usage?.completion_tokens ?? result.output_tokens;
    }
    return result;
  },

  async completions(client, job) {
    const request = { model: job.model, max_tokens: job.tokens, temperature: 0, prompt };
    const chunks = job.stream ? await client.completions.create({ ...request, stream: true }) : [await client.completions.create(request)];
    const result = { text: "", finish: "" };
    for await (const { choices } of chunks) {
      result.text += choices[0]?.text ?? "";
      result.finish += choices[0]?.finish_reason ?? "";
    }
    return result;
  },

  async responses(client, job) {
    const request = { model: job.model, max_output_tokens: job.tokens, temperature: 0, input: prompt };
    if (!job.stream) {
      return { text: (await client.responses.create(request)).output_text };
    }
    const result = { text: "", finish: "it never ended" };
    for await (const event of await client.responses.create({ ...request, stream: true })) {
      if (event.type === "response.output_text.delta") {
        result.text += event.delta;
      } else if (event.type === "response.completed" || event.type === "response.incomplete") {
        result.finish = "";
      }
    }
    return result;
  },

  // Goes on by previous_response_id if the job streams, and else by sending the history.
  async second_turn(client, job) {
    const request = { model: job.model, max_output_tokens: job.tokens, temperature: 0 };
    const first = await client.responses.create({ ...request, input: prompt });
    const second = job.stream
      ? client.responses.stream({ ...request, input: "go on", previous_response_id: first.id }).finalResponse()
      : client.responses.create({
          ...request,
          input: [
            { type: "message", role: "user", content: prompt },
            { type: "message", role: "assistant", content: first.output_text },
            { type: "message", role: "user", content: "go on" },
          ],
        });
    return { text: (await second).output_text };
  },

  async embeddings(client, job) {
    return { text: String((await client.embeddings.create({ model: job.model, input: prompt })).data[0].embedding.slice(0, 4)) };
  },

  async models(client, job) {
    return { text: (await client.models.list()).data.find((model) => model.id === job.model)?.id };
  },
};

/**
 * Catches only the SDK's own errors, as an application would. Any other ends the script.
 * @param {Job} job
 * @returns {Promise<Result>}
 */
async function run(job) {
  const client = new OpenAI({ baseURL: `${job.url}/v1`, apiKey: job.key, maxRetries: 0, defaultHeaders: { "X-Cut": job.cut } });
  try {
    return await calls[job.call](client, job);
  } catch (error) {
    if (error instanceof APIError) {
      return { status: error.status, error: error.message };
    }
    throw error;
  }
}

async function main() {
  const results = [];
  for (const job of /** @type {Job[]} */ (JSON.parse(readFileSync(0, "utf8")))) {
    results.push(await run(job));
  }
  console.log(JSON.stringify(results));
}

main();
