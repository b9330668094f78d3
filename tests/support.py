"""What a user would get from a graph, without the time that the C compiler takes."""

from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir.interpreter import interpret


def optimized(graph):
    return pipeline.optimize(graph, Options.of(threads=2)).graph


def interpret_optimized(graph, arrays):
    return interpret(optimized(graph), arrays)
