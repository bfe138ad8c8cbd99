"""The block file against a dictionary, on a simulated device."""

import errno
import random
import threading

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from compressed_array.engine.flash_store import FlashStore
from compressed_array.outofcore.file.blockfile import BlockFile
from compressed_array.outofcore.file.layout import DATA_START

from .devices import SimulatedDevice, contents, new_file, traffic

LENGTHS = [0, 8, 256, 257, 700, 4096, 5000, 70_000]


def put(file, blocks):
    file.put(list(blocks), list(blocks.values()))
    return blocks


def random_blocks(rng, indices, lengths=LENGTHS):
    return {index: (rng.randint(1, 9), rng.randbytes(rng.choice(lengths))) for index in indices}


def reopened(data, **settings):
    return BlockFile(SimulatedDevice(data, **settings), traffic())


class FileAgainstDictionary(RuleBasedStateMachine):
    @initialize(count=st.sampled_from([3, 129, 2**40]), sector=st.sampled_from([512, 4096]))
    def create(self, count, sector):
        self.file = new_file(SimulatedDevice(sector=sector), count)
        self.present, self.committed, self.versions = {}, {}, []
        self.attached, self.committed_attached, self.previous = [], [], None

    @property
    def indices(self):
        count = self.file.block_count
        return sorted({n % count for n in (0, 1, 2, 3, 127, 128, 20_000, count - 1)})

    @rule(seed=st.integers(0, 999), count=st.integers(1, 8))
    def write(self, seed, count):
        rng = random.Random(seed)
        self.present |= put(self.file, random_blocks(rng, rng.choices(self.indices, k=count)))

    @rule(revocable=st.booleans())
    def commit(self, revocable=False):
        self.file.description |= {"commit": self.file.header.generation}
        self.file.commit(revocable)
        self.previous = self.committed if revocable else None
        self.committed, self.committed_attached = self.present.copy(), self.attached

    @rule(keep=st.integers(0, 2), length=st.sampled_from([0, 9, 5000]))
    def attach(self, keep, length):
        self.file.attach(keep, stream := random.Random(length).randbytes(length))
        self.attached = self.attached[:keep] + [stream] * bool(length)

    @rule(count=st.sampled_from([1, 3, 128, 129, 20_001, 2**40]), undo=st.booleans())
    def resize(self, count, undo):
        version = self.file.version()
        self.file.resize(count)
        kept = {index: block for index, block in self.present.items() if index < count}
        assert contents(self.file) == kept
        if undo:
            self.file.restore(version)
        else:
            self.present = kept

    @rule()
    def spill_table(self):
        self.file._save_table()

    @rule()
    def rollback(self):
        self.file.rollback()
        self.present, self.attached = self.committed.copy(), self.committed_attached

    @rule(seed=st.integers(0, 999), spill=st.booleans(), watched=st.booleans())
    def write_and_undo(self, seed, spill, watched):
        version, before = self.file.version(), self.present.copy()
        self.write(seed, 8)
        if spill:
            self.spill_table()
        if watched:
            self.take_version()
        self.file.restore(version)
        self.present = before

    @rule()
    def prefetch(self):
        self.file.prefetch(self.indices)

    @rule()
    def take_version(self):
        self.versions.append((self.file.version(), self.present.copy()))

    @precondition(lambda self: self.versions)
    @rule(which=st.integers(0, 9))
    def drop_version(self, which):
        version, expected = self.versions.pop(which % len(self.versions))
        assert contents(self.file, version) == expected

    @rule(sector=st.sampled_from([512, 4096]))
    def reopen(self, sector):
        self.versions.clear()
        self.file.close()
        self.file = reopened(self.file.device.data, sector=sector)
        self.present, self.attached = self.committed.copy(), self.committed_attached

    @rule()
    def check(self):
        assert contents(self.file) == self.present
        assert contents(reopened(self.file.device.data, writable=False)) == self.committed
        assert self.file.attachments() == self.attached
        assert (self.file.previous and contents(self.file, self.file.previous)) == self.previous
        for version, expected in self.versions:
            assert contents(self.file, version) == expected

    def teardown(self):
        """Check, too, that no byte has leaked or been freed twice."""
        if not hasattr(self, "file"):
            return
        self.check()
        self.versions.clear()
        self.commit()
        fresh = reopened(self.file.device.data)
        self.file._space.collect()
        assert self.file._space._stop_of == fresh._space._stop_of
        assert self.file._space.end == fresh._space.end


TestFileAgainstDictionary = FileAgainstDictionary.TestCase


