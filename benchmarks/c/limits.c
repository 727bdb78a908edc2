/* QLMS and incAAPA vectorised by hand: how fast the filters can go on this processor.
 *
 * Like the library's, they take their sizes at run time, adapt after every sample in double
 * precision, and give the output and the error. Unlike them, they check nothing and keep no state.
 * LANES, the doubles in a vector of QLMS, is set by the build to what Numba uses. `taps` is a
 * multiple of LANES for QLMS, and of 2 for incAAPA. */

#include <stdlib.h>
#include <string.h>

typedef double v4 __attribute__((vector_size(32), aligned(8), may_alias));
typedef long order4 __attribute__((vector_size(32)));

#define AT(pointer) (*(v4 *)(pointer))
#define PICK(a, b, ...) __builtin_shuffle(a, b, (order4){__VA_ARGS__})

static double *zeros(size_t count)
{
    size_t bytes = (count * sizeof(double) + 63) / 64 * 64;
    return memset(aligned_alloc(64, bytes), 0, bytes);
}

/* The sums of four vectors, as one. */
static inline v4 totals(v4 a, v4 b, v4 c, v4 d)
{
    v4 ab = PICK(a, b, 0, 4, 2, 6) + PICK(a, b, 1, 5, 3, 7);
    v4 cd = PICK(c, d, 0, 4, 2, 6) + PICK(c, d, 1, 5, 3, 7);
    return PICK(ab, cd, 0, 1, 6, 7) + PICK(ab, cd, 2, 3, 4, 5);
}

typedef double wide __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

#define WIDE(pointer) (*(wide *)(pointer))

static inline v4 narrow(wide v)
{
#if LANES == 8
    return (v4){v[0], v[1], v[2], v[3]} + (v4){v[4], v[5], v[6], v[7]};
#elif LANES == 4
    return v;
#else
    return (v4){v[0], v[1], 0, 0};
#endif
}

enum { BLOCK = 256 };

/* x, d, y and e are (n, 4). Weights and history are planar, LANES taps to a vector. */
void qlms(long n, long taps, double mu, const double *x, const double *d, double *y, double *e)
{
    long length = BLOCK + taps;
    double *w = zeros(4 * taps), *line = zeros(4 * length);

    for (long start = 0; start < n; start += BLOCK) {
        long count = n - start < BLOCK ? n - start : BLOCK;
        for (long part = 0; part < 4; part++) {
            double *plane = line + part * length;
            memmove(plane, plane + BLOCK, taps * sizeof(double));
            for (long i = 0; i < count; i++)
                plane[taps + i] = x[4 * (start + i) + part];
        }
        for (long i = 0; i < count; i++) {
            const double *r = line + i + 1;
            wide y0 = {0}, y1 = {0}, y2 = {0}, y3 = {0}, z0 = {0}, z1 = {0}, z2 = {0}, z3 = {0};
            for (long l = 0; l < taps; l += LANES) {
                const wide *v = (wide *)(w + 4 * l);
                wide a = WIDE(r + l), b = WIDE(r + length + l);
                wide c = WIDE(r + 2 * length + l), k = WIDE(r + 3 * length + l);
                y0 = y0 + v[0] * a - v[1] * b, z0 = z0 - v[2] * c - v[3] * k;
                y1 = y1 + v[0] * b + v[1] * a, z1 = z1 + v[2] * k - v[3] * c;
                y2 = y2 + v[0] * c - v[1] * k, z2 = z2 + v[2] * a + v[3] * b;
                y3 = y3 + v[0] * k + v[1] * c, z3 = z3 - v[2] * b + v[3] * a;
            }
            long at = 4 * (start + i);
            v4 output = totals(narrow(y0 + z0), narrow(y1 + z1), narrow(y2 + z2), narrow(y3 + z3));
            v4 error = AT(d + at) - output;
            AT(y + at) = output, AT(e + at) = error;
            v4 g = mu * error;
            for (long l = 0; l < taps; l += LANES) {
                wide *v = (wide *)(w + 4 * l);
                wide a = WIDE(r + l), b = WIDE(r + length + l);
                wide c = WIDE(r + 2 * length + l), k = WIDE(r + 3 * length + l);
                v[0] = v[0] + g[0] * a + g[1] * b + g[2] * c + g[3] * k;
                v[1] = v[1] - g[0] * b + g[1] * a - g[2] * k + g[3] * c;
                v[2] = v[2] - g[0] * c + g[1] * k + g[2] * a - g[3] * b;
                v[3] = v[3] - g[0] * k - g[1] * c + g[2] * b + g[3] * a;
            }
        }
    }
    free(w), free(line);
}

