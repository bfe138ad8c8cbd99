/* See tables.h. Only exactly rounded arithmetic is used, so all machines agree. */
#include "tables.h"

#include <math.h>
#include <pthread.h>

#include "bits.h"

enum {
    FIRST_PAIRS = 9,    /* smaller scales have tables of fours */
    FIRST_SHIFTED = 18, /* from this scale on, each octave has one more low bit */
    TABLES = (FIRST_SHIFTED + 6) * SPREADS,
    BELLS = 5,
    DEALING_STRIDE = 1283,
    MOST_TUPLES = 7 * 7 * 7 * 7,
};

static Table tables[TABLES];
static float costs[TOKENS][MODELS];

int low_bits_of(int model) {
    int scale = model / SPREADS;
    return scale < FIRST_SHIFTED ? 0 : (scale - FIRST_SHIFTED) / 3 + 1;
}

/* Scales with more than two low bits share the tables of those with two. */
static int table_number(int model) {
    int bits = low_bits_of(model);
    return model - (bits > 2 ? 3 * SPREADS * (bits - 2) : 0);
}

static int arity_of(int model) { return model / SPREADS < FIRST_PAIRS ? 4 : 2; }

/* The chance of exceeding `x`, under a bell whose tails fall as a power. */
static double chance_above(double x) {
    double y = fabs(x), base = 1 + (y + y * y / 8) / 4, product = base * base * (base * base);
    return x < 0 ? 1 - 1 / (1 + product) : 1 / (1 + product);
}

/* A model is a mixture of bells of several widths, one of which all of a tuple share. */
static const double shares[BELLS] = {0.0625, 0.25, 0.375, 0.25, 0.0625};

/* The chance, under one of a model's bells, of a residual whose high part is `high`. */
static double chance_of(int model, int bell, int high) {
    static const double ratios[SPREADS] = {1.3125, 1.8125, 3};
    double ratio = ratios[model % SPREADS];
    int scale = model / SPREADS, size = 1 << low_bits_of(model);
    double width = ldexp(3 + scale % 3, scale / 3 - 7) / (ratio * ratio);
    for (int k = 0; k < bell; k++) width *= ratio;
    double start = (double)high * size - size / 2 - 0.5;
    return chance_above(start / width) - chance_above((start + size) / width);
}

/* Fill `chances` for each tuple within reach; the first residual changes fastest. */
static int weigh_tuples(int model, double *chances) {
    int arity = arity_of(model), reach = reach_of(arity), side = 2 * reach + 1;
    int count = arity == 2 ? side * side : side * side * side * side;
    memset(chances, 0, (size_t)count * sizeof *chances);
    for (int bell = 0; bell < BELLS; bell++) {
        double singles[32];
        for (int k = 0; k < side; k++) singles[k] = chance_of(model, bell, k - reach);
        for (int tuple = 0; tuple < count; tuple++) {
            double chance = shares[bell];
            for (int k = 0, rest = tuple; k < arity; k++, rest /= side)
                chance *= singles[rest % side];
            chances[tuple] += chance;
        }
    }
    return count;
}

/* Give the likeliest tuples a symbol and slots. Return the number of symbols. */
static int share_slots(int model, Table *table, int *counts) {
    double chances[MOST_TUPLES], least = 0.375 / SLOTS, rest = 1;
    int tuples = weigh_tuples(model, chances), symbols, given = 0, zeros = 0;
    int reach = reach_of(table->arity), side = 2 * reach + 1;
    for (;; least *= 1.125) {
        symbols = 1;
        for (int tuple = 0; tuple < tuples; tuple++) symbols += chances[tuple] >= least;
        if (symbols <= 256) break;
    }
    for (int tuple = 0, symbol = 1; tuple < tuples; tuple++) {
        if (chances[tuple] < least) continue;
        int index = 0;
        for (int k = 0, digits = tuple, place = 1; k < table->arity; k++, digits /= side) {
            table->tuples[symbol][k] = (int16_t)(digits % side - reach);
            index += (digits % side + 1) * place, place *= radix_of(table->arity);
        }
        table->symbols[index] = (uint8_t)symbol;
        if (tuple == tuples / 2) zeros = symbol;
        given += counts[symbol++] = (int)fmax(1, chances[tuple] * SLOTS + 0.5);
        rest -= chances[tuple];
    }
    given += counts[ESCAPE] = (int)fmax(1, rest * SLOTS + 0.5);
    /* The slots that are over or short come from the fullest symbols, the zeros first among equals.
     */
    for (; given != SLOTS; given += given < SLOTS ? 1 : -1) {
        int fullest = zeros;
        for (int symbol = 0; symbol < symbols; symbol++)
            if (counts[symbol] > counts[fullest]) fullest = symbol;
        counts[fullest] += given < SLOTS ? 1 : -1;
    }
    return symbols;
}

