/* What the parts of the engine share: see docs/development/architecture.md. */
#ifndef ENGINE_H
#define ENGINE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL engine_array_api
#define PY_UFUNC_UNIQUE_SYMBOL engine_ufunc_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>

#include "../../codecs/native/block.h"
#include "../../codecs/native/quantize.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

typedef npy_intp Index;
enum { AXES = NPY_MAXDIMS, MOST_KEPT = 4 };

extern const BlockCodec *codec;
extern const Path *codec_path;

/* boxes.c: geometry, and copying */

typedef struct {
    Index start[AXES], count[AXES];
} Box;

/* An array cut into numbered blocks. An ndarray is one block. */
typedef struct {
    int rank, transposed;
    Index shape[AXES], sides[AXES], steps[AXES];
} Grid;

/* How a view lies in a grid. Its axis k runs along the grid's `axis[k]`, or else repeats. */
typedef struct {
    Index start[AXES], step[AXES];
    int axis[AXES];
} Map;

/* A box of a view, cut at the edges of blocks into pieces, which come in C order. */
typedef struct {
    const Grid *grid;
    const Map *map;
    const Box *box;
    int rank;
    Box piece;
    Index block;                                   /* the number of the piece's block */
    Index place[AXES], inner[AXES], extent[AXES]; /* by the grid's axes */
} Walk;

typedef struct {
    char *data;
    Index strides[AXES];
} Strided;

Index product(const Index *sides, int rank);
void contiguous_strides(const Index *shape, int rank, Index itemsize, Index *strides);
int intersect(const Box *first, const Box *second, int rank, Box *common);
void first_piece(Walk *walk, const Grid *grid, const Map *map, const Box *box, int rank);
int advance(Walk *walk, int k);
int next_piece(Walk *walk);
/* The strides, by the grid's axes, of the piece's block once it is decoded. */
void block_strides(const Walk *walk, Index itemsize, Index *strides);
/* The same for a block in the cache, whose rows may be padded. */
void cached_strides(const Grid *grid, const PyArrayObject *block, Index *strides);
/* The piece, within memory that has these strides by the grid's axes. */
void locate_piece(const Walk *walk, char *block, const Index *strides, Strided *piece);
/* The address of the first element of `part`, given that of `whole`. */
char *address_in(const Strided *memory, const Box *whole, const Box *part, int rank);
/* Return whether a box with these strides is one run in C order. */
int is_run(const Index *strides, const Index *count, int rank, Index itemsize);
void copy_box(char *to, const Index *to_strides, const char *from, const Index *from_strides,
              const Index *count, int rank, Index itemsize);
int read_indices(PyObject *sequence, Index *indices);
int read_map(PyObject *start, PyObject *axes, Map *map);

/* table.c: the blocks of one array, and its cache of decoded ones */

typedef struct {
    PyObject_HEAD
    long long hits, served; /* blocks, and the elements that native hits took of them */
} Hits;

typedef struct {
    PyObject_HEAD
    PyArrayObject *data;
    PyObject *previous;
    unsigned long long used;
    char dirty;
} Entry;

typedef struct {
    PyObject_HEAD
    Grid *grid; /* NULL if the blocks aren't boxes */
    PyArray_Descr *dtype;
    PyObject *entries, *fill;
    PyObject *guard; /* raises if the store can't be used, or None */
    Hits *stats;
} Table;

extern PyTypeObject HitsType, EntryType, TableType;
extern unsigned long long now; /* counts uses, to tell which was the least recent */

/* Copy a view to or from memory, if all its blocks are cached. Return 1 if so, 0, or -1. */
int copy_cached(Table *table, const Map *map, const Index *shape, int rank, char *data,
                const Index *strides, int writing);
/* The block of the element before, if that was found without any Python since; or else -1. */
typedef struct {
    Index block;
    Entry *entry;
} Place;

/* Return a cached element's address, or NULL. */
char *cached_element(Table *table, Index flat, int writing, Place *last);
int check_usable(Table *table, int writing);

/* rounding.c: the loss at a write */

typedef struct {
    Rounding rounding; /* EXACT for none */
    int kept_count;
    double kept[MOST_KEPT];
} Rounder;

/* Round contiguous floats of 4 or 8 bytes in place. */
void round_values(const Rounder *rounder, char *values, Index count, int size);
int read_kept(PyObject *kept, Rounder *rounder);
int read_encoding(PyObject *description, Encoding *encoding);

extern PyTypeObject ProgramType;
PyObject *count_in_bins(PyObject *module, PyObject *arguments);

/* marks.c */

PyObject *count_marks(PyObject *module, PyObject *arguments);
PyObject *move_marked(PyObject *module, PyObject *arguments);
PyObject *table_move_points(Table *table, PyObject *arguments);

#endif
