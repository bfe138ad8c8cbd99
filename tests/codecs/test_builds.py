"""The C codec under sanitizers, and on aarch64.

To fuzz for ten minutes: FUZZ_SECONDS=600 pytest tests/codecs/test_builds.py -k fuzz
An input that fails is saved in tests/codecs/fuzz_inputs, and is run from then on.
"""

import io
import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from compressed_array.codecs import Tag, streams
from compressed_array.codecs.base import Method
from tests.codecs.cases import STATISTICS, random_block, summarized
from tests.codecs.layered_cases import random_layered_block

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "compressed_array" / "codecs" / "native"
WITHOUT_PYTHON = sorted(set(NATIVE.rglob("*.c")) - {NATIVE / "batch.c"})
SOURCES = [f"-I{NATIVE}", *WITHOUT_PYTHON, "-ffp-contract=off", "-fno-trapping-math", "-lm"]
METHODS = Method.STEPS, Method.MANTISSAS, Method.LOSSLESS  # by `streams.Mode`
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-fno-inline"]


def packed_blocks(count):
    """Yield blocks that get a stream from the C codec, each with its rounding and that stream."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        values = random_block(rng, rng.choice(["f4", "f8"]))
        mode = rng.choice(3, p=[0.5, 0.2, 0.3])
        amount = rng.integers(1, 20) if mode else rng.integers(-25, 2)
        rounding = streams.Mode(mode), int(amount)
        [encoded] = streams.encode_streams([values], (METHODS[mode], int(amount), 0.0))
        if encoded and encoded[0] in (Tag.QUANTIZE, Tag.SPLIT)[: 1 + (mode == 2)]:
            yield values, rounding, encoded[1]


def layered_blocks(count):
    """Yield blocks, each with its kind as the C code has it, and its LAYERED stream."""
    rng = np.random.default_rng(0)
    for values in (random_layered_block(rng) for _ in range(count)):
        [(tag, stream)] = streams.encode_streams([values], (Method.LOSSLESS, 0, 0.0))
        if tag == Tag.LAYERED:
            yield values, values.dtype.kind if values.dtype.isnative else "\0", stream


def has_libfuzzer():
    if not shutil.which("clang"):
        return False
    folder = subprocess.check_output(["clang", "-print-resource-dir"], text=True).strip()
    return any(Path(folder).rglob("libclang_rt.fuzzer*"))


@pytest.mark.skipif(not has_libfuzzer(), reason="needs clang with libFuzzer")
def test_fuzz_under_sanitizers(tmp_path):
    seconds = os.environ.get("FUZZ_SECONDS")
    program, corpus, kept = tmp_path / "fuzz", tmp_path / "corpus", HERE / "fuzz_inputs"
    build = ["clang", "-O1" if seconds else "-O0", *SANITIZERS, HERE / "fuzz.c", *SOURCES]
    subprocess.run([*build, "-o", program], check=True)
    corpus.mkdir()
    for number, (values, (mode, amount), stream) in enumerate(packed_blocks(300)):
        shape = (1, 1, *values.shape)
        planes, rows, length = values.size // shape[-1] // shape[-2], *shape[-2:]
        flags = (values.itemsize == 4) | 2 * number % 16
        settings = struct.pack(
            "<3BHBH", flags, planes - 1, rows - 1, length - 1, mode, amount % 2098
        )
        (corpus / str(number)).write_bytes(settings + stream)
    for number, (values, kind, stream) in enumerate(layered_blocks(300)):
        if kind in "\0iuf":
            rows, length = (1, *values.shape)[-2:]
            flags = 128 + 4 * "\0iuf".index(kind) + values.itemsize.bit_length() - 1
            sides = values.size // length // rows - 1, (rows - 1) % 256, length - 1
            settings = struct.pack("<3BHBH", flags, *sides, number % 2, 0)
            (corpus / f"layered {number}").write_bytes(settings + stream)
    limit = f"-max_total_time={seconds}" if seconds else "-runs=1000"
    options = [limit, "-seed=1", "-max_len=6000", f"-artifact_prefix={kept}/"]
    subprocess.run([program, *options, corpus, kept], check=True)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler for aarch64, and qemu-user",
)
def test_aarch64_gives_the_same_bytes(tmp_path):
    program, cases = tmp_path / "transcode", list(packed_blocks(800))
    layered = list(layered_blocks(500))
    build = ["aarch64-linux-gnu-gcc", "-O3", "-static", HERE / "transcode.c", *SOURCES]
    subprocess.run([*build, "-o", program], check=True)
    blocks = [(values, "f", METHODS[mode], amount) for values, (mode, amount), _ in cases]
    blocks += [(values, kind, Method.LOSSLESS, 0) for values, kind, _ in layered]
    requests = b"".join(
        np.array([ord(kind), values.itemsize, *encoding, values.ndim, *values.shape]).tobytes()
        + values.tobytes()
        for values, kind, *encoding in blocks
    )
    replies = io.BytesIO(subprocess.check_output(["qemu-aarch64", program], input=requests))
    assert len(cases) > 200
    assert {stream[0] & 1 for _, _, stream in cases} == {0, 1}  # QUANTIZE and SPLIT
    for values, _, stream in cases:
        streams.decode_streams([stream], [values])
        assert replies.read(len(stream)) == stream
        assert replies.read(values.nbytes) == values.tobytes()
        expected = np.concatenate([summarized(stream, values, name) for name in STATISTICS])
        np.testing.assert_array_equal(np.frombuffer(replies.read(40)), expected)
    for values, _, stream in layered:
        assert replies.read(len(stream)) == stream
        assert replies.read(values.nbytes) == values.tobytes()
