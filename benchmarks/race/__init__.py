"""Races ollama-native against llama-server, Ollama and llama-cpp-python: `python -m benchmarks.race`.

The peers are built or installed under `build/peers/` when absent (`peers.py`). A table of medians, spread and ratios
and the raw samples, replies included, go to `build/race/` after every sample. `python -m benchmarks.race.plot` draws
them. `--help` lists the ways to run a part of the race. Use a quiet machine.

Same work
    Every contestant serves the same GGUF file over HTTP on loopback, with one thread for each physical core and
    4,096 cache cells in all, or 8,192 on a model that reads 6,000 tokens. A peer gets more where its slots would
    otherwise be too small. Ours runs on its defaults apart from `num_ctx`. The race renders the model's chat template
    itself and sends raw prompts. Free prose is sampled with Ollama's default settings and a seed for each prompt;
    corrections and records are greedy.

Peers at their best
    The peers get a slot for each client and their best settings (`contestants.py`). Where those are not known
    beforehand, a peer runs with each and its best median counts: with and without n-gram drafts where replies quote
    the prompt, and with one slot or eight behind a shared prefix. The report lists the settings that lost.

No help from caches
    Prompts come from a seeded generator (`prompts.py`); the passages to correct are from Python's language reference.
    They are the same for every contestant, and new for every round and workload. Only a workload's fixed opening,
    such as the template's default system prompt, is sent beforehand, to every slot of every contestant. A sample
    counts only if the server reports exactly the prompt tokens that were sent. Ours and llama-server also report
    cached tokens, and those may not exceed the opening and what the run's own requests share by more than a few.

No help from the model
    Every reply but a record must run to its limit. Free prose must not repeat itself or its prompt, and a correction
    must follow its passage (`judges.py`). Ollama cannot be told to ignore the end-of-text token, so nobody is: a run
    with an unfit reply is repeated with other prompts, and the raw samples say why. Any other mismatch, or a record
    that does not fit the schema, is printed under the table and makes the exit status 1.

One at a time
    Only one server exists at any moment, so an idle one can take neither CPU nor memory from another. One start
    serves all workloads that need the same settings. The order of the contestants is reversed from one round to the
    next, so that a machine that drifts favours nobody. Ollama, llama-cpp-python and llama-server's slow entries (eight
    slots behind a prefix, and the pause) run only in the last `--side-rounds` rounds. The CPU that other work takes
    during each sample is recorded, and the table says so if it was more than a trace.

One clock
    All times are taken at the client, which only stamps the lines of a reply and parses them afterwards. No
    server's own timings are used. `scores.py` defines each figure. A cold start runs from the launch of the process
    to the first token of a 16-token prompt, or to its vector, with the model's file in the page cache.

Peak memory
    Read from the kernel on Linux, just before a server is stopped, so it covers loading and costs the timed runs
    nothing. It is the sum of the peak resident sizes (`VmHWM`) of the server's whole process tree, mapped weights
    included. A part of a file that several of these processes map, such as a library that our server and its worker
    both load, counts once, at its largest resident size. GPU memory is not counted. Of a peer's several starts, the
    largest counts, among those with the same cache size as ours and no drafting.

Ratios
    A ratio divides a median by llama-server's best. Spread is the range of the rounds as a share of their median.

Ceilings
    Before each round `ceilings.c` measures how fast all cores together read memory and multiply bytes, and the
    highest figures count. Our share of them is that of the weights alone (`costs.py`). Drafts that are accepted, or
    a model that partly fits in the last-level cache, can take decoding beyond the bandwidth.

On a GPU
    With `--gpu`, llama-server is started with `--device` and so cannot fall back to the CPU, and ours must report its
    whole model on the GPU (`gpus.py`). `benchmarks.gpu` builds both for a GPU and sweeps them.

AVX2
    With `--avx2`, llama-server and all of our module, ggml included, are built for AVX2, FMA, F16C and BMI2 in folders
    of their own (`avx2.py`), and ours is told to use its AVX2 kernels. The int8 ceiling is then AVX2's too.
"""
