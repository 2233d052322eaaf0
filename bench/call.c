/* For interfaces.py: `call MODEL ELEMENTS` prints the microseconds that a Relu takes through the C API. */

#include <marquet/marquet.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}

int main(int count, char** words) {
  if (count != 3) return 2;
  const int64_t size = atoll(words[2]);
  float* x = malloc(size * sizeof(float));
  float* y = malloc(size * sizeof(float));
  for (int64_t n = 0; n < size; ++n) x[n] = n % 3 - 1;
  const marquet_tensor input = {"x", "float32", 1, &size, x, size * sizeof(float)};
  marquet_tensor output = {"y", "float32", 1, &size, y, size * sizeof(float)};
  marquet_model* model = marquet_load(words[1], &(marquet_options){.device = "cpu"});

  double best = 1e9;
  for (int round = 0; round < 30; ++round) {
    const double start = microseconds();
    int calls = 0;
    for (; microseconds() - start < 2000; ++calls) {
      if (model == NULL || !marquet_run(model, &input, 1, &output, 1, NULL)) {
        fprintf(stderr, "%s\n", marquet_error());
        return 1;
      }
    }
    const double each = (microseconds() - start) / calls;
    if (each < best) best = each;
  }
  for (int64_t n = 0; n < size; ++n) {
    if (y[n] != (x[n] > 0 ? x[n] : 0)) return 1;
  }
  printf("%f\n", best);
  return 0;
}
