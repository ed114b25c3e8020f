/* Answers exported `quantize` vectors: per tensor, float32 to int8 or uint8. Other cases are left alone.
 *
 *     qconform vectors export vectors --op quantize
 *     cc -O2 -o quantize examples/quantize.c -lm && ./quantize vectors/quantize*
 *     qconform vectors check vectors
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The kernel under test. roundf sends ties away from zero, which qconform will point out. */
static int32_t quantize(float x, float scale, float zero_point, float qmin, float qmax) {
    return (int32_t)fminf(fmaxf(roundf(x / scale) + zero_point, qmin), qmax);
}

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

/* Enough JSON for case.json, in which each number follows its quoted key, a colon and a space. */
static float number(const char *json, const char *key) {
    return (float)strtod(strstr(json, key) + strlen(key) + 2, NULL);
}

static void answer(const char *folder) {
    char json[4096] = {0};
    FILE *file = open_in(folder, "case.json", "rb");
    fread(json, 1, sizeof json - 1, file);
    fclose(file);
    if (!strstr(json, "\"op\": \"quantize\"") || !strstr(json, "\"axis\": null") || !strstr(json, "int8\"") ||
        !strstr(json, "\"float_dtype\": \"float32\""))
        return;
    float scale = number(json, "\"scale\""), zero_point = number(json, "\"zero_point\"");
    float qmin = number(json, "\"qmin\""), qmax = number(json, "\"qmax\"");

    /* A .npy file is 8 fixed bytes, the header's length, a text header, and the raw little-endian values.
     * The output has the input's shape, so its header is the input's with "<f4" changed to "<i4". */
    FILE *in = open_in(folder, "inputs/x.npy", "rb"), *out = open_in(folder, "outputs/y.npy", "wb");
    unsigned char start[10];
    static char header[65536];
    fread(start, 1, sizeof start, in);
    size_t length = fread(header, 1, start[8] + 256 * start[9], in);
    strstr(header, "<f4")[1] = 'i';
    fwrite(start, 1, sizeof start, out);
    fwrite(header, 1, length, out);
    for (float x; fread(&x, sizeof x, 1, in) == 1;) {
        int32_t code = quantize(x, scale, zero_point, qmin, qmax);
        fwrite(&code, sizeof code, 1, out);
    }
    fclose(in);
    fclose(out);
}

int main(int count, char **folders) {
    for (int i = 1; i < count; i++)
        answer(folders[i]);
    return 0;
}
