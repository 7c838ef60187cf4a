struct category {
    struct lookup vocabulary;
    uint64_t hash_buckets;
    int fallback;
};

struct list {
    int column, category;
    const char *separator;
    size_t most;
    int64_t first_row;
    int is_values, values_column; /* The values of a list's keys count as a list of their own. */
    char mark;
};

/* Each list has two blocks: its ids, and then its offsets. */
enum { IDS_BLOCK = ENCODED_BLOCKS, DENSE_BLOCK, LIST_BLOCKS };
enum { PART_HOUR, PART_WEEKDAY, PART_DAY, PART_MONTH };

$tables

/* A row being encoded. Only its first fault is kept. */
struct row {
    model_context *context;
    const char *const *cells;
    size_t number;
    model_status status;
    model_error *error;
};

static void refuse(struct row *row, int column, model_status status, const char *fault)
{
    if (!row->status)
        row->status = fail(row->error, status, "row %llu, column '%s': %s", (unsigned long long)row->number,
                           model_columns[column], fault);
}

/* Empty if it is missing or refused. */
static struct span cell_of(struct row *row, int column)
{
    static const char NOTHING[] = "";
    const char *start = column < 0 || !row->cells[column] ? NOTHING : row->cells[column], *end = start;
    while (*end) {
        int is_text = next_character(&end) >= 0;
        if (!is_text || end - start > MOST_CELL_BYTES) {
            refuse(row, column, MODEL_BAD_INPUT, is_text ? "is longer than 1 MiB" : "is not UTF-8");
            return (struct span){NOTHING, NOTHING};
        }
    }
    return (struct span){start, end};
}

/* Takes the first item off `rest`, which is the end of a cell. After the last, its start is NULL. */
static struct span take_item(struct span *rest, const char *separator)
{
    const char *found = separator && *separator ? strstr(rest->start, separator) : NULL;
    struct span item = {rest->start, found ? found : rest->end};
    rest->start = found ? found + strlen(separator) : NULL;
    return trimmed(item);
}

/* The item at `place`, or with -1 the only one. */
static struct span value_of(struct row *row, int column, int64_t place)
{
    struct span rest = cell_of(row, column), item;
    const char *separator = skip(&rest.start, MODEL_ITEM) ? MODEL_ITEM : NULL;
    item = take_item(&rest, separator);
    if (place < 0 && rest.start) refuse(row, column, MODEL_BAD_INPUT, "is a list, where one value is wanted");
    for (; place > 0 && rest.start; place--) item = take_item(&rest, separator);
    return place > 0 ? (struct span){rest.end, rest.end} : item;
}

static double number_in(struct row *row, int column, struct span text, char mark)
{
    double number = parse_number(text, mark);
    if (isfinite(number)) return number;
    if (!is_missing(text)) refuse(row, column, MODEL_BAD_INPUT, "is not a finite number; write it as 1234.5");
    return NAN;
}

static MAYBE_UNUSED double read_number(struct row *row, int column, int64_t place, char mark)
{
    return number_in(row, column, value_of(row, column, place), mark);
}

static MAYBE_UNUSED double read_time(struct row *row, int column, int day_first)
{
    struct span text = value_of(row, column, -1);
    double seconds = parse_time(text, day_first);
    if (isnan(seconds) && !is_missing(text))
        refuse(row, column, MODEL_BAD_INPUT, "is not a time; write 2024-01-31 13:45:00, or the seconds since 1970");
    return seconds;
}

