"""Each library behind one interface, set up as its own documentation advises."""

import itertools
import math
import warnings

import blosc2
import dask
import dask.array
import h5py
import numcodecs.zfpy
import numpy as np
import zarr
from zarr.codecs.numcodecs import ZFPY

import compressed_array as ca

from .harness import tolerance_of

NUMPY, QUANTIZE, LOSSLESS, BLOSC2 = "NumPy", "ours", "ours lossless", "Blosc2"

warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3 specification")


def formula(a):
    return 2 * a + a * a


class NumPy:
    name, lossy = NUMPY, False

    def __init__(self, x):
        self.size = x.size
        self.tolerances = tolerance_of(x), tolerance_of(formula(x))

    def store(self, x):
        return x.copy()

    def nbytes(self, a):
        return a.nbytes

    def cold(self, a):
        return a

    def reduce(self, a, method):
        return getattr(a, method)()

    def evaluate(self, a):
        return formula(a)

    def read(self, a, key):
        return np.array(a[key])

    def elements(self, a, points):
        return np.array([a[point] for point in points])

    def gather(self, a, points):
        return np.asarray(a[points])


class Ours(NumPy):
    def __init__(self, x, lossy):
        super().__init__(x)
        self.name, self.lossy = QUANTIZE if lossy else LOSSLESS, lossy
        self.tolerances = self.tolerances if lossy else (None, None)

    def store(self, x):
        return ca.CompressedArray(x, tolerance=self.tolerances[0])

    def nbytes(self, a):
        return a.compressed_nbytes

    def cold(self, a):
        a.clear_cache()
        return a

    def evaluate(self, a):
        return ca.CompressedArray(formula(a), tolerance=self.tolerances[1])


class Blosc2(NumPy):
    """Its defaults; when lossy, with the shortest mantissa that keeps our tolerance."""

    def __init__(self, x, lossy):
        super().__init__(x)
        self.name, self.lossy = f"{BLOSC2} lossy" if lossy else BLOSC2, lossy
        self.settings = [
            {"cparams": self.truncating(values, tolerance)} if lossy else {}
            for values, tolerance in zip((x, formula(x)), self.tolerances, strict=True)
        ]

    @staticmethod
    def truncating(values, tolerance):
        bits = math.ceil(math.floor(math.log2(np.abs(values).max())) - math.log2(tolerance))
        filters = [blosc2.Filter.TRUNC_PREC, blosc2.Filter.SHUFFLE]
        return blosc2.CParams(filters=filters, filters_meta=[bits, 0], nthreads=blosc2.nthreads)

    def store(self, x):
        return blosc2.asarray(x, **self.settings[0])

    def nbytes(self, a):
        return a.schunk.cbytes

    def evaluate(self, a):
        return formula(a).compute(**self.settings[1])

    def read(self, a, key):
        return a[key]


class Dask(NumPy):
    """Dense chunks, persisted, on the threaded scheduler."""

    name = "Dask"

    def store(self, x):
        return dask.array.from_array(x, chunks="16MiB", name=False).persist()

    def reduce(self, a, method):
        return getattr(a, method)().compute()

    def evaluate(self, a):
        return formula(a).persist()

    def read(self, a, key):
        return a[key].compute()

    def elements(self, a, points):
        return np.array(dask.compute(*(a[point] for point in points)))

    def gather(self, a, points):
        return a.vindex[points].compute()


class Container(NumPy):
    """A library that only stores: its documentation sends computation to Dask."""

    def chunks(self, x):
        return tuple(min(n, 64) for n in x.shape)

    def store(self, x):
        a = self.create(x, self.tolerances[0])
        a[...] = x
        return a

    def lazy(self, a):
        return dask.array.from_array(a, chunks=(a.chunks[0], -1, -1), name=False)

    def reduce(self, a, method):
        return getattr(self.lazy(a), method)().compute()

    def evaluate(self, a):
        out = self.create(a, self.tolerances[1])
        formula(self.lazy(a)).store(out, lock=False)
        return out

    def read(self, a, key):
        return a[key]


class Zarr(Container):
    name, lossy = "zarr with ZFP", True

    def create(self, x, tolerance):
        zfp = ZFPY(mode=numcodecs.zfpy._zfpy.mode_fixed_accuracy, tolerance=tolerance)
        layout = {"shape": x.shape, "dtype": x.dtype, "chunks": self.chunks(x)}
        return zarr.create_array({}, **layout, serializer=zfp, compressors=None)

    def nbytes(self, a):
        return a.nbytes_stored()

    def gather(self, a, points):
        return a.vindex[points]


class Hdf5(Container):
    """A file in memory, with h5py's fast filter."""

    name = "h5py"

    def __init__(self, x, stack):
        super().__init__(x)
        self.file = stack.enter_context(h5py.File("peer", "w", driver="core", backing_store=False))
        self.numbers = itertools.count()

    def create(self, x, tolerance):
        filters = {"chunks": self.chunks(x), "compression": "lzf", "shuffle": True}
        return self.file.create_dataset(str(next(self.numbers)), x.shape, x.dtype, **filters)

    def nbytes(self, a):
        return a.id.get_storage_size()

    def gather(self, a, points):
        return self.lazy(a).vindex[points].compute()


def contenders(x, threads, all_peers, stack):
    """Return the libraries to compare on `x`, each limited to `threads`."""
    blosc2.set_nthreads(threads)
    stack.enter_context(dask.config.set(scheduler="threads", num_workers=threads))
    stack.enter_context(zarr.config.set({"threading.max_workers": threads}))
    chosen = [NumPy(x), Ours(x, True), Ours(x, False), Blosc2(x, False), Blosc2(x, True)]
    return chosen + ([Zarr(x), Hdf5(x, stack), Dask(x)] if all_peers else [])
