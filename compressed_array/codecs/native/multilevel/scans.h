/* The loops of `MultilevelPath` over floats. */

/* Run the statements with `Float` of `size` bytes, and with `Count` an integer as wide. */
#define WITH_FLOATS(size, ...)                         \
    if (size == 4) {                                   \
        typedef float Float;                           \
        typedef int32_t Count __attribute__((unused)); \
        __VA_ARGS__                                    \
    } else {                                           \
        typedef double Float;                          \
        typedef int64_t Count __attribute__((unused)); \
        __VA_ARGS__                                    \
    }

#define TAKE_IN(x, k)                                                        \
    {                                                                        \
        Float up = !is_fenced || x > floor ? x : ceiling;                    \
        Float down = !is_fenced || x < ceiling ? x : floor;                  \
        lows[k] = up < lows[k] ? up : lows[k];                               \
        highs[k] = down > highs[k] ? down : highs[k];                        \
        within[k] += is_fenced ? (x > floor) & (x < ceiling) : x == x;       \
    }

/* Columns of their own let the compiler vectorise, and every path give a zero the same sign. */
INLINE size_t find_ends(int is_fenced, const void *values, size_t count, size_t size,
                        double ends[2]) {
    size_t total = 0;
    WITH_FLOATS(size, {
        enum { COLUMNS = 32, ROWS = 4 };
        const Float *x = values;
        Float floor = (Float)ends[0], ceiling = (Float)ends[1], lows[COLUMNS], highs[COLUMNS];
        Count within[COLUMNS] = {0};
        size_t i = 0;
        for (int k = 0; k < COLUMNS; k++) lows[k] = ceiling, highs[k] = floor;
        for (; i + ROWS * COLUMNS <= count; i += ROWS * COLUMNS)
            for (size_t k = 0; k < COLUMNS; k++)
                _Pragma("GCC unroll 4") for (size_t row = 0; row < ROWS; row++)
                    TAKE_IN(x[i + row * COLUMNS + k], k)
        for (; i < count; i++) TAKE_IN(x[i], i % COLUMNS)
        for (int k = 0; k < COLUMNS; k++) total += (size_t)within[k];
        ends[0] = INFINITY, ends[1] = -INFINITY;
        for (int k = 0; k < COLUMNS && total; k++) {
            if (lows[k] < ends[0]) ends[0] = lows[k];
            if (highs[k] > ends[1]) ends[1] = highs[k];
        }
    })
    return total;
}

static size_t narrow(const void *values, size_t count, size_t size, double ends[2]) {
    /* Most often no value is beyond the ends, which is quicker to find out. */
    double found[2] = {ends[0], ends[1]};
    for (size_t n = 0; n < 16; n++) {
        double value = float_at(values, size, scattered(n, 0, count));
        if (value <= ends[0] || value >= ends[1]) return find_ends(1, values, count, size, ends);
    }
    size_t total = find_ends(0, values, count, size, found);
    if (!(found[0] > ends[0] && found[1] < ends[1])) return find_ends(1, values, count, size, ends);
    return ends[0] = found[0], ends[1] = found[1], total;
}

static void blank(const void *values, void *copy, size_t count, size_t size, double low,
                  double high, double hole) {
    WITH_FLOATS(size, {
        EACH (i, count) {
            Float x = ((const Float *)values)[i];
            int is_ordinary = (x >= (Float)low) & (x <= (Float)high) & (x != (Float)hole);
            ((Float *)copy)[i] = is_ordinary ? x : (Float)NAN;
        }
    })
}

static void outline(const void *values, size_t count, size_t size, double level, double jump,
                    size_t counts[3]) {
    WITH_FLOATS(size, {
        const Float *x = values;
        Count members = 0, ends = 0, cliffs = 0;
        for (size_t i = 1; i < count; i++) {
            Count is_end = (x[i] == (Float)level) != (x[i - 1] == (Float)level);
            Float change = x[i] - x[i - 1];
            members += x[i] == (Float)level, ends += is_end;
            cliffs += is_end & ((change > (Float)jump) | (change < (Float)-jump));
        }
        counts[0] = (size_t)members, counts[1] = (size_t)ends, counts[2] = (size_t)cliffs;
    })
}

static size_t count_strays(const void *values, size_t count, size_t size, double low,
                           double spacing, double slack) {
    double inverse = 1 / spacing, rounder = 0x1.8p52;
    size_t strays = 0;
    WITH_FLOATS(size, {
        for (size_t i = 0; i < count; i++) {
            double above = ((const Float *)values)[i] - low;
            strays += fabs(above - (above * inverse + rounder - rounder) * spacing) > slack;
        }
    })
    return strays;
}

static size_t find_edges(const void *values, size_t count, size_t size, uint32_t *edges) {
    enum { WORD = 32 };
    size_t found = 0;
    uint32_t before = 0;
    for (size_t i = 0; i < count; i += WORD) {
        uint32_t width = (uint32_t)(count - i < WORD ? count - i : WORD), missing = 0;
        WITH_FLOATS(size, {
            const Float *x = (const Float *)values + i;
            if (width < WORD)
                for (uint32_t k = 0; k < width; k++) missing |= (uint32_t)(x[k] != x[k]) << k;
            else
                for (uint32_t k = 0; k < WORD; k++) missing |= x[k] != x[k] ? 1u << k : 0;
        })
        for (uint32_t changes = missing ^ (missing << 1 | before); changes; changes &= changes - 1)
            edges[found++] = (uint32_t)i + (uint32_t)__builtin_ctz(changes);
        before = missing >> (WORD - 1);
    }
    if (before) edges[found++] = (uint32_t)count;
    return found;
}

#define MULTILEVEL_PATH(wide)                                                 \
    {                                                                         \
        narrow, blank, outline, count_strays, find_edges, { &kernels, &wide } \
    }
