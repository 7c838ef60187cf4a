static size_t elements(const model_tensor *tensor)
{
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
    return count;
}

static double from_16_bits(int bits, int fraction_bits)
{
    int one = 1 << fraction_bits, top = 0x7FFF / one, exponent = (bits & 0x7FFF) / one, fraction = bits % one;
    double size = ldexp(exponent ? one + fraction : 2 * fraction, exponent - top / 2 - fraction_bits);
    return (bits >> 15 ? -1 : 1) * (exponent < top ? size : fraction ? NAN : INFINITY);
}

static double element(const model_tensor *tensor, size_t place)
{
    switch (tensor->type) {
    case MODEL_FLOAT16: return from_16_bits(((const uint16_t *)tensor->data)[place], 10);
    case MODEL_BFLOAT16: return from_16_bits(((const uint16_t *)tensor->data)[place], 7);
    case MODEL_FLOAT32: return ((const float *)tensor->data)[place];
    case MODEL_FLOAT64: return ((const double *)tensor->data)[place];
    case MODEL_INT32: return ((const int32_t *)tensor->data)[place];
    case MODEL_INT64: return (double)((const int64_t *)tensor->data)[place];
    default: return ((const uint8_t *)tensor->data)[place];
    }
}