static _Thread_local int wanted;

static void build_wanted_table(void) {
    int model = wanted;
    Table *table = tables + model;
    int counts[256], seen[256] = {0};
    uint8_t owners[SLOTS];
    table->arity = arity_of(model);
    table->escape_order = table->arity == 4 ? 0 : model / SPREADS < FIRST_SHIFTED - 3 ? 2 : 3;
    int symbols = share_slots(model, table, counts);
    for (int symbol = 0, dealt = 0; symbol < symbols; symbol++) {
        int count = counts[symbol], bits = STATE_BITS + 1 - bit_length((uint64_t)count);
        table->recipes[symbol] =
            (Recipe){(uint32_t)((bits << 16) - (count << bits)), dealt - count};
        for (int k = 0; k < count; k++) owners[dealt++ * DEALING_STRIDE % SLOTS] = (uint8_t)symbol;
    }
    for (int slot = 0; slot < SLOTS; slot++) {
        int symbol = owners[slot], next = counts[symbol] + seen[symbol]++;
        int bits = STATE_BITS + 1 - bit_length((uint64_t)next);
        table->slots[table->recipes[symbol].first_slot + next] = (uint16_t)(SLOTS + slot);
        table->entries[slot] =
            (Entry){(uint8_t)bits, (uint8_t)symbol, (uint16_t)((next << bits) - SLOTS)};
    }
}

const Table *table_of(int model) {
    /* Unlike a lock, this survives a fork in the middle. */
    static pthread_once_t built[TABLES] = {[0 ... TABLES - 1] = PTHREAD_ONCE_INIT};
    int number = wanted = table_number(model);
    pthread_once(built + number, build_wanted_table);
    return tables + number;
}

static double binary_logarithm(double x) {
    int exponent;
    double fraction = 2 * frexp(x, &exponent), logarithm = exponent - 1;
    for (double bit = 0.5; bit > 0x1p-16; bit /= 2)
        if ((fraction *= fraction) >= 2) fraction /= 2, logarithm += bit;
    return logarithm;
}

static double cost_of(int model, int64_t residual) {
    int bits = low_bits_of(model), arity = arity_of(model);
    int64_t high = (residual + (1 << bits >> 1)) >> bits;
    double escape = 8 + 2 * bit_length(fold_sign(high)), chance = 0;
    if (high < -reach_of(arity) || high > reach_of(arity)) return bits + escape;
    for (int bell = 0; bell < BELLS; bell++)
        chance += shares[bell] * chance_of(model, bell, (int)high);
    return bits + (chance > 0x1p-20 ? fmin(escape, -binary_logarithm(chance)) : escape);
}

static void estimate_costs(void) {
    for (int token = 0; token < TOKENS; token++) {
        int64_t size = token < 8 ? token : (int64_t)(9 + token % 4 * 2) << (token / 4 - 2);
        for (int model = 0; model < MODELS; model++)
            costs[token][model] = (float)(cost_of(model, size) + cost_of(model, -size));
    }
}

int cheapest_model(const uint32_t counts[TOKENS]) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, estimate_costs);
    enum { WINDOW = 16 * SPREADS };
    uint32_t all = 0, below = 0;
    int median = 0, best = 0;
    for (int token = 0; token < TOKENS; token++) all += counts[token];
    while (2 * (below += counts[median]) < all) median++;
    /* Only scales near the median magnitude can win. */
    int scale = median == 0 ? 0 : median < 4 ? 7 + 2 * median : 10 + 3 * (median + 2) / 4;
    int first = SPREADS * scale < MODELS - WINDOW ? SPREADS * scale : MODELS - WINDOW;
    float totals[WINDOW] = {0};
    for (int token = 0; token < TOKENS; token++)
        if (counts[token])
            for (int k = 0; k < WINDOW; k++)
                totals[k] += (float)counts[token] * costs[token][first + k];
    for (int k = 1; k < WINDOW; k++)
        if (totals[k] < totals[best]) best = k;
    return first + best;
}
