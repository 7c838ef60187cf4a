#if X86_LEVEL
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

static int cpuid_has(unsigned leaf, int word, unsigned bits)
{
    unsigned words[4] = {0};
#ifdef _MSC_VER
    __cpuid((int *)words, (int)(leaf & 0x80000000u));
    if (words[0] < leaf) return 0;
    __cpuidex((int *)words, (int)leaf, 0);
#else
    __get_cpuid_count(leaf, 0, &words[0], &words[1], &words[2], &words[3]);
#endif
    return (words[word] & bits) == bits;
}

static int system_saves(unsigned registers)
{
    unsigned saved;
#ifdef _MSC_VER
    saved = (unsigned)_xgetbv(0);
#else
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#endif
    return (saved & registers) == registers;
}

/* The levels of the x86-64 ABI. */
static int cpu_suffices(void)
{
    enum { B = 1, C = 2 };
    /* SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT; LAHF. */
    if (!(cpuid_has(1, C, 0x00982201) && cpuid_has(0x80000001, C, 0x1))) return 0;
    if (X86_LEVEL == 2) return 1;
    /* FMA, MOVBE, OSXSAVE, AVX, F16C; BMI1, AVX2, BMI2; LZCNT. */
    if (!(cpuid_has(1, C, 0x38401000) && cpuid_has(7, B, 0x128) && cpuid_has(0x80000001, C, 0x20))) return 0;
    if (X86_LEVEL == 3) return system_saves(0x06);
    /* AVX-512 F, DQ, CD, BW, VL. */
    return cpuid_has(7, B, 0xD0030000) && system_saves(0xE6);
}
#elif defined(__arm__)
#include <sys/auxv.h>

static int cpu_suffices(void) { return (getauxval(AT_HWCAP) & (1 << 12)) != 0; /* NEON. */ }
#else
static int cpu_suffices(void) { return 1; }
#endif

struct model_weights {
    const unsigned char *bytes;
    struct block copy;
    int is_mapped;
};

/* As zlib's, eight bytes at a time. The length is a multiple of 8. */
static uint32_t crc32_of(const unsigned char *bytes, size_t length)
{
    uint32_t table[8][256], crc;
    for (uint32_t byte = 0; byte < 256; byte++) {
        crc = byte;
        for (int bit = 0; bit < 64; bit++) {
            crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
            table[bit / 8][byte] = crc;
        }
    }
    crc = 0xFFFFFFFF;
    for (size_t at = 0; at < length; at += 8) {
        uint32_t low, high;
        memcpy(&low, bytes + at, 4);
        memcpy(&high, bytes + at + 4, 4);
        low ^= crc;
        crc = table[7][low & 255] ^ table[6][(low >> 8) & 255] ^ table[5][(low >> 16) & 255] ^ table[4][low >> 24] ^
              table[3][high & 255] ^ table[2][(high >> 8) & 255] ^ table[1][(high >> 16) & 255] ^ table[0][high >> 24];
    }
    return ~crc;
}

static const char *fault_of_weights(const unsigned char *bytes, uint64_t length, unsigned flags)
{
    uint32_t crc;
    if (length < HEADER_BYTES || memcmp(bytes, MAGIC, sizeof MAGIC - 1)) return "are not a file that Oarlock exported";
    if (memcmp(bytes + sizeof MAGIC - 1, FINGERPRINT, sizeof FINGERPRINT - 1))
        return "are of another export; use the file that came with this library";
    if (length != WEIGHTS_BYTES) return "have the wrong length; copy them again";
    memcpy(&crc, bytes + HEADER_BYTES - 4, 4);
    if (!(flags & MODEL_SKIP_CHECKSUM) && crc != crc32_of(bytes + HEADER_BYTES, (size_t)length - HEADER_BYTES))
        return "are damaged; copy them again";
    return NULL;
}

model_status model_load_buffer(const void *buffer, size_t bytes, unsigned flags, model_weights **weights,
                               model_error *error)
{
    model_weights *made;
    const char *fault;
    if (weights) *weights = NULL;
    if (!buffer || !weights) return fail(error, MODEL_BAD_ARGUMENT, "the buffer or the place for the weights is NULL");
    if (flags & ~MODEL_SKIP_CHECKSUM) return fail(error, MODEL_BAD_ARGUMENT, "there are no flags %u", flags);
    if (!cpu_suffices()) return fail(error, MODEL_UNSUPPORTED_CPU, "%s", CPU_FAULT);
    if ((fault = fault_of_weights(buffer, bytes, flags)))
        return fail(error, MODEL_BAD_WEIGHTS, "the weights %s", fault);
    made = calloc(1, sizeof *made);
    if (!made || ((uintptr_t)buffer % 8 && !make_room(&made->copy, (double)bytes))) {
        free(made);
        return fail(error, MODEL_NO_RESOURCES, "there is not enough memory for the weights");
    }
    made->bytes = made->copy.allocated ? memcpy(made->copy.start, buffer, bytes) : buffer;
    *weights = made;
    return MODEL_OK;
}

#ifdef _WIN32
/* Gives NULL, or else why it failed. */
static const char *map_file(const char *path, void **start, size_t *bytes)
{
    wchar_t wide[4096];
    HANDLE file, mapping;
    LARGE_INTEGER size = {0};
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, 4096)) return "its name is not UTF-8";
    file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return "it is missing, or may not be opened";
    mapping = GetFileSizeEx(file, &size) ? CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL) : NULL;
    CloseHandle(file);
    if (!mapping) return "it is empty, or not a plain file";
    *start = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
    *bytes = (size_t)size.QuadPart;
    CloseHandle(mapping);
    return *start ? NULL : "there is not enough memory";
}

static void unmap_file(const void *start, size_t bytes)
{
    (void)bytes;
    UnmapViewOfFile(start);
}
#else
/* Gives NULL, or else why it failed. */
static const char *map_file(const char *path, void **start, size_t *bytes)
{
    const char *fault = NULL;
    struct stat facts;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return strerror(errno);
    if (fstat(file, &facts) || !S_ISREG(facts.st_mode) || !facts.st_size)
        fault = "it is empty, or not a plain file";
    else if ((*start = mmap(NULL, *bytes = (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0)) == MAP_FAILED)
        fault = strerror(errno);
    close(file);
    return fault;
}

static void unmap_file(const void *start, size_t bytes) { munmap((void *)(uintptr_t)start, bytes); }
#endif

model_status model_load_file(const char *path, unsigned flags, model_weights **weights, model_error *error)
{
    void *start = NULL;
    size_t bytes = 0;
    const char *fault;
    model_error inner;
    model_status status;
    if (weights) *weights = NULL;
    if (!path || !weights) return fail(error, MODEL_BAD_ARGUMENT, "the path or the place for the weights is NULL");
    if ((fault = map_file(path, &start, &bytes)))
        return fail(error, MODEL_BAD_WEIGHTS, "%.300s: cannot be read: %s", path, fault);
    if ((status = model_load_buffer(start, bytes, flags, weights, &inner))) {
        unmap_file(start, bytes);
        return fail(error, status, "%.300s: %s", path, inner.message);
    }
    (*weights)->is_mapped = 1;
    return MODEL_OK;
}

void model_free_weights(model_weights *weights)
{
    if (!weights) return;
    if (weights->is_mapped) unmap_file(weights->bytes, (size_t)WEIGHTS_BYTES);
    free(weights->copy.allocated);
    free(weights);
}
