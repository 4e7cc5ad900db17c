"""Makes the calls of the policy's tests with the Python client, as driver.cc does in C++.

Each line of input is a JSON object: `command` names a method of Driver, and the rest are its
arguments. Each gets a line with the `code` and `message` of its status, and its `value`.
"""

import gc
import json
import os
import sys
import time

import numpy as np

import clserve
from clserve._target import is_on_this_host


def pattern(size):
    return np.arange(size // 4, dtype=np.uint32)


def is_pattern(array):
    return np.array_equal(array, pattern(array.nbytes))


def describe(index):
    return {"name": index.name, "rows": index.rows, "generation": index.generation}


def names(first, rows):
    return [f"row {row}" for row in range(first, first + rows)]


def count_good_rows(rows, first):
    """How many are as `upsert` made them, if they are the rows from `first` on."""
    count = len(rows.points)
    in_place = rows.points[:, 0] == np.arange(first, first + count)
    has_text = rows.attributes["text"].astype(bool) if count else True
    return int((in_place & (rows.ids == np.array(names(first, count), object)) & has_text).sum())


class Driver:
    def __init__(self):
        self.held = []

    def is_on_this_host(self, target):
        return is_on_this_host(target)

    def connect(self, target, **options):
        self.client = clserve.Client(target, **options)

    def server_id(self, **call):
        return self.client.server_info(**call).server_id

    def echo(self, bytes, **call):
        """Whether an array of this size comes back as it went."""
        return is_pattern(self.client.slice(pattern(bytes), ..., **call))

    def upload(self, bytes, **call):
        """Holds the array, and gives its handle."""
        self.held.append(self.client.upload(pattern(bytes), **call))
        return self.held[-1].handle

    def use_held(self, further_inputs=0, **call):
        """Whether one call with every held array, and further ones of 1 MiB, gives all back."""
        arrays = self.held + [pattern(1 << 20) for _ in range(further_inputs)]
        pipeline = clserve.Pipeline()
        outputs = [pipeline.slice(array, ...) for array in arrays]
        return all(map(is_pattern, self.client.run(pipeline, outputs, **call)))

    def drop_held(self):
        self.held.clear()

    def fork(self):
        """Whether a child is refused the client, and ends after dropping all that it inherited."""
        if os.fork() == 0:
            try:
                self.use_held()
            except RuntimeError:
                self.held.pop().release()
                self.held.clear()
                self.client.close()
                os._exit(0)
            finally:
                os._exit(1)
        return os.wait()[1] == 0

    def create(self, name, rows, batches=None, fail_at=None, pause=0, **options):
        """Row i is at i, with id -i. All `batches`, of `rows` each, are in the same memory.

        The source is busy for `pause` seconds after each batch.
        """
        points, ids = np.empty((rows, 1)), np.empty(rows, np.int64)

        def fill(batch):
            points[:, 0] = np.arange(batch * rows, (batch + 1) * rows)
            ids[:] = -points[:, 0]

        def source():
            for batch in range(batches):
                if batch == fail_at:
                    raise ValueError("the source broke")
                fill(batch)
                yield points
                time.sleep(pause)

        fill(0)
        if batches is None:
            ids = ids if rows else None
            self.index = self.client.create_index(points, name, ids=ids, **options)
        else:
            all_ids = iter([ids] * batches)
            self.index = self.client.create_index(source(), name, ids=all_ids, **options)
        return describe(self.index)

    def upsert(self, name, rows, batches=None, fail_at=None, text_bytes=1, **options):
        """Row i is at i, with the id "row i" and an attribute `text`."""

        def make(batch):
            if batch == fail_at:
                raise ValueError("the source broke")
            points = np.arange(batch * rows, (batch + 1) * rows, dtype=float)[:, None]
            texts = ["x" * text_bytes] * rows
            return clserve.Rows(points, names(batch * rows, rows), {"text": texts})

        given = make(0) if batches is None else map(make, range(batches))
        index = self.client.upsert(name, given, **options)
        return describe(index) | {"removed": index.replaced_rows}

    def delete_rows(self, name, rows=None, **options):
        """Deletes the first `rows` that `upsert` makes, or those that meet `where`."""
        index = self.client.delete_rows(name, rows and names(0, rows), **options)
        return describe(index) | {"removed": index.deleted_rows}

    def nearest(self, name, deny=None, **call):
        """The string id of the row that is nearest to 0, leaving out the first `deny`."""
        found = self.client.knn(name, [[0.0]], 1, deny_ids=deny and names(0, deny), **call)
        return found.ids[0, 0]

    def get_rows(self, name, rows, **call):
        return count_good_rows(self.client.get_rows(name, names(0, rows), **call), 0)

    def scan_rows(self, name, **call):
        good = 0
        for rows in self.client.scan_rows(name, **call):
            good += count_good_rows(rows, good)
        return good

    def get(self, name):
        return describe(self.client.get_index(name))

    def delete(self, name, **options):
        self.client.delete_index(name, **options)

    def list(self, name):
        return [index.name for index in self.client.list_indexes(prefix=name)]


def main():
    # Nothing may be left on a server until the collector happens to run.
    gc.disable()
    driver = Driver()
    for line in sys.stdin:
        arguments = json.loads(line)
        reply = {"code": "OK", "message": "", "value": None}
        try:
            reply["value"] = getattr(driver, arguments.pop("command"))(**arguments)
        except (clserve.Error, ValueError) as error:
            reply |= {"code": getattr(error, "code", "INVALID_ARGUMENT"), "message": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