static int64_t row_of_key(struct row *row, int column, int place, struct span key)
{
    model_context *context = row->context;
    const struct category *category = &CATEGORY_FACTS[place];
    uint32_t found;
    if (key.start == key.end) return MISSING_ROW;
    if (has_marks(context->weights, key)) {
        struct block *room = &context->blocks[TEXT_BLOCK];
        if (!make_room(room, 4.0 * MOST_PARTS * (double)(key.end - key.start))) {
            refuse(row, column, MODEL_NO_RESOURCES, "there is not enough memory");
            return MISSING_ROW;
        }
        key = composed(context->weights, key, room->start);
        if (key.start == key.end) refuse(row, column, MODEL_BAD_INPUT, "has over 256 accents on one letter");
    }
    context->counts[place].values++;
    if (category->hash_buckets) return FIRST_KEY + (int64_t)(hash_of(canonical(key)) % category->hash_buckets);
    found = look_up(context->weights, &category->vocabulary, hash_of(canonical(key)));
    context->counts[place].unseen += !found;
    return found ? (int64_t)found : category->fallback;
}

static MAYBE_UNUSED int64_t read_key(struct row *row, int column, int category)
{
    return row_of_key(row, column, category, value_of(row, column, -1));
}

/* Appends the last keys of the row's list, or their values. */
static void read_list(struct row *row, int place)
{
    const struct list *list = &LIST_FACTS[place];
    int64_t *ids = row->context->blocks[LIST_BLOCKS + 2 * place].start;
    int64_t *offsets = row->context->blocks[LIST_BLOCKS + 2 * place + 1].start, end = offsets[row->number];
    struct span cell = cell_of(row, list->column);
    const char *separator = skip(&cell.start, MODEL_ITEM) ? MODEL_ITEM : list->separator;
    size_t left = 0;
    for (struct span rest = cell; rest.start;) {
        struct span item = take_item(&rest, separator);
        left += item.start != item.end;
    }
    if (list->is_values) {
        struct span values = cell_of(row, list->values_column);
        int is_null = list->values_column < 0 || !row->cells[list->values_column], has_keys = left > 0;
        const char *between = skip(&values.start, MODEL_ITEM) ? MODEL_ITEM : list->separator;
        for (values.start = is_null ? NULL : values.start; values.start;) {
            double value = number_in(row, list->values_column, take_item(&values, between), list->mark);
            struct span key = {NULL, NULL};
            if (cell.start)
                key = take_item(&cell, separator);
            else if (has_keys)
                refuse(row, list->values_column, MODEL_BAD_INPUT, "has more numbers than there are keys");
            if (key.start != key.end && left-- <= list->most)
                ((float *)(void *)ids)[end++] = (float)(isnan(value) ? 1 : fmin(fmax(value, -1e38), 1e38));
        }
        if (has_keys && cell.start)
            refuse(row, list->values_column, MODEL_BAD_INPUT, "has fewer numbers than there are keys");
    }
    while (!list->is_values && cell.start) {
        struct span item = take_item(&cell, separator);
        if (item.start != item.end && left-- <= list->most)
            ids[end++] = list->first_row + row_of_key(row, list->column, list->category, item);
    }
    offsets[row->number + 1] = end;
}

static MAYBE_UNUSED double signed_log(double number) { return copysign(log1p(fabs(number)), number); }

static MAYBE_UNUSED float scaled(double number, double mean, double deviation, double limit)
{
    number = (number - mean) / deviation;
    return (float)(isnan(number) ? 0 : number < -limit ? -limit : number > limit ? limit : number);
}

static MAYBE_UNUSED int64_t bucket_of(double number, const double *edges, size_t count)
{
    size_t below = 0;
    while (below < count) {
        size_t middle = (below + count) / 2;
        if (edges[middle] <= number)
            below = middle + 1;
        else
            count = middle;
    }
    return isnan(number) ? MISSING_ROW : (int64_t)below + 1;
}

static MAYBE_UNUSED int64_t part_of_time(double seconds, int part)
{
    double hours = floor(seconds / 3600), days = floor(hours / 24);
    int months;
    if (isnan(seconds)) return MISSING_ROW;
    if (part == PART_HOUR) return 1 + (int64_t)(hours - 24 * days);
    if (part == PART_WEEKDAY) return 1 + (int64_t)(days + 3 - 7 * floor((days + 3) / 7)); /* Day 0 was a Thursday. */
    months = (int)floor(days / 30.436875) + 1;
    while (days_since_1970(1970, 1 + months) > days) months--;
    return 1 + (part == PART_MONTH ? (months % 12 + 12) % 12 : (int64_t)(days - days_since_1970(1970, 1 + months)));
}