@pytest.mark.parametrize("sector", [512, 4096])
def test_power_loss_at_every_moment_leaves_one_whole_commit(sector):
    rng, device = random.Random(sector), SimulatedDevice(sector=sector)
    file = new_file(device, 300)
    states, finished = [{}], [len(device.log)]
    for number in range(1, 9):
        states.append(states[-1] | put(file, random_blocks(rng, rng.sample(range(0, 300, 30), 5))))
        file.description = {"commit": number}
        file.commit()
        finished.append(len(device.log))
    outcomes = set()
    for moment in range(finished[0], finished[-1] + 1):
        last = max(number for number, end in enumerate(finished) if end <= moment)
        for seed in range(4):
            survivor = reopened(device.after_power_loss(moment, seed), sector=sector)
            found = survivor.description["commit"]
            assert contents(survivor) == states[found]
            outcomes.add(found - last)
    assert outcomes == {0, 1}


def test_power_loss_while_recovering_from_one():
    rng, device = random.Random(0), SimulatedDevice()
    file = new_file(device, 4)
    old = put(file, random_blocks(rng, range(4), [3000]))
    file.commit()
    start = len(device.log)
    new = put(file, random_blocks(rng, range(4), [3000]))
    file.commit()
    for moment in range(start, len(device.log)):
        for seed in range(6):
            left = device.after_power_loss(moment, seed)
            second = reopened(left)
            states = [contents(second), put(second, random_blocks(rng, range(4), [3000]))]
            assert states[0] in (old, new)
            second.commit()
            for later in range(len(second.device.log)):
                assert (
                    contents(reopened(second.device.after_power_loss(later, seed, left))) in states
                )


