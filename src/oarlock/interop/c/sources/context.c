enum { ARENA_BLOCK, TEXT_BLOCK, OUTPUT_BLOCKS, ENCODED_BLOCKS = OUTPUT_BLOCKS + MODEL_OUTPUTS };

struct model_context {
    const model_weights *weights;
    size_t memory_limit;
    const void *ports[MODEL_INPUTS + MODEL_OUTPUTS + HELD_COUNT];
    int64_t sizes[SIZE_COUNT + 1];
    struct block blocks[ENCODED_BLOCKS + ENCODED_COUNT];
    struct team team;
#if ENCODED_COUNT
    model_key_count counts[MODEL_CATEGORIES + 1];
#endif
};

model_status model_create_context(const model_weights *weights, int threads, model_context **context,
                                  model_error *error)
{
    model_context *made;
    if (context) *context = NULL;
    if (!weights || !context) return fail(error, MODEL_BAD_ARGUMENT, "the weights or the place for a context is NULL");
    if (threads < 1 || threads > MOST_THREADS)
        return fail(error, MODEL_BAD_ARGUMENT, "a context has from 1 to %d threads, not %d", MOST_THREADS, threads);
    made = calloc(1, sizeof *made);
    if (!made || !open_team(&made->team, threads)) {
        model_free_context(made);
        return fail(error, MODEL_NO_RESOURCES, "the system has no room for a context of %d threads", threads);
    }
    made->weights = weights;
    made->memory_limit = SIZE_MAX;
    for (int place = 0; place < HELD_COUNT; place++)
        made->ports[MODEL_INPUTS + MODEL_OUTPUTS + place] =
            HELD_IN_CODE[place] ? HELD_IN_CODE[place] : weights->bytes + HELD_STARTS[place];
#if ENCODED_COUNT
    for (int place = 0; place < MODEL_CATEGORIES; place++) made->counts[place].feature = CATEGORY_NAMES[place];
#endif
    *context = made;
    return MODEL_OK;
}

void model_limit_memory(model_context *context, size_t bytes)
{
    if (context) context->memory_limit = bytes;
}

void model_free_context(model_context *context)
{
    if (!context) return;
    close_team(&context->team);
    for (int place = 0; place < ENCODED_BLOCKS + ENCODED_COUNT; place++) free(context->blocks[place].allocated);
    free(context);
}

