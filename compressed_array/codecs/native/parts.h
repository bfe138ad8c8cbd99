/* Lanes to lists of their parts, and back, by shuffles that stay within 16 bytes.
 *
 * Compilers do this with shuffles across whole vectors, which take up to thrice as long. Here each
 * 16 bytes of `count` vectors hold a run of their own, which `load_run` and `store_run` arrange. */

/* Each riffle of a run's parts turns the bits of their places left by one. */
INLINE void riffle(int size, int count, int times, Vector *v) {
    UNROLLED for (int time = 0; time < times; time++) {
        Vector zipped[8];
        UNROLLED for (int k = 0; k < count / 2; k++)
            zip(size, v[k], v[k + count / 2], zipped + 2 * k);
        UNROLLED for (int k = 0; k < count / 2 * 2; k++) v[k] = zipped[k];
    }
}

#if VECTOR_BYTES == 64

/* Four loads or stores for a vector would take longer than riffling its quarters. */
INLINE void load_run(int count, const uint8_t *from, Vector *v) {
    UNROLLED for (int k = 0; k < count; k++) v[k] = load(from + VECTOR_BYTES * k);
    riffle(16, count, 2, v);
}

INLINE void store_run(int count, uint8_t *to, const Vector *v) {
    Vector run[8];
    UNROLLED for (int k = 0; k < count; k++) run[k] = v[k];
    riffle(16, count, count == 8 ? 3 : count / 2, run);
    UNROLLED for (int k = 0; k < count; k++) store(to + VECTOR_BYTES * k, run[k]);
}

#else

INLINE void load_run(int count, const uint8_t *from, Vector *v) {
    UNROLLED for (int k = 0; k < count; k++)
        v[k] = count == 1 ? load(from) : load_apart(from + 16 * k, 16 * (size_t)count);
}

INLINE void store_run(int count, uint8_t *to, const Vector *v) {
    if (count == 1) return store(to, *v);
    UNROLLED for (int k = 0; k < count; k++) store_apart(to + 16 * k, 16 * (size_t)count, v[k]);
}

#endif

/* Turn a run of lanes, each of `count` parts of `size` bytes, into a vector for each part. */
INLINE void take_apart(int size, int count, Vector *v) {
    riffle(size, count, size == 1 ? 4 : size == 2 ? 3 : 2, v);
}

INLINE void put_together(int size, int count, Vector *v) {
    riffle(size, count, count == 8 ? 3 : count / 2, v);
}

/* Turn zigzag codes of one byte into a run of lanes of `size`. */
INLINE void unzigzag_bytes(int size, Vector codes, Vector *v) {
    Vector signs = subtract(1, (Vector){0}, codes & 0x0101010101010101);
    v[0] = (codes >> 1 & 0x7F7F7F7F7F7F7F7F) ^ signs;
    UNROLLED for (int byte = 1; byte < size; byte++) v[byte] = signs;
    put_together(1, size, v);
}
