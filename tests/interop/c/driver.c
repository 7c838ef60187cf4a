/* Answers the requests that programs.py writes. Every number is an int64. Inputs get no room to spare. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { END, TENSORS, ROWS, LIMIT };

static int64_t get(void)
{
    int64_t number = 0;
    return fread(&number, 8, 1, stdin) ? number : END;
}

static char *get_bytes(int is_text)
{
    int64_t length = get();
    char *bytes = length < 0 ? NULL : calloc((size_t)length + (size_t)is_text, 1);
    if (length > 0 && !fread(bytes, (size_t)length, 1, stdin)) exit(2);
    return bytes;
}

static void put(int64_t number) { fwrite(&number, 8, 1, stdout); }

static void put_bytes(const void *bytes, size_t length)
{
    put((int64_t)length);
    fwrite(bytes, 1, length, stdout);
}

static void put_tensors(const model_tensor *tensors, const model_signature *signatures, int count)
{
    put(count);
    for (int place = 0; place < count; place++) {
        put_bytes(signatures[place].name, strlen(signatures[place].name));
        put(tensors[place].type);
        put_bytes(tensors[place].shape, 8 * (size_t)tensors[place].rank);
        put_bytes(tensors[place].data, model_bytes(&tensors[place]));
    }
}

static int put_status(model_status status, const model_error *error)
{
    put(status);
    if (status) put_bytes(error->message, strlen(error->message));
    return !status;
}

static void run_tensors(model_context *context)
{
    model_tensor inputs[MODEL_INPUTS + 1], outputs[MODEL_OUTPUTS];
    model_error error;
    for (int input = 0; input < MODEL_INPUTS; input++) {
        inputs[input].type = (model_type)get();
        inputs[input].rank = (int)get();
        for (int axis = 0; axis < inputs[input].rank; axis++) inputs[input].shape[axis] = get();
        inputs[input].data = get_bytes(0);
    }
    if (put_status(model_run(context, inputs, outputs, &error), &error)) {
        put_tensors(outputs, model_outputs, MODEL_OUTPUTS);
        put(0);
        put(0);
    }
    for (int input = 0; input < MODEL_INPUTS; input++) free((void *)inputs[input].data);
}

#ifdef MODEL_ITEM
static void run_rows(model_context *context)
{
    size_t rows = (size_t)get();
    const char **cells = malloc(rows * MODEL_COLUMNS * sizeof *cells);
    model_tensor inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
    model_error error;
    model_status status;
    for (size_t cell = 0; cell < rows * MODEL_COLUMNS; cell++) cells[cell] = get_bytes(1);
    status = model_encode(context, cells, rows, inputs, &error);
    if (put_status(status ? status : model_run(context, inputs, outputs, &error), &error)) {
        put_tensors(outputs, model_outputs, MODEL_OUTPUTS);
        put_tensors(inputs, model_inputs, MODEL_INPUTS);
        put(MODEL_CATEGORIES);
        for (int category = 0; category < MODEL_CATEGORIES; category++) {
            const model_key_count *count = &model_key_counts(context)[category];
            put_bytes(count->feature, strlen(count->feature));
            put((int64_t)count->values);
            put((int64_t)count->unseen);
        }
    }
    for (size_t cell = 0; cell < rows * MODEL_COLUMNS; cell++) free((void *)cells[cell]);
    free(cells);
}
#endif

int main(int count, char **arguments)
{
    model_weights *weights;
    model_context *context;
    model_error error;
    if (count != 3 || model_load_file(arguments[1], 0, &weights, &error) ||
        model_create_context(weights, atoi(arguments[2]), &context, &error))
        return 1;
    for (int64_t kind; (kind = get()) != END;) {
        if (kind == TENSORS) run_tensors(context);
        if (kind == LIMIT) model_limit_memory(context, (size_t)get());
#ifdef MODEL_ITEM
        if (kind == ROWS) run_rows(context);
#endif
    }
    model_free_context(context);
    model_free_weights(weights);
    return 0;
}
