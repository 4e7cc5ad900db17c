"""Real rows for the k-NN benchmarks, made from what is installed and kept in a folder.

A machine with no network reads a copy of that folder. To fill it without timing anything:

    python tests/bench/knn_data.py FOLDER ROWS [SET ...]
"""

import sys
import sysconfig
from functools import partial
from pathlib import Path

import numpy as np

# From Debian's mate-backgrounds and *-wallpapers, whose copyright files credit the photographers.
PHOTOGRAPHS = Path("/usr/share")
PHOTOGRAPH_PATTERNS = ["backgrounds/**/*.jpg", "wallpapers/*/contents/images/[25]???x*.jpg"]
LONGEST_SIDE = 3000
# Flatter patches are nearly all alike.
LEAST_DEVIATION = 8
# The Sentence Transformers project's all-MiniLM-L6-v2 as ONNX, under the Apache 2.0 licence.
TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"
LINES_IN_BATCH = 64
MOST_TOKENS = 64


def photograph_paths():
    found = (path for pattern in PHOTOGRAPH_PATTERNS for path in PHOTOGRAPHS.glob(pattern))
    # A wallpaper's other sizes are links to it.
    if paths := sorted({path.resolve() for path in found}):
        return paths
    raise FileNotFoundError(f"no photographs in {PHOTOGRAPHS}; see deploy/packages/bench.txt")


def read_photograph(path):
    import cv2

    image = cv2.imread(str(path))
    scale = min(1, LONGEST_SIDE / max(image.shape))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def distinct(rows):
    whole_rows = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")
    return np.unique(whole_rows).view(rows.dtype).reshape(-1, rows.shape[1])


def sift(count, random):
    """Descriptors of the photographs, and of their mirror images if those are too few."""
    import cv2

    detector = cv2.SIFT_create(contrastThreshold=0.004, edgeThreshold=20)
    found = []
    for step in 1, -1:
        for path in photograph_paths():
            _, rows = detector.detectAndCompute(read_photograph(path)[:, ::step].copy(), None)
            if rows is not None:
                found.append(rows.astype(np.uint8))
        rows = distinct(np.concatenate(found))
        if len(rows) >= count:
            break
    return rows


def patches(side, count, random):
    """Squares of colour pixels from all over the photographs."""
    paths, found = photograph_paths(), []
    for path in paths:
        image = read_photograph(path)
        squares = np.lib.stride_tricks.sliding_window_view(image, (side, side, 3))
        # Enough that `count` remain without the flat ones and the repeated ones.
        y, x = random.integers(squares.shape[:2], size=(4 * count // len(paths) + 1, 2)).T
        rows = squares[y, x].reshape(len(y), -1)
        found.append(rows[rows.std(axis=1, dtype=np.float32) > LEAST_DEVIATION])
    return distinct(np.concatenate(found))


def source_lines():
    """The distinct lines of Python's library and of the installed packages."""
    folders = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    paths = (path for folder in folders for path in Path(folder).rglob("*.py"))
    lines = (line for path in paths for line in path.read_text(errors="replace").splitlines())
    # The model sees neither case nor spacing.
    return sorted({" ".join(line.lower().split()) for line in lines} - {""})


def text(count, random):
    """Embeddings of lines of source code, of unit length."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(TEXT_MODEL, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(MOST_TOKENS), None
    encode = tokenizer.compile().encode
    model = onnxruntime.InferenceSession(
        hf_hub_download(TEXT_MODEL, "onnx/model_quantized.onnx"),
        providers=onnxruntime.get_available_providers(),
    )
    lines = source_lines()
    # A few lines have the same tokens as another.
    chosen = random.permutation(len(lines))[: count + count // 16]
    tokens = sorted({tuple(encode(lines[i]).ids) for i in chosen}, key=len)
    found = []
    for first in range(0, len(tokens), LINES_IN_BATCH):
        batch = tokens[first : first + LINES_IN_BATCH]
        ids = np.array([line + (0,) * (len(batch[-1]) - len(line)) for line in batch])
        mask = (ids != 0).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        found.append((model.run(None, inputs)[0] * mask[..., None]).sum(axis=1, dtype=np.float32))
    rows = np.concatenate(found)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


# Each returns distinct rows: at least as many as it is asked for, if its source has them.
SETS = {
    "sift": sift,
    "text": text,
    "patches27": partial(patches, 3),
    "patches75": partial(patches, 5),
}


def load(name, count, folder):
    """`count` shuffled rows of a set, or all that there are. They are made if `folder` lacks them.

    A file is named for the count that was asked for, and serves any smaller one too.
    """
    made = {int(path.stem.split("-")[1]): path for path in folder.glob(f"{name}-*.npy")}
    if enough := [size for size in made if size >= count]:
        return np.array(np.load(made[min(enough)], mmap_mode="r")[:count])
    random = np.random.default_rng(0)
    rows = SETS[name](count, random)
    rows = rows[random.permutation(len(rows))[:count]]
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = folder / f"unfinished-{name}.npy"
    np.save(unfinished, rows)
    unfinished.rename(folder / f"{name}-{count}.npy")
    return rows


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for each in sys.argv[3:] or SETS:
        print(each, load(each, int(sys.argv[2]), Path(sys.argv[1])).shape)
