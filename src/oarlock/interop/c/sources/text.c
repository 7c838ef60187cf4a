/* Cells as keys, numbers and times. What these accept, they read as Oarlock's tables do. */
#ifdef __GNUC__
#define MAYBE_UNUSED __attribute__((unused))
#else
#define MAYBE_UNUSED
#endif

enum { MOST_CELL_BYTES = 1 << 20, MOST_MARKS = 256, MOST_NUMBER_BYTES = 400 };

struct span {
    const char *start, *end;
};

/* In the weights: `count` rising uint64 keys, and a uint32 for each. */
struct lookup {
    uint64_t keys, values, count;
};

$tables

/* 0 for a key that it lacks. */
static uint32_t look_up(const model_weights *weights, const struct lookup *table, uint64_t key)
{
    const uint64_t *keys = (const void *)(weights->bytes + table->keys);
    const uint32_t *values = (const void *)(weights->bytes + table->values);
    size_t place = 0, count = (size_t)table->count;
    for (; count > 1; count -= count / 2) place += keys[place + count / 2] <= key ? count / 2 : 0;
    return count && keys[place] == key ? values[place] : 0;
}

/* Steps over a character of text that ends with 0. Gives -1 if it is not UTF-8. */
static int32_t next_character(const char **text)
{
    static const int32_t LEAST[] = {0, 0x80, 0x800, 0x10000};
    int32_t code = (unsigned char)*(*text)++;
    int more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0);
    if (code < 0x80) return code;
    if (!more || code > 0xF4) return -1;
    code &= 0x3F >> more;
    for (int count = 0; count < more; count++) {
        if ((**text & 0xC0) != 0x80) return -1;
        code = code << 6 | (*(*text)++ & 0x3F);
    }
    return code < LEAST[more] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? -1 : code;
}

static int is_among(int32_t code, const int32_t *codes)
{
    while (*codes && *codes != code) codes++;
    return *codes != 0;
}

static struct span trimmed(struct span text)
{
    struct span kept = {text.end, text.end};
    for (const char *next = text.start; next < text.end;) {
        const char *start = next;
        int32_t code = next_character(&next);
        if ((code > ' ' && code < 0x7F) || !is_among(code, SPACES)) {
            if (kept.start == text.end) kept.start = start;
            kept.end = next;
        }
    }
    return kept;
}

static int is_digit(char byte) { return byte >= '0' && byte <= '9'; }

static int skip(const char **text, const char *word)
{
    size_t length = strlen(word);
    if (strncmp(*text, word, length)) return 0;
    *text += length;
    return 1;
}

static int skip_any(const char **text, const char *bytes)
{
    if (!**text || !strchr(bytes, **text)) return 0;
    ++*text;
    return 1;
}

static int count_digits(const char *text) { return (int)strspn(text, "0123456789"); }

/* Keys */

