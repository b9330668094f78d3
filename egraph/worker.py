"""The process that hosts egglog. It runs as a script, and imports nothing of tensoregg's.

    python worker.py EGGLOG_FOLDER FACTS_FILE SECONDS

A request is a list of steps: a command's text, a table's name with rows to insert, or "" to start
afresh. The reply is the text of each table that was printed, or else the text of an error.
"""

import marshal
import signal
import sys
from importlib import import_module
from types import ModuleType


def load_bindings(folder: str) -> ModuleType:
    """egglog's engine alone. The package's high-level API takes twenty times as long to import."""
    package = sys.modules["egglog"] = ModuleType("egglog")
    package.__path__ = [folder]
    return import_module("egglog.bindings")


def end_after(seconds: int) -> None:
    """A run cannot notice that its caller was killed, and may never end. The system ends it."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(seconds)


def serve(folder: str, facts: str) -> None:
    bindings = load_bindings(folder)
    facts_folder, _, facts_name = facts.rpartition("/")
    egraph = bindings.EGraph(fact_directory=facts_folder)

    # It stays open: ext4 goes to the disk for a file that is emptied, written and closed.
    file = open(facts, "wb")  # noqa: PTH123, SIM115 (importing pathlib doubles the start)

    def perform(step: str | tuple[str, str]) -> list[str]:
        nonlocal egraph
        if not step:
            egraph = bindings.EGraph(fact_directory=facts_folder)
        elif isinstance(step, tuple):
            table, rows = step
            file.seek(0)
            file.truncate(file.write(rows.encode()))
            step = f'(input {table} "{facts_name}")'
        outputs = egraph.run_program(*egraph.parse_program(step))
        return [str(out) for out in outputs if isinstance(out, bindings.PrintFunctionOutput)]

    while True:
        try:
            steps = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        reply: list[str] | str
        try:
            reply = [table for step in steps for table in perform(step)]
        except (bindings.EggSmolError, OSError) as error:
            reply = str(error)
        marshal.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    end_after(int(sys.argv[3]))
    serve(*sys.argv[1:3])
