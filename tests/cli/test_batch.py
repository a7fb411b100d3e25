import asyncio
import json
import signal

import pytest

from ollama_native import Model
from ollama_native.cli.batch import running
from ollama_native.cli.batch.lines import Line
from ollama_native.client.failures import ResponseError
from ollama_native.client.local_async import AsyncLocalTransport
from tests.cli.processes import COMMAND, CTRL_C, Terminal, failure_of, output_of, run, started, visible
from tests.models import COUNT, EMBEDDING_MODEL, RERANK_MODEL, pulled
from tests.processes import wait_until

BRIEF = {"num_predict": 4}


def write(path, *requests):
    lines = (line if isinstance(line, bytes) else json.dumps(line).encode() for line in requests)
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return path


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def files(tmp_path):
    return tmp_path / "in.jsonl", tmp_path / "out.jsonl"


@pytest.fixture
def asked(monkeypatch, empty_store):
    """The prompts that reached a transport which echoes them."""
    prompts = []

    async def call(self, route, body):
        prompts.append(body["prompt"])
        return {"response": body["prompt"]}

    monkeypatch.setattr(AsyncLocalTransport, "call", call)
    return prompts


def prompts(*texts):
    return [{"model": "echo", "prompt": text} for text in texts]


def test_results_are_in_order_and_a_bad_line_fails_alone(store, files, command):
    bad = {
        b'{"prompt": ': "not valid JSON: Expecting value (column 11)",
        b'{"prompt": "a"} {"prompt": "b"}': "Extra data",
        b'{"prompt": "\xff"}': "not valid JSON",
        b"[" * 5000: "not valid JSON",
        b'["prompt"]': "must be a JSON object",
        b'{"prompt": ""}': "nothing to run",
        b'{"prompt": "a", "input": "b"}': "mixes embed and generate",
        b'{"prompt": "a", "id": NaN}': "id must be",
        b'{"prompt": "\\ud800", "id": "\\ud800"}': "surrogate",
        b'{"prompt": "a", "options": {"temperature": "hot"}}': "temperature",
        b'{"prompt": "a", "model": "absent"}': "not found",
    }
    chat = {"id": 7, "model": "counter", "Messages": [{"role": "user", "content": COUNT}], "options": BRIEF}
    write(files[0], {"id": "é", "prompt": COUNT, "stream": True}, b"  ", *bad, chat)
    result = command("batch", *files, "--model", "counter")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == 'Error: 11 of 13 requests failed; their results have an "error"'
    assert "Note: line 3: the line is not valid JSON" in result.stderr
    first, *failed, last = read(files[1])
    assert (first["line"], first["id"], first["response"]["response"]) == (1, "é", " 13, 14,")
    assert (last["line"], last["id"], last["response"]["message"]["content"]) == (14, 7, " 13,")
    for number, (record, words) in enumerate(zip(failed, bad.values(), strict=True), start=3):
        assert (record["line"], record["status"]) == (number, 404 if words == "not found" else 400)
        assert words in record["error"]
    assert sorted(path.name for path in files[1].parent.glob("out*")) == ["out.jsonl"]


def test_a_pipe_is_embedded_and_ranked_to_standard_output(embedding_gguf):
    pulled(RERANK_MODEL)
    ranking = {"model": RERANK_MODEL, "query": "Who barks?", "documents": ["Fish swim.", "Dogs bark."]}
    text = "\ufeff" + "\r\n".join(map(json.dumps, [{"input": ["one", "two"]}, ranking]))
    embedded, ranked = map(
        json.loads, output_of(run("batch", "-", "--model", EMBEDDING_MODEL, stdin=text)).splitlines()
    )
    with Model(embedding_gguf) as model:
        assert embedded["response"]["embeddings"][1] == pytest.approx(model.embed("two").tolist(), abs=1e-3)
    assert [each["index"] for each in ranked["response"]["results"]] == [1, 0]


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_an_interrupted_run_carries_on(ending, variants, files, command, monkeypatch):
    quick = [{"id": index, "prompt": COUNT, "options": BRIEF} for index in range(3)]
    write(files[0], *quick[:2], {"prompt": COUNT}, quick[2])
    arguments = ["batch", *map(str, files), "--model", "endless"]
    if ending == "kill":
        with started(*arguments, **variants) as process:
            wait_until(lambda: files[1].exists() and files[1].read_bytes().count(b"\n") == 2)
            assert "another batch is writing" in failure_of(command(*arguments))
            process.kill()
            assert process.wait() == -signal.SIGKILL
    else:
        with Terminal(*COMMAND, *arguments, **variants) as terminal:
            terminal.read_until("2/4")
            terminal.type(CTRL_C)
            status, rest = terminal.finish()
        assert status == 130
        assert "has 2 of the 4 results; the same command carries on" in " ".join(visible(rest).split())
        assert "Traceback" not in rest
    kept = files[1].read_bytes()
    write(files[0], *quick[:2], quick[0], quick[2])  # Lines without a result may change.
    monkeypatch.setenv("OLLAMA_MODELS", str(variants["OLLAMA_MODELS"]))
    output_of(command(*arguments))
    assert files[1].read_bytes().startswith(kept)
    assert [(each["id"], each["response"]["response"]) for each in read(files[1])] == [
        (i, " 13,") for i in (0, 1, 0, 2)
    ]


