/* Prints ten scores for each image in a file of floats, with no Python.

       python examples/c/export.py out
       cc -Iout examples/c/classify.c out/convnet.o -lm -lpthread -o out/classify
       out/classify out/images.bin | diff - out/expected.txt
*/

#include <stdio.h>

#include "convnet.h"

enum { MOST_IMAGES = 64, CLASSES = 10 };

static float images[MOST_IMAGES][3][32][32], scores[MOST_IMAGES][CLASSES];

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: %s IMAGES.bin\n", argv[0]);
        return 2;
    }
    convnet_model *model = convnet_new(0);
    if (!model) {
        fprintf(stderr, "out of memory\n");
        return 1;
    }
    int status = 0;
    size_t count;
    while (!status && (count = fread(images, sizeof *images, MOST_IMAGES, file))) {
        status = convnet_run(model, (int64_t)count, (const float *)images, (float *)scores);
        for (size_t image = 0; !status && image < count; image++)
            for (int n = 0; n < CLASSES; n++)
                printf("%.9g%c", scores[image][n], n + 1 < CLASSES ? ' ' : '\n');
    }
    if (status) fprintf(stderr, "%s\n", convnet_message(status));
    convnet_free(model);
    fclose(file);
    return status != 0;
}
