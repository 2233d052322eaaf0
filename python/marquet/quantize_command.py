"""The command `marquet quantize`."""

import argparse
import dataclasses
import json
import sys

import marquet


def main() -> int:
    parser = argparse.ArgumentParser(
        "marquet quantize", description="Write an int8 or fp8 model, calibrated on your data."
    )
    parser.add_argument("model", metavar="MODEL", help="a float32 ONNX file")
    parser.add_argument("--calibration", required=True, metavar="FILE", help="a .npz file of samples, by input name")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.onnx")
    parser.add_argument("--type", choices=["int8", "fp8"], default="int8")
    parser.add_argument(
        "--max-error",
        type=float,
        help="layers stay float32 until no output's relative L2 error is above this (default: 0.05, or 0.1 for fp8)",
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    arguments = vars(parser.parse_args())
    as_json = arguments.pop("json")
    try:
        report = marquet.quantize(**arguments, progress=sys.stderr.isatty())
    except marquet.Error as error:
        print(f"marquet: {error}", file=sys.stderr)
        return 1
    print(json.dumps(dataclasses.asdict(report)) if as_json else report)
    return 0


if __name__ == "__main__":
    sys.exit(main())
