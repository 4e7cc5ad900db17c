"""Upserts batches of rows from other processes, which do not hold our interpreter lock."""

import itertools
import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import clserve


class BatchWriter:
    """`arrays` are "points", "ids" and the attributes. The first axis of each is the batch."""

    def __init__(self, address, index, folder, arrays):
        for name, values in arrays.items():
            np.save(Path(folder) / name, values)
        self._command = [sys.executable, __file__, address, index, folder]

    def _start(self, numbers, mode):
        return subprocess.Popen(
            [*self._command, mode, *map(str, numbers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            text=True,
        )

    def write(self, numbers, writers):
        """Writes these batches once."""
        for process in [self._start(numbers[i::writers], "once") for i in range(writers)]:
            process.communicate()
            assert process.returncode == 0, "a writer failed"

    @contextmanager
    def writing(self, numbers):
        """Writes these batches in turn, again and again, until the block ends.

        Afterwards `written` is the number of writes, and `seconds` the median time of one.
        """
        with self._start(numbers, "repeatedly") as process:
            process.stdout.readline()
            yield
            report = process.communicate()[0].split()
        assert process.returncode == 0, "the writer failed"
        self.written, self.seconds = int(report[0]), float(report[1])


def main(address, index, folder, mode, *numbers):
    arrays = {path.stem: np.load(path, "r") for path in Path(folder).iterdir()}
    repeats = mode == "repeatedly"
    times = []
    with clserve.Client(address) as client:
        for number in itertools.cycle(numbers) if repeats else numbers:
            batch = {name: values[int(number)] for name, values in arrays.items()}
            start = time.perf_counter()
            client.upsert(index, batch.pop("points"), batch.pop("ids"), batch)
            times.append(time.perf_counter() - start)
            if repeats and len(times) == 1:
                print("started", flush=True)
            # The standard input becomes readable when it is closed.
            if repeats and select.select([sys.stdin], [], [], 0)[0]:
                print(len(times), np.median(times))
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
