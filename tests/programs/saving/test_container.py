"""Files that are damaged, malformed or newer are refused by name, and saving is all or nothing."""

import contextlib
import copy
import errno
import os
import random
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import ModelError
from tensoregg.format import container
from tests.programs.saving.support import rewrite

pytestmark = pytest.mark.usefixtures("interpreted")
FILES = sorted(Path(__file__).parents[2].glob("version_1/*.tegg"))
WHOLE = Path(__file__).parents[2] / "version_1" / "function.tegg"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "given.tegg"


def test_a_change_to_any_byte_and_any_truncation_are_refused(path):
    whole = WHOLE.read_bytes()
    places = [*range(40), *range(40, len(whole), 97), len(whole) - 1]
    flipped = (whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in places)
    for damaged in (*flipped, *(whole[:i] for i in places), whole + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match=r"given.tegg .*(damaged|is not a saved)"):
            tensoregg.load(path)


def test_a_newer_file_says_so(path):
    path.write_bytes(container.MAGIC + (3).to_bytes(4, "little") + b"whatever comes next")
    with pytest.raises(ModelError, match=r"given.tegg has format version 3.*upgrade"):
        tensoregg.load(path)


def test_an_older_file_is_read_by_a_later_version(monkeypatch):
    monkeypatch.setattr(container, "VERSION", container.VERSION + 1)
    assert container.read(WHOLE).document["source"]["kind"] == "function"


def test_what_is_no_file_is_refused(path):
    with pytest.raises(ModelError, match="does not exist"):
        tensoregg.load(path)
    os.mkfifo(path)
    with pytest.raises(ModelError, match="is not a file"):
        tensoregg.load(path)
    with pytest.raises(tensoregg.Error, match="which is not a file"):
        tensoregg.load(WHOLE).save(path)
    with pytest.raises(tensoregg.Error, match="must be a path"):
        tensoregg.load(3)


def _places(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(part, dict | list):
            yield from _places(part)


@pytest.mark.parametrize("original", FILES, ids=lambda file: file.stem)
def test_a_malformed_document_raises_only_our_errors(original, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    contents, rng, refused = container.read(original), random.Random(0), 0
    strange = [None, True, -1, 0, 1, 7, 2**70, 1.5, "", "add", "__class__", [], [0], [[]], {}]
    for _ in range(int(os.environ.get("TENSOREGG_TEST_MUTANTS", 150))):
        document = copy.deepcopy(contents.document)
        owner, key = rng.choice(list(_places(document)))
        owner[key] = rng.choice(strange)
        rewrite(path, document, contents.data)
        try:
            program = tensoregg.load(path)
        except ModelError as error:
            assert "given.tegg is malformed" in str(error)
            refused += 1
            continue
        with contextlib.suppress(tensoregg.Error):
            program.run(program.sample_inputs())
        with contextlib.suppress(tensoregg.Error):
            program(np.ones((5, 3), np.float32))
    assert refused > 50


def test_steps_cannot_leave_the_arguments_for_the_rest_of_python(path):
    contents = container.read(WHOLE)
    steps = contents.document["source"]["variants"][0]["steps"]
    for name in ("__class__", "ctypes"):
        array = next(row[1] for row in steps if row[0] == "require_array")
        steps += [["value", name], ["attribute", array, len(steps)]]
        rewrite(path, contents.document, contents.data)
        program = tensoregg.load(path)
        with pytest.raises(tensoregg.Error, match=f"{name}.* is out of bounds"):
            program.run(program.sample_inputs())
        del steps[-2:]


def test_a_files_names_are_never_compiled_as_python(path):
    contents = container.read(WHOLE)
    steps = contents.document["source"]["variants"][0]["steps"]
    text = "x) + 1 / 0 + (x"
    steps += [["value", text], ["dict", len(steps), len(steps)]]
    rewrite(path, contents.document, contents.data)
    assert tensoregg.load(path)({"u": np.ones((4, 3), np.float32)}, 0.5) == {text: text}
    steps += [["print", 0]]
    rewrite(path, contents.document, contents.data)
    with pytest.raises(ModelError, match="'print' is missing or unknown"):
        tensoregg.load(path)


def test_tuned_sizes_are_kept_only_on_a_machine_of_the_same_sizes(path):
    tensoregg.load(WHOLE, threads=4).save(path)
    contents = container.read(path)
    contents.document["programs"][0]["tuned_sizes"][0] = 3
    rewrite(path, contents.document, contents.data)
    assert [tensoregg.load(path, threads=n)._compiled().options.threads for n in (4, 5)] == [3, 5]


def test_a_save_that_fails_leaves_the_old_file_whole(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*given.tegg"):
        tensoregg.load(WHOLE).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_saving_keeps_a_link_and_its_files_mode(path):
    path.touch(0o600)
    (link := path.with_name("latest.tegg")).symlink_to(path)
    tensoregg.load(WHOLE).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert container.is_saved_program(path)
