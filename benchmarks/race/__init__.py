"""Races ollama-native against llama-server, Ollama and llama-cpp-python: `python -m benchmarks.race`.

The peers are built or installed under `build/peers/` when absent (`peers.py`). A table of medians, spread and ratios
and the raw samples go to `build/race/`. `--help` lists the ways to run a part of the race. Use a quiet machine.

Same work
    Every contestant serves the same GGUF file over HTTP on loopback, with one thread for each physical core and
    4,096 cache cells in all. The peers get a slot for each client and their best settings (`contestants.py`); ours
    gets its defaults apart from `num_ctx` and `num_thread`. Prompts are raw, so that no template differs, and all
    sample with Ollama's default settings.

No help from caches
    Prompts come from a seeded generator (`prompts.py`). They are the same for every contestant, and new for every
    round and workload. A sample counts only if the server reports exactly the prompt tokens that were sent, no more
    than a few of them cached, and exactly the new tokens that were asked for. Ollama cannot be told to ignore the
    end-of-text token, so nobody is: a run with a reply that ended early is repeated with other prompts of the same
    length. Any other mismatch is printed under the table and makes the exit status 1.

One at a time
    Only one server exists at any moment, so an idle one can take neither CPU nor memory from another. Each is
    started, warmed up with a short request on every slot, measured and stopped. The order of the contestants is
    reversed from one round to the next, so that a machine that drifts favours nobody. The CPU that other work
    takes during each sample is recorded, and the table says so if it was more than a trace.

One clock
    All times are taken at the client, which only stamps the lines of a reply and parses them afterwards. No
    server's own timings are used. `workloads.py` defines each rate.

Peak memory
    Read from the kernel on Linux, just before a server is stopped, so it covers loading and costs the timed runs
    nothing. It is the sum of the peak resident sizes (`VmHWM`) of the server's whole process tree, mapped weights
    included. A part of a file that several of these processes map, such as a library that our server and its worker
    both load, counts once, at its largest resident size. GPU memory is not counted.

Ratios
    A ratio divides a median by llama-server's. Where llama-server also ran with n-gram drafting, the better of its
    two medians is the divisor. Spread is the range of the rounds as a share of their median.
"""
