// load_T and store_T for every data type. Stores round to nearest even; integers saturate.

#define load_f32(p, i) ((p)[i])
#define load_s32(p, i) ((p)[i])
#define load_s8(p, i) ((int)(p)[i])
#define load_u8(p, i) ((int)(p)[i])
#define load_f16(p, i) vload_half(i, p)
#define load_bf16(p, i) as_float((uint)(p)[i] << 16)
#define load_f8_e5m2(p, i) decode_small((p)[i], 8, 2, -14, 0x7c, 0x7d)
#define load_f8_e4m3(p, i) decode_small((p)[i], 8, 3, -6, -1, 0x7f)
#define load_e8m0(p, i) ((p)[i] == 255 ? NAN : ldexp(1.0f, (int)(p)[i] - 127))
#define load_u4(p, i) ((int)((p)[(i) / 8] >> (i) % 8 * 4 & 15))
#define load_s4(p, i) ((load_u4(p, i) ^ 8) - 8)

#define store_f32(p, i, v) (p)[i] = (v)
#define store_s32(p, i, v) (p)[i] = to_int(v)
#define store_s8(p, i, v) (p)[i] = clamp(to_int(v), -128, 127)
#define store_u8(p, i, v) (p)[i] = clamp(to_int(v), 0, 255)
#define store_f16(p, i, v) vstore_half_rte((float)(v), i, p)
#define store_bf16(p, i, v) (p)[i] = encode_bf16(v)
#define store_f8_e5m2(p, i, v) (p)[i] = encode_f8(v, 2, -14, 0x7c)
#define store_f8_e4m3(p, i, v) (p)[i] = encode_f8(v, 3, -6, 0x7f)
#define store_u4(p, i, v) store_nibble(p, i, clamp(to_int(v), 0, 15))
#define store_s4(p, i, v) store_nibble(p, i, clamp(to_int(v), -8, 7) & 15)

// Not every driver turns NaN into 0, as OpenCL says it should.
#define to_int(v) ((v) == (v) ? convert_int_sat_rte(v) : 0)

static inline ushort encode_bf16(float x) {
    const uint bits = as_uint(x);
    return isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float decode_small(int code, int bits, int mantissa, int least, int inf, int nan) {
    const int size = code & ((1 << (bits - 1)) - 1), shift = max((size >> mantissa) - 1, 0);
    const float finite = ldexp((float)(size - (shift << mantissa)), least + shift - mantissa);
    const float x = size >= nan ? NAN : size == inf ? INFINITY : finite;
    return code == size ? x : -x;
}

// `least` is the exponent of the smallest normal number. A carry moves into the exponent by itself.
static inline uchar encode_f8(float x, int mantissa, int least, int overflow) {
    const float size = fmin(fabs(x), 0x1p20f);
    const int exponent = max(ilogb(size), least);
    const int code = ((exponent - least) << mantissa) + (int)rint(ldexp(size, mantissa - exponent));
    return isnan(x) ? 0x7f : min(code, overflow) | as_uint(x) >> 31 << 7;
}

// Other work-items write the other nibbles of this word.
static inline void store_nibble(global uint *p, idx i, uint nibble) {
    atomic_and(p + i / 8, ~(15u << i % 8 * 4));
    atomic_or(p + i / 8, nibble << i % 8 * 4);
}

static inline float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }
static inline float softplus(float x) { return fmax(x, 0.0f) + log1p(exp(-fabs(x))); }
static inline float normal_cdf(float x) { return 0.5f * erfc(-x * M_SQRT1_2_F); }
static inline float gelu_gate(float x) { return logistic(x * (1.59576912f + 0.07135482f * x * x)); }
