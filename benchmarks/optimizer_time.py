"""Time saturation and extraction against the size of a graph.

    python -m benchmarks.optimizer_time [BLOCKS ...]

The well-known networks come first, then a narrow residual network of each number of BLOCKS.
"""

import argparse

import onnx

import tensoregg
from benchmarks.networks import NETWORKS, Builder

BLOCKS = (13, 130)
CHANNELS, SIDE = 32, 28


def residual_network(blocks: int) -> onnx.ModelProto:
    net, x = Builder(), "x"
    for _ in range(blocks):
        y = net.node("Relu", net.conv_norm(x, CHANNELS, CHANNELS, 3))
        x = net.node("Relu", net.node("Add", x, net.conv_norm(y, CHANNELS, CHANNELS, 3)))
    return net.model((1, CHANNELS, SIDE, SIDE), x)


def row(name: str, model: onnx.ModelProto) -> str:
    terms = len(tensoregg.optimize(model, rules=[]).graph.terms)
    report = tensoregg.optimize(model).report
    nodes = max(run.nodes for run in report.saturations)
    seconds = report.saturation_seconds, report.extraction_seconds
    cells = [name, f"{terms:,}", f"{nodes:,}", *(f"{s:.2f}" for s in (*seconds, sum(seconds)))]
    return f"| {' | '.join(cells)} | {report.stop} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("blocks", nargs="*", type=int, default=BLOCKS)
    sizes = parser.parse_args().blocks
    print("| Graph | Terms | E-graph nodes | Saturation, s | Extraction, s | Both, s | Stop |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | --- |")
    for name, build in NETWORKS.items():
        print(row(name, build()), flush=True)
    for blocks in sizes:
        print(row(f"{blocks:,} residual blocks", residual_network(blocks)), flush=True)


if __name__ == "__main__":
    main()