/* Each id is counted from the first row of its field. */
static void encode_fields(struct row *row, int64_t *ids, float *dense)
{
    double number = 0;
    (void)row, (void)ids, (void)dense, (void)number;
$steps
}

static int make_room_for_rows(struct block *blocks, const char *const *cells, size_t rows)
{
    int found = make_room(&blocks[IDS_BLOCK], 8.0 * ID_FIELDS * (double)rows) &&
                make_room(&blocks[DENSE_BLOCK], 4.0 * DENSE_FIELDS * (double)rows);
    for (int place = 0; found && place < LIST_FIELDS; place++) {
        const struct list *list = &LIST_FACTS[place];
        double keys = 0;
        for (size_t row = 0; list->column >= 0 && row < rows; row++) {
            const char *cell = cells[row * MODEL_COLUMNS + (size_t)list->column];
            size_t most = cell ? (strlen(cell) + 1) / 2 : 0;
            keys += (double)(most < list->most ? most : list->most);
        }
        found = make_room(&blocks[LIST_BLOCKS + 2 * place], 8 * keys) &&
                make_room(&blocks[LIST_BLOCKS + 2 * place + 1], 8 * ((double)rows + 1));
    }
    return found;
}

model_status model_encode(model_context *context, const char *const *cells, size_t rows, model_tensor *inputs,
                          model_error *error)
{
    struct row row = {context, cells, 0, MODEL_OK, error};
    model_key_count before[MODEL_CATEGORIES + 1];
    if (!context || (rows && !cells) || !inputs)
        return fail(error, MODEL_BAD_ARGUMENT, "the context, the cells or the inputs are NULL");
    if (!make_room_for_rows(context->blocks, cells, rows))
        return fail(error, MODEL_NO_RESOURCES, "use smaller batches: there is no room to encode so many rows");
    memcpy(before, context->counts, sizeof before);
    for (; row.number < rows && !row.status; row.number++, row.cells += MODEL_COLUMNS) {
        int64_t *ids = (int64_t *)context->blocks[IDS_BLOCK].start + row.number * ID_FIELDS;
        encode_fields(&row, ids, (float *)context->blocks[DENSE_BLOCK].start + row.number * DENSE_FIELDS);
        for (int field = 0; field < ID_FIELDS; field++) ids[field] += FIRST_ROWS[field];
        for (int list = 0; list < LIST_FIELDS; list++) read_list(&row, list);
    }
    if (row.status) {
        memcpy(context->counts, before, sizeof before);
        return row.status;
    }
    for (int input = 0; input < MODEL_INPUTS; input++) {
        const struct block *block = &context->blocks[INPUT_BLOCKS[input]];
        int in_lists = INPUT_BLOCKS[input] - LIST_BLOCKS;
        if (!INPUT_BLOCKS[input]) continue;
        inputs[input] = tensor_of(&model_inputs[input], block->start);
        inputs[input].shape[0] =
            in_lists < 0 ? (int64_t)rows : in_lists % 2 ? (int64_t)rows + 1 : ((int64_t *)block[1].start)[rows];
    }
    return MODEL_OK;
}

const model_key_count *model_key_counts(const model_context *context) { return context ? context->counts : NULL; }

const char *model_item_key(const model_weights *weights, int64_t item)
{
    const uint64_t *starts, text_bytes = ITEM_BYTES;
    if (!weights || item < FIRST_KEY || item >= FIRST_KEY + ITEM_COUNT) return NULL;
    starts = (const void *)(weights->bytes + ITEM_STARTS);
    /* The file is not trusted: a key must start and end inside the text. */
    if (starts[item - FIRST_KEY] >= text_bytes || weights->bytes[ITEM_TEXT + text_bytes - 1]) return NULL;
    return (const char *)weights->bytes + ITEM_TEXT + starts[item - FIRST_KEY];
}
