
$declarations

extern const char *const model_columns[];

/* In a cell that starts with this, it goes before each item of a list: MODEL_ITEM "a" MODEL_ITEM "b". */
#define MODEL_ITEM "\037"

/* Encodes raw rows as training did, and fills MODEL_INPUTS tensors for model_run. Their data belongs to the context,
 * and lasts until it next encodes. An input that no feature makes, such as a state, is left as it is.
 *
 * `cells` has MODEL_COLUMNS cells for each row. A cell is UTF-8 text of at most 1 MiB, or NULL if it is missing. */
model_status model_encode(model_context *context, const char *const *cells, size_t rows, model_tensor *inputs,
                          model_error *error);

typedef struct {
    const char *feature;
    uint64_t values; /* The keys that were not missing. */
    uint64_t unseen; /* Those of them that the vocabulary lacks. */
} model_key_count;

/* MODEL_CATEGORIES counts, over all that this context has encoded. */
const model_key_count *model_key_counts(const model_context *context);

/* For a retrieval model, the key of a number in the output `items`. Otherwise NULL. */
const char *model_item_key(const model_weights *weights, int64_t item);

