/* Scores sample batches, and compares the results with those that Oarlock gave.
 *
 *   example model.weights samples.bin [CALLERS [THREADS]]
 *
 * CALLERS threads share the weights, and each has a context that uses THREADS cores. For each batch, the samples
 * hold every input and then every output: its shape in int64, and its data. Before an output, a double gives the
 * usual size of its results.
 */
#include "model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#ifndef _WIN32
#include <pthread.h>
#endif

enum { MOST_CALLERS = 64 };

static model_weights *weights;
static const char *samples_path;
static int threads = 1;

static void stop(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static model_tensor read_tensor(FILE *file, const model_signature *signature)
{
    model_tensor tensor = {NULL, signature->type, signature->rank, {0}};
    void *data;
    if (fread(tensor.shape, 8, (size_t)tensor.rank, file) != (size_t)tensor.rank) stop("the samples are cut short");
    tensor.data = data = malloc(model_bytes(&tensor) + 1);
    if (!data || fread(data, 1, model_bytes(&tensor), file) != model_bytes(&tensor)) stop("the samples are damaged");
    return tensor;
}

$elements
/* Relative to the result or the usual size. Rounding may tip a few whole numbers, such as the likeliest class. */
static double difference(const model_tensor *got, const model_tensor *expected, double usual)
{
    double worst = 0;
    size_t count = elements(got), unequal = 0;
    if (count != elements(expected)) return INFINITY;
    for (size_t place = 0; place < count; place++) {
        double a = element(got, place), b = element(expected, place);
        if (a == b || (isnan(a) && isnan(b))) continue;
        worst = fmax(worst, isfinite(a - b) ? fabs(a - b) / fmax(fabs(b), usual) : INFINITY);
        unequal++;
    }
    if (got->type > MODEL_INT64) return worst;
    return unequal > count / 200 && (double)unequal > $tolerance * (double)count ? INFINITY : 0;
}

static void *score_samples(void *result)
{
    double *worst = result;
    model_context *context;
    model_error error;
    FILE *file = fopen(samples_path, "rb");
    if (!file) stop("the samples cannot be opened");
    if (model_create_context(weights, threads, &context, &error)) stop(error.message);
    do {
        model_tensor inputs[MODEL_INPUTS + 1], outputs[MODEL_OUTPUTS];
        for (int input = 0; input < MODEL_INPUTS; input++) inputs[input] = read_tensor(file, &model_inputs[input]);
        if (model_run(context, inputs, outputs, &error)) stop(error.message);
        for (int output = 0; output < MODEL_OUTPUTS; output++) {
            double usual;
            if (fread(&usual, sizeof usual, 1, file) != 1) stop("the samples are cut short");
            model_tensor expected = read_tensor(file, &model_outputs[output]);
            *worst = fmax(*worst, difference(&outputs[output], &expected, usual));
            free((void *)expected.data);
        }
        for (int input = 0; input < MODEL_INPUTS; input++) free((void *)inputs[input].data);
    } while (ungetc(fgetc(file), file) != EOF);
    model_free_context(context);
    fclose(file);
    return NULL;
}

int main(int count, char **arguments)
{
    int callers = count > 3 ? atoi(arguments[3]) : 1;
    double differences[MOST_CALLERS] = {0}, worst = 0;
    model_error error;
    if (count < 3 || callers < 1 || callers > MOST_CALLERS) stop("usage: example WEIGHTS SAMPLES [CALLERS [THREADS]]");
    samples_path = arguments[2];
    if (count > 4) threads = atoi(arguments[4]);
    if (model_load_file(arguments[1], 0, &weights, &error)) stop(error.message);
#ifdef _WIN32
    for (int caller = 0; caller < callers; caller++) score_samples(&differences[caller]); /* In turn, for brevity. */
#else
    pthread_t started[MOST_CALLERS];
    for (int caller = 0; caller < callers; caller++)
        if (pthread_create(&started[caller], NULL, score_samples, &differences[caller])) stop("cannot start a thread");
    for (int caller = 0; caller < callers; caller++) pthread_join(started[caller], NULL);
#endif
    model_free_weights(weights);
    for (int caller = 0; caller < callers; caller++) worst = fmax(worst, differences[caller]);
    printf("The scores differ from Oarlock's by at most %.1e\n", worst);
    return worst <= $tolerance ? 0 : 1;
}
