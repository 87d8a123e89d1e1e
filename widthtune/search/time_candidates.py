"""python time_candidates.py [--batch 1] [--threads 1] [--provider CPUExecutionProvider]

Times each ONNX file beside this one, and writes latencies.csv there. It needs only ONNX Runtime.
Give that table to `widthtune recommend --latencies`.
"""

import argparse
import os
import time
from pathlib import Path


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--provider", default="CPUExecutionProvider")
    args, folder = parser.parse_args(), Path(__file__).parent
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    with (folder / "latencies.csv").open("w", buffering=1) as table:
        table.write("file,milliseconds\n")
        for path in sorted(folder.glob("*.onnx")):
            session = onnxruntime.InferenceSession(str(path), options, [args.provider])
            (wanted,) = session.get_inputs()
            feed = {wanted.name: np.random.rand(args.batch, *wanted.shape[1:]).astype("float32")}
            marks = [time.perf_counter()]
            while len(marks) < 12 or marks[-1] - marks[2] < 0.2:
                session.run(None, feed)
                marks.append(time.perf_counter())
            row = f"{path.name},{1000 * np.quantile(np.diff(marks[2:]), 0.25):.4f}"
            print(row)
            table.write(row + "\n")


if __name__ == "__main__":
    main()