size_t model_bytes(const model_tensor *tensor)
{
    size_t bytes;
    if (!tensor || (unsigned)tensor->type >= TYPE_COUNT || tensor->rank > MODEL_MAX_RANK) return 0;
    bytes = ELEMENT_BYTES[tensor->type];
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

/* In doubles, which cannot wrap around. The result is exact, or else infinite. */
static double evaluate(int formula, const int64_t *sizes)
{
    const int64_t *next = FORMULAS + formula;
    double total = 0;
    for (int64_t terms = *next++; terms > 0; terms--) {
        double term = (double)*next++;
        for (int64_t factors = *next++; factors > 0; factors--) term *= (double)sizes[*next++];
        if (!(fabs(term) + fabs(total) < 0x1p53)) return HUGE_VAL;
        total += term;
    }
    return total;
}

/* Ends the message with the sizes that the inputs give. */
static model_status fail_at_sizes(model_error *error, model_status status, const int64_t *sizes, const char *fault)
{
    fail(error, status, "%s", fault);
    for (int place = 0; error && place < GIVEN_COUNT; place++) {
        size_t used = strlen(error->message);
        snprintf(error->message + used, sizeof error->message - used, "%s %s = %lld", place ? "," : ", when",
                 SIZE_NAMES[place], (long long)sizes[place]);
    }
    return status;
}

static model_status check_form(const model_tensor *given, int input, model_error *error)
{
    const model_signature *wanted = &model_inputs[input];
    const char *written = INPUT_FORMULAS[input].written;
    int is_empty = 0;
    if (given->type != wanted->type) return fail(error, MODEL_BAD_INPUT, "%s, got another element type", written);
    if (given->rank != wanted->rank) return fail(error, MODEL_BAD_INPUT, "%s, got the rank %d", written, given->rank);
    for (int axis = 0; axis < given->rank; axis++) {
        long long size = given->shape[axis];
        if (size < 0 || size > MAX_ELEMENTS)
            return fail(error, MODEL_BAD_INPUT, "%s, got %lld on axis %d", written, size, axis);
        is_empty |= size == 0;
    }
    if (!is_empty && (!given->data || (uintptr_t)given->data % ELEMENT_BYTES[given->type]))
        return fail(error, MODEL_BAD_INPUT, "%s, got data that is NULL or not aligned", written);
    return MODEL_OK;
}

/* Reads the sizes off the inputs' shapes, and checks all that depends on them. */
static model_status bind_sizes(int64_t *sizes, const model_tensor *inputs, model_error *error)
{
    for (int input = 0; input < MODEL_INPUTS; input++)
        if (check_form(&inputs[input], input, error)) return MODEL_BAD_INPUT;
    for (int place = 0; place < GIVEN_COUNT; place++) {
        const struct size_source *source = &SIZE_SOURCES[place];
        int64_t size = source->input < 0 ? source->shift : inputs[source->input].shape[source->axis] - source->shift;
        sizes[place] = size < 0 ? 0 : size;
    }
    for (int input = 0; input < MODEL_INPUTS; input++)
        for (int axis = 0; axis < inputs[input].rank; axis++)
            if ((double)inputs[input].shape[axis] != evaluate(INPUT_FORMULAS[input].shape[axis], sizes)) {
                model_error fault;
                fail(&fault, MODEL_BAD_INPUT, "%s, got %lld on axis %d", INPUT_FORMULAS[input].written,
                     (long long)inputs[input].shape[axis], axis);
                return fail_at_sizes(error, MODEL_BAD_INPUT, sizes, fault.message);
            }
    for (const struct requirement *each = REQUIREMENTS; each->fault; each++) {
        double spare = evaluate(each->formula, sizes);
        if (spare < 0 || spare == HUGE_VAL) return fail_at_sizes(error, MODEL_BAD_INPUT, sizes, each->fault);
    }
    return MODEL_OK;
}

static double output_bytes(int output, const int64_t *sizes)
{
    return evaluate(OUTPUT_FORMULAS[output].elements, sizes) * ELEMENT_BYTES[model_outputs[output].type];
}

static model_status find_memory(model_context *context, model_error *error)
{
    double arena = (double)KERNEL_ARENA_BYTES(context->sizes, context->team.words[TEAM_THREADS]), total = arena;
    model_error fault;
    int found;
    for (int output = 0; output < MODEL_OUTPUTS; output++) total += output_bytes(output, context->sizes);
    found = total <= (double)context->memory_limit && make_room(&context->blocks[ARENA_BLOCK], arena);
    for (int output = 0; found && output < MODEL_OUTPUTS; output++) {
        found = make_room(&context->blocks[OUTPUT_BLOCKS + output], output_bytes(output, context->sizes));
        context->ports[MODEL_INPUTS + output] = context->blocks[OUTPUT_BLOCKS + output].start;
    }
    if (found) return MODEL_OK;
    fail(&fault, MODEL_NO_RESOURCES, "use smaller batches: there is no room for %lld bytes", (long long)total);
    return fail_at_sizes(error, MODEL_NO_RESOURCES, context->sizes, fault.message);
}

static model_tensor tensor_of(const model_signature *signature, const void *data)
{
    model_tensor tensor = {data, signature->type, signature->rank, {0}};
    memcpy(tensor.shape, signature->shape, sizeof tensor.shape);
    return tensor;
}

model_status model_run(model_context *context, const model_tensor *inputs, model_tensor *outputs, model_error *error)
{
    model_status status;
    int64_t failure, *words;
    if (!context || (MODEL_INPUTS > 0 && !inputs) || !outputs)
        return fail(error, MODEL_BAD_ARGUMENT, "the context, the inputs or the outputs are NULL");
    if ((status = bind_sizes(context->sizes, inputs, error))) return status;
    for (int input = 0; input < MODEL_INPUTS; input++) {
        uintptr_t data = (uintptr_t)inputs[input].data;
        context->ports[input] = model_bytes(&inputs[input]) ? inputs[input].data : context->weights->bytes;
        for (int output = 0; output < MODEL_OUTPUTS; output++) {
            const struct block *block = &context->blocks[OUTPUT_BLOCKS + output];
            if (block->allocated && data - (uintptr_t)block->start < block->bytes)
                return fail(error, MODEL_BAD_INPUT, "%s lies in an output that this run would overwrite; copy it first",
                            model_inputs[input].name);
        }
    }
    if ((status = find_memory(context, error))) return status;
    words = context->team.words;
    wake_team(&context->team, 0);
    failure = KERNEL_STEP(context->ports, context->sizes, context->blocks[ARENA_BLOCK].start, words);
    if (failure == ID_OUT_OF_RANGE)
        return fail(error, MODEL_BAD_ID, "the id %lld is outside a table of %lld rows",
                    (long long)words[TEAM_FAILED_ID], (long long)words[TEAM_FAILED_LIMIT]);
    if (failure) return fail(error, MODEL_BAD_INPUT, "%s", CHECKS[failure - ID_OUT_OF_RANGE - 1]);
    for (int output = 0; output < MODEL_OUTPUTS; output++) {
        outputs[output] = tensor_of(&model_outputs[output], context->ports[MODEL_INPUTS + output]);
        for (int axis = 0; axis < outputs[output].rank; axis++)
            outputs[output].shape[axis] = (int64_t)evaluate(OUTPUT_FORMULAS[output].shape[axis], context->sizes);
    }
    return MODEL_OK;
}
