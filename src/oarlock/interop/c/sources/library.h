/* A model that Oarlock compiled for $target. It needs no Python.
 *
 *   model_load_file       once; any number of threads may share the weights
 *   model_create_context  once for each thread that scores
 *   model_run             for each batch
 */
#ifndef MODEL_H_INCLUDED
#define MODEL_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

$declarations

typedef enum {
    MODEL_OK = 0,
    MODEL_BAD_ARGUMENT,    /* A null pointer, or a number out of range. */
    MODEL_BAD_WEIGHTS,     /* Unreadable, damaged, or of another export. */
    MODEL_UNSUPPORTED_CPU, /* It lacks instructions that the model was compiled for. */
    MODEL_NO_RESOURCES,    /* Memory or threads ran out. */
    MODEL_BAD_INPUT,       /* A wrong type, shape, offset or cell. */
    MODEL_BAD_ID           /* An id outside its table. */
} model_status;

/* Filled when a call fails. Pass NULL to do without. A context stays usable after a failure. */
typedef struct {
    char message[512];
} model_error;

/* A bool takes one byte. */
typedef enum {
$types
} model_type;

/* Row-major, without gaps, and aligned as its elements are. */
typedef struct {
    const void *data;
    model_type type;
    int rank;
    int64_t shape[MODEL_MAX_RANK];
} model_tensor;

typedef struct {
    const char *name;
    model_type type;
    int rank;
    int64_t shape[MODEL_MAX_RANK]; /* -1 where the size varies. */
} model_signature;

extern const model_signature model_inputs[], model_outputs[];

typedef struct model_weights model_weights;
typedef struct model_context model_context;

/* A flag for loading: trust the contents, so that a large table is read only where it is used. */
#define MODEL_SKIP_CHECKSUM 1u

/* Maps the file into memory. Until the weights are freed, replace it only by renaming. The path is UTF-8. */
model_status model_load_file(const char *path, unsigned flags, model_weights **weights, model_error *error);

/* The buffer must outlive the weights. It is used in place if its address is a multiple of 8, and else copied. */
model_status model_load_buffer(const void *buffer, size_t bytes, unsigned flags, model_weights **weights,
                               model_error *error);

/* Free their contexts first. */
void model_free_weights(model_weights *weights);

/* A context serves one call at a time. Each call uses up to `threads` cores, from 1 to 256; with 1, no thread is
 * started. Scores do not depend on that number. */
model_status model_create_context(const model_weights *weights, int threads, model_context **context,
                                  model_error *error);

/* From now on, model_run refuses a batch whose working memory and outputs would take more than this. */
void model_limit_memory(model_context *context, size_t bytes);

void model_free_context(model_context *context);

/* Takes MODEL_INPUTS tensors and fills MODEL_OUTPUTS. The outputs' data belongs to the context, and lasts until its
 * next run. */
model_status model_run(model_context *context, const model_tensor *inputs, model_tensor *outputs, model_error *error);

/* The size of a tensor's data. */
size_t model_bytes(const model_tensor *tensor);
$features
#ifdef __cplusplus
}
#endif

#endif
