"""Each library behind one interface, set up as its own documentation advises.

A peer's library is imported only in the process that measures it, and before memory is counted.
"""

import math
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

import compressed_array as ca


class NumPy:
    name = "NumPy"

    def __init__(self, threads):
        self.threads = threads

    def store(self, x, tolerance):
        return x.copy()

    def write(self, path, x, tolerance):
        with path.open("wb") as file:
            np.save(file, x)

    def open(self, path):
        return np.load(path, mmap_mode="r")

    def forget(self, a):
        """Drop whatever is decoded."""

    def operand(self, a):
        """Return what takes part in NumPy's expressions."""
        return a

    def keep(self, result, tolerance):
        """Evaluate the result of such an expression, and store it."""
        return result

    def gather(self, a, points):
        return a[points]

    def matmul(self, a, b, tolerance):
        return self.keep(self.operand(a) @ self.operand(b), tolerance)

    def matvec(self, a, vector):
        return self.operand(a) @ vector

    def svd(self, a):
        return np.linalg.svd(a, full_matrices=False)

    def filter(self, function, a, halo):
        return function(a)

    def diffuse(self, u, weights, steps):
        centre, neighbour = weights[1, 1, 1], weights[0, 1, 1]
        i = slice(1, -1)
        for _ in range(steps):
            u[i, i, i] = centre * u[i, i, i] + neighbour * (
                u[:-2, i, i] + u[2:, i, i] + u[i, :-2, i] + u[i, 2:, i] + u[i, i, :-2] + u[i, i, 2:]
            )
        return u


class Ours(NumPy):
    name = "ours"

    def store(self, x, tolerance):
        a = ca.CompressedArray(x, tolerance=tolerance)
        a.flush()
        return a

    keep = store

    def write(self, path, x, tolerance):
        ca.MappedFlashArray.from_array(path, x, tolerance=tolerance).close()

    def open(self, path):
        return ca.MappedFlashArray.open(path)

    def forget(self, a):
        a.clear_cache()

    def matmul(self, a, b, tolerance):
        with ca.options(tolerance=tolerance):
            return a @ b

    def filter(self, function, a, halo):
        return ca.map_overlap(function, a, halo=halo)

    def diffuse(self, u, weights, steps):
        return ca.stencil(u, weights, steps).result


class Blosc2(NumPy):
    """Its defaults; with a tolerance, the shortest mantissa that keeps to it."""

    name = "Blosc2"

    def __init__(self, threads):
        import blosc2

        blosc2.set_nthreads(threads)
        self.blosc2, self.threads = blosc2, threads

    def settings(self, tolerance):
        if tolerance is None:
            return {}
        bits = math.ceil(math.floor(math.log2(tolerance.largest)) - math.log2(tolerance))
        filters = [self.blosc2.Filter.TRUNC_PREC, self.blosc2.Filter.SHUFFLE]
        lossy = self.blosc2.CParams(filters=filters, filters_meta=[bits, 0], nthreads=self.threads)
        return {"cparams": lossy}

    def store(self, x, tolerance):
        return self.blosc2.asarray(x, **self.settings(tolerance))

    def write(self, path, x, tolerance):
        self.blosc2.asarray(x, urlpath=str(path), mode="w", **self.settings(tolerance))

    def open(self, path):
        return self.blosc2.open(str(path), mode="r")

    def keep(self, result, tolerance):
        return result.compute(**self.settings(tolerance))

    def matmul(self, a, b, tolerance):
        return self.blosc2.matmul(a, b, **self.settings(tolerance))

    def matvec(self, a, vector):
        return (a * vector).sum(axis=1)  # its `matmul` of a vector is far slower


class Dask(NumPy):
    """Dense chunks on the threaded scheduler, with one thread of BLAS for each."""

    name = "Dask"

    def __init__(self, threads):
        import dask.array

        dask.config.set(scheduler="threads", num_workers=threads)
        threadpool_limits(1)
        self.dask = dask

    def operand(self, a):
        return self.dask.array.from_array(a, chunks="16MiB", name=False)

    def keep(self, result, tolerance):
        return result.persist()

    def svd(self, a):
        bands = self.dask.array.from_array(a, chunks=(8192, -1), name=False)
        return self.dask.persist(*self.dask.array.linalg.svd(bands))

    def filter(self, function, a, halo):
        return self.keep(self.operand(a).map_overlap(function, halo, "none", dtype=a.dtype), None)


class Zarr(Dask):
    """It only stores, and its documentation sends computation to Dask. With a tolerance, ZFP."""

    name = "Zarr"

    def __init__(self, threads):
        import zarr.codecs.numcodecs
        import zfpy

        super().__init__(threads)
        warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3")
        zarr.config.set({"threading.max_workers": threads})
        self.zarr, self.accuracy = zarr, zfpy.mode_fixed_accuracy

    def create(self, place, like, tolerance):
        side = round(2 ** (18 / like.ndim))
        settings = {"chunks": tuple(min(n, side) for n in like.shape)}
        if tolerance is not None:
            zfp = self.zarr.codecs.numcodecs.ZFPY(mode=self.accuracy, tolerance=float(tolerance))
            settings |= {"serializer": zfp, "compressors": None}
        return self.zarr.create_array(place, shape=like.shape, dtype=like.dtype, **settings)

    def store(self, x, tolerance):
        a = self.create({}, x, tolerance)
        a[...] = x
        return a

    def write(self, path, x, tolerance):
        self.create(path, x, tolerance)[...] = x

    def open(self, path):
        return self.zarr.open_array(path, mode="r")

    def keep(self, result, tolerance):
        out = self.create({}, result, tolerance)
        result.store(out, lock=False)
        return out

    def gather(self, a, points):
        return a.vindex[points]


class Devito(NumPy):
    """Compiled for dense arrays, with the blocks that its autotuner picks."""

    name = "Devito"

    def store(self, x, tolerance):
        from .. import stencil

        return stencil.Devito(x)

    def diffuse(self, u, weights, steps):
        return u.advance(steps, self.threads)
