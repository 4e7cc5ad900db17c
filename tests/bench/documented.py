"""The cases whose figures docs/performance.md gives for a GPU, as patterns for each benchmark."""

_BASE = "1,000,000 x 128, m=10,240 k=10"
_FRAMES = r"uint8 \[n h w 3\]"

CASES = {
    "knn": [
        rf"{_BASE}( tightly clustered| ten tight clusters)?$",
        "1,000,000 x 128, (m=10,240 k=1|m=10,240 k=100|m=2,048 k=1,000|m=1 k=10)$",
        "1,000,000 x (17|768),",
        "force (10,007|503|256) x",
        r"C\+\+ clients",
        "Fashion-MNIST",
    ],
    "knn_large": ["20,000,000 x 128, m=10,240", "x 1536"],
    "knn_tree": [
        r"tree \d+,000,000 x.* queries$",
        r"10,000,030 x",
        "queries outside",
        "x 5 .*pixels",
    ],
    "histogram": [
        "uint8, 256 bins",
        r"float32, (256|4,096|1,048,576) bins(, uneven)?, uniform",
        "uint16, ",
        r"\[n, 3\]",
    ],
    "multiply": [
        r"float32 \[n h w 3\]$",
        rf"{_FRAMES}( x \[3\])? /255",
        rf"{_FRAMES} x float32 \[h w 1\]",
        r"uint16 \[n h w 3\] x",
        r"\[3 p q 1\]|\[p 1 3 1 5 1\] x",
    ],
    "slice": [rf"{_FRAMES} \[(:, 100:|\.\.\., |:, ::2)", r"\[3 p q r\] \[\.\.\., 5\]"],
    "interfaces": [
        r"^(histogram of (1 KB|1 MB|100 MB)|(multiply|slice) of 100 MB|knn of (1|100) MB), "
        r"(stubs|command line|(C\+\+|Python)(, shared|, TCP)?)$",
        r"^histogram of 10 GB, (C\+\+|Python|Python, shared)$",
    ],
    "files": [r"histogram (large\.npy|tall\.csv|mosaic-lzw\.tiff|photo\.png|photo\.jpg)"],
    "service": [""],
    "startup": [""],
    "overload": [""],
    "streaming": [""],
}
