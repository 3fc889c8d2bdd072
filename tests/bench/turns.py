"""Running some jobs in turns of a second, on one thread each, so that a shared machine's slow spells meet them all."""

import math
import multiprocessing
import os
import signal
import time
import timeit

import cases
import torch

TURN_SECONDS = 1


def in_turns(jobs, patience=math.inf):
    """The result of each job, or None for one that has had `patience` times the turns that the first needed."""
    running = dict(enumerate(map(_paused, jobs)))
    results, turns, most_turns = [None] * len(jobs), 0, math.inf
    try:
        while running and turns < most_turns:
            turns += 1
            for number, (process, receiver) in list(running.items()):
                os.kill(process.pid, signal.SIGCONT)
                if not receiver.poll(TURN_SECONDS):
                    os.kill(process.pid, signal.SIGSTOP)
                    continue
                results[number] = _result(process, receiver)
                del running[number]
                if number == 0:
                    most_turns = patience * turns
    finally:
        for process, _ in running.values():
            process.kill()
    return results


def _paused(job):
    def work():
        torch.set_num_threads(1)
        sender.send(job())

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    os.kill(process.pid, signal.SIGSTOP)
    sender.close()  # so that a job that fails ends the wait
    return process, receiver


def _result(process, receiver):
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        raise RuntimeError(f"a job ended with status {process.exitcode} and no result") from None


def matrix_limit(clock=time.perf_counter):
    """The best rate, in operations a second, of either float32 back end on a large product of the model's shape."""
    inputs, weight = torch.randn(2048, cases.WIDTH), torch.randn(1536, cases.WIDTH)
    products = [lambda: inputs @ weight.T]
    if torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], ""))
    seconds = min(min(timeit.repeat(product, timer=clock, number=3, repeat=8)) / 3 for product in products)
    return 2 * inputs.numel() * len(weight) / seconds
