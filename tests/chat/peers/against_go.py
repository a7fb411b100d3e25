"""Compares our engine with Go's: `python -m tests.chat.peers.against_go [COUNT [SEED]]`, with `go` on the PATH."""

import json
import subprocess
import sys
from pathlib import Path

from ollama_native.chat.gotemplate import Template
from ollama_native.errors import InvalidRequestError
from tests.chat.language_cases import DATA, RENDERED, UNPARSABLE, UNRENDERABLE
from tests.chat.peers.generate import Generator


def go_renders(sources):
    job = json.dumps({"Data": DATA, "Templates": sources}).encode()
    command = ["go", "run", Path(__file__).with_name("render.go")]
    return json.loads(subprocess.run(command, input=job, stdout=subprocess.PIPE, check=True).stdout)


def we_render(source):
    try:
        return Template(source).render(DATA)
    except InvalidRequestError:
        return None


def main(count=20_000, seed=0):
    generator = Generator(seed)
    table = RENDERED + [(source, None) for source, _ in UNPARSABLE + UNRENDERABLE]
    cases = table + [(source, we_render(source)) for source in (generator.template() for _ in range(count))]
    results = go_renders([source for source, _ in cases])
    differences = [(*case, theirs) for case, theirs in zip(cases, results, strict=True) if case[1] != theirs]
    for source, ours, theirs in sorted(differences, key=lambda difference: len(difference[0]))[:30]:
        print(f"{source!r}\n  ours {ours!r:.300}\n  Go   {theirs!r:.300}")
    refused = results.count(None)
    print(f"{len(table)} written and {count} generated templates, {refused} refused by Go, {len(differences)} differ")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
