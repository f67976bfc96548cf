/* Estimates pi from the share of random points in the unit square that fall inside the quarter circle. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    long points = argc == 3 ? atol(argv[1]) : 0, inside = 0;
    if (points <= 0) {
        fprintf(stderr, "usage: %s POINTS SEED\n", argv[0]);
        return 2;
    }
    srand48(atol(argv[2]));
    for (long n = 0; n < points; n++) {
        double x = drand48(), y = drand48();
        inside += x * x + y * y <= 1;
    }
    printf("%.6f\n", 4.0 * inside / points);
    return 0;
}