/* x is (n, nodes, taps), and d, y and e are (n, nodes), all complex; `order` is a multiple of 4.
 * The real form: two outputs, with the Gram matrix kept between samples and solved by LDLᵀ. */
void incaapa(long n, long nodes, long taps, long order, double mu, double delta,
             const double *x, const double *d, double *y, double *e)
{
    typedef double v2 __attribute__((vector_size(16), aligned(8), may_alias));
    long width = 2 * taps, each = order * (width + order + 2), slot = 0;
    double *w = zeros(2 * width), *memory = zeros(nodes * each);
    double lower[order][order], scaled[order], inverse[order];
    v2 u[order];

    for (long i = 0; i < n * nodes; slot = slot + 1 < order ? slot + 1 : 0) {
        for (long node = 0; node < nodes; node++, i++) {
            double *z = memory + node * each, *gram = z + order * width;
            v2 *targets = (v2 *)(gram + order * order);
            const double *new = x + i * width;
            targets[slot] = ((v2 *)d)[i];
            for (long k = 0; k < width; k += 4)
                AT(z + slot * width + k) = AT(new + k);

            for (long t = 0; t < order; t += 4) {
                v4 g[4] = {0}, re[4] = {0}, im[4] = {0};
                for (long k = 0; k < width; k += 4)
                    for (long j = 0; j < 4; j++) {
                        v4 row = AT(z + (t + j) * width + k);
                        g[j] += row * AT(new + k);
                        re[j] += row * AT(w + k), im[j] += row * AT(w + width + k);
                    }
                v4 products = totals(g[0], g[1], g[2], g[3]);
                for (long j = 0; j < 4; j++)
                    gram[slot * order + t + j] = gram[(t + j) * order + slot] = products[j];
                AT(u + t) = AT(targets + t) - totals(re[0], im[0], re[1], im[1]);
                AT(u + t + 2) = AT(targets + t + 2) - totals(re[2], im[2], re[3], im[3]);
            }
            ((v2 *)e)[i] = u[slot], ((v2 *)y)[i] = targets[slot] - u[slot];

            for (long t = 0; t < order; t++) {
                double pivot = gram[t * order + t] + delta / 2;
                v2 rest = u[t];
                for (long j = 0; j < t; j++) {
                    double sum = gram[t * order + j];
                    for (long k = 0; k < j; k++)
                        sum -= scaled[k] * lower[j][k];
                    scaled[j] = sum, lower[t][j] = sum * inverse[j];
                    pivot -= sum * lower[t][j], rest -= lower[t][j] * u[j];
                }
                inverse[t] = 1 / pivot, u[t] = rest;
            }
            for (long t = order - 1; t >= 0; t--) {
                v2 sum = u[t] * (mu * inverse[t]);
                for (long j = t + 1; j < order; j++)
                    sum -= lower[j][t] * u[j];
                u[t] = sum;
            }
            for (long k = 0; k < width; k += 4) {
                v4 re = AT(w + k), im = AT(w + width + k);
                for (long t = 0; t < order; t++) {
                    v4 row = AT(z + t * width + k);
                    re += u[t][0] * row, im += u[t][1] * row;
                }
                AT(w + k) = re, AT(w + width + k) = im;
            }
        }
    }
    free(w), free(memory);
}
