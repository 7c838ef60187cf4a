/* Scores raw rows: a line for each, with tabs between its cells, which are in the order of model_columns.
 *
 *   example_rows model.weights < rows.tsv
 */
#include "model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char line[1 << 20];

static void stop(long number, const char *message)
{
    if (number) fprintf(stderr, "line %ld: ", number);
    fprintf(stderr, "%s\n", message);
    exit(1);
}

$elements
static void split_line(long number, const char **cells)
{
    char *next = line, *end = line + strlen(line);
    if (end == line + sizeof line - 1) stop(number, "is too long");
    if (number == 1 && !strncmp(line, "\357\273\277", 3)) next += 3; /* A byte-order mark. */
    while (end > next && (end[-1] == '\n' || end[-1] == '\r')) *--end = 0;
    for (int column = 0; column < MODEL_COLUMNS; column++) {
        cells[column] = next;
        next += strcspn(next, "\t");
        if ((*next == '\t') == (column == MODEL_COLUMNS - 1)) stop(number, "has the wrong number of cells");
        *next++ = 0;
    }
}

int main(int count, char **arguments)
{
    model_weights *weights;
    model_context *context;
    model_error error;
    if (count != 2) stop(0, "usage: example_rows WEIGHTS < ROWS");
    if (model_load_file(arguments[1], 0, &weights, &error) || model_create_context(weights, 1, &context, &error))
        stop(0, error.message);
    for (long number = 1; fgets(line, sizeof line, stdin); number++) {
        const char *cells[MODEL_COLUMNS], *gap = "";
        model_tensor inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
        if (MODEL_COLUMNS > 1 && !line[strspn(line, " \r\n")]) continue;
        split_line(number, cells);
        if (model_encode(context, cells, 1, inputs, &error) || model_run(context, inputs, outputs, &error))
            stop(number, error.message);
        for (int output = 0; output < MODEL_OUTPUTS; output++)
            for (size_t place = 0; place < elements(&outputs[output]); place++, gap = "\t") {
                double value = element(&outputs[output], place);
                int is_item = !strcmp(model_outputs[output].name, "items");
                const char *key = is_item ? model_item_key(weights, (int64_t)value) : NULL;
                if (key)
                    printf("%s%s", gap, key);
                else
                    printf("%s%.9g", gap, value);
            }
        printf("\n");
    }
    for (int category = 0; category < MODEL_CATEGORIES; category++) {
        const model_key_count *seen = &model_key_counts(context)[category];
        if (seen->unseen)
            fprintf(stderr, "%s: %.1f%% unseen\n", seen->feature, 100.0 * (double)seen->unseen / (double)seen->values);
    }
    model_free_context(context);
    model_free_weights(weights);
    return 0;
}