static uint64_t mixed(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

/* FNV-1a, finished as in SplitMix64. */
static uint64_t hash_of(struct span text)
{
    uint64_t bits = UINT64_C(0xCBF29CE484222325);
    for (; text.start < text.end; text.start++) bits = (bits ^ (unsigned char)*text.start) * UINT64_C(0x100000001B3);
    bits = mixed(bits);
    return bits ? bits : 1;
}

static int is_word(struct span text, const char *word)
{
    return (size_t)(text.end - text.start) == strlen(word) && !memcmp(text.start, word, strlen(word));
}

/* 7.0 is 7, and True is true. */
static struct span canonical(struct span key)
{
    const char *digits = key.start + (*key.start == '-'), *point = digits, *end;
    const char *truth = is_word(key, "True") || is_word(key, "TRUE")     ? "true"
                        : is_word(key, "False") || is_word(key, "FALSE") ? "false"
                                                                         : NULL;
    if (truth) return (struct span){truth, truth + strlen(truth)};
    while (point < key.end && is_digit(*point)) point++;
    if (point == digits || key.end - point < 2 || *point != '.' || (*digits == '0' && point != key.start + 1))
        return key;
    for (end = point + 1; end < key.end && *end == '0';) end++;
    return end == key.end ? (struct span){key.start, point} : key;
}

static uint32_t unicode(const model_weights *weights, uint64_t fact, uint32_t first, uint32_t second)
{
    if (first < 0x80 && fact != COMPOSITE) return 0;
    return look_up(weights, &UNICODE_FACTS, fact << 48 | (uint64_t)first << 24 | second);
}

static int has_marks(const model_weights *weights, struct span text)
{
    while (text.start < text.end)
        if (unicode(weights, IS_MARK, (uint32_t)next_character(&text.start), 0)) return 1;
    return 0;
}

/* Hangul syllables are composed by arithmetic, and need never be taken apart. */
static uint32_t composite_of(const model_weights *weights, uint32_t first, uint32_t second)
{
    if (first - 0x1100 < 19 && second - 0x1161 < 21) return 0xAC00 + ((first - 0x1100) * 21 + second - 0x1161) * 28;
    if (first - 0xAC00 < 11172 && (first - 0xAC00) % 28 == 0 && second - 0x11A8 < 27) return first + second - 0x11A7;
    return unicode(weights, COMPOSITE, first, second);
}

/* Takes characters apart, and sorts each run of marks. Gives 0 if a run is too long. */
static size_t decompose(const model_weights *weights, struct span text, uint32_t *codes)
{
    size_t count = 0;
    int run = 0;
    while (text.start < text.end) {
        uint32_t whole = (uint32_t)next_character(&text.start);
        for (uint32_t part = 0; part < MOST_PARTS; part++) {
            uint32_t code = unicode(weights, PART, whole, part), order;
            size_t place = count;
            if (!code && part) break;
            code = code ? code : whole;
            order = unicode(weights, ORDER, code, 0);
            if ((run = order ? run + 1 : 0) > MOST_MARKS) return 0;
            for (; order && place && unicode(weights, ORDER, codes[place - 1], 0) > order; place--)
                codes[place] = codes[place - 1];
            codes[place] = code;
            count++;
        }
    }
    return count;
}

/* Unicode's form NFC, written over `codes`, which has room for MOST_PARTS for each byte. Empty on failure. */
static struct span composed(const model_weights *weights, struct span text, uint32_t *codes)
{
    size_t count = decompose(weights, text, codes), kept = 0;
    uint32_t *starter = NULL, last_order = 0;
    char *end = (char *)codes;
    for (size_t place = 0; place < count; place++) {
        uint32_t code = codes[place], order = unicode(weights, ORDER, code, 0), joined;
        if (starter && (!last_order || last_order < order) && (joined = composite_of(weights, *starter, code))) {
            *starter = joined;
            continue;
        }
        if (!(last_order = order)) starter = codes + kept;
        codes[kept++] = code;
    }
    for (size_t place = 0; place < kept; place++) {
        uint32_t code = codes[place];
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *end++ = (char)(more ? (0xFF80u >> more) | code >> 6 * more : code);
        while (more--) *end++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    }
    return (struct span){(char *)codes, end};
}

/* Numbers */

/* A short text in lower-case ASCII, with _ for what groups thousands, and ! for any other character. */
static int simplify(struct span text, char *simple, int is_number)
{
    if (text.end - text.start >= MOST_NUMBER_BYTES) return 0;
    while (text.start < text.end) {
        int32_t code = next_character(&text.start);
        if (code >= 'A' && code <= 'Z') code += 'a' - 'A';
        *simple++ = is_number && is_among(code, GROUPING) ? '_'
                    : is_number && code == 0x2212         ? '-'
                    : code == '_' || code > 0x7F          ? '!'
                                                          : (char)code;
    }
    *simple = 0;
    return 1;
}

static int is_missing(struct span text)
{
    char simple[MOST_NUMBER_BYTES];
    if (!simplify(text, simple, 0)) return 0;
    for (const char *const *spelling = MISSING_SPELLINGS; *spelling; spelling++)
        if (!strcmp(simple, *spelling)) return 1;
    return 0;
}

/* NaN unless it is a number with this decimal mark. strtod is given no mark, so the locale does not matter. */
static double number_with(const char *text, char mark)
{
    char digits[MOST_NUMBER_BYTES + 32], *end = digits;
    const char *groupers = mark == '.' ? ",_" : "._";
    int count, fraction = 0, may_group;
    long exponent = 0;
    if (skip_any(&text, "+-")) *end++ = text[-1];
    count = count_digits(text);
    may_group = count && count <= 3 && *text != '0';
    for (int left = count; left; left--) *end++ = *text++;
    while (may_group && skip_any(&text, groupers)) {
        if (count_digits(text) != 3) return NAN;
        while (is_digit(*text)) *end++ = *text++;
    }
    if (*text == mark)
        for (text++; is_digit(*text); fraction++) *end++ = *text++;
    if (!count && !fraction) return NAN;
    if (skip(&text, "e")) {
        int sign = skip_any(&text, "+-") && text[-1] == '-' ? -1 : 1;
        if (!is_digit(*text)) return NAN;
        for (; is_digit(*text); text++) exponent = exponent < 100000 ? exponent * 10 + (*text - '0') : exponent;
        exponent *= sign;
    }
    snprintf(end, 16, "e%ld", exponent - fraction);
    return *text ? NAN : strtod(digits, NULL);
}

/* `mark` is the training data's, if it had one. It settles such as 1,234. */
static double parse_number(struct span text, char mark)
{
    char simple[MOST_NUMBER_BYTES];
    double first, other;
    if (!simplify(text, simple, 1)) return NAN;
    first = number_with(simple, mark ? mark : '.');
    if (!isnan(first) && (mark || !strchr(simple, ','))) return first;
    other = number_with(simple, mark == ',' ? '.' : ',');
    return isnan(first) ? other : isnan(other) ? first : NAN;
}

/* Times */

/* -1 unless there are so many digits. */
static int take_digits(const char **text, int least, int most)
{
    int value = 0, count = 0;
    for (; count < most && is_digit(**text); count++) value = value * 10 + (*(*text)++ - '0');
    return count < least ? -1 : value;
}

static double days_since_1970(int year, int month)
{
    int months = (year + 400) * 12 + month - 3, years = months / 12; /* From March, so that leap days come last. */
    return years * 365 + years / 4 - years / 100 + years / 400 + (months % 12 * 153 + 2) / 5 - 865565;
}

/* What follows a date, as seconds since midnight in UTC. */
static double parse_clock(const char *text)
{
    int hour, minute, second = 0, zone = 0, half;
    if (!*text) return 0;
    if (!skip_any(&text, "t:")) {
        skip(&text, ",");
        if (*text != ' ') return NAN;
        text += strspn(text, " ");
    }
    if ((hour = take_digits(&text, 1, 2)) < 0 || !skip(&text, ":") || (minute = take_digits(&text, 2, 2)) < 0)
        return NAN;
    if (skip(&text, ":")) {
        second = take_digits(&text, 2, 2);
        if ((*text == '.' || *text == ',') && is_digit(text[1])) text += 1 + count_digits(text + 1);
    }
    skip(&text, " ");
    half = skip(&text, "am") ? 0 : skip(&text, "pm") ? 12 : -1;
    skip(&text, " ");
    (void)(skip(&text, "z") || skip(&text, "utc") || skip(&text, "gmt"));
    if (skip_any(&text, "+-")) {
        int sign = text[-1] == '-' ? -60 : 60, hours = take_digits(&text, 2, 2), minutes;
        skip(&text, ":");
        if (hours < 0 || (minutes = *text ? take_digits(&text, 2, 2) : 0) < 0) return NAN;
        zone = sign * (60 * hours + minutes);
    }
    if (*text || hour > (half < 0 ? 23 : 12) || minute > 59 || second < 0 || second > 60) return NAN;
    return (half < 0 ? hour : hour % 12 + half) * 3600 + minute * 60 + second - zone;
}

/* Seconds since 1970. `day_first` is -1 if the training data did not show it. */
static double parse_time(struct span cell, int day_first)
{
    char simple[MOST_NUMBER_BYTES];
    const char *text = simple;
    int parts[3], digits, year, month, day;
    if (!simplify(cell, simple, 0)) return NAN;
    digits = count_digits(text);
    if (!strchr(text, ',') && (text[digits] != '.' || is_digit(text[digits + 1])) &&
        (digits == 1 ? !strchr(text, '-') : digits >= 9 && !strchr(text, 'e'))) {
        double count = number_with(text, '.');
        for (double ticks = 1; ticks < 1e10; ticks *= 1000)
            if (count >= 1e8 * ticks && count < 1e10 * ticks) return count / ticks;
    }
    for (int place = 0; place < 3; place++) {
        int is_year = place == (digits == 4 ? 0 : 2);
        if (place && !skip_any(&text, "-/.")) return NAN;
        if ((parts[place] = take_digits(&text, is_year ? 4 : 1, is_year ? 4 : 2)) < 0) return NAN;
    }
    if (digits != 4 && day_first < 0) {
        if (parts[0] <= 12 && parts[1] <= 12 && parts[0] != parts[1]) return NAN;
        day_first = parts[0] > 12;
    }
    year = parts[digits == 4 ? 0 : 2];
    month = parts[digits == 4 || day_first];
    day = parts[digits == 4 ? 2 : !day_first];
    if (month < 1 || month > 12 || day < 1 || day > days_since_1970(year, month + 1) - days_since_1970(year, month))
        return NAN;
    return (days_since_1970(year, month) + day - 1) * 86400 + parse_clock(text);
}
