"""A long run. Each batch of seeds has a process of its own, so that a crash names its seed and the run goes on."""

import argparse
import multiprocessing
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import marquet

from .generate import THEMES, generate
from .shrink import find_fault

BATCH = 1000
SECONDS_FOR_A_SEED = 300


def check_seeds(seeds, arguments, deadline, pipe):
    # An open engine keeps its driver's context, which is slow to make.
    _engines = [marquet.Engine(device) for device in arguments.device]
    for seed in seeds:
        if time.time() > deadline:
            break
        try:
            pipe.send(find_fault(generate(seed, arguments.theme, arguments.size, arguments.length), arguments.device))
        except Exception:
            pipe.send(traceback.format_exc(limit=-3))


def check_batch(seeds, arguments, deadline):
    """How many seeds were checked, and how many of them failed."""
    context = multiprocessing.get_context("spawn")
    checked = failed = 0
    while checked < len(seeds) and time.time() < deadline:
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(target=check_seeds, args=(seeds[checked:], arguments, deadline, writer))
        worker.start()
        writer.close()
        is_running = True
        while is_running:
            if not reader.poll(SECONDS_FOR_A_SEED):
                worker.kill()
            try:
                fault = reader.recv()
            except EOFError:
                worker.join()
                if worker.exitcode == 0:
                    break
                fault, is_running = f"the process ended with status {worker.exitcode}", False
            if fault:
                print(f"seed {seeds[min(checked, len(seeds) - 1)]}: {fault}\n", flush=True)
            checked, failed = checked + 1, failed + bool(fault)
    return checked, failed


def main():
    parser = argparse.ArgumentParser(prog="random_graphs", description="Compare random networks with the reference.")
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--theme", choices=THEMES)
    parser.add_argument("--size", type=int, default=1, help="multiplies the size that tensors may have")
    parser.add_argument("--length", type=int, default=13, help="the most recipes in a network")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no seed after this long")
    parser.add_argument("--show", action="store_true", help="print the networks instead")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    if arguments.show:
        print("\n\n".join(str(generate(seed, arguments.theme, arguments.size, arguments.length)) for seed in seeds))
        return 0
    deadline = time.time() + arguments.seconds
    step = min(BATCH, -(-len(seeds) // arguments.jobs))
    batches = [seeds[first : first + step] for first in range(0, len(seeds), step)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        counts = list(pool.map(lambda batch: check_batch(batch, arguments, deadline), batches))
    checked, failed = map(sum, zip(*counts, strict=True))
    print(f"{checked} networks on {', '.join(arguments.device)}: {failed} failed")
    return int(failed > 0)