def test_a_run_carries_on_wherever_its_output_was_cut(asked, files, command):
    write(files[0], *prompts("é", "b"))
    output_of(command("batch", *files))
    whole = files[1].read_bytes()
    for kept in [*(whole[:cut] for cut in range(len(whole) + 1)), whole[:-9] + bytes(50), bytes(50)]:
        asked.clear()
        files[1].write_bytes(kept)
        output_of(command("batch", *files))
        assert (files[1].read_bytes(), asked) == (whole, ["é", "b"][kept.count(b"\n") :])


@pytest.mark.parametrize(
    ("texts", "words"),
    [("axc", "another input or --model, from line 2 on"), ("bc", "from line 1 on"), ("ab", "after the last line")],
)
def test_the_results_of_another_input_are_left_alone(texts, words, asked, files, command):
    output_of(command("batch", write(files[0], *prompts(*"abc")), files[1]))
    files[1].write_bytes(before := files[1].read_bytes() + b'{"line":4')
    assert words in failure_of(command("batch", write(files[0], *prompts(*texts)), files[1]))
    assert (files[1].read_bytes(), asked) == (before, ["a", "b", "c"])


def test_the_results_of_another_model_are_left_alone(asked, files, command):
    output_of(command("batch", write(files[0], *prompts("a")), files[1]))
    assert "another input or --model" in failure_of(command("batch", *files, "--model", "other"))


@pytest.mark.parametrize("content", [b"my notes", b"my notes\n", b'{"prompt": "a"}', b"[1]\n", b"\0\0\1"])
def test_a_file_that_holds_no_results_is_left_alone(content, asked, files, command):
    files[1].write_bytes(content)
    assert "no result of a batch" in failure_of(command("batch", write(files[0], *prompts("a")), files[1]))
    assert files[1].read_bytes() == content


def test_a_line_over_the_limit_fails_alone(asked, files, command, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_MAX_BODY", "100")
    fits = "x" * (100 - len(json.dumps(prompts("")[0])))
    write(files[0], *prompts("y" * 1000, fits, fits + "x"), {"prompt": "no model"})
    assert command("batch", *files).returncode == 1
    assert [record.get("status") for record in read(files[1])] == [413, None, 413, 400]
    assert asked == [fits]
    assert "3 of 4 requests failed" in command("batch", *files).stderr


def test_files_that_cannot_be_used(asked, files, command):
    assert "No such file" in failure_of(command("batch", *files))
    files[0].write_text('{"prompt": "a"}', encoding="utf-16")
    assert "save it as UTF-8" in failure_of(command("batch", *files))
    assert "is not a file" in failure_of(command("batch", write(files[0]), files[1].parent))
    assert output_of(command("batch", *files)) == files[1].read_text() == ""


class Fake:
    """A transport for the runner's logic. `answer` is given each prompt."""

    def __init__(self, answer):
        self._answer = answer
        self.running = set()
        self.most_running = self.lines_read = 0
        self.records = []

    async def call(self, route, body):
        self.running.add(prompt := body["prompt"])
        self.most_running = max(self.most_running, len(self.running))
        try:
            await asyncio.sleep(0)
            return await self._answer(prompt) or {"response": prompt}
        finally:
            self.running.remove(prompt)

    def run(self, count, parallel):
        def lines():
            for number in range(1, count + 1):
                self.lines_read = number
                yield Line(number, "", json.dumps({"prompt": str(number)}).encode())

        async def main():
            runner = running.Runner(self, "model", parallel, is_remote=True)
            await runner.run(lines(), lambda result: self.records.append(json.loads(result.record)))

        asyncio.run(main())
        return self.records


@pytest.mark.parametrize(("held_bytes", "most_read"), [(2**20, 4 * 16), (100, 7)])
def test_others_pass_a_slow_line_but_only_so_many(held_bytes, most_read, monkeypatch):
    monkeypatch.setattr(running, "_HELD_BYTES", held_bytes)
    answered, meanwhile = [], []

    async def answer(prompt):
        if prompt == "1":
            for _ in range(2000):  # turns of the loop, in which the others could all finish
                await asyncio.sleep(0)
            meanwhile.extend([fake.lines_read, len(answered)])
        answered.append(prompt)

    fake = Fake(answer)
    assert [record["response"]["response"] for record in fake.run(200, 4)] == [str(n) for n in range(1, 201)]
    assert (meanwhile, fake.most_running) == ([most_read, most_read - 1], 4)


def test_a_line_that_crashes_the_worker_takes_no_other_with_it():
    doomed = set()

    async def answer(prompt):
        if "3" in fake.running:
            doomed.update(fake.running)
        if prompt in doomed:
            doomed.remove(prompt)
            raise ResponseError("the worker process stopped unexpectedly", 500)

    fake = Fake(answer)
    assert [record.get("status") for record in fake.run(6, 4)] == [None, None, 500, None, None, None]


@pytest.mark.parametrize("fault", [ConnectionError("away"), ResponseError("busy", 503), ResponseError("key", 401)])
@pytest.mark.parametrize("lasts", [False, True])
def test_a_fault_of_the_server_is_never_a_result(fault, lasts, monkeypatch):
    monkeypatch.setattr(running, "_PAUSES_S", (0, 0))
    tries = []

    async def answer(prompt):
        tries.append(prompt)
        if prompt == "2" and (lasts or tries.count("2") < 3):
            raise fault

    fake = Fake(answer)
    if stops := lasts or "key" in str(fault):
        with pytest.raises(type(fault)):
            fake.run(3, 2)
    else:
        fake.run(3, 2)
    assert [record["response"]["response"] for record in fake.records] == (["1"] if stops else ["1", "2", "3"])
    assert tries.count("2") == (1 if "key" in str(fault) else 3)
