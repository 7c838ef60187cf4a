/* Loads the weights from buffers at each alignment, and makes the calls that a caller gets wrong. */
#include "model.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments)
{
    enum { ROOM = 1 << 16 };
    static const float x[4] = {1, 2, 3};
    char *room = malloc(ROOM + 8);
    model_tensor input = {x, MODEL_FLOAT32, 2, {1, 3}}, output, again;
    model_weights *weights;
    model_context *context;
    for (int shift = 0; shift < 9 && count == 2; shift += shift ? shift : 1) {
        FILE *file = fopen(arguments[1], "rb");
        size_t bytes = fread(room + shift, 1, ROOM, file);
        fclose(file);
        assert(model_load_buffer(room + shift, bytes - 1, 0, &weights, NULL) == MODEL_BAD_WEIGHTS && !weights);
        assert(model_load_buffer(room + shift, bytes, 2, &weights, NULL) == MODEL_BAD_ARGUMENT);
        room[shift + bytes - 1] ^= 1; /* In the padding. */
        assert(model_load_buffer(room + shift, bytes, 0, &weights, NULL) == MODEL_BAD_WEIGHTS);
        assert(model_load_buffer(room + shift, bytes, MODEL_SKIP_CHECKSUM, &weights, NULL) == MODEL_OK);
        assert(model_create_context(weights, 0, &context, NULL) == MODEL_BAD_ARGUMENT && !context);
        assert(model_create_context(weights, 257, &context, NULL) == MODEL_BAD_ARGUMENT);
        assert(model_create_context(weights, 1, &context, NULL) == MODEL_OK);
        assert(model_run(context, NULL, &output, NULL) == MODEL_BAD_ARGUMENT);
        assert(model_run(context, &input, &output, NULL) == MODEL_OK);
        printf("%.9g\n", ((const float *)output.data)[0]);
        assert(model_run(context, &output, &again, NULL) == MODEL_BAD_INPUT);
        again = input;
        again.data = (const char *)x + 1;
        assert(model_run(context, &again, &output, NULL) == MODEL_BAD_INPUT);
        model_free_context(context);
        model_free_weights(weights);
    }
    assert(model_load_file(NULL, 0, &weights, NULL) == MODEL_BAD_ARGUMENT);
    assert(model_create_context(NULL, 1, &context, NULL) == MODEL_BAD_ARGUMENT);
    model_free_context(NULL);
    model_free_weights(NULL);
    free(room);
    return 0;
}
