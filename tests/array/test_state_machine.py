"""Reads, writes, views, flushes and evictions in any order, against an ndarray."""

import functools
import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import compressed_array as ca
from tests.array.strategies import apply, keys, view_steps
from tests.kit import assert_agree, assert_same, shapes, storage_options, tiny_units


def machine(make):
    # A lossy array is held to its bound at each write, and from then on to its own values.
    bound = getattr(make.keywords.get("codec"), "tolerance", make.keywords.get("tolerance")) or 0

    class Machine(RuleBasedStateMachine):
        @initialize(data=st.data(), shape=shapes, dtype=st.sampled_from(["f8", "f4", ">f8"]))
        def create(self, data, shape, dtype):
            self.generator = np.random.default_rng(0)
            dense = np.array(self.generator.normal(0, 9, shape), dtype)
            array = make(dense, **data.draw(storage_options(shape)))
            self.views, self.frozen = [(array, dense)], []
            self.accept(np.ones(shape, bool))

        def accept(self, written):
            array, dense = self.views[0]
            assert_same(array, dense, atol=bound)
            if not make.atol:
                values = np.array(array)
                np.testing.assert_array_equal(values[~written], dense[~written])
                dense[...] = values

        def pick(self, data):
            return self.views[data.draw(st.integers(0, len(self.views) - 1))]

        @rule(data=st.data())
        def read(self, data):
            array, dense = self.pick(data)
            key = data.draw(keys(dense.shape))
            assert_agree(lambda a: a[key], [array], [dense], atol=make.atol)

        @rule(data=st.data(), scalar=st.booleans())
        def write(self, data, scalar):
            array, dense = self.pick(data)
            key = data.draw(keys(dense.shape))
            try:
                shape = () if scalar else np.shape(dense[key])
            except IndexError:
                shape = ()
            values = np.array(self.generator.normal(0, 9, shape), dense.dtype)[()]
            if not dense.flags.writeable:
                key = ...
            before = self.views[0][1].copy()
            assert_agree(lambda a, v: a.__setitem__(key, v), [array, values], [dense, values])
            self.accept(np.asarray(self.views[0][1] != before))

        @rule(data=st.data(), how=st.sampled_from(["in place", "reversed", "masked"]))
        def update(self, data, how):
            array, dense = self.pick(data)
            if make.atol or not dense.flags.writeable or 0 in dense.strides:
                return
            before = self.views[0][1].copy()
            for a in (array, dense):
                match how:
                    case "in place":
                        a *= 0.75
                    case "reversed":
                        a[...] = np.flip(a) / 3 + a
                    case "masked":
                        a[a > 1] = -0.3
            self.accept(np.asarray(self.views[0][1] != before) | (how == "reversed"))

        @rule(data=st.data())
        def view(self, data):
            array, dense = self.pick(data)
            step = data.draw(view_steps(dense.shape))
            ours, theirs = assert_agree(lambda a: apply(step, a), [array], [dense], atol=make.atol)
            if isinstance(theirs, np.ndarray) and theirs.size:
                is_view = np.shares_memory(theirs, dense)
                assert (ours._buffer is array._buffer) == is_view
                if is_view:
                    assert ours.flags.c_contiguous == theirs.flags.c_contiguous
                    self.views.append((ours, theirs))

        @rule(data=st.data(), how=st.sampled_from(["copy", "defer", "pickle"]))
        def freeze(self, data, how):
            array, dense = self.pick(data)
            take = {
                "copy": lambda a: a.copy(),
                "defer": lambda a: a[None] * 1,
                "pickle": lambda a: pickle.loads(pickle.dumps(a)).astype(a.dtype),
            }[how]
            self.frozen.append((take(array), take(dense).astype(take(array).dtype)))

        @rule(clear=st.booleans())
        def flush(self, clear):
            array = self.views[0][0]
            array.clear_cache() if clear else array.flush()

        def teardown(self):
            for pair in getattr(self, "views", []) + getattr(self, "frozen", []):
                assert_same(*pair, atol=make.atol)

    return Machine


def test_any_sequence_matches_numpy(make, tiny):
    brief = settings(max_examples=settings().max_examples // 3, stateful_step_count=15)
    run_state_machine_as_test(machine(make), settings=brief)


@pytest.mark.parametrize("state", ["resident", "moving"])
@pytest.mark.parametrize("tolerance", [None, 0.25])
def test_any_sequence_matches_numpy_in_and_between_states(state, tolerance):
    make = functools.partial(ca.CompressedArray, tolerance=tolerance)
    make.atol = 0
    with tiny_units(state):
        run_state_machine_as_test(machine(make), settings=settings(stateful_step_count=20))
