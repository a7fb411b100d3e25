// Uses the official JavaScript client and prints what it got, as JSON.
import { Ollama } from "ollama";

const { host, model, embedder, question, schema, remote } = JSON.parse(process.env.TASK);
const ollama = new Ollama({ host });
const messages = [{ role: "user", content: question }];

async function collect(stream) {
  const parts = [];
  for await (const part of await stream) parts.push(part);
  return parts;
}

async function abort() {
  const stream = await ollama.generate({ model, prompt: "Count to 99.", stream: true, options: { num_predict: 200 } });
  try {
    for await (const _ of stream) stream.abort();
  } catch (error) {
    return error.name;
  }
}

const found = {
  generate: (await ollama.generate({ model, prompt: question })).response,
  aborted: await abort(),
  chat: (await ollama.chat({ model, messages })).message.content,
  stream: (await collect(ollama.chat({ model, messages, stream: true }))).map((part) => part.message.content).join(""),
  json: JSON.parse((await ollama.chat({ model, messages, format: schema, options: { num_predict: 20 } })).message.content),
  embed: (await ollama.embed({ model: embedder, input: ["a", "b"] })).embeddings.map((vector) => vector.length),
  embeddings: (await ollama.embeddings({ model: embedder, prompt: "a" })).embedding.length,
  loaded: (await ollama.ps()).models.some(({ name }) => name === `${embedder}:latest`),
  create: (await collect(ollama.create({ model: "from-js", from: "tiny", system: "Made.", stream: true }))).at(-1).status,
  copy: (await ollama.copy({ source: "from-js", destination: remote })).status,
  push: (await ollama.push({ model: remote, insecure: true })).status,
  delete: (await ollama.delete({ model: remote })).status,
  pull: (await collect(ollama.pull({ model: remote, insecure: true, stream: true }))).at(-1).status,
  listed: (await ollama.list()).models.some(({ name }) => name === remote),
  system: (await ollama.show({ model: remote })).system,
  missing: await ollama.show({ model: "missing" }).catch((error) => [error.status_code, error.message]),
};
for (const name of ["from-js", remote]) await ollama.delete({ model: name });
console.log(JSON.stringify(found));