@pytest.mark.parametrize("changed", [1, 7, 100])
@pytest.mark.parametrize("lengths", [range(300, 900), range(3000, 20_000), [2**15]])
def test_rewriting_needs_about_twice_the_stored_size(lengths, changed):
    rng, device = random.Random(1), SimulatedDevice(sector=4096)
    file = new_file(device, 100)
    expected = put(file, random_blocks(rng, range(100), lengths))
    for _ in range(max(8, 200 // changed)):
        file.commit()
        expected |= put(file, random_blocks(rng, rng.sample(range(100), changed), lengths))
        device.log.clear()
    assert device.size() < 2.3 * file.stored_bytes + 2**16
    assert contents(file) == expected


def test_what_an_earlier_release_has_overwritten_is_dropped():
    rng, file = random.Random(7), new_file(SimulatedDevice(), 4)
    blocks = put(file, random_blocks(rng, range(4), [3000]))
    file.description |= {"attachments": [file.find([2])[0][1:5]]}
    file.commit()
    again = reopened(file.device.data)
    assert contents(again) == blocks and not again.attachments()


def test_rewriting_without_commits_reuses_space_at_once():
    rng, device = random.Random(2), SimulatedDevice()
    file = new_file(device, 20)
    for _ in range(50):
        put(file, random_blocks(rng, range(20), [20_000]))
    assert device.size() < 1.5 * file.stored_bytes


def test_a_commit_costs_what_changed_and_opening_reads_no_table():
    device = SimulatedDevice()
    file = new_file(device, 2**50)
    assert device.size() < 2 * DATA_START
    put(file, dict.fromkeys(range(30000), (1, b"12345678")))
    file.commit()
    device.log.clear()
    file.commit()
    assert not device.log
    put(file, {777: (1, b"x")})
    file.commit()
    assert sum(len(data) for _, data in filter(None, device.log)) < 24 * 1024
    reader = reopened(device.data, writable=False)
    assert reader.get([777, 2**49]) == [(1, b"x"), None]
    assert sum(length for _, length in reader.device.reads) < 32 * 1024


def test_the_table_in_memory_stays_within_the_budget():
    file = new_file(SimulatedDevice(), 10**6)
    for first in range(0, 20_000, 100):
        put(file, dict.fromkeys(range(first, first + 100), (1, b"12345678")))
        assert sum(len(leaf) for _, leaf in file._table.changed_leaves()) < 1000
    assert len(contents(file)) == 20_000
    assert len(file._pages._cache) <= 8


def test_neighbours_are_merged_and_hints_are_read_once():
    rng, device = random.Random(3), SimulatedDevice()
    file = new_file(device, 128, budget=2**28)
    for index in range(128):
        put(file, random_blocks(rng, [index], [12_000]))
    file.commit()
    assert len(list(filter(None, device.log))) < 32
    device.reads.clear()
    file.prefetch(range(128))
    for first in range(0, 128, 4):
        file.prefetch(range(first, min(first + 16, 128)))
        file.get(range(first, first + 4))
    assert len(device.reads) == 1


def test_read_ahead_stays_in_its_window_and_outlives_stale_hints():
    device = SimulatedDevice()
    file = new_file(device, 128)
    put(file, {index: (1, bytes(2**15)) for index in range(128)})
    file.commit()
    counters = file._traffic.counters
    file.prefetch(range(64))
    assert counters.bytes_read == file._traffic.window()
    for _ in range(10):
        file.get(range(64, 128))
    before = counters.bytes_read
    file.prefetch([100])
    assert counters.bytes_read == before + 2**15


@pytest.mark.parametrize("kind", ["device", "disk"])
def test_running_out_of_space_keeps_the_last_commit(kind):
    rng = random.Random(4)
    device = SimulatedDevice(capacity=300_000 if kind == "device" else None)
    device.quota = 300_000
    file = new_file(device, 40)
    committed = put(file, random_blocks(rng, range(10), [20_000]))
    file.commit()
    with pytest.raises(OSError) as caught:
        put(file, random_blocks(rng, range(40), [20_000]))
        file.commit()
    assert caught.value.errno == errno.ENOSPC
    assert contents(reopened(device.data)) == committed
    file.rollback()
    committed |= put(file, random_blocks(rng, [3], [20_000]))
    file.commit()
    assert contents(file) == contents(reopened(device.data)) == committed


@pytest.mark.parametrize("kind", ["device", "disk"])
def test_a_write_that_fills_the_device_can_be_undone_and_the_earlier_ones_committed(kind):
    rng = random.Random(4)
    device = SimulatedDevice(capacity=300_000 if kind == "device" else None)
    device.quota = 300_000
    store = FlashStore(new_file(device, 40), str)
    earlier = put(store, random_blocks(rng, range(10), [20_000]))
    copy = store.copy()
    with pytest.raises(OSError, match="No space"):
        for index in range(40):
            put(store, random_blocks(rng, [index], [20_000]))
    store.restore(copy)
    assert contents(store.file) == earlier
    assert contents(reopened(device.data)) == {}
    store.check_whole()
    store.commit()
    assert contents(reopened(device.data)) == earlier


def test_writes_that_failed_are_readable_and_land_once_there_is_room():
    device = SimulatedDevice()
    file = new_file(device, 4)
    device.quota = device.size()
    blocks = put(file, random_blocks(random.Random(5), range(4), [5000]))
    for _ in range(2):
        with pytest.raises(OSError, match="No space"):
            file.commit()
        assert contents(file) == blocks
    device.quota = None
    file.commit()
    assert contents(reopened(device.data)) == blocks


def test_a_failed_sync_is_never_retried_into_a_false_success(monkeypatch):
    def fail():
        raise OSError(errno.EIO, "Input/output error")

    file = new_file(SimulatedDevice(), 4)
    put(file, {0: (1, bytes(999))})
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(file.device, "sync", fail)
        file.commit()
    with pytest.raises(OSError, match="open it again"):
        file.commit()
    file.close()
    assert contents(reopened(file.device.data)) == {}


@pytest.mark.parametrize("interrupted_sync", [0, 1, 2])
def test_ctrl_c_in_a_commit_then_rollback_gives_one_whole_commit(interrupted_sync):
    rng, device = random.Random(6), SimulatedDevice()
    file = new_file(device, 4)
    states = [put(file, random_blocks(rng, range(4), [3000]))]
    file.commit()
    states.append(put(file, random_blocks(rng, range(4), [3000])))
    file.description = {"commit": 1}
    calls = iter(range(99))

    def sync():
        if next(calls) == interrupted_sync:
            raise KeyboardInterrupt

    device.sync = sync
    with pytest.raises(KeyboardInterrupt):
        file.commit()
    file.rollback()
    assert contents(file) == states[file.description["commit"]]
    put(file, random_blocks(rng, range(4), [3000]))
    file._writer.drain()
    survivor = reopened(device.data)
    assert contents(survivor) == states[survivor.description["commit"]]


def test_readers_never_see_a_mixture_while_blocks_are_rewritten():
    file, failures = new_file(SimulatedDevice(), 8), []
    put(file, {index: (1, bytes(30_000)) for index in range(8)})

    def work(own):
        try:
            for value in range(60):
                put(file, {own: (1, bytes([value]) * 30_000)})
                file.prefetch(range(8))
                blocks = [bytes(stream) for _, stream in file.get(range(8))]
                assert all(block == block[:1] * 30_000 for block in blocks)
                assert blocks[own][0] == value
                if value % 20 == own:
                    file.commit()
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(own,)) for own in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures
