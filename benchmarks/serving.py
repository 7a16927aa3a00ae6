"""An exported model in onnxruntime, beside skl2onnx's export of scikit-learn's SVC.

    python -m benchmarks.serving

Both models are trained on the same problem, take float32, and run on one thread.
"""

import tempfile
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.svm import SVC

import fenchelsvm as fs
from benchmarks import data
from benchmarks.timing import best_times, print_header, print_machine, print_row

CASES = [
    ("checkerboard", 500, None),
    ("checkerboard", 5000, None),
    ("ijcnn1", 10_000, None),
    ("letter", 5000, "standard"),
    ("usps", 4000, None),
]
SINGLE_ROWS, BATCH_ROWS = 300, 2000


def session_of(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def labels(session, batches):
    return np.concatenate([session.run(None, {"X": rows})[0] for rows in batches])


def measure(name, rows, scaling):
    (X, y), (new, _) = data.load(name, rows, scaling)
    y, gamma = y.astype(int), 1 / (X.shape[1] * X.var())
    new = np.resize(new, (BATCH_ROWS, X.shape[1])).astype(np.float32)
    model = fs.solve(fs.problems.svc(fs.RBF(gamma), 1.0), X, y, tol=1e-3)
    peer = SVC(gamma=gamma).fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(path := Path(folder, "model.onnx"), dtype="float32")
        ours = session_of(path.read_bytes())
    theirs = to_onnx(peer, new[:1], options={"zipmap": False}).SerializeToString()
    entrants = {
        (who, how): partial(labels, session, batches)
        for how, batches in (("row", new[:SINGLE_ROWS, None]), ("batch", [new]))
        for who, session in (("ours", ours), ("theirs", session_of(theirs)))
    }
    seconds, found = best_times(entrants, repeat=5, clock=process_time)
    print_row(
        name,
        f"{len(model.classes)}",
        f"{len(model.support):,} × {X.shape[1]}",
        *(1e6 * seconds[who, "row"] / SINGLE_ROWS for who in ("ours", "theirs")),
        *(BATCH_ROWS / seconds[who, "batch"] for who in ("ours", "theirs")),
        f"{np.mean(found['ours', 'batch'] == found['theirs', 'batch']):.2%}",
    )


if __name__ == "__main__":
    print_machine()
    print_header(
        "Serving in onnxruntime",
        *("data", "classes", "support vectors", "one row, µs", "skl2onnx"),
        *("rows a second", "skl2onnx", "equal labels"),
    )
    for case in CASES:
        if data.available(case[0]):
            measure(*case)
